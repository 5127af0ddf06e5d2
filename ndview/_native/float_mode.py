"""Shields arithmetic done in Python and NumPy from the caller's floating-point mode.

A program may change the rounding direction, or flush subnormal numbers to zero, as PyTorch's
`set_flush_denormal` does. The kernels set their own mode. This does the same for the few values
that are rounded before they reach a kernel, such as a list of floats that becomes float32.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from . import LIBRARY_PATH

P = ParamSpec("P")
R = TypeVar("R")

_TINY = sys.float_info.min  # the least normal number
_FE_DFL_ENV = -1  # from <fenv.h>, in glibc and in musl
_FENV_BYTES = 64  # more than a fenv_t takes on x86-64 or AArch64


def is_default_float_mode() -> bool:
    """Only rounding to nearest takes both sums back to 1, and only without flushing is half > 0."""
    return 1.0 + _TINY == 1.0 - _TINY and _TINY * 0.5 > 0.0


def in_default_float_mode(function: Callable[P, R]) -> Callable[P, R]:
    """Makes `function` run with rounding to nearest and with subnormal numbers."""

    @functools.wraps(function)
    def shielded(*positional: P.args, **named: P.kwargs) -> R:
        if is_default_float_mode():
            return function(*positional, **named)
        import ctypes

        libm, callers_mode = _libm(), ctypes.create_string_buffer(_FENV_BYTES)
        libm.fegetenv(callers_mode)
        try:
            libm.fesetenv(ctypes.c_void_p(_FE_DFL_ENV))
            return function(*positional, **named)
        finally:
            libm.fesetenv(callers_mode)

    return shielded


@functools.cache
def _libm() -> Any:
    """Its functions are found through libndview, which links it."""
    import ctypes

    return ctypes.CDLL(LIBRARY_PATH)
