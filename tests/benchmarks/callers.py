"""Times models that several threads call at once, against the same work with no company."""

import argparse
import statistics
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ndview import get_num_threads
from ndview.models import Embedder, Generator

from . import report
from .embedding import paragraphs
from .gguf_files import gguf_file


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _single_texts(embedder: Embedder, texts: list[str], threads: int) -> float:
    """Their speed over that of one list."""

    def work(first: int) -> None:
        for text in texts[first::threads]:
            embedder.encode(text)

    with ThreadPoolExecutor(threads) as pool:
        apart = _seconds(lambda: list(pool.map(work, range(threads))))
    return _seconds(lambda: embedder.encode(texts)) / apart


def _reply_beside(model: Generator, embed: Callable[[], object], threads: int) -> float:
    """Its speed over that of the same reply alone."""
    reply, is_done = (
        partial(model.generate, [1000], max_tokens=48, ignore_eos=True),
        threading.Event(),
    )

    def work() -> None:
        while not is_done.is_set():
            embed()

    alone = _seconds(reply)
    with ThreadPoolExecutor(threads) as pool:
        workers = [pool.submit(work) for _ in range(threads)]
        try:
            beside = _seconds(reply)
        finally:
            is_done.set()
    for worker in workers:
        worker.result()
    return alone / beside


def main() -> None:
    parser = argparse.ArgumentParser("python -m tests.benchmarks.callers", description=__doc__)
    parser.add_argument("--models", default="build/models", help="where the GGUF files are made")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    model = Generator(gguf_file(options.models, "smollm2_360m-q4_k_m"), speculate=False)
    embedder = Embedder("sentence-transformers/all-MiniLM-L6-v2", format="q8_0")
    texts, sentences = paragraphs(256), [" ".join(text.split()[:10]) for text in paragraphs(512)]
    rows = {
        "16 threads of single paragraphs": partial(_single_texts, embedder, texts, 16),
        "16 threads of single sentences": partial(_single_texts, embedder, sentences, 16),
    }
    for name, batch in [("one paragraph", texts[0]), ("32 paragraphs", texts[:32])]:
        embed = partial(embedder.encode, batch)
        rows[f"a reply beside 8 threads of {name}"] = partial(_reply_beside, model, embed, 8)
    print(f"{get_num_threads()} threads of {report.cpu_name()}")
    for name, measure in rows.items():
        _, _, *ratios = (measure() for _ in range(2 + options.rounds))  # the first ones trace
        print(f"{name:44}{statistics.median(ratios):.2f}  ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
