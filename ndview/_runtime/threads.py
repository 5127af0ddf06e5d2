"""Control over threads: the user's, through `locked`, and the library's own pool."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from contextlib import AbstractContextManager

from .._core.locks import Hold
from .._errors import ArgumentError, DTypeError
from .._native import lib
from .._view.views import View


def locked(
    *write: View, read: View | Iterable[View] = (), timeout: float | None = None
) -> AbstractContextManager[None]:
    """Holds views for a `with` block: `write` exclusively, and `read` against writers.

    All are taken at once, so their order does not matter. It raises `TimeoutError` after `timeout`
    seconds, and `DeadlockError` if the wait could never end.

    >>> a, b = nd.ones(2).share(), nd.zeros(2).share()
    >>> with nd.locked(b, read=[a]):
    ...     b[0] = a[0]
    ...     b[1] = a[1]
    """
    readers = list(read) if isinstance(read, Iterable) and not isinstance(read, View) else [read]
    for view in (*write, *readers):
        if not isinstance(view, View):
            raise DTypeError(f"locked: only views have locks, not {type(view).__name__}")
        view._check_thread("locked")
    for view in write:
        view._check_writable("locked")
    if timeout is not None and not (isinstance(timeout, numbers.Real) and timeout >= 0):
        raise ArgumentError(f"locked: timeout must be None or at least 0 seconds, not {timeout!r}")
    written, watched = ([view._storage for view in views] for views in (write, readers))
    return Hold("locked", written, watched, lambda: None, timeout)


def set_num_threads(n: int) -> None:
    """Sets the most threads that one op uses, its caller included. Results do not depend on it.

    >>> nd.set_num_threads(nd.get_num_threads())
    """
    most = lib.NDV_MAX_THREADS
    if not isinstance(n, numbers.Integral) or not 1 <= n <= most:
        raise ArgumentError(f"set_num_threads: takes an integer from 1 to {most}, not {n!r}")
    lib.ndv_set_num_threads(int(n))


def get_num_threads() -> int:
    """The most threads that one op uses. It starts as the number of cores the process may use.

    >>> nd.get_num_threads() >= 1
    True
    """
    return int(lib.ndv_get_num_threads())
