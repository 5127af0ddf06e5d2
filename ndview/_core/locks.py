"""Holding the locks of several storages for the length of a `with` block."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .._errors import BorrowError, LockTimeoutError
from .._native import CData, check, ffi, lib
from .exits import NativeExit
from .storage import FROZEN, Storage

T = TypeVar("T")

_SECONDS_BETWEEN_SIGNAL_CHECKS = 0.02


class Hold(Generic[T]):
    """A context manager that takes all of its locks at once, and can be entered only once.

    `written[i]` says whether `locks[i]` is taken for writing. Null locks are skipped. The `with`
    statement gets what `on_entry` returns, which is called with the locks held.
    """

    def __init__(
        self,
        op: str,
        locks: Sequence[CData],
        written: Sequence[int],
        on_entry: Callable[[], T],
        timeout: float | None = None,
    ) -> None:
        self._op = op
        self._locks = locks
        self._written = written
        self._on_entry: Callable[[], T] | None = on_entry
        self._timeout = float("inf") if timeout is None else timeout
        self.ticket = ffi.new("ndv_hold *")  # names this request in the library's table of locks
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
        __exit__ = NativeExit(lambda hold: hold._releaser.__exit__)  # which calls ndv_release

    def _acquire(self) -> None:
        """Waits in short turns, since Python sees Ctrl-C only between native calls."""
        left = self._timeout
        deadline = time.monotonic() + left
        while True:
            wait = min(left, _SECONDS_BETWEEN_SIGNAL_CHECKS)
            status = lib.ndv_acquire(
                self.ticket, self._locks, self._written, len(self._locks), wait
            )
            if status != lib.NDV_BUSY:
                return check(status, self._op)
            left = deadline - time.monotonic()
            if left <= 0:
                raise LockTimeoutError(
                    f"{self._op}: another thread still held a lock after {self._timeout} s"
                )


def hold_storages(
    op: str,
    write: Iterable[Storage],
    read: Iterable[Storage],
    on_entry: Callable[[], Any] = lambda: None,
    timeout: float | None = None,
) -> Hold[Any]:
    """Holds `write` exclusively and `read` against writers. A frozen storage has no writers."""
    is_written = {storage: False for storage in read if storage.state is not FROZEN}
    is_written.update(dict.fromkeys(write, True))
    locks = [storage.ensure_lock() for storage in is_written]
    return Hold(op, locks, list(is_written.values()), on_entry, timeout)
