"""Holding the locks of several views for the length of a `with` block."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from contextlib import AbstractContextManager

from .._core.locks import hold_storages
from .._errors import ArgumentError, DTypeError
from .views import View


def locked(
    *write: View, read: View | Iterable[View] = (), timeout: float | None = None
) -> AbstractContextManager[None]:
    """Holds views for a `with` block: `write` exclusively, and `read` against writers.

    All are taken at once, so their order does not matter. It raises `TimeoutError` after `timeout`
    seconds, and `DeadlockError` if the wait could never end.

    Python 3.13 and 3.14 have a fault: if a loop inside any `with` block ends in an `if` or an
    `assert`, Ctrl-C can leave the block without running its exit. The locks are then held until the
    traceback is dropped. To avoid it, put such a loop in a function and call that from the block.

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
    return hold_storages("locked", written, watched, timeout=timeout)
