"""Matrix products."""

from __future__ import annotations

import sys
from typing import Any

from .._core.handle import Tensor, dtype_of
from .._core.layout import Layout, Shape, ShapeLike, as_ints, broadcast_shapes
from .._core.program import Instruction, Operand, Plan, result_layout, rule
from .._core.weight import WeightHandle
from .._dispatch.conversion import as_operand
from .._dispatch.execute import execute
from .._dispatch.scalars import (
    as_scalar,
    is_scalar,
    scalar_operand,
)
from .._dtypes import (
    INTEGERS,
    NUMBERS,
    DType,
    arithmetic_dtype,
    common_dtype,
    require_dtype,
)
from .._errors import DTypeError, RangeError, ShapeError
from .._native import lib
from .._typing import of_several
from .converting import plan_wrapping
from .weights import check_linear_shapes, linear_by_experts, packed_linear


@of_several
def matmul(
    a: Tensor, b: Tensor, *, trans_a: bool = False, trans_b: bool = False, out: Tensor | None = None
) -> Any:
    """The matrix product `a @ b`, with NumPy's rules for vectors and batches.

    `trans_a` and `trans_b` swap an operand's last two axes first; a vector is its own transpose.

    >>> nd.matmul(nd.ones((5, 2, 3)), nd.ones((4, 3)), trans_b=True).shape
    (5, 2, 4)
    """
    transposes = (bool(trans_a), bool(trans_b)) if trans_a or trans_b else ()
    return execute("matmul", plan_matmul, (a, b), transposes, out)


def matmul_shape(
    shape_a: ShapeLike, shape_b: ShapeLike, *, trans_a: bool = False, trans_b: bool = False
) -> Shape:
    """The shape that `matmul` would give, or the error that it would raise.

    >>> nd.matmul_shape((3, 5, 4), (3, 5, 2), trans_a=True)
    (3, 4, 2)
    """
    a, b = as_ints("matmul_shape", shape_a), as_ints("matmul_shape", shape_b)
    if min(a + b, default=0) < 0:
        raise ShapeError(f"matmul_shape: shapes {a} and {b} hold a negative size")
    return _product_shape("matmul_shape", a, b, trans_a, trans_b)


@of_several
def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    experts: Tensor | None = None,
    out: Tensor | None = None,
) -> Any:
    """`x @ weight.T + bias`, for a weight of shape (out_features, in_features).

    A float32 `x` may meet float16 or bfloat16 weights, which are read where they are. The weight
    may also be a `Weight`, which is quicker; see `pack`.

    With `experts`, the weight is a `Weight` of shape (experts, out_features, in_features), and the
    bias has a row for each. Row i of `x` is multiplied by `weight[experts[i]]`. The two broadcast,
    so `x[:, None]` goes to all the experts that a (tokens, chosen) array names.

    >>> nd.linear(nd.ones((1, 3)), nd.ones((2, 3), nd.bfloat16)).tolist()
    [[3.0, 3.0]]
    """
    if experts is not None:
        return linear_by_experts(x, weight, bias, experts, out)
    if isinstance(weight, WeightHandle):
        return packed_linear(x, weight, bias, out)
    if bias is None:
        return execute("linear", _plan_linear, (x, weight), (), out)
    if is_scalar(bias):
        bias = scalar_addend("linear", x, weight, bias)
    return execute("linear", _plan_linear, (x, weight, bias), (), out)


def scalar_addend(op: str, a: Tensor, b: Tensor, value: Any) -> Tensor:
    dtype = common_dtype(op, [dtype_of(as_operand(x)) for x in (a, b)], widen_halves=True)
    require_dtype(op, dtype, NUMBERS)
    return scalar_operand(op, as_scalar(value), dtype)


def _product_shape(op: str, a: Shape, b: Shape, trans_a: bool, trans_b: bool) -> Shape:
    """NumPy's rule. (7, 1, 2, 3) and (5, 3, 4) give (7, 5, 2, 4); (2, 3) and (3,) give (2,)."""

    def described(shape: Shape, transposed: bool) -> str:
        return f"{shape} transposed" if transposed else str(shape)

    operands = f"{described(a, trans_a)} and {described(b, trans_b)}"
    if not a or not b:
        raise ShapeError(f"{op}: operands need at least one axis, but have shapes {operands}")
    *rows, a_inner = a[-2:][::-1] if trans_a else a[-2:]
    b_inner, *cols = b[-2:][::-1] if trans_b else b[-2:]
    if a_inner != b_inner:
        raise ShapeError(f"{op}: inner dimensions {a_inner} and {b_inner} differ in {operands}")
    return (*broadcast_shapes(op, [a[:-2], b[:-2]], "batch shapes"), *rows, *cols)


def _factor_bits(value: float, dtype: DType) -> int:
    """alpha or beta as an attribute: its bits in the dtype that the product is computed in."""
    if dtype.kind == "i" and value % 1 != 0:
        raise DTypeError(
            f"gemm: the factor {value} is not an integer, but the operands are {dtype}"
        )
    number = int(value) if dtype.kind == "i" else value
    try:
        _, bits = scalar_operand("gemm", number, arithmetic_dtype(dtype)).contents()
    except RangeError:
        raise RangeError(f"gemm: the factor {value} does not fit {dtype}") from None
    return int.from_bytes(bits, sys.byteorder, signed=True)


@rule
def plan_gemm(
    op: str,
    out: Layout | None,
    a: Layout,
    b: Layout,
    c: Layout | None,
    trans_a: bool,
    trans_b: bool,
    alpha: float = 1,
    beta: float = 1,
) -> Plan:
    """Lowers vectors, transposes and broadcasting to strides, so that the library sees matrices.

    For a of shape (5, 2, 3) and b of shape (3,), the result has shape (5, 2). The library gets
    (5, 2, 3) times (5, 3, 1) into (5, 2, 1), and b has a stride of 0 along the batch.
    """
    inputs = [a, b] if c is None else [a, b, c]
    shape = _product_shape(op, a.shape, b.shape, trans_a, trans_b)
    dtype = common_dtype(op, [x.dtype for x in inputs], widen_halves=True)
    require_dtype(op, dtype, NUMBERS)
    result = result_layout(op, out, shape, dtype)

    def as_matrices(x: Layout) -> Layout:
        """Adds an axis of size 1 to the result, or to c, for each operand that is a vector."""
        x = x.with_unit_axis(-1) if b.ndim == 1 else x
        return x.with_unit_axis(-2) if a.ndim == 1 else x

    target = as_matrices(result)
    left = a.with_unit_axis(0) if a.ndim == 1 else a.swapped() if trans_a else a
    right = b.with_unit_axis(1) if b.ndim == 1 else b.swapped() if trans_b else b
    operands = [x.broadcast_to(op, target.shape[:-2] + x.shape[-2:]) for x in (left, right)]
    if c is not None:
        addend = as_matrices(c.broadcast_to(op, shape))
        operands += [addend] if beta != 0 else []  # so a NaN in c stays out of the result

    factors = [_factor_bits(factor, dtype) for factor in (alpha, beta)]
    instruction = Instruction(
        lib.NDV_OP_MATMUL,
        [Operand(len(inputs), target)],
        [Operand(slot, x) for slot, x in enumerate(operands)],
        factors if alpha != 1 or len(operands) == 3 else (),
    )
    return Plan(len(inputs), [result], instruction)


@rule
def plan_matmul(
    op: str, out: Layout | None, a: Layout, b: Layout, trans_a: bool = False, trans_b: bool = False
) -> Plan:
    def product(out: Layout | None, a: Layout, b: Layout) -> Plan:
        return plan_gemm(op, out, a, b, None, trans_a, trans_b)

    if a.dtype == b.dtype and a.dtype in INTEGERS - NUMBERS:
        return plan_wrapping(op, out, [a, b], product)
    return product(out, a, b)


@rule
def _plan_linear(
    op: str, out: Layout | None, x: Layout, weight: Layout, bias: Layout | None = None
) -> Plan:
    check_linear_shapes(op, x.shape, weight.shape)
    return plan_gemm(op, out, x, weight, bias, False, True)
