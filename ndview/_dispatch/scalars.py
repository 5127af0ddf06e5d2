"""Python and NumPy scalars as operands."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .._core.handle import Constant
from .._core.layout import contiguous
from .._dtypes import DType, bfloat16, bool_, float16, float32, float64, int32, int64
from .._errors import DTypeError, RangeError
from .._native import ffi

Scalar: TypeAlias = bool | int | float

_C_NAMES: dict[DType, str] = {
    float32: "float", float64: "double", int32: "int32_t", int64: "int64_t",
    float16: "uint16_t", bfloat16: "uint16_t", bool_: "_Bool",
}  # fmt: skip
_C_TYPES = {dtype: ffi.typeof(f"{name} *") for dtype, name in _C_NAMES.items()}


def is_scalar(x: object) -> bool:
    return isinstance(x, (int, float)) or (
        isinstance(x, np.generic) and (x.dtype.kind in "biuf" or bfloat16 == x.dtype)
    )


def as_scalar(x: Any) -> Scalar:
    """Exactly a bool, an int or a float."""
    if isinstance(x, (bool, np.bool_)):
        return bool(x)
    return int(x) if isinstance(x, (int, np.integer)) else float(x)


def require_scalar_fits(op: str, kind: type, dtype: DType) -> None:
    if (kind is float and dtype.kind != "f") or (kind is int and dtype == bool_):
        raise DTypeError(
            f"{op}: a Python {kind.__name__} does not mix with {dtype}; convert the tensor with "
            ".astype()"
        )


def _half_bits(value: float, dtype: DType) -> int:
    """Rounds to nearest even. A carry out of the fraction lands in the exponent, as it should."""
    digits, bias = (10, 15) if dtype == float16 else (7, 127)
    infinity, sign = (2 * bias + 1) << digits, 0x8000 * (math.copysign(1, value) < 0)
    if not math.isfinite(value):
        return sign | infinity | math.isnan(value) << (digits - 1)
    exponent = max(math.frexp(value)[1] - 1, 1 - bias) if value else 1 - bias
    bits = ((exponent + bias - 1) << digits) + round(math.ldexp(abs(value), digits - exponent))
    return sign | min(bits, infinity)


@functools.lru_cache(maxsize=1024)
def scalar_converter(op: str, kind: type, dtype: DType) -> Callable[[Scalar], Constant]:
    """For numbers of one Python type. It has done all that does not depend on the value."""
    require_scalar_fits(op, kind, dtype)
    layout, c_type, is_half = contiguous((), dtype), _C_TYPES[dtype], dtype.itemsize == 2

    def convert(value: Scalar) -> Constant:
        try:
            stored = _half_bits(float(value), dtype) if is_half else value
            return Constant(layout, ffi.new(c_type, stored))
        except OverflowError:
            raise RangeError(f"{op}: the integer {value} does not fit {dtype}") from None

    return convert


def scalar_operand(op: str, value: Scalar, dtype: DType) -> Constant:
    kind: type = type(value)
    return scalar_converter(op, kind, dtype)(value)
