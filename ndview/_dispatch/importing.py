"""Other libraries' tensors, including those that NumPy cannot hold."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, NamedTuple

from .._core.cuda.devices import Device, as_gpu, runtime
from .._core.cuda.memory import GpuStorage, adopt, stream_number
from .._core.cuda.scopes import current
from .._core.layout import MAX_RANK, Layout, contiguous, layout_of
from .._core.storage import BorrowedStorage, Storage
from .._dtypes import as_dtype
from .._errors import ArgumentError, DeviceError, DTypeError, Error, ShapeError
from .._native import CData, address_of, check, ffi
from . import capsules

#: What other libraries raise for a tensor that they cannot export.
REFUSALS = TypeError, ValueError, RuntimeError, BufferError


class Imported(NamedTuple):
    storage: Storage
    pointer: CData
    layout: Layout


def refusal(obj: object, cause: object) -> DTypeError:
    return DTypeError(f"this {type(obj).__name__} does not export its memory: {cause}")


def only_a_copy(op: str, obj: object) -> ArgumentError:
    return ArgumentError(f"{op}: this {type(obj).__name__} gives only a copy of its memory")


def _dlpack_device(obj: Any) -> tuple[int, int]:
    try:
        kind, number = getattr(obj, "__dlpack_device__", lambda: (capsules.CPU, 0))()
    except REFUSALS as error:
        raise refusal(obj, error) from error
    return int(kind), int(number)


def _as_device(kind: int, number: int) -> Device:
    if kind in (capsules.CPU, capsules.PINNED):
        return None
    if kind in (capsules.CUDA, capsules.MANAGED):
        return as_gpu("from_dlpack", f"cuda:{number}")
    raise DeviceError(f"from_dlpack: DLPack's device type {kind} is neither the CPU nor CUDA")


def from_gpu(obj: Any) -> Imported | None:
    """The memory of `obj`, by DLPack or the CUDA array interface. None unless it is on a GPU."""
    if hasattr(obj, "__dlpack__"):
        try:
            kind = _dlpack_device(obj)[0]
        except DTypeError:  # its __array__ may still work
            return None
        return from_dlpack(obj) if kind in (capsules.CUDA, capsules.MANAGED) else None
    interface = getattr(obj, "__cuda_array_interface__", None)
    return None if interface is None else _from_cuda_interface(obj, interface)


def _made_current(obj: object, device: int) -> contextlib.AbstractContextManager[object]:
    """PyTorch exports only from its current GPU, and CuPy orders only that GPU's stream."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    scope: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
    if torch and isinstance(obj, torch.Tensor):
        scope = torch.cuda.device(device)
    elif cupy and isinstance(obj, cupy.ndarray):
        scope = cupy.cuda.Device(device)
    return scope


def _request_capsule(obj: Any, device: Device, must_share: bool) -> object:
    if callable(getattr(obj, "is_neg", None)) and obj.is_neg():  # PyTorch would drop the sign
        raise refusal(obj, "it is negated lazily; call .resolve_neg()")
    options = {} if device is None else {"stream": stream_number(device)}
    no_copy = {"copy": False} if must_share else {}
    try:
        try:
            return obj.__dlpack__(max_version=capsules.VERSION, **no_copy, **options)
        except TypeError:  # a library from before DLPack 1.0 takes neither keyword
            return obj.__dlpack__(**options)
    except Error:
        raise
    except REFUSALS as error:
        raise refusal(obj, error) from error


def from_dlpack(obj: Any, must_share: bool = False) -> Imported:
    """The memory of `obj`. With `must_share`, it raises rather than take a copy.

    A legacy capsule cannot say whether it may be written, so as in NumPy it is read-only.
    """
    if (device := _as_device(*_dlpack_device(obj))) is None:
        capsule = _request_capsule(obj, device, must_share)
    else:
        with _made_current(obj, device):
            capsule = _request_capsule(obj, device, must_share)
    contents = capsules.take_contents(capsule)
    versioned = contents.versioned
    if not versioned and not contents.legacy:
        raise refusal(obj, "__dlpack__ did not return an unused DLPack capsule")
    if versioned and versioned.major != capsules.VERSION[0]:
        raise refusal(obj, f"DLPack version {versioned.major} is unknown")
    if must_share and versioned and versioned.flags & capsules.COPIED:
        raise only_a_copy("from_dlpack", obj)
    tensor = (versioned or contents.legacy).tensor
    layout = _layout_of_dl_tensor(tensor)
    if layout.size and not tensor.data:
        raise refusal(obj, "it has elements, but no address")
    address = address_of(tensor.data) + tensor.byte_offset
    writable = bool(versioned) and not versioned.flags & capsules.READ_ONLY
    device = _as_device(tensor.device_type, tensor.device)
    return _borrow(contents, address, layout, writable, device)


def _layout_of_dl_tensor(tensor: CData) -> Layout:
    """DLPack counts strides in elements, and may leave them out if they are row-major."""
    dtype = capsules.DTYPES.get((tensor.code, tensor.bits))
    if dtype is None or tensor.lanes != 1:
        described = f"code {tensor.code}, {tensor.bits} bits, {tensor.lanes} lanes"
        raise DTypeError(f"from_dlpack: no dtype is DLPack's {described}")
    if not 0 <= tensor.rank <= MAX_RANK:
        raise ShapeError(f"from_dlpack: a view has at most {MAX_RANK} axes, not {tensor.rank}")

    axes = range(tensor.rank)
    layout = contiguous(tuple(tensor.shape[axis] for axis in axes), dtype)
    if not tensor.strides:
        return layout
    strides = tuple(tensor.strides[axis] * dtype.itemsize for axis in axes)
    return layout_of(layout.shape, strides, dtype)


def _from_cuda_interface(obj: object, interface: dict[str, Any]) -> Imported:
    if interface.get("mask") is not None:
        raise DTypeError("a masked array would lose its mask")
    if interface.get("stream") == 0:
        raise refusal(obj, "its stream is 0, which the CUDA array interface forbids")
    if interface["typestr"].startswith(">") or "V" in interface["typestr"]:
        raise refusal(obj, f"the type {interface['typestr']} is not a native number")
    layout = contiguous(tuple(interface["shape"]), as_dtype(interface["typestr"]))
    if interface.get("strides"):
        layout = layout_of(layout.shape, tuple(interface["strides"]), layout.dtype)
    address, read_only = interface["data"]
    device = ffi.new("int *", current.scope.device)
    if layout.size:
        check(runtime("asarray").device_of(ffi.cast("void *", address), device), "asarray")
    return _borrow(obj, address, layout, not read_only, device[0], interface.get("stream"))


def _borrow(
    owner: object,
    address: int,
    layout: Layout,
    writable: bool,
    device: Device,
    producer_stream: int | None = None,
) -> Imported:
    """Wraps the memory at `address` in a storage that covers `layout` and keeps `owner` alive."""
    pointer, (low, high) = ffi.cast("char *", address), layout.span()
    storage: Storage
    if device is None:
        storage = BorrowedStorage(pointer + low, high - low, owner, writable)
    else:
        buffer = adopt("asarray", device, owner, producer_stream)
        storage = GpuStorage(pointer + low, high - low, device, buffer, writable)
    return Imported(storage, pointer, layout)
