"""Diagonals, traces and outer products."""

from __future__ import annotations

import functools
from typing import Any

from .._core.handle import Tensor
from .._core.layout import Layout, Shape, as_int, resolve_axes
from .._dispatch.conversion import as_operand
from .._dispatch.lists import with_lists_converted
from .._dtypes import DTypeLike
from .._errors import ShapeError
from .._ops import axes, elementwise, reduce
from .._typing import of_one, of_several


@of_one
def matrix_transpose(x: Tensor) -> Any:
    """x with its last two axes swapped, on the same memory.

    >>> nd.matrix_transpose(nd.zeros((5, 2, 3))).shape
    (5, 3, 2)
    """
    if (x := as_operand(x)).ndim < 2:
        raise ShapeError(f"matrix_transpose: needs at least two axes, not shape {x.shape}")
    return x.mT


@of_one
def diagonal(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """The diagonal that is `offset` places above the main one, as a last axis on the same memory.

    >>> nd.diagonal(nd.arange(6).reshape(2, 3), 1).tolist()
    [1, 5]
    """
    op, x = "diagonal", as_operand(x)
    pair = resolve_axes(op, (as_int(op, axis1), as_int(op, axis2)), x.shape)
    offset = as_int(op, offset, "offset")
    starts = {pair[0]: max(-offset, 0), pair[1]: max(offset, 0)}
    if offset:
        x = x[tuple(slice(starts.get(axis), None) for axis in range(x.ndim))]
    x, layout = axes.and_its_layout(x)
    return axes.seen_as(x, _along_diagonal(layout, pair))


@functools.lru_cache(maxsize=256)
def _along_diagonal(x: Layout, pair: Shape) -> Layout:
    step = min(x.shape[axis] for axis in pair), sum(x.strides[axis] for axis in pair)
    return x.with_axes([*x.without(pair).axes(), step])


@of_one
def trace(
    x: Tensor,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    *,
    dtype: DTypeLike = None,
    out: Tensor | None = None,
) -> Any:
    """The sum of `diagonal`.

    >>> nd.trace(nd.eye(3)).item()
    3.0
    """
    return reduce.sum(diagonal(x, offset, axis1, axis2), -1, dtype=dtype, out=out)


@of_several
def outer(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Any:
    """The matrix of every element of a times every element of b. Both are flattened first.

    >>> nd.outer(nd.asarray([1, 2]), [10, 20]).tolist()
    [[10, 20], [20, 40]]
    """
    a, b = with_lists_converted("outer", [a, b])
    return elementwise.multiply(axes.reshape(a, (-1, 1)), axes.reshape(b, -1), out=out)
