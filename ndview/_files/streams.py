"""How a tensor's bytes come out of a file and go into one, whatever the format."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np

from .._core.handle import Array
from .._core.layout import MAX_RANK, Layout, contiguous
from .._dispatch.execute import new_array
from .._dtypes import DType
from .._errors import FormatError, ShapeError
from .._native import ffi
from .._view.views import SharedView, View, as_view

CHUNK_BYTES = 4 << 20

_BYTE = np.dtype(np.uint8)
_MAP_NORESERVE = 0x4000  # or Linux would refuse a private mapping that is larger than memory

# Python's own mmap keeps a descriptor open, and a process has only about a thousand.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.mmap.restype = ctypes.c_ssize_t
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


def map_file(file: IO[bytes], size: int) -> Array:
    """A file's bytes, copy-on-write: PyTorch, for one, writes to what it is told is read-only."""
    access, sharing = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_NORESERVE
    address = _libc.mmap(None, size, access, sharing, file.fileno(), 0)
    if address == -1:
        code = ctypes.get_errno()
        raise OSError(code, f"{os.strerror(code)} while mapping; try mmap=False", file.name)
    unmap = _libc.munmap  # still there when the module's globals have gone
    owner = ffi.gc(ffi.cast("char *", address), lambda _: unmap(address, size))
    return np.frombuffer(ffi.buffer(owner, size), _BYTE)


class Reader:
    """Takes headers and then tensors from `size` bytes, in order. `mapped` is the same bytes."""

    def __init__(self, file: IO[bytes], size: int, mapped: Array | None) -> None:
        self.file = file
        self.left = size
        self.mapped = mapped

    def _advance(self, count: int, what: str) -> None:
        if count > self.left:
            raise FormatError(
                f"it is truncated: {what} needs {count:,} bytes, but {self.left:,} are left"
            )
        self.left -= count

    def read(self, count: int, what: str) -> bytes:
        self._advance(count, what)
        data = self.file.read(count)
        if len(data) < count:
            raise FormatError(f"it is truncated in {what}")
        return data

    def read_data(self, count: int) -> Array:
        self._advance(count, "the data")
        if self.mapped is not None:
            end = len(self.mapped) - self.left
            return self.mapped[end - count : end]
        data = new_array(contiguous((count,), _BYTE))
        for start in range(0, count, CHUNK_BYTES):
            chunk = data[start : start + CHUNK_BYTES]
            if self.file.readinto(chunk) < len(chunk):  # type: ignore[attr-defined]
                raise FormatError("it is truncated in the data")
        return data


def declared_layout(shape: Sequence[Any], dtype: DType) -> Layout:
    """The row-major layout of a shape that a header gave."""
    if len(shape) > MAX_RANK:
        raise FormatError(f"it has {len(shape):,} axes, and a view has at most {MAX_RANK}")
    if not all(map(is_size, shape)):
        raise FormatError(f"{shape!r:.100} is not a shape")
    try:
        return contiguous(tuple(shape), dtype)
    except ShapeError as error:
        raise FormatError(str(error)) from None


def is_size(value: object) -> bool:
    return type(value) is int and 0 <= value < 1 << 64


def frozen_view(data: Array, layout: Layout) -> SharedView:
    return as_view("load", data)._with_layout(layout).freeze()


@contextlib.contextmanager
def naming(place: str) -> Iterator[None]:
    """Says where a `FormatError` was found."""
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{place}: {error}") from None


def write_data(file: IO[bytes], view: View) -> None:
    """Writes the elements in row-major order, copying no more than a chunk at a time."""
    view._check_readable("save")
    if view.nbytes <= CHUNK_BYTES or not view.ndim:
        chunk = view.contiguous().to("cpu")
        file.write(ffi.buffer(chunk._pointer, chunk.nbytes))
        return
    rows = CHUNK_BYTES * len(view) // view.nbytes
    for start in range(0, len(view), rows or 1):
        write_data(file, view[start : start + rows] if rows else view[start])
