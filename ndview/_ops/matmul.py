"""Matrix products."""

from __future__ import annotations

import numbers
import sys
from typing import Any

from .._core.handle import Tensor, dtype_of
from .._core.layout import Layout, Shape, ShapeLike, as_ints, broadcast_shapes
from .._core.program import Instruction, Operand, Plan, result_layout, rule
from .._core.weight import WeightHandle
from .._dispatch.conversion import as_operand
from .._dispatch.execute import execute, holding
from .._dispatch.scalars import (
    as_scalar,
    is_normal_float32,
    is_scalar,
    scalar_operand,
    scalar_rounder,
)
from .._dtypes import (
    HALVES,
    NUMBERS,
    DType,
    arithmetic_dtype,
    common_dtype,
    float32,
    float64,
    require_dtype,
)
from .._errors import DTypeError, RangeError, ShapeError
from .._native import lib
from .._typing import of_several
from .copy import plan_copy, private_copy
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
    if not _numbers_fit(a, b, c, *attributes[2:]):
        return _gemm_in_float64(a, b, c, attributes, out)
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


def _numbers_fit(a: Tensor, b: Tensor, c: Tensor | None, alpha: float, beta: float) -> bool:
    """False if rounding would make alpha, beta or a scalar c infinite or zero, as it does 1e-50."""
    has_scalar = is_scalar(c)
    if is_normal_float32(alpha) and (beta == 0 or is_normal_float32(beta)) and not has_scalar:
        return True
    dtype = common_dtype("gemm", [dtype_of(as_operand(x)) for x in (a, b)], widen_halves=True)
    if dtype != float32 and dtype not in HALVES:
        return True
    given: list[tuple[Any, DType]] = [(alpha, float32), (beta, float32)]
    given += [(as_scalar(c), dtype)] if has_scalar else []
    return all(scalar_rounder(type(x), held_in)(x) for x, held_in in given)


def _gemm_in_float64(
    a: Tensor, b: Tensor, c: Any, attributes: tuple[bool, bool, float, float], out: Tensor | None
) -> Any:
    """The slow way, on float64 copies, for numbers that the operands' dtype cannot hold."""
    op, has_tensor_c = "gemm", c is not None and not is_scalar(c)
    tensors = [as_operand(x) for x in ((a, b, c) if has_tensor_c else (a, b))]
    with holding(op, tensors, out):
        wide: list[Tensor] = [private_copy(op, x, float64) for x in tensors]
        wide += [scalar_operand(op, as_scalar(c), float64)] if is_scalar(c) else []
        exact = execute(op, _plan_scaled if c is None else _plan_gemm, wide, attributes)
        # The plain product checks the operands and `out`, and makes a result of the right kind.
        plain = _plan_gemm if has_tensor_c else plan_matmul
        result = execute(op, plain, tensors, attributes[:2], out)
        return execute(op, plan_copy, (exact,), out=result)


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


def _factor(name: str, value: Any) -> float:
    """alpha or beta as a Python number. -0.0 becomes 0.0, since they are one key of the cache."""
    if type(value) is float:  # first, since the abstract classes below are slow to test
        return value or 0.0
    if isinstance(value, numbers.Integral):
        return int(value)
    if not isinstance(value, numbers.Real):
        raise DTypeError(f"gemm: {name} must be a real number, not {type(value).__name__}")
    return float(value) or 0.0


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
