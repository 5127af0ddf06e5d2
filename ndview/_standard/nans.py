"""Reductions that skip NaN, as data with missing values needs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .._core.handle import Tensor
from .._core.layout import Axes
from .._dtypes import FLOATS, HALVES, DType, DTypeLike, as_dtype, float32, float64
from .._errors import ArgumentError
from .._ops import reduce
from .._ops.elementwise import isinf, isnan, sqrt, where
from .._ops.fuse import fuse
from .._ops.snapshots import values
from .composing import compose

_replace_nan = fuse(lambda x, filler: where(isnan(x), filler, x))


def _filled(x: Any, filler: float) -> Any:
    return _replace_nan(x, filler) if x.dtype in FLOATS else x


def _extreme(plain: Callable[..., Any], filler: float) -> Callable[..., Any]:
    def body(x: Any, axis: Axes, *, keepdims: bool = False) -> Any:
        if x.dtype not in FLOATS:
            return plain(x, axis, keepdims=keepdims)
        found = plain(_filled(x, filler), axis, keepdims=keepdims)
        return where(isnan(x).all(axis, keepdims=keepdims), math.nan, found)

    return body


def _place(extreme: Callable[..., Any]) -> Callable[..., Any]:
    """By equality with the extreme, since a filler could tie with an infinite element."""

    def body(x: Any, axis: Axes, *, keepdims: bool = False) -> Any:
        found = extreme(x, axis, keepdims=True)
        if x.dtype in FLOATS and values("nanargmax or nanargmin", isnan(found).any()):
            raise ArgumentError("a line that holds only NaN has no place of an extreme")
        return (x == found).argmax(axis, keepdims=keepdims)

    return body


def _total(plain: Callable[..., Any], identity: int) -> Callable[..., Any]:
    return lambda x, axis, **options: plain(_filled(x, identity), axis, **options)


def _dtypes(x: Any, dtype: DTypeLike) -> tuple[DType, DType]:
    """That of a statistic, and that in which it is worked out."""
    final = as_dtype(dtype) if dtype is not None else x.dtype if x.dtype in FLOATS else float64
    return final, float32 if final in HALVES else final


def _mean(
    x: Any, axis: Axes, *, dtype: DTypeLike = None, keepdims: bool = False, ddof: float = 0
) -> Any:
    final, wide = _dtypes(x, dtype)
    count = reduce.count_nonzero(x == x, axis, keepdims=keepdims).astype(wide) - ddof
    total = _filled(x, 0).sum(axis, dtype=wide, keepdims=keepdims)
    return where(count > 0, total / count, math.nan).astype(final)


def _var(x: Any, axis: Axes, *, dtype: DTypeLike = None, **options: Any) -> Any:
    final, wide = _dtypes(x, dtype)
    mean = _mean(x, axis, dtype=wide, keepdims=True)
    variance = _mean(_squared_distance(x, mean), axis, dtype=final, **options)
    # An infinite element's distance is NaN, which must not be skipped.
    return where(isinf(mean).reshape(variance.shape), math.nan, variance)


@fuse
def _squared_distance(x: Any, mean: Any) -> Any:
    return (x - mean) * (x - mean)


def _public(name: str, body: Callable[..., Any], result: str) -> Callable[..., Any]:
    def function(x: Tensor, axis: Axes = None, **options: Any) -> Any:
        return compose(f"nan{name}", lambda x: body(x, axis, **options), x)

    function.__name__ = function.__qualname__ = f"nan{name}"
    example = f">>> nd.nan{name}(nd.asarray([2.0, nd.nan, 4.0])).tolist()\n{result}"
    function.__doc__ = f"`{name}`, which skips NaN.\n\n{example}"
    return function


_max, _min = _extreme(reduce.max, -math.inf), _extreme(reduce.min, math.inf)

nanmax = _public("max", _max, "4.0")
nanmin = _public("min", _min, "2.0")
nanargmax = _public("argmax", _place(_max), "2")
nanargmin = _public("argmin", _place(_min), "0")
nansum = _public("sum", _total(reduce.sum, 0), "6.0")
nanprod = _public("prod", _total(reduce.prod, 1), "8.0")
nancumsum = _public("cumsum", _total(reduce.cumsum, 0), "[2.0, 2.0, 6.0]")
nancumprod = _public("cumprod", _total(reduce.cumprod, 1), "[2.0, 2.0, 8.0]")
nanmean = _public("mean", _mean, "3.0")
nanvar = _public("var", _var, "1.0")
nanstd = _public("std", lambda x, axis, **options: sqrt(_var(x, axis, **options)), "1.0")
