"""Checks that time and extra memory grow no faster than the work, when that is tenfold."""

import multiprocessing
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ndview import Rope, add, arange, asarray, attention, linear, matmul, set_num_threads, softmax
from ndview import sum as total

from . import report
from .contest import random
from .elementwise import gated
from .timing import race

_GROWTH = 10
_SLACK = 1.25  # for noise
_MEGABYTES_PER_THREAD = 16
_ROPE = Rope(80, pairing="half")


class Case(NamedTuple):
    """`op` on operands of `shapes(size)`. Its work grows as this `power` of the size."""

    op: Callable[..., Any]
    shapes: Callable[[int], list[tuple[int, ...]]]
    size: int
    power: int = 1
    dtype: str = "float32"

    def call(self, size: int) -> Callable[[], Any]:
        return partial(
            self.op, *(asarray(random(shape, self.dtype)) for shape in self.shapes(size))
        )


def _stepped(a: Any, b: Any) -> Any:
    return a[::2, ::2] @ b[::2, ::2]


def _rotate(x: Any) -> Any:
    return _ROPE(x, arange(x.shape[1]))


def _cube(size: int, dtype: str = "float32") -> Case:
    return Case(matmul, lambda n: [(n, n)] * 2, size, 3, dtype)


def _square(op: Callable[..., Any]) -> Case:
    return Case(op, lambda n: [(n, n)], 4096, 2)


CASES = {
    "matmul 64^3": _cube(64),
    "matmul 256^3": _cube(256),
    "matmul 1024^3": _cube(1024),
    "matmul 2048^3": _cube(2048),
    "matmul 1024^3 float64": _cube(1024, "float64"),
    "matmul 512^3 float16": _cube(512, "float16"),
    "matmul 512^3 int32": _cube(512, "int32"),
    "matmul 512^3, both [::2, ::2]": Case(_stepped, lambda n: [(2 * n, 2 * n)] * 2, 512, 3),
    "matmul 128x576x1536": Case(matmul, lambda m: [(m, 576), (576, 1536)], 128),
    "matmul 1x4096x4096": Case(matmul, lambda n: [(1, n), (n, n)], 4096, 2),
    "matmul 8x4096x4096": Case(matmul, lambda n: [(8, n), (n, n)], 4096, 2),
    "matmul 512 products of 32^3": Case(matmul, lambda count: [(count, 32, 32)] * 2, 512),
    "linear 1 row, (8192, 4096) float16": Case(
        linear, lambda n: [(1, n), (2 * n, n)], 4096, 2, "float16"
    ),
    "softmax (2048, 64), rows": Case(softmax, lambda rows: [(rows, 64)], 2048),
    "softmax (2048, 64), columns": Case(partial(softmax, axis=0), lambda rows: [(rows, 64)], 2048),
    "softmax (4096, 4096), rows": _square(softmax),
    "softmax (4096, 4096), columns": _square(partial(softmax, axis=0)),
    "softmax (1, 151936)": Case(softmax, lambda length: [(1, length)], 151936),
    "Rope (16, 816, 80)": Case(_rotate, lambda tokens: [(16, tokens, 80)], 816),
    "fused silu(a) * b + c, 2^24": Case(gated, lambda n: [(n,)] * 3, 1 << 24),
    "a + b, 2^24": Case(add, lambda n: [(n,)] * 2, 1 << 24),
    "sum (4096, 4096), axis 0": _square(partial(total, axis=0)),
    "sum (4096, 4096), axis 1": _square(partial(total, axis=1)),
    "x.T.contiguous(), (4096, 4096)": _square(lambda x: x.T.contiguous()),
    "attention (16, 816, 80)": Case(attention, lambda n: [(16, n, 80)] * 3, 816, 2),
    "attention, 1 query, 32 on 8, 4096 x 128": Case(
        attention, lambda keys: [(32, 1, 128), (8, keys, 128), (8, keys, 128)], 4096
    ),
}


def _peak_bytes() -> int:
    status = Path("/proc/self/status").read_text("utf-8")
    return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) << 10


def _measure(name: str, threads: int, rounds: int) -> dict[str, Any]:
    """Needs a process of its own, in which no freed block can hide what a call allocates."""
    set_num_threads(threads)
    case = CASES[name]
    size = round(case.size * _GROWTH ** (1 / case.power))
    calls = {"listed": case.call(case.size), "large": case.call(size)}
    Path("/proc/self/clear_refs").write_text("5", "utf-8")  # the peak starts again from here
    before = _peak_bytes()
    result_bytes = calls["large"]().nbytes
    return {
        "name": name,
        "extra_bytes": max(_peak_bytes() - before - result_bytes, 0),
        "work": (size / case.size) ** case.power,
        "seconds": race(calls, rounds, hopeless=float("inf")),
    }


def run(names: Iterable[str], threads: int, rounds: int) -> list[dict[str, Any]]:
    table = report.Table(
        {"Case": 40, "Listed": 8, "Ten times": 9, "Time per work": 13, "Extra memory": 14}
    )
    print(table.heading(), flush=True)
    results = []
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as processes:
        for name in names:
            report.show_progress(name)
            results.append(result := processes.submit(_measure, name, threads, rounds).result())
            listed, large = result["seconds"].values()
            growth, extra = large / listed / result["work"], result["extra_bytes"] / 2**20
            report.show_progress("")
            line = table.line(
                name,
                *map(report.duration, (listed, large)),
                f"{growth:.2f}" + " over" * (growth > _SLACK),
                f"{extra:.1f} MB" + " over" * (extra > _MEGABYTES_PER_THREAD * threads),
            )
            print(line, flush=True)
    return results
