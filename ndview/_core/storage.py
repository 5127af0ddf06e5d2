"""A buffer, and the state that all views of it have in common."""

from __future__ import annotations

import ctypes
import functools
import weakref
from typing import Any, Final

from .._errors import AllocationError, BoundsError, ReadOnlyError, TraceError
from .._native import CData, address_of, ffi, lib

# The states of a storage. It only ever moves down this list.
LOCAL: Final = "local"  # one thread can reach it
SHARED: Final = "shared"  # any thread can, so every op takes its lock
FROZEN: Final = "frozen"  # it can no longer be written, so reading needs no lock

# Why a storage may not be written, whatever its state.
FOREIGN: Final = "a read-only array"
VALUE: Final = "a value that indexing gave; v[i, ...] is a view of that element"

new_lock = functools.partial(ffi.new, ffi.typeof("ndv_lock *"))


class Storage:
    """Memory that ndview allocated. It lives as long as any view or export of it."""

    __slots__ = ("exports", "is_host_memory", "lock", "nbytes", "read_only", "start", "state")

    exports: set[weakref.ref[Any]] | None  # the writable ones; see sharing.py
    device: int | None = None  # a GPU's number, or None for the CPU

    def __init__(self, start: CData, nbytes: int, writable: bool = True) -> None:
        self.start = start
        self.nbytes = nbytes
        self.state = LOCAL
        self.lock: CData | None = None
        self.exports = None
        self.read_only: str | None = None if writable else FOREIGN
        self.is_host_memory = True  # false on a GPU, and for a stand-in during tracing

    def ensure_lock(self) -> CData:
        """A local storage gets its lock only when first borrowed, locked or shared.

        No race is possible, since one thread alone can reach a local storage.
        """
        if self.lock is None:
            self.lock = new_lock()
        return self.lock

    def require_writable(self, op: str) -> None:
        if self.state is FROZEN:
            raise ReadOnlyError(f"{op}: cannot write to a frozen view; .to_local() gives a copy")
        if self.read_only:
            raise ReadOnlyError(f"{op}: cannot write to {self.read_only}")

    def lends_writable(self) -> bool:
        """Whether another library may write to it with no lock."""
        return self.state is LOCAL and not self.read_only

    def require_inside(self, op: str, low: int, high: int) -> None:
        if low < 0 or high > self.nbytes:
            raise BoundsError(
                f"{op}: the view would cover bytes {low} to {high} of a storage of "
                f"{self.nbytes} bytes"
            )

    def share(self) -> None:
        self.ensure_lock()
        self.state = SHARED


class BorrowedStorage(Storage):
    """Memory that belongs to `owner`, such as an ndarray, which this keeps alive."""

    __slots__ = ("owner",)

    def __init__(self, start: CData, nbytes: int, owner: object, writable: bool) -> None:
        super().__init__(start, nbytes, writable)
        self.owner = owner


class FileStorage(BorrowedStorage):
    """Memory that is mapped from a file, and that nothing writes."""

    __slots__ = ()

    def release_pages(self, start: CData, nbytes: int) -> None:
        """Stops holding the whole pages in a range. The next read maps them in again."""
        import mmap  # not at the top, to keep `import ndview` light

        head = -address_of(start) % mmap.PAGESIZE
        length = (nbytes - head) // mmap.PAGESIZE * mmap.PAGESIZE
        if length > 0:
            first = ctypes.c_void_p(address_of(start) + head)
            ctypes.CDLL(None).madvise(first, ctypes.c_size_t(length), mmap.MADV_DONTNEED)


class TracedStorage(Storage):
    """Stands in for memory while a function is traced for `compile`.

    Its pointers are never followed. They are only subtracted from `origin`, to find where a view
    lies in the memory that a replay will use. `is_argument` is true where each call decides that
    place: for an argument, and for a view that a 0-d tensor has indexed.
    """

    __slots__ = ("device", "is_argument", "origin")

    NOWHERE = ffi.cast("char *", 1 << 60)

    def __init__(self, nbytes: int, device: int | None, argument_offset: int | None = None) -> None:
        super().__init__(self.NOWHERE, nbytes)
        self.device = device
        self.is_host_memory = False
        self.is_argument = argument_offset is not None
        self.origin = self.start + (argument_offset or 0)

    def escaped(self, op: str) -> TraceError:
        return TraceError(
            f"{op}: this view was made while a function was compiled, and has no values outside "
            "that trace; return it, or pass it as an argument"
        )


def allocate(nbytes: int, zeroed: bool = False) -> CData:
    """Aligned memory from the library's cache, freed with the returned object."""
    memory = lib.ndv_allocate(nbytes, zeroed)
    if not memory:
        raise AllocationError(f"cannot allocate {nbytes:,} bytes")
    return ffi.gc(memory, lib.ndv_free)
