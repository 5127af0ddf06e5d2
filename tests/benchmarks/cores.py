"""Simulates the speed-up on more cores than this machine has. Run it with `make bench-cores`.

Each thread's share of each job is timed alone. A job is charged its longest share and 2 us, and all
the time between jobs counts in full. That ignores memory, so it is an upper bound.
"""

import argparse
import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import ndview as nd
from ndview.models import Embedder

from . import embedding, generation, gguf_peers, report
from .contest import random
from .timing import Call


def _model(name: str, file_type: str, tokens: int):
    return generation.open_model(generation.model_file(name, file_type), tokens)


def _prompt(*model: str) -> Call:
    return generation.reader(_model(*model, 256), 256)


def _decode(*model: str) -> Call:
    return partial(generation.replier(_model(*model, generation.REPLY)), [1000])


def _sampled_replies(*model: str) -> Call:
    count = generation.CALLERS
    reply = generation.replier(
        _model(*model, count * 2 * generation.REPLY), temperature=0.8, seed=0
    )
    callers, prompts = ThreadPoolExecutor(count), [[1000 + caller] for caller in range(count)]
    return lambda: list(callers.map(reply, prompts))


def _paragraphs(format: str | None) -> Call:
    return partial(Embedder(embedding.MODEL, format=format).encode, embedding.paragraphs(128))


def _matmul() -> Call:
    return partial(nd.matmul, *[nd.asarray(random((2048, 2048)))] * 2)


_LARGE, _SMALL = ("SmolLM2-1.7B", "Q4_K_M"), ("SmolLM2-135M", "Q8_0")

#: The target on 32 cores, and what makes the call.
CASES: dict[str, tuple[int, Callable[[], Call]]] = {
    "SmolLM2-1.7B Q4_K_M, prompt of 256": (24, partial(_prompt, *_LARGE)),
    "SmolLM2-1.7B Q4_K_M, reply of 32": (16, partial(_decode, *_LARGE)),
    "SmolLM2-1.7B Q4_K_M, 16 sampled replies": (18, partial(_sampled_replies, *_LARGE)),
    "SmolLM2-135M Q8_0, prompt of 256": (14, partial(_prompt, *_SMALL)),
    "SmolLM2-135M Q8_0, reply of 32": (4, partial(_decode, *_SMALL)),
    "MiniLM, 128 paragraphs, float32": (20, partial(_paragraphs, None)),
    "MiniLM, 128 paragraphs, q8_0": (20, partial(_paragraphs, "q8_0")),
    "matmul 2048^3": (29, _matmul),
}


def _simulated_seconds(call: Call, cores: int) -> float:
    library = ctypes.CDLL(str(Path(nd.__file__).with_name("libndview.so")))
    saved = ctypes.c_int64.in_dll(library, "ndv_nanoseconds_saved")
    nd.set_num_threads(cores)
    saved.value, start = 0, time.perf_counter_ns()
    call()
    return (time.perf_counter_ns() - start - saved.value) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-cores", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="run only rows whose name holds this")
    parser.add_argument("--cores", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=5, help="of which the quickest counts")
    gguf_peers.add_options(parser)
    options = parser.parse_args()

    many = f"{options.cores} cores, simulated"
    table = report.Table({"Case": 40, "One core": 8, many: len(many), "Speed-up": 8, "Target": 6})
    print(f"{report.cpu_name()}, {nd.info()['isa']}\n\n{table.heading()}")
    for name, (target, prepare) in CASES.items():
        if options.filter not in name:
            continue
        try:
            call = prepare()
        except nd.Error as error:
            print(f"| {name} | skipped: {error} |")
            continue
        # An interruption lengthens the longest share, and so counts many times over.
        rounds = [
            [_simulated_seconds(call, n) for n in (1, options.cores)] for _ in range(options.rounds)
        ]
        one, all_cores = map(min, zip(*rounds, strict=True))
        cells = *map(report.duration, (one, all_cores)), f"{one / all_cores:.1f}"
        print(table.line(name, *cells, target if options.cores == 32 else ""), flush=True)


if __name__ == "__main__":
    main()
