"""The number of threads in the library's pool."""

import numbers

from .._errors import ArgumentError
from .._native import lib


def set_num_threads(n: int) -> None:
    """Sets the most threads that one op uses, its caller included. Results do not depend on it.

    >>> nd.set_num_threads(nd.get_num_threads())
    """
    most = lib.NDV_MAX_THREADS
    if not isinstance(n, numbers.Integral) or not 1 <= n <= most:
        raise ArgumentError(f"set_num_threads: takes an integer from 1 to {most}, not {n!r}")
    lib.ndv_set_num_threads(int(n))


def get_num_threads() -> int:
    """The most threads that one op uses. At first, the physical cores that the process may use.

    >>> nd.get_num_threads() >= 1
    True
    """
    return int(lib.ndv_get_num_threads())
