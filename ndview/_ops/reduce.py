"""Reductions over any axes, and the other ops that scan along one."""

from __future__ import annotations

import builtins
from collections.abc import Callable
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
from .._dtypes import (
    FLOATS,
    INTEGERS,
    REALS,
    DType,
    DTypeLike,
    as_dtype,
    dtype_of_code,
    int64,
    native_code,
    require_dtype,
)
from .._errors import ArgumentError, ShapeError
from .._native import lib
from .._typing import of_one
from .axes import reshape
from .converting import plan_converted
from .reals import as_real, real_word


@of_one
def sum(
    x: Tensor,
    axis: Axes = None,
    *,
    dtype: DTypeLike = None,
    keepdims: bool = False,
    out: Tensor | None = None,
) -> Any:
    """The sum. Unsigned integers give uint64, and other integers and masks int64.

    With `dtype`, the elements are converted to that first, and the result has it.

    Integers wrap. Partial sums of floats can overflow even if the total would fit: in float32,
    `[2e38, -2e38, 2e38, -2e38]` sums to NaN. The same holds in a matrix product.

    >>> nd.sum(nd.arange(4).reshape(2, 2), axis=1).tolist()
    [1, 5]
    """
    return reduce("sum", x, axis, keepdims, out, 0.0, dtype)


@of_one
def prod(
    x: Tensor,
    axis: Axes = None,
    *,
    dtype: DTypeLike = None,
    keepdims: bool = False,
    out: Tensor | None = None,
) -> Any:
    """The product, in the dtype of `sum`. With floats, only the final result can overflow.

    >>> nd.prod(nd.asarray([[1, 2], [3, 4]]), axis=1).tolist()
    [2, 12]
    """
    return reduce("prod", x, axis, keepdims, out, 0.0, dtype)


@of_one
def mean(
    x: Tensor,
    axis: Axes = None,
    *,
    dtype: DTypeLike = None,
    keepdims: bool = False,
    out: Tensor | None = None,
) -> Any:
    """The mean, which is finite for finite values. Integers and masks give float64.

    >>> nd.mean(nd.arange(4.0).reshape(2, 2), axis=1).tolist()
    [0.5, 2.5]
    """
    return reduce("mean", x, axis, keepdims, out, 0.0, dtype)


@of_one
def var(
    x: Tensor,
    axis: Axes = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
    out: Tensor | None = None,
) -> Any:
    """The variance: the sum of squared deviations from the mean, over the count less `correction`.

    `ddof` is NumPy's name for `correction`. Integers and masks give float64.

    >>> x = nd.asarray([1.0, 3.0])
    >>> nd.var(x).item(), nd.var(x, correction=1).item()
    (1.0, 2.0)
    """
    return reduce("var", x, axis, keepdims, out, _as_correction("var", correction, ddof))


@of_one
def std(
    x: Tensor,
    axis: Axes = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
    out: Tensor | None = None,
) -> Any:
    """The standard deviation. It is the root of `var`, but right even where that would overflow.

    >>> nd.std(nd.asarray([[1.0, 5.0], [2.0, 2.0]]), axis=1).tolist()
    [2.0, 0.0]
    """
    return reduce("std", x, axis, keepdims, out, _as_correction("std", correction, ddof))


@of_one
def logsumexp(
    x: Tensor, axis: Axes = None, *, keepdims: bool = False, out: Tensor | None = None
) -> Any:
    """`log(sum(exp(x)))`, for floats, computed so that exp cannot overflow.

    >>> round(nd.logsumexp(nd.asarray([1000.0, 1000.0])).item(), 2)
    1000.69
    """
    return reduce("logsumexp", x, axis, keepdims, out)


@of_one
def any(x: Tensor, axis: Axes = None, *, keepdims: bool = False, out: Tensor | None = None) -> Any:
    """Whether any element is nonzero. NaN is.

    >>> nd.any(nd.asarray([[0, 0], [0, 3]]), axis=1).tolist()
    [False, True]
    """
    return reduce("any", x, axis, keepdims, out)


@of_one
def all(x: Tensor, axis: Axes = None, *, keepdims: bool = False, out: Tensor | None = None) -> Any:
    """Whether every element is nonzero. NaN is.

    >>> nd.all(nd.asarray([[0, 1], [2, 3]]), axis=1).tolist()
    [False, True]
    """
    return reduce("all", x, axis, keepdims, out)


@of_one
def count_nonzero(
    x: Tensor, axis: Axes = None, *, keepdims: bool = False, out: Tensor | None = None
) -> Any:
    """How many elements are nonzero, as int64. NaN is.

    >>> nd.count_nonzero(nd.asarray([[0, 1], [2, 3]]), axis=1).tolist()
    [1, 2]
    """
    return reduce("count_nonzero", x, axis, keepdims, out)


@of_one
def max(x: Tensor, axis: Axes = None, *, keepdims: bool = False, out: Tensor | None = None) -> Any:
    """The greatest element, or NaN if there is one. -0 ranks below +0.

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
def cumsum(
    x: Tensor, axis: int | None = None, *, dtype: DTypeLike = None, out: Tensor | None = None
) -> Any:
    """Running sums along an axis, in the dtype of `sum`. With no axis, x is flattened first.

    The running sum of floats is kept in float64.

    >>> nd.cumsum(nd.asarray([1, 2, 3]), 0).tolist()
    [1, 3, 6]
    """
    return scan("cumsum", lib.NDV_OP_CUMSUM, x, axis, dtype, out)


@of_one
def cumprod(
    x: Tensor, axis: int | None = None, *, dtype: DTypeLike = None, out: Tensor | None = None
) -> Any:
    """Running products, as `cumsum` gives sums.

    >>> nd.cumprod(nd.asarray([1, 2, 3]), 0).tolist()
    [1, 2, 6]
    """
    return scan("cumprod", lib.NDV_OP_CUMPROD, x, axis, dtype, out)


def scan(op: str, opcode: int, x: Tensor, axis: int | None, dtype: DTypeLike, out: Tensor) -> Any:
    if axis is None:
        x, axis = reshape(x, -1), 0
    wanted = None if dtype is None else as_dtype(dtype)
    return execute(op, _plan_scan, (x,), (opcode, as_int(op, axis), wanted), out)


def topk(x: Tensor, k: int, axis: int = -1, *, largest: bool = True) -> tuple[Any, Any]:
    """The k greatest values along an axis, greatest first, and their indices; or the k least.

    Of equal values the earlier comes first, and NaN counts as the greatest.

    >>> [part.tolist() for part in nd.topk(nd.asarray([5, 9, 7]), 2)]
    [[9, 7], [1, 2]]
    """
    attributes = as_int("topk", k, "k"), as_int("topk", axis), not largest
    values, indices = execute("topk", _plan_topk, (x,), attributes)
    return values, indices


def reduce(
    op: str,
    x: Tensor,
    axis: Axes,
    keepdims: bool,
    out: Tensor | None,
    correction: float = 0.0,
    dtype: DTypeLike = None,
) -> Any:
    axes = None if axis is None else as_ints(op, axis, "axis")
    if dtype is None:
        return execute(op, _plan_reduce, (x,), (axes, bool(keepdims), correction), out)
    return execute(op, _plan_reduce_as, (x,), (axes, bool(keepdims), as_dtype(dtype)), out)


def _as_correction(op: str, correction: float, ddof: float) -> float:
    correction, ddof = as_real(op, "correction", correction), as_real(op, "ddof", ddof)
    if correction and ddof:
        raise ArgumentError(f"{op}: ddof is another name for correction; give only one of them")
    return correction or ddof


def _reduced_dtype(op: str, reduction: int, dtype: DType) -> DType:
    require_dtype(op, dtype, FLOATS if reduction == lib.NDV_LOGSUMEXP else REALS)
    return dtype_of_code(lib.ndv_reduced_dtype(reduction, native_code(dtype)))


@rule
def _plan_reduce(
    op: str, out: Layout | None, x: Layout, axes: Shape | None, keepdims: bool, correction: float
) -> Plan:
    """The library wants the reduced axes kept with size 1, and named by a bit for each.

    To reduce shape (2, 3, 4) over axes 0 and 2, it writes shape (1, 3, 1) and gets the mask 0b101.
    """
    reduction = getattr(lib, f"NDV_{op.upper()}")
    dtype = _reduced_dtype(op, reduction, x.dtype)
    reduced = range(x.ndim) if axes is None else sorted(resolve_axes(op, axes, x.shape))
    if reduction >= lib.NDV_MAX and 0 in (x.shape[axis] for axis in reduced):
        raise ShapeError(
            f"{op}: an empty axis of shape {x.shape} has no {op.removeprefix('arg')}imum"
        )
    shape = tuple(
        1 if axis in reduced else extent
        for axis, extent in enumerate(x.shape)
        if keepdims or axis not in reduced
    )
    result = kept = result_layout(op, out, shape, dtype)
    for axis in () if keepdims else reduced:
        kept = kept.with_unit_axis(axis)
    attributes = reduction, builtins.sum(1 << axis for axis in reduced), real_word(correction)
    return single(lib.NDV_OP_REDUCE, result, [x], attributes, seen_as=kept)


@rule
def _plan_reduce_as(
    op: str, out: Layout | None, x: Layout, axes: Shape | None, keepdims: bool, dtype: DType
) -> Plan:
    return _in_dtype(
        op, out, x, dtype, lambda out, x: _plan_reduce(op, out, x, axes, keepdims, 0.0)
    )


@rule
def _plan_scan(
    op: str, out: Layout | None, x: Layout, opcode: int, axis: int, dtype: DType | None
) -> Plan:
    def plan(out: Layout | None, x: Layout) -> Plan:
        result = result_layout(op, out, x.shape, _reduced_dtype(op, lib.NDV_SUM, x.dtype))
        return single(opcode, result, [x], [resolve_axis(op, axis, x.shape)])

    return plan(out, x) if dtype is None else _in_dtype(op, out, x, dtype, plan)


def _in_dtype(
    op: str, out: Layout | None, x: Layout, dtype: DType, plan: Callable[..., Plan]
) -> Plan:
    """Skips the copy of x where the op would convert it so anyway, or where integers only wrap."""
    require_dtype(op, dtype, FLOATS if op == "mean" else FLOATS | INTEGERS)
    only_wraps = x.dtype not in FLOATS and dtype in INTEGERS
    is_natural = plan(None, x).results[0].dtype == dtype
    return plan_converted(op, out, [x], plan, x.dtype if only_wraps or is_natural else dtype, dtype)


@rule
def _plan_topk(op: str, out: None, x: Layout, k: int, axis: int, least: bool) -> Plan:
    require_dtype(op, x.dtype, REALS)
    axis = resolve_axis(op, axis, x.shape)
    if not 0 <= k <= x.shape[axis]:
        raise ShapeError(f"{op}: k = {k} is out of range for an axis of size {x.shape[axis]}")
    shape = (*x.shape[:axis], k, *x.shape[axis + 1 :])
    results = [contiguous(shape, dtype) for dtype in (x.dtype, int64)]
    # The library works along the last axis, so it sees each tensor with `axis` swapped there.
    source, *outputs = (
        Operand(slot, each.swapped(axis)) for slot, each in enumerate([x, *results])
    )
    return Plan(1, results, Instruction(lib.NDV_OP_TOPK, outputs, [source], [least]))
