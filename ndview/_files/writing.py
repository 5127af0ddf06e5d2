"""How a tensor's bytes go into a file, whatever the format."""

from __future__ import annotations

from typing import IO, TypeAlias

from .._dtypes import DType, as_dtype
from .._native import ffi
from .._view.views import View
from .._view.weight import Weight

#: A strided view is copied this much at a time on its way to the file.
CHUNK_BYTES = 4 << 20

Savable: TypeAlias = View | Weight


def element_dtype(tensor: Savable) -> DType:
    """The dtype of a view, or of a `Weight` in one of the float formats."""
    return as_dtype(tensor.format) if isinstance(tensor, Weight) else tensor.dtype


def write_data(file: IO[bytes], tensor: Savable) -> None:
    """Writes a view's elements in row-major order, or a `Weight`'s standard bytes."""
    if isinstance(tensor, Weight):
        for chunk in tensor._chunks():
            file.write(chunk.data)
    else:
        _write_view(file, tensor)


def _write_view(file: IO[bytes], view: View) -> None:
    view._check_readable("save")
    if view.nbytes <= CHUNK_BYTES or not view.ndim:
        chunk = view.contiguous().to("cpu")
        file.write(ffi.buffer(chunk._pointer, chunk.nbytes))
    elif rows := CHUNK_BYTES * len(view) // view.nbytes:
        for start in range(0, len(view), rows):
            _write_view(file, view[start : start + rows])
    else:  # even one row is more than a chunk
        for index in range(len(view)):
            _write_view(file, view[index])
