"""Matrix products."""

from __future__ import annotations

import numbers
import sys
from typing import Any

import numpy as np

from .._core.handle import Tensor, dtype_of
from .._core.layout import Layout, Shape, ShapeLike, as_ints, broadcast_shapes
from .._core.program import Instruction, Operand, Plan, result_layout, rule
from .._core.weight import WeightHandle
from .._dispatch.conversion import as_operand
from .._dispatch.execute import execute
from .._dispatch.scalars import as_scalar, is_scalar, scalar_operand
from .._dtypes import NUMBERS, DType, arithmetic_dtype, common_dtype, require_dtype
from .._errors import DTypeError, RangeError, ShapeError
from .._native import lib
from .._typing import of_several
from .weights import check_linear_shapes, packed_linear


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
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
    out: Tensor | None = None,
) -> Any:
    """`alpha * matmul(a, b) + beta * c`, where `c` broadcasts to the product.

    With `beta=0`, `c` is not read. `out=c` accumulates in place.

    >>> nd.gemm(nd.ones((2, 3)), nd.ones((3, 2)), nd.ones(2), alpha=2, beta=-1).tolist()
    [[5.0, 5.0], [5.0, 5.0]]
    """
    attributes = bool(trans_a), bool(trans_b), _factor("alpha", alpha), _factor("beta", beta)
    if c is None:
        return execute("gemm", _plan_scaled, (a, b), attributes, out)
    if is_scalar(c):
        c = _scalar_addend("gemm", a, b, c)
    return execute("gemm", _plan_gemm, (a, b, c), attributes, out)


@of_several
def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, out: Tensor | None = None
) -> Any:
    """`x @ weight.T + bias`, for a weight of shape (out_features, in_features).

    A float32 `x` may meet float16 or bfloat16 weights, which are read where they are. The weight
    may also be a `Weight`, which is quicker; see `pack`.

    >>> nd.linear(nd.ones((1, 3)), nd.ones((2, 3), nd.bfloat16)).tolist()
    [[3.0, 3.0]]
    """
    if isinstance(weight, WeightHandle):
        return packed_linear(x, weight, bias, out)
    if bias is None:
        return execute("linear", _plan_linear, (x, weight), (), out)
    if is_scalar(bias):
        bias = _scalar_addend("linear", x, weight, bias)
    return execute("linear", _plan_linear, (x, weight, bias), (), out)


def _scalar_addend(op: str, a: Tensor, b: Tensor, value: Any) -> Tensor:
    dtype = common_dtype(op, [dtype_of(as_operand(x)) for x in (a, b)], widen_halves=True)
    require_dtype(op, dtype, NUMBERS)
    return scalar_operand(op, as_scalar(value), dtype)


def _product_shape(op: str, a: Shape, b: Shape, trans_a: bool, trans_b: bool) -> Shape:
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


def _factor(name: str, value: Any) -> float:
    if isinstance(value, numbers.Integral):
        return int(value)
    if not isinstance(value, numbers.Real):
        raise DTypeError(f"gemm: {name} must be a real number, not {type(value).__name__}")
    # The cache of plans cannot tell -0.0 from 0.0, so neither may results.
    return float(value) + 0.0


def _factor_bits(value: float, dtype: DType) -> int:
    if dtype.kind == "i" and value % 1 != 0:
        raise DTypeError(
            f"gemm: the factor {value} is not an integer, but the operands are {dtype}"
        )
    try:
        lane = np.array(int(value) if dtype.kind == "i" else value, arithmetic_dtype(dtype))
    except OverflowError:
        raise RangeError(f"gemm: the factor {value} does not fit {dtype}") from None
    return int.from_bytes(lane.tobytes(), sys.byteorder, signed=True)


@rule
def _plan_gemm(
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
    inputs = [a, b] if c is None else [a, b, c]
    shape = _product_shape(op, a.shape, b.shape, trans_a, trans_b)
    dtype = common_dtype(op, [x.dtype for x in inputs], widen_halves=True)
    require_dtype(op, dtype, NUMBERS)
    result = result_layout(op, out, shape, dtype)

    def as_matrices(x: Layout) -> Layout:
        """Gives the result's shape back the axes that vector operands took from it."""
        x = x.with_unit_axis(-1) if b.ndim == 1 else x
        return x.with_unit_axis(-2) if a.ndim == 1 else x

    target = as_matrices(result)
    left = a.with_unit_axis(0) if a.ndim == 1 else a.swapped() if trans_a else a
    right = b.with_unit_axis(1) if b.ndim == 1 else b.swapped() if trans_b else b
    operands = [x.broadcast_to(op, target.shape[:-2] + x.shape[-2:]) for x in (left, right)]
    if c is not None:
        addend = as_matrices(c.broadcast_to(op, shape))
        operands += [addend] if beta != 0 else []

    factors = [_factor_bits(factor, dtype) for factor in (alpha, beta)]
    instruction = Instruction(
        lib.NDV_OP_MATMUL,
        [Operand(len(inputs), target)],
        [Operand(slot, x) for slot, x in enumerate(operands)],
        factors if alpha != 1 or len(operands) == 3 else (),
    )
    return Plan(len(inputs), [result], instruction)


def _plan_scaled(
    op: str,
    out: Layout | None,
    a: Layout,
    b: Layout,
    trans_a: bool,
    trans_b: bool,
    alpha: float,
    beta: float,
) -> Plan:
    """`gemm` without `c`."""
    return _plan_gemm(op, out, a, b, None, trans_a, trans_b, alpha, beta)


@rule
def plan_matmul(
    op: str, out: Layout | None, a: Layout, b: Layout, trans_a: bool = False, trans_b: bool = False
) -> Plan:
    return _plan_gemm(op, out, a, b, None, trans_a, trans_b)


@rule
def _plan_linear(
    op: str, out: Layout | None, x: Layout, weight: Layout, bias: Layout | None = None
) -> Plan:
    check_linear_shapes(op, x.shape, weight.shape)
    return _plan_gemm(op, out, x, weight, bias, False, True)
