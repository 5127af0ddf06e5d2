"""`gemm`: a matrix product with BLAS's alpha and beta. Its plan is that of any product."""

from __future__ import annotations

import numbers
from typing import Any

from .._core.handle import Tensor, dtype_of
from .._core.layout import Layout
from .._core.program import Plan
from .._dispatch.conversion import as_operand
from .._dispatch.execute import execute, holding
from .._dispatch.scalars import (
    as_scalar,
    is_normal_float32,
    is_scalar,
    scalar_operand,
    scalar_rounder,
)
from .._dtypes import HALVES, DType, common_dtype, float32, float64
from .._errors import DTypeError
from .._typing import of_several
from .copy import plan_copy, private_copy
from .matmul import plan_gemm, plan_matmul, scalar_addend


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

    If the dtype cannot hold `alpha`, `beta` or a scalar `c`, as float32 cannot hold 1e-50, the
    product keeps its value by working on float64 copies.

    >>> nd.gemm(nd.ones((2, 3)), nd.ones((3, 2)), nd.ones(2), alpha=2, beta=-1).tolist()
    [[5.0, 5.0], [5.0, 5.0]]
    """
    attributes = bool(trans_a), bool(trans_b), _factor("alpha", alpha), _factor("beta", beta)
    if not _numbers_fit(a, b, c, *attributes[2:]):
        return _gemm_in_float64(a, b, c, attributes, out)
    if c is None:
        return execute("gemm", _plan_scaled, (a, b), attributes, out)
    if is_scalar(c):
        c = scalar_addend("gemm", a, b, c)
    return execute("gemm", plan_gemm, (a, b, c), attributes, out)


def _factor(name: str, value: Any) -> float:
    """alpha or beta as a Python number. -0.0 becomes 0.0, since they are one key of the cache."""
    if type(value) is float:  # first, since the abstract classes below are slow to test
        return value or 0.0
    if isinstance(value, numbers.Integral):
        return int(value)
    if not isinstance(value, numbers.Real):
        raise DTypeError(f"gemm: {name} must be a real number, not {type(value).__name__}")
    return float(value) or 0.0


def _numbers_fit(a: Tensor, b: Tensor, c: Tensor | None, alpha: float, beta: float) -> bool:
    """False if rounding would make alpha, beta or a scalar c infinite or zero, as it does 1e-50."""
    has_scalar = is_scalar(c)
    if is_normal_float32(alpha) and (beta == 0 or is_normal_float32(beta)) and not has_scalar:
        return True
    dtype = common_dtype("gemm", [dtype_of(as_operand(x)) for x in (a, b)], widen_halves=True)
    if dtype != float32 and dtype not in HALVES:
        return True
    given: list[tuple[float, DType]] = [(alpha, float32), (beta, float32)]
    given += [(as_scalar(c), dtype)] if has_scalar else []
    return all(_fits(number, held_in) for number, held_in in given)


def _fits(number: float, dtype: DType) -> bool:
    kind: type = type(number)
    return scalar_rounder(kind, dtype)(number) is not None


def _gemm_in_float64(
    a: Tensor, b: Tensor, c: Any, attributes: tuple[bool, bool, float, float], out: Tensor | None
) -> Any:
    """The slow way, on float64 copies, for numbers that the operands' dtype cannot hold."""
    op, has_tensor_c = "gemm", c is not None and not is_scalar(c)
    tensors = [as_operand(x) for x in ((a, b, c) if has_tensor_c else (a, b))]
    with holding(op, tensors, out):
        wide: list[Tensor] = [private_copy(op, x, float64) for x in tensors]
        wide += [scalar_operand(op, as_scalar(c), float64)] if is_scalar(c) else []
        exact = execute(op, _plan_scaled if c is None else plan_gemm, wide, attributes)
        # The plain product checks the operands and `out`, and makes a result of the right kind.
        plain = plan_gemm if has_tensor_c else plan_matmul
        result = execute(op, plain, tensors, attributes[:2], out)
        return execute(op, plan_copy, (exact,), out=result)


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
    return plan_gemm(op, out, a, b, None, trans_a, trans_b, alpha, beta)
