"""The ops that read and make packed weights. Each sees a weight as the view of its bytes."""

from __future__ import annotations

import math
from typing import Any

from .._core.formats import Format
from .._core.handle import Handle, Tensor, dtype_of
from .._core.layout import Layout, Shape, broadcast_shapes, contiguous
from .._core.program import Plan, result_layout, rule, single, variadic_rule
from .._core.weight import WeightHandle
from .._dispatch.conversion import as_operand
from .._dispatch.execute import execute
from .._dispatch.scalars import as_scalar, is_scalar, scalar_operand
from .._dtypes import FLOATS, HALVES, DType, common_dtype, float32, require_dtype
from .._errors import DTypeError, ShapeError
from .._native import lib


def check_linear_shapes(op: str, x: Shape, weight: Shape) -> None:
    if len(weight) != 2:
        advice = "; a stack of them needs experts=" if len(weight) == 3 else ""
        raise ShapeError(f"{op}: weight must have shape (out, in), not {weight}{advice}")
    if x[-1:] != weight[1:]:
        raise ShapeError(
            f"{op}: x of shape {x} must end in the {weight[1]} input features of a weight of shape "
            f"{weight}"
        )


def packed_linear(x: Tensor, weight: WeightHandle, bias: Tensor | None, out: Tensor | None) -> Any:
    attributes = weight._shape, weight._format
    if bias is None:
        return execute("linear", _plan_linear, (x, weight._panels()), attributes, out)
    if is_scalar(bias):
        bias = _scalar_bias(x, weight, bias)
    return execute("linear", _plan_biased_linear, (x, weight._panels(), bias), attributes, out)


def _scalar_bias(x: Tensor, weight: WeightHandle, bias: Any) -> Tensor:
    dtype = _product_dtype("linear", [dtype_of(as_operand(x))], weight._format)
    return scalar_operand("linear", as_scalar(bias), dtype)


def _product_dtype(op: str, dtypes: list[DType], format: Format) -> DType:
    """A float format counts as a plain weight of its dtype does. A quantised one has no say."""
    own = [] if format.dtype is None else [format.dtype]
    dtype = common_dtype(op, dtypes + own, widen_halves=True)
    require_dtype(op, dtype, HALVES | {float32})
    return dtype


@rule
def _plan_biased_linear(
    op: str,
    out: Layout | None,
    x: Layout,
    panels: Layout,
    bias: Layout | None,
    shape: Shape,
    format: Format,
) -> Plan:
    check_linear_shapes(op, x.shape, shape)
    addends = [] if bias is None else [bias]
    dtype = _product_dtype(op, [each.dtype for each in (x, *addends)], format)
    result = result_layout(op, out, x.shape[:-1] + shape[:1], dtype)
    inputs = [x, panels, *(each.broadcast_to(op, result.shape) for each in addends)]
    return single(lib.NDV_OP_LINEAR, result, inputs, [format.code])


@rule
def _plan_linear(
    op: str, out: Layout | None, x: Layout, panels: Layout, shape: Shape, format: Format
) -> Plan:
    return _plan_biased_linear(op, out, x, panels, None, shape, format)


def linear_by_experts(
    x: Tensor, stack: Any, bias: Tensor | None, experts: Tensor, out: Tensor | None
) -> Any:
    if not isinstance(stack, WeightHandle):
        raise DTypeError(
            f"linear: experts= needs a Weight, not {type(stack).__name__}; make one with pack"
        )
    if len(stack._shape) != 3:
        raise ShapeError(
            f"linear: experts= needs a weight of shape (experts, out, in), not {stack._shape}"
        )
    if is_scalar(bias):
        bias = _scalar_bias(x, stack, bias)
    inputs = (x, stack._panels(), experts, *([] if bias is None else [bias]))
    return execute("linear", _plan_linear_by_experts, inputs, (stack._shape, stack._format), out)


@variadic_rule
def _plan_linear_by_experts(
    op: str, out: Layout | None, inputs: tuple[Layout, ...], shape: Shape, format: Format
) -> Plan:
    x, panels, ids, *biases = inputs
    check_linear_shapes(op, x.shape, shape[1:])
    if ids.dtype.kind not in "iu":
        raise DTypeError(f"{op}: experts must be integers, not {ids.dtype}")
    # NumPy's rule would pair (tokens,) with the wrong axis of (tokens, chosen).
    if ids.ndim not in (0, x.ndim - 1):
        raise ShapeError(
            f"{op}: experts of shape {ids.shape} must have an axis for each of x's but the last, "
            f"and x has shape {x.shape}; x[..., None, :] sends each row to several"
        )
    rows = broadcast_shapes(op, [x.shape[:-1], ids.shape], "the shapes of x's rows and of experts")
    dtype = _product_dtype(op, [each.dtype for each in (x, *biases)], format)
    result = result_layout(op, out, (*rows, shape[1]), dtype)
    operands = [x.broadcast_to(op, (*rows, shape[2])), panels, ids.broadcast_to(op, rows)]
    operands += [bias.broadcast_to(op, shape[:2]) for bias in biases]
    return single(lib.NDV_OP_LINEAR_EXPERTS, result, operands, [format.code, shape[0]])


def unpack(op: str, weight: WeightHandle, dtype: DType) -> Any:
    return execute(op, _plan_unpack, (weight._data,), (weight._shape, weight._format, dtype))


@rule
def _plan_unpack(
    op: str, out: None, data: Layout, shape: Shape, format: Format, dtype: DType
) -> Plan:
    require_dtype(op, dtype, FLOATS)
    rows = math.prod(shape[:-1])
    as_matrix = contiguous((rows, shape[-1]), dtype)
    result = contiguous(shape, dtype)
    return single(lib.NDV_OP_UNPACK, result, [data], [format.code, rows], seen_as=as_matrix)


def unpack_rows(op: str, weight: WeightHandle, indices: Tensor, for_arrays: type[Handle]) -> Any:
    """The float32 rows of a matrix at `indices`, whose strides must let it be seen as a vector."""
    attributes = weight._shape, weight._format
    return execute(op, _plan_unpack_rows, (weight._data, indices), attributes, None, for_arrays)


@rule
def _plan_unpack_rows(
    op: str, out: None, data: Layout, indices: Layout, shape: Shape, format: Format
) -> Plan:
    rows, width = shape
    vector = indices.reshaped((indices.size,))
    assert vector is not None
    result = contiguous((*indices.shape, width), float32)
    as_matrix = contiguous((indices.size, width), float32)
    inputs = [data, vector]
    return single(lib.NDV_OP_UNPACK, result, inputs, [format.code, rows], seen_as=as_matrix)


def quantise(op: str, x: Tensor, format: Format, out: Handle) -> None:
    execute(op, _plan_quantise, (x,), (format,), out)


@rule
def _plan_quantise(op: str, out: Layout, x: Layout, format: Format) -> Plan:
    return single(lib.NDV_OP_QUANTISE, out, [x], [format.code])


def copy_rows(op: str, format: Format, out: Handle, to: int, data: Handle, rows: range) -> None:
    """Copies `rows` of a weight's bytes into `out` from its row `to` on, between any layouts."""
    execute(op, _plan_copy_rows, (data,), (format, to, rows), out)


def _plan_copy_rows(
    op: str, out: Layout, data: Layout, format: Format, to: int, rows: range
) -> Plan:
    return single(lib.NDV_OP_REPACK, out, [data], [format.code, to, rows.start, len(rows)])
