"""Sorting and searching. To all of these -0.0 equals 0.0, and NaN is greater than any number."""

from __future__ import annotations

from typing import Any

from .._core.handle import Tensor, dtype_of, this_thread
from .._core.layout import Layout, as_int, resolve_axis
from .._core.program import Plan, result_layout, rule, single
from .._dispatch.conversion import as_operand
from .._dispatch.execute import execute
from .._dispatch.lists import with_lists_converted
from .._dispatch.scalars import as_scalar, held_scalar, is_scalar
from .._dtypes import INTEGERS, REALS, bool_, int64, promoted, require_dtype
from .._errors import ArgumentError, ShapeError, TraceError
from .._native import lib
from .._typing import of_one
from .axes import reshape
from .converting import plan_converted
from .copy import plan_copy
from .gather import gather, true_coordinates


@of_one
def sort(
    x: Tensor,
    axis: int | None = -1,
    *,
    descending: bool = False,
    stable: bool = True,
    out: Tensor | None = None,
) -> Any:
    """A sorted copy. NaN counts as the greatest, and `axis=None` flattens x first.

    Equal elements always keep their order, whatever `stable` says.

    No order of the input makes it take quadratic time.

    >>> nd.sort(nd.asarray([[3, 1, 2], [9, 8, 7]])).tolist()
    [[1, 2, 3], [7, 8, 9]]
    """
    return _sort("sort", x, axis, descending, out)


@of_one
def argsort(
    x: Tensor,
    axis: int | None = -1,
    *,
    descending: bool = False,
    stable: bool = True,
    out: Tensor | None = None,
) -> Any:
    """The int64 indices that put x in the order of `sort`. Of equal elements the earlier is first.

    >>> nd.argsort(nd.asarray([4, 9, 4, 0, 9]), descending=True).tolist()
    [1, 4, 0, 2, 3]
    """
    return _sort("argsort", x, axis, descending, out)


def searchsorted(
    x1: Tensor,
    x2: Any,
    /,
    side: str = "left",
    sorter: Tensor | None = None,
    *,
    out: Tensor | None = None,
) -> Any:
    """Where each value of x2 would go in the ascending vector x1, as int64.

    With `side="left"` that is before any equal elements, and with "right" after them. If x1 is not
    sorted, `sorter` must be its `argsort`. A number or a list takes x1's dtype, and must fit.

    >>> nd.searchsorted(nd.asarray([10, 20, 20, 30]), [20, 35], side="right").tolist()
    [3, 4]
    """
    op = "searchsorted"
    if not isinstance(side, str) or side not in ("left", "right"):
        raise ArgumentError(f"{op}: side must be 'left' or 'right', not {side!r}")
    x1, x2 = with_lists_converted(op, [x1, x2])
    x1 = as_operand(x1)
    require_dtype(op, dtype_of(x1), REALS)
    if is_scalar(x2):
        x2 = held_scalar(op, as_scalar(x2), promoted(op, [dtype_of(x1), type(as_scalar(x2))]))
    if sorter is not None:
        x1 = _in_order(op, x1, as_operand(sorter))
    return execute(op, _plan_searchsorted, (x2, x1), (side == "right",), out)


def nonzero(x: Tensor) -> tuple[Any, ...]:
    """The indices of the nonzero elements in row-major order, as an int64 vector for each axis.

    Their number depends on the data, so this cannot be used inside `compile`.

    >>> [index.tolist() for index in nd.nonzero(nd.asarray([[0, 7], [5, 0]]))]
    [[0, 1], [1, 0]]
    """
    op, x = "nonzero", as_operand(x)
    require_untraced(op)
    require_dtype(op, dtype_of(x), REALS)
    if not x.shape:
        raise ShapeError(f"{op}: shape () has no axis to index; reshape it to (1,) first")
    mask = x if dtype_of(x) == bool_ else execute(op, plan_copy, (x,), (bool_,))
    return tuple(true_coordinates(op, mask))


def require_untraced(op: str) -> None:
    """For an op whose result has a size that depends on the data."""
    if recorder := this_thread.recorder:
        raise TraceError(
            f"{op}: the size of its result is not known while {recorder.name} is traced; use "
            "nd.where"
        )


def _sort(op: str, x: Tensor, axis: int | None, descending: bool, out: Tensor | None) -> Any:
    if axis is None:
        x, axis = reshape(x, -1), 0
    return execute(op, _plan_sort, (x,), (as_int(op, axis), bool(descending)), out)


def _in_order(op: str, x: Tensor, sorter: Tensor) -> Any:
    require_dtype(op, dtype_of(sorter), INTEGERS)
    if sorter.shape != x.shape or len(x.shape) != 1:
        raise ShapeError(
            f"{op}: x1 and sorter must be vectors of one length, not shapes {x.shape} and "
            f"{sorter.shape}"
        )
    return gather(op, x, {0: sorter})


@rule
def _plan_sort(op: str, out: Layout | None, x: Layout, axis: int, descending: bool) -> Plan:
    require_dtype(op, x.dtype, REALS)
    axis = resolve_axis(op, axis, x.shape)
    opcode, dtype = (lib.NDV_OP_SORT, x.dtype) if op == "sort" else (lib.NDV_OP_ARGSORT, int64)
    result = result_layout(op, out, x.shape, dtype)
    # The library works along the last axis, so it sees both tensors with `axis` swapped there.
    return single(opcode, result, [x.swapped(axis)], [descending], seen_as=result.swapped(axis))


@rule
def _plan_searchsorted(
    op: str, out: Layout | None, values: Layout, ordered: Layout, right: bool
) -> Plan:
    dtype = promoted(op, [ordered.dtype, values.dtype])
    require_dtype(op, dtype, REALS)
    if ordered.dtype != values.dtype:
        return plan_converted(
            op,
            out,
            [values, ordered],
            lambda *layouts: _plan_searchsorted(op, *layouts, right),
            dtype,
        )
    if ordered.ndim != 1:
        raise ShapeError(f"{op}: x1 must be a vector, not of shape {ordered.shape}")
    result = result_layout(op, out, values.shape, int64)
    return single(lib.NDV_OP_SEARCHSORTED, result, [values, ordered], [right])
