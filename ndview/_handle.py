"""What a view is made of, and how other arrays become one."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ._dtypes import DType, as_dtype, float32, float64, int64
from ._errors import DTypeError, Error, RangeError, ReadOnlyError, ShapeError, ThreadOwnershipError
from ._layout import MAX_RANK, Layout, Shape, layout_of
from ._native import CData, ffi
from ._storage import FROZEN, BorrowedStorage, Storage, allocate

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"

#: What ops take: a view, an ndarray, or anything that `asarray` accepts.
Tensor: TypeAlias = Any

H = TypeVar("H", bound="Handle")


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.token = object()  # get_ident() would not do: its values are reused at once
        self.trace: Any = None  # the function that this thread is tracing


this_thread = _ThreadState()


class Handle:
    """The fields of a view. The ops know only this much, so that `View` can be built on them."""

    __slots__ = ("__weakref__", "_layout", "_owner", "_pointer", "_storage")

    _layout: Layout
    _owner: object  # a LocalView's thread token; None for any other handle
    _pointer: CData  # to the element whose indices are all zero
    _storage: Storage

    def _check_thread(self, op: str) -> None:
        if self._owner is not None and self._owner is not this_thread.token:
            raise ThreadOwnershipError(
                f"{op}: this LocalView belongs to another thread; call .share() on it there first"
            )

    def _check_writable(self, op: str) -> None:
        self._check_thread(op)
        if self._storage.state is FROZEN:
            raise ReadOnlyError(f"{op}: cannot write to a frozen view; .to_local() gives a copy")
        if not self._storage.writable:
            raise ReadOnlyError(f"{op}: cannot write to a read-only array")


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


def new_handle(cls: type[H], layout: Layout, zeroed: bool = False) -> H:
    """A handle on new memory, which belongs to this thread."""
    memory = allocate(layout.nbytes, zeroed)
    return make_handle(cls, Storage(memory, layout.nbytes), memory, layout, this_thread.token)


# An ndarray's data pointer is the first field after its object header. PyArray_DATA compiles to
# this same read, so NumPy's ABI fixes it. The supported routes cost more than a small op does.
_DATA_FIELDS = ffi.cast("char **", object.__basicsize__)


def array_pointer(array: Array) -> CData:
    return _DATA_FIELDS[id(array) >> 3]


@functools.lru_cache(maxsize=2048)
def array_layout(shape: Shape, strides: Shape, dtype: np.dtype[Any]) -> Layout:
    return layout_of(shape, strides, as_dtype(dtype))


def wrap(cls: type[H], array: Array, owner: object = None) -> H:
    """A handle on the memory of an ndarray in native byte order."""
    layout = array_layout(array.shape, array.strides, array.dtype)
    pointer = array_pointer(array)
    low, high = layout.span()
    storage = BorrowedStorage(pointer + low, high - low, array, array.flags.writeable)
    return make_handle(cls, storage, pointer, layout, owner)


def _refuse_masked(obj: object) -> None:
    masked = sys.modules.get("numpy.ma")
    if masked and isinstance(obj, masked.MaskedArray):
        raise DTypeError("a masked array would lose its mask; pass its .filled() or .data")


def import_with(protocol: Callable[[Any], Array], obj: object) -> Array:
    try:
        return protocol(obj)
    except Error:
        raise
    except (TypeError, RuntimeError, BufferError) as error:
        raise DTypeError(
            f"this {type(obj).__name__} does not export its memory: {error}"
        ) from error


def leaf_types(obj: Any, depth: int = MAX_RANK) -> set[type | DType]:
    """What nested lists hold: the dtype of each thing that has one, and the type of the rest."""
    if not isinstance(obj, (list, tuple, range)) or not depth:
        _refuse_masked(obj)
        if isinstance(obj, (Handle, np.ndarray, np.generic)):
            return {obj._layout.dtype if isinstance(obj, Handle) else as_dtype(obj.dtype)}
        return {type(obj)}
    types: set[type | DType] = set(map(type, obj))
    if types <= {bool, int, float}:
        return types
    return set().union(*(leaf_types(item, depth - 1) for item in obj))


def expose(obj: object) -> Array | None:
    """An ndarray on the memory of `obj`, or None if it is plain Python data with none to share."""
    if isinstance(obj, np.ndarray):
        _refuse_masked(obj)
        return np.asarray(obj)
    if isinstance(obj, (list, tuple, int, float, np.generic)):
        return None
    if hasattr(obj, "__array__") or hasattr(obj, "__array_interface__"):
        return import_with(np.asarray, obj)
    if hasattr(obj, "__dlpack__"):
        return import_with(np.from_dlpack, obj)
    try:
        return np.asarray(memoryview(obj))  # type: ignore[arg-type]
    except TypeError:
        return None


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


def as_array(obj: Any) -> Array:
    """`obj` as an ndarray in native byte order, on its own memory where possible."""
    array = expose(obj)
    if array is None:
        leaves = leaf_types(obj)
        array = from_python(obj, int64 if leaves in ({int}, {int, bool}) else None)
        if array.dtype == float64 and all(isinstance(leaf, type) for leaf in leaves):
            with np.errstate(over="ignore"):  # only Python's floats narrow
                return array.astype(float32)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def as_operand(obj: Tensor) -> Tensor:
    """A view or an ndarray."""
    return obj if isinstance(obj, Handle) else as_array(obj)


def locate(operand: Tensor) -> tuple[Layout, CData]:
    """The layout and pointer of a view, an ndarray or a constant."""
    if isinstance(operand, Handle):
        return operand._layout, operand._pointer
    if isinstance(operand, Constant):
        return operand.layout, operand.pointer
    return array_layout(operand.shape, operand.strides, operand.dtype), array_pointer(operand)


def dtype_of(operand: Tensor) -> DType:
    return locate(operand)[0].dtype


def constant(array: Array) -> Constant:
    return Constant(*locate(array), array)
