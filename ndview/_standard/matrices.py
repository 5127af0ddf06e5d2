"""Diagonals, traces and outer products."""

from __future__ import annotations

from typing import Any

from .._core.handle import Tensor
from .._core.layout import as_int, resolve_axes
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
    corner = axes.moveaxis(x, pair, (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    corner, layout = axes.and_its_layout(corner)
    *batch, (rows, down), (columns, across) = layout.axes()
    return axes.seen_as(corner, layout.with_axes([*batch, (min(rows, columns), down + across)]))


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
