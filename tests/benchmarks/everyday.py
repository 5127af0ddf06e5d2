"""What people do with arrays every day, beside NumPy: images, integers, counts and mixed dtypes."""

from functools import partial

import numpy as np

import ndview as nd

from .contest import Contest, Row

_MILLION = 1_000_000


def _arrays():
    rng = np.random.default_rng(0)
    return {
        "image": rng.integers(0, 256, (720, 1280, 3), np.uint8),
        "int64": rng.integers(-(10**12), 10**12, _MILLION),
        "int32": rng.integers(-999, 999, _MILLION, np.int32),
        "float32": rng.standard_normal(_MILLION, np.float32),
        "float64": rng.standard_normal(_MILLION),
        "positive": rng.random(_MILLION, np.float32) + 0.1,
        "bins": rng.integers(0, 1000, _MILLION),
        "rows": rng.standard_normal((20_000, 64), np.float32),
        "x": rng.standard_normal(64, np.float32),
    }


def _summed_by_bin(xp, bins, values):
    totals = xp.zeros((1000, *values.shape[1:]), values.dtype)
    (nd.add_at if xp is nd else np.add.at)(totals, bins[: len(values)], values)
    return totals


def _contest(expression):
    """The expression is the row's name too. `xp` in it is ndview for us, and NumPy for the peer."""
    arrays = _arrays()
    views = {name: nd.asarray(x) for name, x in arrays.items()}
    ours, theirs = (
        eval(f"lambda: {expression}", {**operands, "xp": xp, "add_at": partial(_summed_by_bin, xp)})
        for xp, operands in [(nd, views), (np, arrays)]
    )
    return Contest(ours, {"NumPy": theirs}, np.asarray(theirs(), np.float64))


_TARGETS = {
    "image // 2": 1.0,
    "image.clip(10, 200)": 1.0,
    "image > 100": 1.0,
    "image + image": 1.0,
    "int64 // 7": 1.0,
    "xp.log10(positive)": 1.0,
    "x + x": 0.33,
    "x[3].item()": 0.25,
    "add_at(bins, float64)": 1.0,
    "add_at(bins, rows)": 1.0,
    "xp.bincount(bins)": 1.0,
    "float32 * (float32 > 0)": 1.0,
    "float32 + float64": 1.0,
    "int32 / 2": 1.0,
}
ROWS = [Row(f"everyday: {x}", target, partial(_contest, x)) for x, target in _TARGETS.items()]
