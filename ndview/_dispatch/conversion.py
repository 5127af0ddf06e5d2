"""How arrays, other libraries' tensors and Python data become operands.

To *expose* an object is to reach its memory without a copy: as an ndarray where NumPy can hold it,
and otherwise as a view.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from .._core.handle import (
    Array,
    Constant,
    Handle,
    Tensor,
    array_layout,
    array_pointer,
    dtype_of,
    local_view,
    locate,
    this_thread,
)
from .._core.layout import MAX_RANK
from .._core.storage import BorrowedStorage
from .._dtypes import DType, as_dtype, bfloat16
from .._errors import AllocationError, DTypeError, Error
from . import importing
from .python_data import in_default_dtype


def imported_handle(imported: importing.Imported, array: Array | None = None) -> Handle:
    """A LocalView on another library's memory. `array` is that memory, if it is an ndarray."""
    if this_thread.recorder:
        this_thread.recorder.note_wrapped(imported.storage, array)
    return local_view(*imported)


def wrap(array: Array) -> Handle:
    """A LocalView on the memory of an ndarray in native byte order."""
    layout, pointer = array_layout(array.shape, array.strides, array.dtype), array_pointer(array)
    low, high = layout.span()
    storage = BorrowedStorage(pointer + low, high - low, array, array.flags.writeable)
    return imported_handle(importing.Imported(storage, pointer, layout), array)


def _refuse_masked(obj: object) -> None:
    masked = sys.modules.get("numpy.ma")
    if masked and isinstance(obj, masked.MaskedArray):
        raise DTypeError("a masked array would lose its mask; pass its .filled() or .data")


def _expose_foreign(obj: Any) -> Array | Handle | None:
    """Tries NumPy first, so that an op on a PyTorch tensor gives an ndarray, and then DLPack."""
    has_array = hasattr(obj, "__array__") or hasattr(obj, "__array_interface__")
    try:
        if has_array:
            return expose(np.asanyarray(obj))
        # Some NumPys take bfloat16, through ml_dtypes. The kind of a result must not turn on that.
        if dtype_of(array := np.from_dlpack(obj)) is not bfloat16:
            return array
    except Error:
        raise
    except importing.REFUSALS as error:
        if not hasattr(obj, "__dlpack__"):
            raise importing.refusal(obj, error) from error
    return imported_handle(importing.from_dlpack(obj))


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
    # Many __array__ methods lack the copy keyword or ignore it. So ask twice: an object that makes
    # copies gives two different addresses.
    if isinstance(array, np.ndarray) and array.size and locate(array)[1] != locate(expose(obj))[1]:
        raise importing.only_a_copy(op, obj)
    return array


def is_tensor(x: object) -> bool:
    """Whether `x` has memory to expose. Lists have none, and bytes count as text here."""
    return isinstance(x, (Handle, np.ndarray)) or (
        not isinstance(x, (type, bytes, str)) and expose(x) is not None
    )


def leaf_types(obj: Any, depth: int = MAX_RANK) -> set[type | DType]:
    """What nested lists hold: the dtype of each thing that has one, and the type of the rest.

    For `[[1, 2.5], np.ones(2, np.float16)]` that is {int, float, float16}.
    """
    if isinstance(obj, range):
        return {int} if obj else set()
    if not isinstance(obj, (list, tuple)) or not depth:
        _refuse_masked(obj)
        if isinstance(obj, (Handle, np.ndarray, np.generic)):
            return {obj._layout.dtype if isinstance(obj, Handle) else as_dtype(obj.dtype)}
        exposed = None if isinstance(obj, bytes) else expose(obj)
        return {type(obj) if exposed is None else dtype_of(exposed)}
    types: set[type | DType] = set(map(type, obj))
    if types <= {bool, int, float}:
        return types
    return set().union(*(leaf_types(item, depth - 1) for item in obj))


def as_operand(obj: Tensor) -> Tensor:
    """A view, a constant, or an ndarray in native byte order; on `obj`'s memory where possible."""
    array = obj if isinstance(obj, (Handle, Constant)) else expose(obj)
    if isinstance(array, (Handle, Constant)):
        return array
    if array is None:
        array = in_default_dtype(obj, leaf_types(obj))
    return array if array.dtype.isnative else _in_native_byte_order(array)


def _in_native_byte_order(array: Array) -> Tensor:
    if recorder := this_thread.recorder:  # a copy made now would be stale in later calls
        return recorder.in_native_byte_order(array)
    try:
        return array.astype(array.dtype.newbyteorder("="))
    except MemoryError:
        raise AllocationError(f"cannot allocate {array.nbytes:,} bytes") from None
