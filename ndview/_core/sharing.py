"""Sharing and freezing a storage, and the exports that forbid both.

An export is an ndarray, a DLPack tensor or a CUDA array on a storage's memory. Its holder takes no
lock, so while a writable one is alive the storage can be neither shared nor frozen.
"""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from .._dtypes import numpy_dtype
from .._errors import BorrowError, ReadOnlyError, TraceError
from .._native import CData, address_of
from .handle import Array, Handle
from .locks import hold_storages
from .storage import FROZEN, LOCAL, Storage, TracedStorage


class Export:
    """The owner of an exported array or capsule. It keeps the storage alive.

    If the memory was lent for one `with` block, `ticket` is that of the block's `Hold`.
    """

    __array_interface__: dict[str, Any]

    def __init__(self, storage: Storage, writable: bool, ticket: CData | None = None) -> None:
        self.storage = storage
        self.ticket = ticket
        if writable:
            if storage.exports is None:
                storage.exports = set()
            # Not a WeakSet: its callback is Python code, and a Ctrl-C that strikes there is lost.
            storage.exports.add(weakref.ref(self, storage.exports.discard))

    def is_active(self) -> bool:
        return self.ticket is None or bool(self.ticket.held)


def export_array(handle: Handle, writable: bool, ticket: CData | None = None) -> Array:
    """An ndarray on a handle's host memory. The caller has checked that it may have one."""
    layout = handle._layout
    dtype, writable = numpy_dtype(layout.dtype), writable and not layout.is_broadcast()
    # The array interface cannot name every dtype, so it describes raw bytes, which are then viewed.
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


class _InterfaceExport(Export):
    """An export through `__cuda_array_interface__`."""


def export_through(handle: Handle) -> None:
    """Counts the storage as exported for as long as this very handle lives.

    A consumer of the CUDA array interface never says when it has finished. All that it does is
    keep the object that it took the interface from.
    """
    handle._export = _InterfaceExport(handle._storage, writable=True)


def _require_no_writable_export(op: str, storage: Storage) -> None:
    # A copy, because any thread may drop an export during the loop.
    for reference in storage.exports.copy() if storage.exports else ():
        if (export := reference()) and export.is_active():
            if isinstance(export, _InterfaceExport):
                raise BorrowError(
                    f"{op}: a view of this storage that gave out its __cuda_array_interface__ is "
                    f"still alive; export a temporary view such as v[...], or {op} a .copy()"
                )
            raise BorrowError(
                f"{op}: a writable ndarray or DLPack export of this storage is still alive; delete "
                f"it, or {op} a .copy()"
            )


def _require_no_traced_argument(op: str, storage: Storage) -> None:
    if isinstance(storage, TracedStorage) and storage.is_argument:
        raise TraceError(f"{op}: a compiled function cannot {op} memory that it was given")


def share(handle: Handle) -> None:
    """Makes every op on the handle's storage take its lock from now on."""
    handle._check_thread("share")
    storage = handle._storage
    _require_no_traced_argument("share", storage)
    if storage.state is LOCAL:
        _require_no_writable_export("share", storage)
        storage.share()


def freeze(handle: Handle) -> None:
    """Makes the handle's storage immutable, once the threads that are using it have finished."""
    handle._check_thread("freeze")
    storage = handle._storage
    _require_no_traced_argument("freeze", storage)
    try:
        with hold_storages("freeze", [storage], []):
            _require_no_writable_export("freeze", storage)
            storage.ensure_lock().frozen = True  # turns away the writers that are already waiting
            storage.state = FROZEN
    except ReadOnlyError:  # it is frozen already
        storage.state = FROZEN
