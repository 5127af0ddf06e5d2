"""What a view is made of, and how other arrays become one."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, TypeVar

import numpy as np

from ._cuda.devices import Device
from ._cuda.memory import allocate_on_gpu
from ._dtypes import DType, as_dtype, float32, float64, int64
from ._errors import DTypeError, Error, RangeError, ShapeError, ThreadOwnershipError, TraceError
from ._interop import importing
from ._layout import MAX_RANK, Layout, Shape, layout_of
from ._native import CData, ffi
from ._storage import FROZEN, BorrowedStorage, Storage, TracedStorage, allocate

if TYPE_CHECKING:
    from ._compile.recorder import Recorder

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"

#: What ops take: a view, an ndarray, or anything that `asarray` accepts.
Tensor: TypeAlias = Any

H = TypeVar("H", bound="Handle")


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.token = object()  # get_ident() would not do: its values are reused at once
        self.trace: Any = None  # the function that this thread is fusing
        self.recorder: Recorder | None = None  # the one that it is compiling


this_thread = _ThreadState()


@contextlib.contextmanager
def running_eagerly() -> Iterator[None]:
    """Runs ops even while a function is compiled."""
    recorder, this_thread.recorder = this_thread.recorder, None
    try:
        yield
    except Exception:  # not GeneratorExit, which can come long after that trace has ended
        this_thread.recorder = recorder
        raise
    this_thread.recorder = recorder


class Handle:
    """The fields of a view. The ops know only this much, so that `View` can be built on them."""

    __slots__ = ("__weakref__", "_layout", "_owner", "_pointer", "_storage")

    _layout: Layout
    _owner: object  # a LocalView's thread token; None for any other handle
    _pointer: CData  # to the element whose indices are all zero
    _storage: Storage
    _local_class: ClassVar[type[Handle]]  # LocalView, which stands in where no ndarray can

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
                "decide "
                "a branch, a size or a slice, or go to NumPy; see nd.where and nd.take"
            )
        if isinstance(storage, TracedStorage):
            raise storage.escaped(op)


class Constant:
    """An operand that ndview made itself, such as a scalar. It has no say in a result's kind."""

    __slots__ = ("keeps", "layout", "pointer")

    def __init__(self, layout: Layout, pointer: CData, keeps: object = None) -> None:
        self.layout = layout
        self.pointer = pointer
        self.keeps = keeps


def make_handle(cls: type[H], storage: Storage, pointer: CData, layout: Layout, owner: object) -> H:
    handle = object.__new__(cls)
    handle._storage = storage
    handle._pointer = pointer
    handle._layout = layout
    handle._owner = owner
    return handle


def new_storage(nbytes: int, device: Device, zeroed: bool = False) -> Storage:
    if this_thread.recorder:
        return this_thread.recorder.allocate(nbytes, device, zeroed)
    if device is None:
        return Storage(allocate(nbytes, zeroed), nbytes)
    return allocate_on_gpu("allocation", device, nbytes, zeroed)


def new_handle(cls: type[H], layout: Layout, zeroed: bool = False, device: Device = None) -> H:
    """A handle on new memory, which belongs to this thread."""
    storage = new_storage(layout.nbytes, device, zeroed)
    return make_handle(cls, storage, storage.start, layout, this_thread.token)


# An ndarray's data pointer is the first field after its object header. PyArray_DATA compiles to
# this same read, so NumPy's ABI fixes it. The supported routes cost more than a small op does.
_DATA_FIELDS = ffi.cast("char **", object.__basicsize__)


def array_pointer(array: Array) -> CData:
    return _DATA_FIELDS[id(array) >> 3]


@functools.lru_cache(maxsize=2048)
def array_layout(shape: Shape, strides: Shape, dtype: np.dtype[Any]) -> Layout:
    return layout_of(shape, strides, as_dtype(dtype))


def wrap(array: Array) -> Handle:
    """A LocalView on the memory of an ndarray in native byte order."""
    layout = array_layout(array.shape, array.strides, array.dtype)
    pointer = array_pointer(array)
    low, high = layout.span()
    storage = BorrowedStorage(pointer + low, high - low, array, array.flags.writeable)
    return imported_handle(importing.Imported(storage, pointer, layout), array)


def _refuse_masked(obj: object) -> None:
    masked = sys.modules.get("numpy.ma")
    if masked and isinstance(obj, masked.MaskedArray):
        raise DTypeError("a masked array would lose its mask; pass its .filled() or .data")


def imported_handle(imported: importing.Imported, array: Array | None = None) -> Handle:
    if this_thread.recorder:
        this_thread.recorder.note_wrapped(imported.storage, array)
    return make_handle(Handle._local_class, *imported, this_thread.token)


def _expose_foreign(obj: Any) -> Array | Handle | None:
    """Through NumPy where it can, so that the result of an op is an ndarray."""
    has_array = hasattr(obj, "__array__") or hasattr(obj, "__array_interface__")
    try:
        return expose(np.asanyarray(obj) if has_array else np.from_dlpack(obj))
    except Error:
        raise
    except importing.REFUSALS as error:
        if not hasattr(obj, "__dlpack__"):
            raise importing.refusal(obj, error) from error
    return imported_handle(importing.from_dlpack(obj))


def leaf_types(obj: Any, depth: int = MAX_RANK) -> set[type | DType]:
    """What nested lists hold: the dtype of each thing that has one, and the type of the rest."""
    if not isinstance(obj, (list, tuple, range)) or not depth:
        _refuse_masked(obj)
        if isinstance(obj, (Handle, np.ndarray, np.generic)):
            return {obj._layout.dtype if isinstance(obj, Handle) else as_dtype(obj.dtype)}
        exposed = None if isinstance(obj, bytes) else expose(obj)
        return {type(obj) if exposed is None else dtype_of(exposed)}
    types: set[type | DType] = set(map(type, obj))
    if types <= {bool, int, float}:
        return types
    return set().union(*(leaf_types(item, depth - 1) for item in obj))


def expose(obj: object) -> Array | Handle | None:
    """The memory of `obj` as an ndarray, or else as a view. None for plain Python data."""
    if isinstance(obj, Handle):
        return obj
    if isinstance(obj, np.ndarray):
        _refuse_masked(obj)
        return np.asarray(obj)
    if isinstance(obj, (list, tuple, int, float, np.generic)):
        return None
    if on_gpu := importing.from_gpu(obj):
        return imported_handle(on_gpu)
    if any(hasattr(obj, name) for name in ("__array__", "__array_interface__", "__dlpack__")):
        return _expose_foreign(obj)
    try:
        return np.asarray(memoryview(obj))  # type: ignore[arg-type]
    except TypeError:
        return None


def expose_itself(op: str, obj: object) -> Array | Handle | None:
    """As `expose`, but refuses an object that hands over a copy, where writes would be lost."""
    if isinstance(obj, (Handle, np.ndarray)):
        return expose(obj)
    if hasattr(obj, "__dlpack__") and not hasattr(obj, "__array__"):
        return imported_handle(importing.from_dlpack(obj, must_share=True))
    array = expose(obj)
    # Many an __array__ lacks the copy keyword or ignores it, but two copies have two addresses.
    if isinstance(array, np.ndarray) and array.size and locate(array)[1] != locate(expose(obj))[1]:
        raise importing.only_a_copy(op, obj)
    return array


def from_python(obj: Any, dtype: DType | None = None) -> Array:
    """Nested sequences or a scalar as an ndarray. For bfloat16 it holds float64, to be cast."""
    if isinstance(obj, np.integer) and dtype is not None:
        obj = int(obj)  # NumPy checks the range only of a Python int
    try:
        array = np.array(obj, dtype if dtype is None or isinstance(dtype, np.dtype) else float64)
    except OverflowError as error:
        raise RangeError(str(error)) from None
    except (TypeError, ValueError) as error:
        kind = ShapeError if "sequence" in str(error) else DTypeError
        raise kind(f"cannot make a tensor of {obj!r:.60}: {error}") from None
    if array.dtype.hasobject:
        raise DTypeError(f"cannot make a tensor of {type(obj).__name__} {obj!r:.60}")
    return array


def as_operand(obj: Tensor) -> Tensor:
    """A view, a constant, or an ndarray in native byte order; on `obj`'s memory where possible."""
    array = obj if isinstance(obj, (Handle, Constant)) else expose(obj)
    if isinstance(array, (Handle, Constant)):
        return array
    if array is None:
        leaves = leaf_types(obj)
        array = from_python(obj, int64 if leaves in ({int}, {int, bool}) else None)
        if array.dtype == float64 and all(isinstance(leaf, type) for leaf in leaves):
            with np.errstate(over="ignore"):  # only Python's floats narrow
                return array.astype(float32)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def locate(operand: Tensor) -> tuple[Layout, CData]:
    """The layout and pointer of a view, an ndarray or a constant."""
    if isinstance(operand, Handle):
        return operand._layout, operand._pointer
    if isinstance(operand, Constant):
        return operand.layout, operand.pointer
    return array_layout(operand.shape, operand.strides, operand.dtype), array_pointer(operand)


def dtype_of(operand: Tensor) -> DType:
    return locate(operand)[0].dtype


def device_of(operand: Tensor) -> Device:
    return operand._storage.device if isinstance(operand, Handle) else None


def constant(x: Tensor) -> Constant:
    """For an ndarray, or a view on the host that nothing else can reach."""
    return Constant(*locate(x), x)
