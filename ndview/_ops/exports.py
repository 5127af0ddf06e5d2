"""ndarrays on a view's memory, and what they mean for sharing and freezing it."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from .._core.cuda.devices import device_name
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
from .._core.locks import Hold
from .._core.storage import FROZEN, LOCAL, SHARED, Storage, TracedStorage
from .._dispatch.execute import execute, new_array
from .._dtypes import DType, bfloat16, float32, numpy_dtype
from .._errors import ArgumentError, BorrowError, DeviceError, ReadOnlyError, TraceError
from .._native import CData, address_of
from .copy import copy_to, plan_copy


class Export:
    """Keeps a storage for as long as any array that was made from this."""

    __array_interface__: dict[str, Any]

    def __init__(self, storage: Storage, writable: bool, ticket: CData | None = None) -> None:
        self.storage = storage
        self.ticket = ticket  # of the `with` block that lent it, if one did
        if writable:
            if storage.exports is None:
                storage.exports = weakref.WeakSet()
            storage.exports.add(self)

    def is_active(self) -> bool:
        return self.ticket is None or bool(self.ticket.held)


def require_host(op: str, x: Tensor) -> None:
    if (device := device_of(x)) is not None:
        raise DeviceError(f"{op}: this view is on {device_name(device)}; call .to('cpu') first")


def _export(handle: Handle, writable: bool, ticket: CData | None = None) -> Array:
    layout = handle._layout
    dtype, writable = numpy_dtype(layout.dtype), writable and not layout.is_broadcast()
    export, raw = Export(handle._storage, writable, ticket), f"|V{layout.dtype.itemsize}"
    export.__array_interface__ = {
        "version": 3,
        "data": (address_of(handle._pointer), not writable),
        "shape": layout.shape,
        "strides": layout.strides,
        "typestr": raw,
        "descr": [("", raw)],  # without it, NumPy 2.1.0 crashes
    }
    return np.asarray(export).view(dtype)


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
        return _export(copy_to(op, Handle, tensor, dtype, None), writable=True)
    copy = new_array(contiguous(layout.shape, dtype))
    execute(op, plan_copy, (tensor,), out=copy)
    return copy


def values(op: str, tensor: Tensor) -> Array:
    """A snapshot that needs no ml_dtypes, since it widens bfloat16."""
    return snapshot(op, tensor, float32 if dtype_of(tensor) is bfloat16 else None)


def to_numpy(handle: Handle, copy: bool | None) -> Array:
    handle._check_readable("numpy")
    require_host("numpy", handle)
    storage = handle._storage
    if copy:
        return snapshot("numpy", handle)
    if storage.state is not SHARED:
        return _export(handle, storage.state is LOCAL and storage.writable)
    if copy is not None:
        raise ArgumentError(
            "numpy: an array on shared memory would escape its lock, so copy=False is impossible; "
            "use .borrow(), or .freeze() first"
        )
    array = snapshot("numpy", handle)
    array.flags.writeable = False  # a write to it would otherwise be lost in silence
    return array


def borrow(handle: Handle, writable: bool) -> Hold[Array]:
    op = "borrow_mut" if writable else "borrow"

    def lend() -> Array:
        handle._check_thread(op)
        return _export(handle, writable, ticket)

    if writable:
        handle._check_writable(op)
    handle._check_readable(op)
    require_host(op, handle)
    hold = Hold(op, [handle._storage] * writable, [handle._storage], lend)
    ticket = hold.ticket
    return hold


def _require_no_writable_export(op: str, storage: Storage) -> None:
    if any(export.is_active() for export in storage.exports or ()):
        raise BorrowError(
            f"{op}: a writable ndarray or DLPack export of this storage is still alive; delete it, "
            f"or {op} a .copy()"
        )


def _require_no_traced_argument(op: str, storage: Storage) -> None:
    if isinstance(storage, TracedStorage) and storage.is_argument:
        raise TraceError(f"{op}: a compiled function cannot {op} memory that it was given")


def share(handle: Handle) -> None:
    handle._check_thread("share")
    storage = handle._storage
    _require_no_traced_argument("share", storage)
    if storage.state is LOCAL:
        _require_no_writable_export("share", storage)
        storage.share()


def freeze(handle: Handle) -> None:
    handle._check_thread("freeze")
    storage = handle._storage
    _require_no_traced_argument("freeze", storage)
    try:
        with Hold("freeze", [storage], [], lambda: None):
            _require_no_writable_export("freeze", storage)
            storage.ensure_lock().frozen = True  # turns away the writers that are already waiting
            storage.state = FROZEN
    except ReadOnlyError:  # it is frozen already
        storage.state = FROZEN
