"""Reductions over any axes, and the other ops that scan along one."""

from __future__ import annotations

import builtins
from typing import Any

from .._core.handle import Tensor
from .._core.layout import (
    Axes,
    Layout,
    Shape,
    as_int,
    as_ints,
    contiguous,
    resolve_axes,
    resolve_axis,
)
from .._core.program import Instruction, Operand, Plan, result_layout, rule, single
from .._dispatch.execute import execute
from .._dtypes import FLOATS, NUMBERS_AND_BOOL, DType, int64, require_dtype
from .._errors import ShapeError
from .._native import lib
from .._typing import of_one


@of_one
def sum(x: Tensor, axis: Axes = None, *, keepdims: bool = False, out: Tensor | None = None) -> Any:
    """The sum. Integers and masks give int64.

    >>> nd.sum(nd.arange(4).reshape(2, 2), axis=1).tolist()
    [1, 5]
    """
    return reduce("sum", x, axis, keepdims, out)


@of_one
def mean(x: Tensor, axis: Axes = None, *, keepdims: bool = False, out: Tensor | None = None) -> Any:
    """The mean, for floats.

    >>> nd.mean(nd.arange(4.0).reshape(2, 2), axis=1).tolist()
    [0.5, 2.5]
    """
    return reduce("mean", x, axis, keepdims, out)


@of_one
def max(x: Tensor, axis: Axes = None, *, keepdims: bool = False, out: Tensor | None = None) -> Any:
    """The greatest element, or NaN if there is one.

    >>> nd.max(nd.arange(4).reshape(2, 2), axis=1).tolist()
    [1, 3]
    """
    return reduce("max", x, axis, keepdims, out)


@of_one
def min(x: Tensor, axis: Axes = None, *, keepdims: bool = False, out: Tensor | None = None) -> Any:
    """The least element, or NaN if there is one.

    >>> nd.min(nd.arange(4).reshape(2, 2), axis=1).tolist()
    [0, 2]
    """
    return reduce("min", x, axis, keepdims, out)


@of_one
def argmax(
    x: Tensor, axis: Axes = None, *, keepdims: bool = False, out: Tensor | None = None
) -> Any:
    """The index of the first greatest element or NaN, row-major over the reduced axes.

    >>> nd.argmax(nd.arange(4).reshape(2, 2), axis=1).tolist()
    [1, 1]
    """
    return reduce("argmax", x, axis, keepdims, out)


@of_one
def argmin(
    x: Tensor, axis: Axes = None, *, keepdims: bool = False, out: Tensor | None = None
) -> Any:
    """The index of the first least element or NaN, row-major over the reduced axes.

    >>> nd.argmin(nd.arange(4).reshape(2, 2), axis=1).tolist()
    [0, 0]
    """
    return reduce("argmin", x, axis, keepdims, out)


@of_one
def cumsum(x: Tensor, axis: int, *, out: Tensor | None = None) -> Any:
    """Running sums along an axis. Integers and masks give int64.

    >>> nd.cumsum(nd.asarray([1, 2, 3]), 0).tolist()
    [1, 3, 6]
    """
    return execute("cumsum", _plan_cumsum, (x,), (as_int("cumsum", axis),), out)


def topk(x: Tensor, k: int, axis: int = -1) -> tuple[Any, Any]:
    """The k greatest values along an axis, greatest first, and their indices.

    Of equal values the earlier comes first, and NaN counts as the greatest.

    >>> [part.tolist() for part in nd.topk(nd.asarray([5, 9, 7]), 2)]
    [[9, 7], [1, 2]]
    """
    attributes = as_int("topk", k, "k"), as_int("topk", axis)
    values, indices = execute("topk", _plan_topk, (x,), attributes)
    return values, indices


def reduce(op: str, x: Tensor, axis: Axes, keepdims: bool, out: Tensor | None) -> Any:
    axes = None if axis is None else as_ints(op, axis, "axis")
    return execute(op, _plan_reduce, (x,), (axes, bool(keepdims)), out)


def _sum_dtype(dtype: DType) -> DType:
    return dtype if dtype in FLOATS else int64


@rule
def _plan_reduce(
    op: str, out: Layout | None, x: Layout, axes: Shape | None, keepdims: bool
) -> Plan:
    """The library wants the reduced axes kept with size 1, and named by a bit for each.

    To reduce shape (2, 3, 4) over axes 0 and 2, it writes shape (1, 3, 1) and gets the mask 0b101.
    """
    require_dtype(op, x.dtype, FLOATS if op == "mean" else NUMBERS_AND_BOOL)
    reduced = range(x.ndim) if axes is None else sorted(resolve_axes(op, axes, x.shape))
    if op not in ("sum", "mean") and not all(x.shape[axis] for axis in reduced):
        raise ShapeError(
            f"{op}: an empty axis of shape {x.shape} has no {op.removeprefix('arg')}imum"
        )
    dtype = int64 if op.startswith("arg") else _sum_dtype(x.dtype) if op == "sum" else x.dtype
    shape = tuple(
        1 if axis in reduced else extent
        for axis, extent in enumerate(x.shape)
        if keepdims or axis not in reduced
    )
    result = kept = result_layout(op, out, shape, dtype)
    for axis in () if keepdims else reduced:
        kept = kept.with_unit_axis(axis)
    attributes = getattr(lib, f"NDV_{op.upper()}"), builtins.sum(1 << axis for axis in reduced)
    return single(lib.NDV_OP_REDUCE, result, [x], attributes, seen_as=kept)


@rule
def _plan_cumsum(op: str, out: Layout | None, x: Layout, axis: int) -> Plan:
    require_dtype(op, x.dtype, NUMBERS_AND_BOOL)
    result = result_layout(op, out, x.shape, _sum_dtype(x.dtype))
    return single(lib.NDV_OP_CUMSUM, result, [x], [resolve_axis(op, axis, x.shape)])


@rule
def _plan_topk(op: str, out: None, x: Layout, k: int, axis: int) -> Plan:
    require_dtype(op, x.dtype, NUMBERS_AND_BOOL)
    axis = resolve_axis(op, axis, x.shape)
    if not 0 <= k <= x.shape[axis]:
        raise ShapeError(f"{op}: k = {k} is out of range for an axis of size {x.shape[axis]}")
    shape = (*x.shape[:axis], k, *x.shape[axis + 1 :])
    results = [contiguous(shape, dtype) for dtype in (x.dtype, int64)]
    # The library works along the last axis, so it sees each tensor with `axis` swapped there.
    source, *outputs = (
        Operand(slot, each.swapped(axis)) for slot, each in enumerate([x, *results])
    )
    return Plan(1, results, Instruction(lib.NDV_OP_TOPK, outputs, [source]))
