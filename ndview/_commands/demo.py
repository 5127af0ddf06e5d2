"""A first run: with no arguments, `ndview` checks a few ops against NumPy and times the two."""

import time
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ndview as nd

Array = NDArray[Any]


def _microseconds(call: Callable[[], object]) -> float:
    time.sleep(0.15)  # the other side's idle threads spin for a while, and would take the cores
    return 1e6 * min(timeit.repeat(call, number=1, repeat=15))


def _compare(title: str, ours: Callable[[], Any], numpy: Callable[[], Array]) -> bool:
    """Prints one row of the table, and returns whether the two results agree."""
    expected = numpy()
    error = np.abs(np.asarray(ours()) - expected).max() / np.abs(expected).max()
    agrees = bool(error < 1e-5)
    our_time, their_time = _microseconds(ours), _microseconds(numpy)
    print(
        f"{title:<42}{our_time:>8,.0f} us{their_time:>8,.0f} us{their_time / our_time:>9.2f}x"
        f"   {'ok' if agrees else 'WRONG'} ({error:.0e})"
    )
    return agrees


def _softmax_of_columns(x: Array) -> Array:
    exps: Array = np.exp(x - x.max(0))
    exps /= exps.sum(0)
    return exps


def _rotate_halves(x: Array, cos: Array, sin: Array) -> Array:
    a, b = np.split(x, 2, -1)
    return np.concatenate([a * cos - b * sin, a * sin + b * cos], -1)


def run() -> int:
    info = nd.info()
    print(f"ndview {info['version']}: {info['isa']}, {info['threads']} threads\n")
    small = nd.arange(6.0).reshape(2, 3)
    print(">>> a = nd.arange(6.0).reshape(2, 3)", ">>> a @ a.T", small @ small.T, sep="\n")
    print(f"\n{'':<42}{'ndview':>11}{'NumPy':>11}{'speed-up':>10}   agreement")

    shapes = (1024, 1024), (1024, 1024), (512, 32, 32), (16, 512, 64)
    rng = np.random.default_rng(0)
    a, b, stack, heads = (rng.standard_normal(shape, np.float32) for shape in shapes)
    local, shared = nd.LocalView(a), nd.SharedView(b)
    pos, rope = np.arange(512), nd.Rope(64, pairing="half")
    cos, sin = (f(np.outer(pos, rope.freqs)).astype(np.float32) for f in (np.cos, np.sin))
    gated = nd.fuse(lambda a, b: nd.silu(a) * b + a)
    with ThreadPoolExecutor(1) as other_thread:
        checks = [
            _compare("LocalView, 1024 x 1024 x 1024", lambda: local @ local, lambda: a @ a),
            other_thread.submit(
                _compare,
                "SharedView, the same in another thread",
                lambda: shared @ shared,
                lambda: b @ b,
            ).result(),
            _compare(
                "reversed times stepped, with no copy",
                lambda: local[::-2, ::2] @ local[::2, ::2],
                lambda: a[::-2, ::2] @ a[::2, ::2],
            ),
            _compare("skinny, 8 x 1024 x 1024", lambda: local[:8] @ shared, lambda: a[:8] @ b),
            _compare(
                "ndarrays, 512 of 32 x 32 x 32",
                lambda: nd.matmul(stack, stack),
                lambda: stack @ stack,
            ),
            _compare(
                "softmax down the columns of 1024 x 1024",
                lambda: local.softmax(0),
                lambda: _softmax_of_columns(a),
            ),
            _compare(
                "RoPE, 16 heads of 512 x 64",
                lambda: rope(heads, pos),
                lambda: _rotate_halves(heads, cos, sin),
            ),
            _compare(
                "fused silu(a) * b + a",
                lambda: gated(local, shared),
                lambda: a / (1 + np.exp(-a)) * b + a,
            ),
        ]
    return 0 if all(checks) else 1
