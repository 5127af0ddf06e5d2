"""Real numbers as the attributes of an instruction."""

import math
import numbers
import struct

from .._errors import ArgumentError, DTypeError


def as_real(op: str, name: str, value: object) -> float:
    """A finite float, fit to be a key of the cache of plans, which cannot tell -0.0 from 0.0."""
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
    word: int = struct.unpack("q", struct.pack("d", value))[0]
    return word
