"""How a tensor's bytes come out of a file, whatever the format."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import os
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple, TypeAlias, cast

import numpy as np

from .._core.handle import Array, array_pointer
from .._core.layout import MAX_RANK, Layout, Shape, contiguous
from .._core.storage import BorrowedStorage, FileStorage
from .._dispatch.conversion import imported_handle
from .._dispatch.execute import new_array
from .._dispatch.importing import Imported
from .._dtypes import DType
from .._errors import FormatError, ShapeError
from .._native import ffi
from .._view.views import SharedView, View
from .._view.weight import Weight

#: The longest header of any format. The figure is safetensors' own limit.
MAX_HEADER_BYTES = 100_000_000
#: Data is read this much at a time, because a ZIP member makes a copy of each read.
CHUNK_BYTES = 4 << 20

_BYTE = np.dtype(np.uint8)
_MAP_NORESERVE = 0x4000  # without it, Linux refuses a private mapping that is larger than memory

# Python's own mmap keeps a file descriptor open, and a process has only about a thousand.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.mmap.restype = ctypes.c_ssize_t
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


class Unsupported(NamedTuple):
    """Stands for a member of a file that is not damaged, but that ndview cannot hold."""

    reason: str
    format: str | None = None
    shape: Shape | None = None
    nbytes: int | None = None


Member: TypeAlias = SharedView | Weight | Unsupported


def map_file(file: IO[bytes], size: int) -> Array:
    """A file's bytes, which stay mapped for as long as the array lives.

    The mapping is copy-on-write, not read-only. PyTorch ignores the read-only flag of memory that
    it imports, and a write to a read-only page would kill the process.
    """
    access, sharing = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_NORESERVE
    address = _libc.mmap(None, size, access, sharing, file.fileno(), 0)
    if address == -1:
        code = ctypes.get_errno()
        raise OSError(code, f"{os.strerror(code)} while mapping; try mmap=False", file.name)
    # This is `lambda _: munmap(address, size)`, built from functions that are written in C. Python
    # code in a finaliser can receive a Ctrl-C, and would lose it.
    unmap = functools.partial(next, map(_libc.munmap, [address], [size]))
    owner = ffi.gc(ffi.cast("char *", address), unmap)
    return np.frombuffer(ffi.buffer(owner, size), _BYTE)


class Reader:
    """Reads a file of `size` bytes, and checks each length against what is left of it.

    `mapped` is the same bytes in memory, or None if tensors are to be read from `file`.
    """

    def __init__(self, file: IO[bytes], size: int, mapped: Array | None) -> None:
        self.file = file
        self.size = size
        self.mapped = mapped
        self.position = 0

    @property
    def left(self) -> int:
        return self.size - self.position

    def seek(self, position: int) -> None:
        self.position = self.file.seek(position)

    def _advance(self, count: int, what: str) -> None:
        if count > self.left:
            raise truncated(what, count, self.left)
        self.position += count

    def read(self, count: int, what: str) -> bytes:
        """The next bytes of a header. An error calls them `what`."""
        self._advance(count, what)
        data = self.file.read(count)
        if len(data) < count:
            raise FormatError(f"it is truncated in {what}")
        return data

    def read_data(self, count: int) -> Array:
        """The next bytes of a tensor: a slice of the mapping, or else new memory."""
        self._advance(count, "the data")
        if self.mapped is not None:
            return self.mapped[self.position - count : self.position]
        data = new_array(contiguous((count,), _BYTE))
        for start in range(0, count, CHUNK_BYTES):
            chunk = data[start : start + CHUNK_BYTES]
            if self.file.readinto(chunk) < len(chunk):  # type: ignore[attr-defined]
                raise FormatError("it is truncated in the data")
        return data

    def read_view(self, layout: Layout) -> SharedView:
        """The next tensor, frozen."""
        data = self.read_data(layout.nbytes)
        return frozen_view(data, layout, is_mapped=self.mapped is not None)


def truncated(what: str, needed: int, left: int) -> FormatError:
    return FormatError(f"it is truncated: {what} needs {needed:,} bytes, but {left:,} are left")


def is_size(value: object) -> bool:
    return type(value) is int and 0 <= value < 1 << 64


def too_many_axes(shape: Sequence[Any]) -> str | None:
    """The reason why no view can have this shape, if that is its rank."""
    if len(shape) > MAX_RANK:
        return f"it has {len(shape):,} axes, and a view has at most {MAX_RANK}"
    return None


def declared_shape(shape: Sequence[Any]) -> Shape:
    """A shape as a header gave it, checked."""
    if not all(map(is_size, shape)):
        raise FormatError(f"{shape!r:.100} is not a shape")
    return tuple(shape)


def declared_layout(shape: Shape, dtype: DType) -> Layout:
    """The row-major layout of a shape that a header gave."""
    try:
        return contiguous(shape, dtype)
    except ShapeError as error:
        raise FormatError(str(error)) from None


def frozen_view(data: Array, layout: Layout, is_mapped: bool) -> SharedView:
    """A mapping gets a `FileStorage`, whose pages are released when a weight is packed from it."""
    pointer, kind = array_pointer(data), FileStorage if is_mapped else BorrowedStorage
    storage = kind(pointer, data.nbytes, data, writable=True)
    return cast(View, imported_handle(Imported(storage, pointer, layout), data)).freeze()


@contextlib.contextmanager
def errors_in(place: str) -> Iterator[None]:
    """Puts `place` before the message of a `FormatError`: "load: x.npz: member 'a': it is ..."."""
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{place}: {error}") from None
