"""Holding the locks of several storages for the length of a `with` block."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .._errors import BorrowError, LockTimeoutError
from .._native import check, ffi, lib
from .storage import FROZEN, Storage

T = TypeVar("T")

_SECONDS_BETWEEN_SIGNAL_CHECKS = 0.02


class _NativeExit:
    """Makes `__exit__` a call straight into C.

    Ctrl-C can strike at the first instruction of any Python function, before its `try`, so an
    `__exit__` written in Python would now and then strand the locks. `with` fetches this before it
    calls `__enter__`, when there is nothing to strand.
    """

    def __get__(self, hold: Hold[Any] | None, owner: type) -> Any:
        if hold is None:  # contextlib.ExitStack looks on the class
            return lambda hold, *exception: hold.__exit__(*exception)
        return hold._releaser.__exit__


class Hold(Generic[T]):
    """Takes all of its locks at once on entry, and gives what `on_entry` returns. Single use."""

    def __init__(
        self,
        op: str,
        write: Iterable[Storage],
        read: Iterable[Storage],
        on_entry: Callable[[], T],
        timeout: float | None = None,
    ) -> None:
        self._op = op
        self._written = {storage: False for storage in read if storage.state is not FROZEN}
        self._written.update(dict.fromkeys(write, True))
        self._on_entry: Callable[[], T] | None = on_entry
        self._timeout = float("inf") if timeout is None else timeout
        self.ticket = ffi.new("ndv_hold *")
        self._releaser = ffi.gc(self.ticket, lib.ndv_release)

    def __enter__(self) -> T:
        on_entry, self._on_entry = self._on_entry, None
        if on_entry is None:
            raise BorrowError(f"{self._op}: this has been entered before; call {self._op}() again")
        try:
            self._acquire()
            return on_entry()
        except BaseException:
            ffi.release(self._releaser)
            raise

    if TYPE_CHECKING:

        def __exit__(self, *exception: object) -> None: ...

    else:
        __exit__ = _NativeExit()

    def _acquire(self) -> None:
        locks = [storage.ensure_lock() for storage in self._written]
        written = list(self._written.values())
        left = self._timeout
        deadline = time.monotonic() + left
        while True:
            wait = min(left, _SECONDS_BETWEEN_SIGNAL_CHECKS)
            status = lib.ndv_acquire(self.ticket, locks, written, len(locks), wait)
            if status != lib.NDV_BUSY:
                return check(status, self._op)
            left = deadline - time.monotonic()
            if left <= 0:
                raise LockTimeoutError(
                    f"{self._op}: another thread still held a lock after {self._timeout} s"
                )
