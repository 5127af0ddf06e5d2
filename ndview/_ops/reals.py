"""Real numbers as the attributes of an instruction."""

import math
import numbers
import struct

from .._errors import ArgumentError, DTypeError


def as_real(op: str, name: str, value: object) -> float:
    """`value` as a finite float. -0.0 becomes 0.0, since they are one key in the cache of plans."""
    if type(value) is not float and not isinstance(value, numbers.Real):
        raise DTypeError(f"{op}: {name} must be a real number, not {type(value).__name__}")
    try:
        real = float(value) or 0.0
    except OverflowError:
        real = math.inf
    if not math.isfinite(real):
        raise ArgumentError(f"{op}: {name} must be finite, not {real}")
    return real


def real_word(value: float) -> int:
    """The bits of a float64, as an instruction's 64-bit attribute."""
    word: int = struct.unpack("q", struct.pack("d", value))[0]
    return word
