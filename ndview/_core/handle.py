"""What the ops see of an operand, be it a view, an ndarray or a constant.

A *handle* is the four fields of a view, without its methods. The methods call the ops, so the ops
cannot import `View`; they use its base class, `Handle`.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any, ClassVar, TypeAlias, TypeVar

import numpy as np

from .._dtypes import DType, as_dtype
from .._errors import DeviceError, ThreadOwnershipError, TraceError
from .._native import CData, ffi
from .cuda.devices import Device, device_name
from .cuda.memory import allocate_on_gpu
from .layout import Layout, Shape, layout_of
from .recorder import Recorder
from .storage import FROZEN, Storage, TracedStorage, allocate

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"

#: What ops take: a view, an ndarray, or anything that `asarray` accepts.
Tensor: TypeAlias = Any

H = TypeVar("H", bound="Handle")


class _ThreadState(threading.local):
    def __init__(self) -> None:
        # Marks this thread's LocalViews. `get_ident()` would not do, since a new thread is often
        # given the number of one that has ended.
        self.token = object()
        self.trace: Any = None  # set while this thread traces a function for `fuse`
        self.recorder: Recorder | None = None  # set while it traces one for `compile`


this_thread = _ThreadState()


@contextlib.contextmanager
def running_eagerly() -> Iterator[None]:
    """Inside this block ops really run, even while a function is traced for `compile`."""
    recorder, this_thread.recorder = this_thread.recorder, None
    try:
        yield
    except Exception:
        # Not `finally`. After a Ctrl-C this generator may be closed long after the trace has ended,
        # and must not bring its recorder back.
        this_thread.recorder = recorder
        raise
    this_thread.recorder = recorder


class Handle:
    """The fields of a view. The ops also use bare handles for memory that no user will see."""

    __slots__ = ("__weakref__", "_export", "_layout", "_owner", "_pointer", "_storage")

    _export: object  # unset, unless it has given out its CUDA array interface
    _layout: Layout
    _owner: object  # a LocalView's thread token; None for any other handle
    _pointer: CData  # to the element whose indices are all zero
    _storage: Storage
    _local_class: ClassVar[type[Handle]]  # LocalView, set by _view; see `local_view`

    def _check_thread(self, op: str) -> None:
        if self._owner is not None and self._owner is not this_thread.token:
            raise ThreadOwnershipError(
                f"{op}: this LocalView belongs to another thread; call .share() on it there first"
            )

    def _check_writable(self, op: str) -> None:
        self._check_thread(op)
        self._storage.require_writable(op)

    def _check_readable(self, op: str) -> None:
        """Raises unless this thread may see the values now."""
        self._check_thread(op)
        storage, is_traced = self._storage, isinstance(self._storage, TracedStorage)
        if (recorder := this_thread.recorder) and (is_traced or storage.state is not FROZEN):
            raise TraceError(
                f"{op}: values are not known while {recorder.name} is traced, so they cannot "
                "decide a branch, a size or a slice, or go to NumPy; see nd.where and nd.take"
            )
        if isinstance(storage, TracedStorage):
            raise storage.escaped(op)
        if this_thread.trace:
            this_thread.trace.note_real_op([self])


class Constant:
    """Host memory that ndview made itself and that never changes, such as a scalar operand.

    It needs no lock, and does not affect the kind of a result. `keeps` owns the memory, if the
    pointer does not.
    """

    __slots__ = ("keeps", "layout", "pointer")

    def __init__(self, layout: Layout, pointer: CData, keeps: Any = None) -> None:
        self.layout = layout
        self.pointer = pointer
        self.keeps = keeps

    def contents(self) -> tuple[Layout, bytes]:
        """The layout and the bytes of a contiguous constant, as a key to find equal ones by."""
        return self.layout, ffi.buffer(self.pointer, self.layout.nbytes)[:]


def make_handle(cls: type[H], storage: Storage, pointer: CData, layout: Layout, owner: object) -> H:
    handle = object.__new__(cls)
    handle._storage = storage
    handle._pointer = pointer
    handle._layout = layout
    handle._owner = owner
    return handle


def local_view(storage: Storage, pointer: CData, layout: Layout) -> Handle:
    """A LocalView for this thread. This is the one place where a lower layer reaches up to _view.

    An op gives ndarrays for ndarrays, but NumPy cannot hold a GPU's memory, a traced value or
    PyTorch's bfloat16. Those have to become views even when the caller passed none.
    """
    return make_handle(Handle._local_class, storage, pointer, layout, this_thread.token)


def new_storage(nbytes: int, device: Device, zeroed: bool = False) -> Storage:
    """New memory on `device`, or a stand-in for it while a function is traced."""
    if this_thread.recorder:
        return this_thread.recorder.allocate(nbytes, device, zeroed)
    if device is None:
        return Storage(allocate(nbytes, zeroed), nbytes)
    return allocate_on_gpu("allocation", device, nbytes, zeroed)


def new_handle(cls: type[H], layout: Layout, zeroed: bool = False, device: Device = None) -> H:
    """A handle on new memory, which belongs to this thread."""
    storage = new_storage(layout.nbytes, device, zeroed)
    return make_handle(cls, storage, storage.start, layout, this_thread.token)


# The supported ways to get an ndarray's address, such as `__array_interface__`, cost more than a
# small op does. So it is read from the array's C struct, where it is the first field after Python's
# object header. NumPy's ABI fixes that place, since its PyArray_DATA macro makes the same read.
#
# This is a table of pointers that starts at the header's size. For an array at address `id(array)`,
# the field is therefore entry `id(array) // 8`.
DATA_FIELDS = ffi.cast("char **", object.__basicsize__)


def array_pointer(array: Array) -> CData:
    return DATA_FIELDS[id(array) >> 3]


@functools.lru_cache(maxsize=2048)
def array_layout(shape: Shape, strides: Shape, dtype: np.dtype[Any]) -> Layout:
    return layout_of(shape, strides, as_dtype(dtype))


def locate(operand: Tensor) -> tuple[Layout, CData]:
    """The layout and pointer of a view, an ndarray or a constant."""
    if isinstance(operand, Handle):
        return operand._layout, operand._pointer
    if isinstance(operand, Constant):
        return operand.layout, operand.pointer
    return array_layout(operand.shape, operand.strides, operand.dtype), array_pointer(operand)


def dtype_of(operand: Tensor) -> DType:
    return (operand._layout if isinstance(operand, Handle) else locate(operand)[0]).dtype


def device_of(operand: Tensor) -> Device:
    return operand._storage.device if isinstance(operand, Handle) else None


def require_host(op: str, x: Tensor) -> None:
    if (device := device_of(x)) is not None:
        raise DeviceError(f"{op}: this view is on {device_name(device)}; call .to('cpu') first")


def constant(x: Tensor) -> Constant:
    """An ndarray or a view on the host as a constant. Nothing else may write to its memory."""
    return Constant(*locate(x), x)


def zero(dtype: DType) -> Constant:
    """A 0-d constant whose bytes are all 0."""
    return Constant(layout_of((), (), dtype), ffi.new("char[]", dtype.itemsize))
