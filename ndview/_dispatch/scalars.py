"""Python and NumPy scalars as operands: each is rounded to the dtype of the tensors beside it.

The rounding is to nearest even, whatever floating-point mode another library has left the thread
in, since the kernels ignore that mode too.
"""

import functools
import math
import struct
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._core.handle import Constant
from .._core.layout import contiguous
from .._dtypes import INTEGERS, DType, bfloat16, bool_, float16, float32, float64
from .._errors import DTypeError, RangeError
from .._native import CData, ffi
from .._native.float_mode import in_default_float_mode

Scalar: TypeAlias = bool | int | float

#: Gives a number as a 0-d constant of one dtype, or None if that dtype cannot hold it: an integer
#: is out of range, or a finite, nonzero number would become infinite or zero.
Rounder: TypeAlias = Callable[[Any], Constant | None]


class _FloatFormat(NamedTuple):
    fraction_bits: int
    bias: int
    sign_bit: int
    bits_type: CData  # a pointer to an unsigned integer of the same size

    @property
    def infinity(self) -> int:
        return (2 * self.bias + 1) << self.fraction_bits


_NARROW_FLOATS: dict[DType, _FloatFormat] = {
    float16: _FloatFormat(10, 15, 1 << 15, ffi.typeof("uint16_t *")),
    bfloat16: _FloatFormat(7, 127, 1 << 15, ffi.typeof("uint16_t *")),
    float32: _FloatFormat(23, 127, 1 << 31, ffi.typeof("uint32_t *")),
}
_C_TYPES: dict[DType, str] = {float64: "double", bool_: "_Bool"} | {x: f"{x}_t" for x in INTEGERS}

_FLOAT64_DIGITS = sys.float_info.mant_dig
_FLOAT32_EXACT_INTEGERS = 2**24
_SMALLEST_NORMAL_FLOAT32, _LARGEST_FLOAT32 = 2.0**-126, (2 - 2.0**-23) * 2.0**127
_TINY = 2.0**-60  # 1 + _TINY equals 1 - _TINY only when the thread rounds to nearest
_SUBNORMAL = 5e-324  # equals 0 under flush-to-zero, where a value that seems to be 0 may not be


def is_scalar(x: object) -> bool:
    return isinstance(x, (int, float)) or (
        isinstance(x, np.generic) and (x.dtype.kind in "biuf" or bfloat16 == x.dtype)
    )


def as_scalar(x: Any) -> Scalar:
    """Exactly a bool, an int or a float."""
    if isinstance(x, (bool, np.bool_)):
        return bool(x)
    if isinstance(x, (int, np.integer)):
        return int(x)
    return float(x) if isinstance(x, float) else _as_float(x)


@in_default_float_mode
def _as_float(x: np.generic) -> float:
    """Under flush-to-zero, a subnormal np.float32 would otherwise become 0.0."""
    return float(x)


def require_scalar_kind(op: str, kind: type, dtype: DType) -> None:
    """A float cannot take an integer dtype, and only a bool can take bool."""
    if (kind is float and dtype.kind != "f") or (kind is int and dtype == bool_):
        raise DTypeError(
            f"{op}: a Python {kind.__name__} does not mix with {dtype}; convert the tensor with "
            ".astype()"
        )


def is_normal_float32(value: Scalar) -> bool:
    return _SMALLEST_NORMAL_FLOAT32 <= abs(value) <= _LARGEST_FLOAT32


def as_float_rounded_to_odd(value: int) -> float:
    """Keeps a trace of the dropped bits in the last one, so that a second rounding is right.

    `float(2**60 + 2**52 + 1)` would drop the 1 and leave a tie, which bfloat16 would round down.
    """
    dropped = max(abs(value).bit_length() - _FLOAT64_DIGITS, 0)
    kept, rest = divmod(abs(value), 1 << dropped)
    magnitude = math.ldexp(kept | bool(rest), dropped)
    return -magnitude if value < 0 else magnitude


def _magnitude_bits(value: float, form: _FloatFormat) -> int:
    """The bits of `abs(value)` in a narrow format. Every step is exact but the one `round`.

    For 3.0 in float16, the exponent is 1 and the significand 1.5 * 2**10. Its leading 1 is added
    to the exponent field, and so is any carry from the rounding.
    """
    digits, bias, _, _ = form
    if not math.isfinite(value):
        return form.infinity | math.isnan(value) << (digits - 1)
    exponent = max(math.frexp(value)[1] - 1, 1 - bias) if value else 1 - bias
    significand = round(math.ldexp(abs(value), digits - exponent))
    return ((exponent + bias - 1) << digits) + significand


def _narrow_float_rounder(kind: type, dtype: DType) -> Rounder:
    layout, form = contiguous((), dtype), _NARROW_FLOATS[dtype]
    infinity, sign_bit, bits_type = form.infinity, form.sign_bit, form.bits_type
    zero = struct.pack("d", 0.0)

    def rounded(value: Any) -> Constant | None:
        if kind is not float and value.bit_length() > _FLOAT64_DIGITS:
            if abs(value) > _LARGEST_FLOAT32 * 2:
                return None
            value = as_float_rounded_to_odd(value)
        bits = _magnitude_bits(value, form)
        if bits >= infinity and math.isfinite(value):
            return None
        # By its bytes, since under flush-to-zero a subnormal compares equal to 0.
        if not bits and struct.pack("d", abs(value)) != zero:
            return None
        sign = sign_bit if math.copysign(1, value) < 0 else 0
        return Constant(layout, ffi.new(bits_type, sign | bits))

    return rounded


def _float32_rounder(kind: type) -> Rounder:
    """Leaves ordinary values to C's conversion, which is several times quicker."""
    layout, c_type = contiguous((), float32), ffi.typeof("float *")
    carefully = _narrow_float_rounder(kind, float32)

    def from_integer(value: int) -> Constant | None:
        if abs(value) <= _FLOAT32_EXACT_INTEGERS:
            return Constant(layout, ffi.new(c_type, value))
        return carefully(value)

    def from_float(value: float) -> Constant | None:
        is_normal = _SMALLEST_NORMAL_FLOAT32 <= abs(value) <= _LARGEST_FLOAT32
        if (is_normal and 1.0 + _TINY == 1.0 - _TINY) or (value == 0.0 and _SUBNORMAL > 0.0):
            return Constant(layout, ffi.new(c_type, value))
        return carefully(value)

    return from_float if kind is float else from_integer


@functools.cache  # of at most three kinds for each dtype
def scalar_rounder(kind: type, dtype: DType) -> Rounder:
    """For numbers of one Python type, which `require_scalar_kind` has accepted."""
    if dtype in _NARROW_FLOATS:
        return _float32_rounder(kind) if dtype == float32 else _narrow_float_rounder(kind, dtype)
    layout, c_type = contiguous((), dtype), ffi.typeof(f"{_C_TYPES[dtype]} *")

    def converted(value: Scalar) -> Constant | None:
        try:
            return Constant(layout, ffi.new(c_type, value))
        except OverflowError:
            return None

    return converted


def require_float_range(op: str, value: Scalar, dtype: DType) -> None:
    """Refuses an integer that no float dtype could stand in for."""
    if dtype.kind != "f" or abs(value) > sys.float_info.max:
        bits = int(value).bit_length()
        shown = value if bits <= sys.float_info.max_exp else f"of {bits:,} bits"
        raise RangeError(f"{op}: the integer {shown} does not fit {dtype}")


def warn_of_overflow() -> None:
    """Has NumPy warn of a cast to infinity, as `full` does, so that `np.errstate` governs both."""
    np.array(sys.float_info.max, float32)


def scalar_operand(op: str, value: Scalar, dtype: DType) -> Constant:
    """The number as an element of `dtype`. An int must fit; a float that overflows warns."""
    kind: type = type(value)
    require_scalar_kind(op, kind, dtype)
    if rounded := scalar_rounder(kind, dtype)(value):
        return rounded
    require_float_range(op, value, dtype)
    overflows = abs(value) > 1
    if overflows:
        warn_of_overflow()
    return scalar_operand(op, math.copysign(math.inf if overflows else 0.0, value), dtype)


def held_scalar(op: str, value: Scalar, dtype: DType) -> Constant:
    """As `scalar_operand`, but refuses a float that would become an infinity or a zero."""
    kind: type = type(value)
    require_scalar_kind(op, kind, dtype)
    if rounded := scalar_rounder(kind, dtype)(value):
        return rounded
    require_float_range(op, value, dtype)
    raise RangeError(f"{op}: {dtype} cannot hold {value}; convert the tensor with .astype()")
