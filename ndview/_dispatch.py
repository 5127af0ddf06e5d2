"""The one path from an op's Python call to the native library.

For small tensors this path is the whole cost of an op, so it is written flat.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._dtypes import numpy_dtype
from ._errors import DTypeError, ReadOnlyError
from ._handle import (
    Array,
    Constant,
    Handle,
    Tensor,
    array_layout,
    array_pointer,
    as_array,
    expose,
    this_thread,
)
from ._layout import Layout
from ._locks import Hold
from ._native import CData, check, ffi, lib
from ._program import SMALL_RESULT_BYTES, Rule
from ._storage import FROZEN, LOCAL, SHARED, Storage, allocate, new_lock

_NULL = ffi.NULL
_BYTES = ffi.typeof("char[]")
_allocate_small = ffi.new_allocator(should_clear_after_alloc=False)
_new = object.__new__
_run = lib.ndv_run
_run_locked = lib.ndv_run_locked
_BUSY = lib.NDV_BUSY
_ARRAY = np.ndarray


class Outputs(tuple[Tensor, ...]):
    """The `out` of an op with several results. Its rule gets a tuple of layouts."""


def each(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def execute(
    op: str,
    rule: Rule,
    inputs: Sequence[Tensor],
    attributes: tuple[Any, ...] = (),
    out: Tensor | None = None,
    for_arrays: type[Handle] | None = None,
) -> Any:
    """Runs an op atomically, and returns `out` or a new result, or a tuple if it has several.

    A new result is of the first kind found among the inputs: LocalView, unfrozen SharedView,
    ndarray (or the class `for_arrays`), and last a SharedView for frozen ones.
    """
    me = this_thread.token
    key: list[Any] = [op, None]
    pointers: list[CData] = []
    local = shared = frozen = locks = None
    arrays: Any = None
    for x in inputs:
        if isinstance(x, Handle):
            storage = x._storage
            if x._owner is me:
                local = x
            elif x._owner is not None:
                x._check_thread(op)
            elif storage.state is FROZEN:
                frozen = x
            else:
                shared = x
            if storage.lock is not None and storage.state is not FROZEN:
                locks = locks or [_NULL] * len(inputs)
                locks[len(pointers)] = storage.lock
            key.append(x._layout)
            pointers.append(x._pointer)
        elif type(x) is Constant:
            key.append(x.layout)
            pointers.append(x.pointer)
        else:
            if type(x) is not _ARRAY or not x.dtype.isnative:
                x = as_array(x)
            arrays = x, arrays  # keeps a converted one alive
            key.append(array_layout(x.shape, x.strides, x.dtype))
            pointers.append(array_pointer(x))

    if out is not None:
        several = type(out) is Outputs
        layouts, places, out_locks = zip(
            *[_target(op, x) for x in (out if several else [out])], strict=True
        )
        key[1] = layouts if several else layouts[0]
        plan = rule(*key, *attributes)
        pointers += places
        if locks or any(out_locks):
            locks = [*(locks or [_NULL] * len(inputs)), *out_locks]
        result = out
    else:
        plan = rule(*key, *attributes) if attributes else rule(*key)
        cls: Any
        if local is not None:
            cls, owner = type(local), me
        elif shared is not None or (arrays is None and frozen is not None):
            cls, owner = type(frozen if shared is None else shared), None
        else:
            cls, owner = for_arrays, me
        result = None
        for layout in plan.results:
            if cls is None:
                new = new_array(layout)
                pointer = array_pointer(new)
            else:  # Storage() and make_handle(), without the cost of the calls
                new = view = _new(cls)
                view._storage = storage = _new(Storage)
                view._layout = layout
                view._owner = owner
                storage.nbytes = nbytes = layout.nbytes
                pointer = (
                    _allocate_small(_BYTES, nbytes)
                    if nbytes <= SMALL_RESULT_BYTES
                    else allocate(nbytes)
                )
                view._pointer = storage.start = pointer
                storage.state = SHARED if owner is None else LOCAL
                storage.lock = new_lock() if owner is None else None
                storage.exports = None
            pointers.append(pointer)
            if locks:
                locks.append(_NULL)
            result = new if result is None else (*each(result), new)

    if locks is None:
        status = _run(plan.program, pointers)
    elif (status := _run_locked(plan.program, pointers + locks)) == _BUSY:
        # A long wait is left to Python, which can see Ctrl-C.
        with holding(op, inputs, out):
            status = _run(plan.program, pointers)
    if status:
        check(status, op)
    return result


def new_array(layout: Layout) -> Array:
    """An uninitialised ndarray. Large ones use the library's cache, and so skip page faults."""
    dtype = numpy_dtype(layout.dtype)
    if layout.nbytes <= SMALL_RESULT_BYTES:
        return np.empty(layout.shape, dtype)
    return np.ndarray(layout.shape, dtype, ffi.buffer(allocate(layout.nbytes), layout.nbytes))


def _target(op: str, out: Tensor) -> tuple[Layout, CData, CData]:
    """The layout, pointer and lock of a tensor that is about to be written."""
    if isinstance(out, Handle):
        out._check_writable(op)
        return out._layout, out._pointer, out._storage.lock or _NULL
    array = out if type(out) is np.ndarray else expose(out)
    if array is None:
        raise DTypeError(f"{op}: out must be a view or an array, not {type(out).__name__}")
    if not array.flags.writeable:
        raise ReadOnlyError(f"{op}: cannot write to a read-only array")
    if not array.dtype.isnative:
        raise DTypeError(f"{op}: out has the byte-swapped dtype {array.dtype}")
    return array_layout(array.shape, array.strides, array.dtype), array_pointer(array), _NULL


def holding(op: str, inputs: Sequence[Tensor], out: Tensor | None) -> Hold[None]:
    """Makes several native calls as atomic as one."""

    def storages(tensors: Sequence[Tensor]) -> list[Storage]:
        views = [x for x in tensors if isinstance(x, Handle)]
        for view in views:
            view._check_thread(op)
        return [view._storage for view in views if view._storage.lock is not None]

    return Hold(op, storages(each(out)), storages(inputs), lambda: None)
