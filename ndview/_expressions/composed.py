"""`clip` and `round`, whose options decide which ops they are made of."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from .._core.layout import as_int
from .._dtypes import arithmetic_dtype, require_dtype
from .._errors import ArgumentError, RangeError
from .nodes import OPS


def clip_as_op(x: Any, low: Any, high: Any) -> tuple[str, tuple[Any, ...]]:
    """The op that clips x, and its operands. Either bound may be None."""
    if low is None:
        return ("positive", (x,)) if high is None else ("minimum", (x, high))
    return ("maximum", (x, low)) if high is None else ("clip", (x, low, high))


def as_decimals(decimals: Any) -> int:
    count, most = as_int("round", decimals, "decimals"), sys.float_info.max_10_exp
    if abs(count) > most:
        raise ArgumentError(f"round: decimals must be from {-most} to {most}, not {count}")
    return count


def round_to_decimals(x: Any, decimals: int) -> Any:
    """Rounds a traced tensor to a multiple of `10 ** -decimals`, with ties to the even one."""
    require_dtype("round", x.dtype, OPS["round"])
    if x.dtype.kind != "f":
        return x._apply("round", x) if decimals >= 0 else _round_integers(x, 10**-decimals)
    if not decimals:
        return x._apply("round", x)
    wide, scale = x.astype(arithmetic_dtype(x.dtype)), 10.0 ** abs(decimals)
    scaled = wide * scale if decimals > 0 else wide / scale
    whole = x._apply("round", scaled)
    rounded = whole / scale if decimals > 0 else whole * scale
    # A value that overflows when it is scaled has no digits that far down.
    return x._apply("where", x._apply("isfinite", scaled), rounded.astype(x.dtype), x)


def _round_integers(x: Any, unit: int) -> Any:
    most = np.iinfo(x.dtype).max
    if unit // 2 > most:
        return x * 0
    if unit > most:
        raise RangeError(f"round: {x.dtype} cannot hold a multiple of {unit}")
    units, rest = divmod(x, unit)
    rounds_up = rest + (units & 1) > unit // 2
    return (units + rounds_up.astype(x.dtype)) * unit
