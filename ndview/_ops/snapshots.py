"""Copies of a tensor's values as ndarrays, for Python code to read."""

from __future__ import annotations

from .._core.handle import (
    Array,
    Handle,
    Tensor,
    device_of,
    dtype_of,
    locate,
    running_eagerly,
    this_thread,
)
from .._core.layout import contiguous
from .._core.sharing import export_array
from .._dispatch.execute import execute, new_array
from .._dtypes import DType, bfloat16, float32
from .copy import copy_to, plan_copy


def snapshot(op: str, tensor: Tensor, dtype: DType | None = None) -> Array:
    """A writable copy on the host, read atomically."""
    layout = locate(tensor)[0]
    dtype = layout.dtype if dtype is None else dtype
    if isinstance(tensor, Handle):
        tensor._check_readable(op)
    if this_thread.recorder:
        with running_eagerly():
            return snapshot(op, tensor, dtype)
    if device_of(tensor) is not None:
        return export_array(copy_to(op, Handle, tensor, dtype, None), writable=True)
    copy = new_array(contiguous(layout.shape, dtype))
    execute(op, plan_copy, (tensor,), out=copy)
    return copy


def values(op: str, tensor: Tensor) -> Array:
    """A snapshot that needs no ml_dtypes, since it widens bfloat16 to float32."""
    return snapshot(op, tensor, float32 if dtype_of(tensor) is bfloat16 else None)
