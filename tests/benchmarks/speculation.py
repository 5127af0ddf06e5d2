"""Times replies to real requests, plain and speculated, beside llama.cpp and ik_llama.cpp.

A speed is the tokens a second of a greedy reply from its first token to its last, as the peers'
servers report it. Engines round differently, so their replies may differ.
"""

import argparse
import contextlib
import itertools
import json
import socket
import statistics
import subprocess
import time
import urllib.request
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from ndview import get_num_threads
from ndview.models import Generator

from . import report
from .gguf_files import gguf_file
from .tasks import EXTRACTION, SCHEMA, TASKS

_MODEL, _DRAFT = "smollm2_1.7b-q4_k_m", "smollm2-q8_0"
_REPLY, _CONTEXT = 192, 2048
#: Plain decoding's speed does not depend on the text. A shorter reply favours it slightly.
_PLAIN_REPLY = 64
#: Text so random that no guess is right, though its 200 tokens often come again.
_NOISE = {"temperature": 100.0, "top_k": 200, "seed": 0, "ignore_eos": True, "max_tokens": 96}

_PEERS = {"llama.cpp": "--llama-cpp", "ik": "--ik-llama-cpp"}
#: A set-up's name starts with its peer's.
_DEFAULT_SETUPS = {"llama.cpp": "", "ik": "", "ik rtr": "-rtr"}
#: Their default n-grams are too long to match in a short reply, so these are set.
_DRAFTING_SETUPS = {
    "llama.cpp n-grams": (
        "--spec-type ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 7"
    ),
    "llama.cpp draft": "--spec-type draft-simple -md {draft}",
    "ik n-grams": "-rtr --spec-type ngram-simple:ngram_size_n=3,ngram_size_m=7,n_max=7",
    "ik draft": "-rtr --spec-type draft:n_max=3 -md {draft}",
}


def _asking(text: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": text}]


def _our_speed(model: Generator, text: str, **options) -> float:
    """With a new salt, so that a draft model must read the prompt each time."""
    options = {"max_tokens": _REPLY, "cache_salt": uuid.uuid4().hex} | options
    with model.stream(_asking(text), **options) as stream:
        times = [time.perf_counter() for _ in stream.deltas()]
    return (len(times) - 1) / (times[-1] - times[0])


def _batch_speed(model: Generator, replies: int) -> float:
    prompts = [[1000 + number] for number in range(replies)]
    start = time.perf_counter()
    model.generate_many(prompts, **_NOISE | {"max_tokens": 8})
    return replies * 8 / (time.perf_counter() - start)


@contextlib.contextmanager
def _server(folder: Path, model: Path, options: str) -> Iterator[Callable[..., float]]:
    """Gives the peer's speed for a prompt."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [folder / "llama-server", "-m", model, "-t", get_num_threads(), "-c", _CONTEXT]
    command += ["-np", 1, "-fa", "on", "--host", "127.0.0.1", "--port", port, *options.split()]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def speed(prompt: list[int], most: int) -> float:
        body = {"prompt": prompt, "n_predict": most, "temperature": 0, "top_k": 1}
        with opener.open(f"http://127.0.0.1:{port}/completion", json.dumps(body).encode()) as reply:
            return json.load(reply)["timings"]["predicted_per_second"]

    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*map(str, command)], **silent) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError):  # until it has loaded the model
                    speed([1000], 8)
                    break
                time.sleep(0.1)
            if process.returncode is not None:
                raise SystemExit(f"this failed: {' '.join(process.args)}")
            yield speed
        finally:
            process.kill()


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m tests.benchmarks.speculation", description=__doc__)
    parser.add_argument("filters", nargs="*", help="run only rows whose name holds one of these")
    parser.add_argument("--models", default="build/models", help="where the GGUF files are made")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer-drafts", action="store_true", help="let the peers speculate too")
    for name, option in _PEERS.items():
        parser.add_argument(option, dest=name, type=Path, metavar="DIR", help="with llama-server")
    return parser.parse_intermixed_args()


def _rows(
    ours: dict[str, Generator], peers: dict[str, Callable[..., float]]
) -> dict[str, dict[str, Callable[[], float]]]:
    """Each row's contenders."""
    rows = {}
    for task, text in TASKS.items():
        prompt = ours["plain"].tokenize(_asking(text))
        rows[task] = {name: partial(_our_speed, each, text) for name, each in ours.items()}
        rows[task]["plain"] = partial(rows[task]["plain"], max_tokens=_PLAIN_REPLY)
        for name, speed in peers.items():
            most = _PLAIN_REPLY if name in _DEFAULT_SETUPS else _REPLY
            rows[task][name] = partial(speed, prompt, most)
    rows["random text"] = {x: partial(_our_speed, ours[x], TASKS["chat"], **_NOISE) for x in ours}
    rows["64 replies"] = {name: partial(_batch_speed, each, 64) for name, each in ours.items()}
    rows["JSON schema"] = {
        "plain": partial(_our_speed, ours["plain"], EXTRACTION),
        "schema": partial(_our_speed, ours["plain"], EXTRACTION, json_schema=SCHEMA),
        "schema, default": partial(_our_speed, ours["default"], EXTRACTION, json_schema=SCHEMA),
    }
    return rows


def _print_row(row: str, speeds: dict[str, list[float]]) -> None:
    print(f"\n{row:22}{'tokens/s':>8}{'over plain':>12}  each round")
    for name, each in speeds.items():
        speed, ratio = statistics.median(each), statistics.median(np.divide(each, speeds["plain"]))
        print(f"  {name:20}{speed:8.1f}{ratio:12.2f}  {np.round(each, 1)}", flush=True)


def main() -> None:
    options = _arguments()
    model, draft = (gguf_file(options.models, name) for name in (_MODEL, _DRAFT))
    opened = partial(Generator, model, context=_CONTEXT)
    ours = {"plain": opened(speculate=False), "default": opened(), "draft": opened(draft=draft)}
    for (name, each), text in itertools.product(ours.items(), TASKS.values()):
        # This traces the sizes of step that the rounds will use.
        _our_speed(each, text, max_tokens=2 if name == "plain" else _REPLY // 2)
    setups = _DEFAULT_SETUPS | (_DRAFTING_SETUPS if options.peer_drafts else {})
    turns = defaultdict(lambda: defaultdict(list))
    print(f"{_MODEL} on {get_num_threads()} threads of {report.cpu_name()}")
    for rounds_left in reversed(range(options.rounds)):
        with contextlib.ExitStack() as stack:  # new servers, which remember no earlier reply
            peers = {
                name: stack.enter_context(_server(folder, model, flags.format(draft=draft)))
                for name, flags in setups.items()
                if (folder := vars(options)[name.split()[0]])
            }
            for row, contenders in _rows(ours, peers).items():
                if any(text in row for text in options.filters or [""]):
                    for name, speed in contenders.items():
                        turns[row][name].append(speed())
                    if not rounds_left:
                        _print_row(row, turns[row])


if __name__ == "__main__":
    main()
