"""ndarrays on a view's memory, and what they mean for sharing and freezing it."""

from __future__ import annotations

import weakref

import numpy as np

from ._dispatch import execute, new_array
from ._dtypes import DType, numpy_dtype
from ._errors import ArgumentError, BorrowError, ReadOnlyError
from ._handle import Array, Handle, Tensor, locate
from ._layout import contiguous
from ._locks import Hold
from ._native import CData, ffi
from ._ops.copy import plan_copy
from ._storage import FROZEN, LOCAL, SHARED, Storage


class _Export:
    """The base of an exported ndarray, which lives exactly as long as any array derived from it."""

    def __init__(self, handle: Handle, writable: bool, ticket: CData | None) -> None:
        layout = handle._layout
        self.storage = handle._storage
        self.ticket = ticket  # of the `with` block that lent it, if one did
        self.__array_interface__ = {
            "version": 3,
            "data": (int(ffi.cast("uintptr_t", handle._pointer)), not writable),
            "shape": layout.shape,
            "strides": layout.strides,
            "typestr": f"|V{layout.dtype.itemsize}",
        }

    def is_active(self) -> bool:
        return self.ticket is None or bool(self.ticket.held)


def _export(handle: Handle, writable: bool, ticket: CData | None = None) -> Array:
    dtype = numpy_dtype(handle._layout.dtype)
    writable = writable and not handle._layout.is_broadcast()
    export = _Export(handle, writable, ticket)
    if writable:
        storage = handle._storage
        if storage.exports is None:
            storage.exports = weakref.WeakSet()
        storage.exports.add(export)
    return np.asarray(export).view(dtype)


def snapshot(op: str, tensor: Tensor, dtype: DType | None = None) -> Array:
    """A writable copy, read atomically."""
    layout = locate(tensor)[0]
    copy = new_array(contiguous(layout.shape, layout.dtype if dtype is None else dtype))
    execute(op, plan_copy, (tensor,), out=copy)
    return copy


def to_numpy(handle: Handle, copy: bool | None) -> Array:
    handle._check_thread("numpy")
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
    handle._check_thread(op)
    hold = Hold(op, [handle._storage] * writable, [handle._storage], lend)
    ticket = hold.ticket
    return hold


def _require_no_writable_export(op: str, storage: Storage) -> None:
    if any(export.is_active() for export in storage.exports or ()):
        raise BorrowError(
            f"{op}: a writable ndarray on this storage is still alive; delete it, or {op} a .copy()"
        )


def share(handle: Handle) -> None:
    handle._check_thread("share")
    storage = handle._storage
    if storage.state is LOCAL:
        _require_no_writable_export("share", storage)
        storage.ensure_lock()
        storage.state = SHARED


def freeze(handle: Handle) -> None:
    handle._check_thread("freeze")
    storage = handle._storage
    try:
        with Hold("freeze", [storage], [], lambda: None):
            _require_no_writable_export("freeze", storage)
            storage.ensure_lock().frozen = True  # turns away the writers that are already waiting
            storage.state = FROZEN
    except ReadOnlyError:  # it is frozen already
        storage.state = FROZEN
