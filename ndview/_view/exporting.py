"""A view's memory for other libraries: as an ndarray, a DLPack capsule or a CUDA array."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core.cuda.memory import LEGACY_STREAM, GpuStorage, lend, lend_when_ready, stream_number
from .._core.handle import Array, Handle, require_host
from .._core.layout import Layout, contiguous
from .._core.locks import Hold, hold_storages
from .._core.sharing import Export, export_array, export_through
from .._core.storage import SHARED
from .._dispatch import capsules
from .._errors import ArgumentError, ExportError
from .._native import address_of, ffi
from .._ops.copy import copy_to
from .._ops.snapshots import snapshot

_OP = "__dlpack__"
_NO_SYNCHRONISATION = -1


def to_numpy(handle: Handle, copy: bool | None) -> Array:
    handle._check_readable("numpy")
    require_host("numpy", handle)
    storage = handle._storage
    if copy:
        return snapshot("numpy", handle)
    if storage.state is not SHARED:
        return export_array(handle, storage.lends_writable())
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

    def lend_array() -> Array:
        handle._check_thread(op)
        return export_array(handle, writable, ticket)

    if writable:
        handle._check_writable(op)
    handle._check_readable(op)
    require_host(op, handle)
    storages = [handle._storage]
    hold = hold_storages(op, storages if writable else [], storages, lend_array)
    ticket = hold.ticket  # `lend_array` must not refer to the hold, or the two would form a cycle
    return hold


def dlpack_device(handle: Handle) -> tuple[int, int]:
    device = handle._storage.device
    return (capsules.CPU, 0) if device is None else (capsules.CUDA, device)


def _element_strides(layout: Layout) -> list[int] | None:
    """The strides in elements, as DLPack counts them, or None if they cannot be exported.

    That is so if one is not a whole number of elements, or is negative: PyTorch aborts the process
    at a negative stride. A stride that is never used, as for an axis of size 1, is made row-major.
    """
    dense = contiguous(layout.shape, layout.dtype).strides
    strides = [
        stride if extent > 1 and layout.size else plain
        for (extent, stride), plain in zip(layout.axes(), dense, strict=True)
    ]
    size = layout.dtype.itemsize
    return None if any(x < 0 or x % size for x in strides) else [x // size for x in strides]


def _reason_to_copy(handle: Handle, flags_read_only: bool) -> str | None:
    """Why the memory itself cannot go out, if it cannot. Read-only memory needs a trusted flag."""
    storage, layout = handle._storage, handle._layout
    if storage.state is SHARED:
        return "shared memory would escape its lock"
    if _element_strides(layout) is None:
        return f"strides {layout.strides} are negative or split elements"
    if layout.size and address_of(handle._pointer) % layout.dtype.itemsize:
        return "the memory is misaligned"
    if not flags_read_only and not storage.lends_writable():
        return "the memory is read-only, and a legacy interface cannot protect it"
    return None


def to_dlpack(
    handle: Handle,
    stream: int | None,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> object:
    handle._check_readable(_OP)
    device, dtype = handle._storage.device, handle._layout.dtype
    versioned, must_share = bool(max_version and max_version[0]), copy is not None and not copy
    if dtype not in capsules.CODES:
        raise ExportError(f"{_OP}: DLPack has no dtype {dtype}")
    # PyTorch ignores the read-only flag. So read-only memory goes out only to a caller who forbids
    # a copy, and who thereby promises not to write.
    reason = _reason_to_copy(handle, flags_read_only=versioned and must_share)
    if dl_device is not None and tuple(dl_device) != dlpack_device(handle):
        if tuple(dl_device) != (capsules.CPU, 0):
            raise ExportError(f"{_OP}: cannot export to device {dl_device}; use .to() first")
        device, reason = None, "the memory is on a GPU"
    if reason and must_share:
        raise ExportError(f"{_OP}: copy=False is impossible, because {reason}")
    valid_on_gpu = isinstance(stream, int) and (stream > 0 or stream == _NO_SYNCHRONISATION)
    if stream is not None and (device is None or not valid_on_gpu):
        allowed = "None" if device is None else "None, -1 or a stream's number above 0"
        raise ArgumentError(f"{_OP}: stream must be {allowed}, not {stream!r}")

    is_copy = bool(reason or copy)
    if is_copy:
        handle = copy_to(_OP, Handle, handle, dtype, device)
    if isinstance(storage := handle._storage, GpuStorage):
        lend(_OP, storage, None if stream == _NO_SYNCHRONISATION else stream or LEGACY_STREAM)
    return _capsule_of(handle, versioned, is_copy)


def _capsule_of(handle: Handle, versioned: bool, is_copy: bool) -> object:
    storage, layout, dtype = handle._storage, handle._layout, handle._layout.dtype
    writable = storage.lends_writable()
    flags = capsules.COPIED if is_copy else 0
    flags |= 0 if writable and not layout.is_broadcast() else capsules.READ_ONLY
    shape, strides = (ffi.new("int64_t[]", x) for x in (layout.shape, _element_strides(layout)))
    data = handle._pointer if layout.size else ffi.NULL
    tensor = [data, *dlpack_device(handle), layout.ndim, *capsules.CODES[dtype], 1, shape, strides]
    model = ffi.new("ndv_dl_versioned *", {"flags": flags, "tensor": tensor})
    model.major, model.minor = capsules.VERSION if versioned else (0, 0)
    return capsules.make_capsule(Export(storage, writable), model)


def cuda_interface(handle: Handle) -> dict[str, Any]:
    """Where it does not apply, an AttributeError sends PyTorch on to DLPack, which can copy.

    PyTorch takes this interface first, but it rejects the read-only flag and ignores the stream. So
    only writable memory goes out, and only once our work on it has finished.
    """
    op, storage, layout = "__cuda_array_interface__", handle._storage, handle._layout
    if not isinstance(storage, GpuStorage):
        raise AttributeError(f"{op}: this view is not on a GPU")
    if not isinstance(layout.dtype, np.dtype):
        raise AttributeError(f"{op}: it has no name for {layout.dtype}; DLPack has")
    if reason := _reason_to_copy(handle, flags_read_only=False):
        raise AttributeError(f"{op}: {reason}; DLPack gives a copy")
    handle._check_readable(op)
    lend_when_ready(op, storage)
    export_through(handle)
    strides = tuple(x * layout.dtype.itemsize for x in _element_strides(layout) or ())
    return {
        "version": 3,
        "shape": layout.shape,
        "strides": None if layout.is_contiguous() else strides,
        "typestr": layout.dtype.str,
        "descr": layout.dtype.descr,
        "data": (address_of(handle._pointer) if layout.size else 0, False),
        "stream": stream_number(storage.device),
    }
