"""A first run: with no arguments, `ndview` checks a few ops against NumPy and times the two."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import ndview as nd

from .._core.handle import Array
from ..bench._contest import random
from ..bench._elementwise import gated, numpy_gated
from ..bench._report import cpu_name, duration
from ..bench._softmax_rope import numpy_softmax, rotate_halves
from ..bench._timing import race


def _compare(title: str, ours: Callable[[], Any], numpy: Callable[[], Array]) -> bool:
    """Prints one row of the table, and returns whether the two results agree."""
    expected = numpy()
    error = np.abs(np.asarray(ours()) - expected).max() / np.abs(expected).max()
    agrees = bool(error < 1e-5)
    seconds = race({"ours": ours, "numpy": numpy}, rounds=3)
    print(
        f"{title:<44}{duration(seconds['ours']):>9}{duration(seconds['numpy']):>9}"
        f"{seconds['numpy'] / seconds['ours']:>8.2f}x   {'ok' if agrees else 'WRONG'} ({error:.0e})"
    )
    return agrees


def run() -> int:
    info = nd.info()
    print(f"ndview {info['version']} on {cpu_name()}: {info['isa']}, {info['threads']} threads\n")
    small = nd.arange(6.0).reshape(2, 3)
    print(">>> a = nd.arange(6.0).reshape(2, 3)", ">>> a @ a.T", small @ small.T, sep="\n")
    print(f"\n{'':<44}{'ndview':>9}{'NumPy':>9}{'speed-up':>9}   agreement")

    a, b, stack = random((1024, 1024), seed=1), random((1024, 1024), seed=2), random((512, 32, 32))
    local, shared = nd.LocalView(a), nd.SharedView(b)
    heads, pos, rope = random((16, 512, 64)), np.arange(512), nd.Rope(64, pairing="half")
    cos, sin = (f(np.outer(pos, rope.freqs)).astype(np.float32) for f in (np.cos, np.sin))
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
                lambda: numpy_softmax(a, 0),
            ),
            _compare(
                "RoPE, 16 heads of 512 x 64",
                lambda: rope(heads, pos),
                lambda: rotate_halves(np, heads, cos, sin),
            ),
            _compare(
                "fused silu(a) * b + a",
                lambda: gated(local, shared, local),
                lambda: numpy_gated(a, b, a),
            ),
        ]
    return 0 if all(checks) else 1
