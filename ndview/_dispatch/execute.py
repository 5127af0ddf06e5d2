"""The one path from an op's Python call to the native library.

For small tensors this path is the whole cost of an op, so it is written flat.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.cuda.devices import Device, device_name
from .._core.cuda.memory import run_on_gpu
from .._core.handle import (
    Array,
    Constant,
    Handle,
    Tensor,
    array_layout,
    array_pointer,
    device_of,
    locate,
    new_handle,
    this_thread,
)
from .._core.layout import Layout
from .._core.locks import Hold
from .._core.program import SMALL_RESULT_BYTES, Plan, Rule, is_written
from .._core.storage import FROZEN, LOCAL, SHARED, Storage, TracedStorage, allocate, new_lock
from .._dtypes import numpy_dtype
from .._errors import DeviceError, DTypeError, ReadOnlyError
from .._native import CData, check, ffi, lib
from .conversion import as_operand, expose_itself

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
    on_host = this_thread.recorder is None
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
            if not storage.is_host_memory:
                on_host = False
            key.append(x._layout)
            pointers.append(x._pointer)
        elif type(x) is Constant:
            key.append(x.layout)
            pointers.append(x.pointer)
        else:
            if type(x) is not _ARRAY or not x.dtype.isnative:
                return execute(op, rule, [*map(as_operand, inputs)], attributes, out, for_arrays)
            arrays = x
            key.append(array_layout(x.shape, x.strides, x.dtype))
            pointers.append(array_pointer(x))

    if out is not None:
        targets, layouts = [], []
        for x in out if type(out) is Outputs else (out,):
            x = as_target(op, x)
            layout, pointer = locate(x)
            lock = None
            if isinstance(x, Handle):
                lock = x._storage.lock
                on_host &= x._storage.is_host_memory
            if lock is not None or locks:
                locks = [*(locks or [_NULL] * len(pointers)), lock or _NULL]
            targets.append(x)
            layouts.append(layout)
            pointers.append(pointer)
        key[1] = tuple(layouts) if type(out) is Outputs else layout
        plan = rule(*key, *attributes)
        if not on_host:
            _run_elsewhere(op, plan, inputs, targets)
            return out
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
        if not on_host:
            made = _run_elsewhere(op, plan, inputs, None, cls or Handle._local_class, owner)
            return made[0] if len(made) == 1 else tuple(made)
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


def common_device(op: str, plan: Plan, operands: Sequence[Tensor]) -> Device:
    """Where an op runs. Constants go wherever they are needed, and indices may be on the host."""
    devices = {slot: device_of(x) for slot, x in enumerate(operands) if type(x) is not Constant}
    found = set(devices.values())
    if len(found) > 1:
        indices = plan.index_slots()
        found = {x for slot, x in devices.items() if x is not None or slot not in indices}
    if len(found) > 1:
        names = " and ".join(sorted(map(device_name, found)))
        raise DeviceError(f"{op}: the operands are on {names}; move them to one device with .to()")
    return found.pop() if found else None


def _run_elsewhere(
    op: str,
    plan: Plan,
    inputs: Sequence[Tensor],
    targets: Sequence[Tensor] | None,
    cls: type[Handle] = Handle,
    owner: object = None,
) -> Sequence[Tensor]:
    """Records a plan, or runs it on a GPU, into `targets` or else into new handles."""
    device = common_device(op, plan, [*inputs, *(targets or ())])
    cls = Handle._local_class if this_thread.recorder else cls
    written = targets or [new_handle(cls, layout, device=device) for layout in plan.results]
    if this_thread.recorder:
        this_thread.recorder.record(op, plan, inputs, written)
    else:
        operands = [*inputs, *written]
        storages = [x._storage if isinstance(x, Handle) else None for x in operands]
        for storage in storages:
            if isinstance(storage, TracedStorage):
                raise storage.escaped(op)
        launch(op, plan.program, [locate(x)[1] for x in operands], storages, device)
    if not targets and owner is None and not this_thread.recorder:
        for handle in written:
            handle._owner = None
            handle._storage.share()
    return written


def launch(
    op: str,
    program: CData,
    pointers: list[CData],
    storages: Sequence[Storage | None],
    device: Device,
) -> None:
    """Runs any program atomically. `storages` has each slot's, if it has one."""
    locked = {slot: x for slot, x in enumerate(storages) if x and x.lock and x.state is not FROZEN}
    if device is None:
        if not locked:
            return check(_run(program, pointers), op)
        locks = [locked[slot].lock if slot in locked else _NULL for slot in range(len(pointers))]
        if (status := _run_locked(program, pointers + locks)) != _BUSY:
            return check(status, op)
    written = [x for slot, x in locked.items() if is_written(program, slot)]
    with Hold(op, written, locked.values(), lambda: None) if locked else contextlib.nullcontext():
        if device is None:
            return check(_run(program, pointers), op)
        return run_on_gpu(op, device, program, pointers, storages)


def new_array(layout: Layout) -> Array:
    """An uninitialised ndarray. Large ones use the library's cache, and so skip page faults."""
    nbytes = layout.nbytes
    memory = ffi.buffer(allocate(nbytes), nbytes) if nbytes > SMALL_RESULT_BYTES else None
    return np.ndarray(layout.shape, numpy_dtype(layout.dtype), memory, 0, layout.strides)


def as_target(op: str, out: Tensor) -> Tensor:
    """The view or ndarray that is about to be written."""
    target = out if type(out) is _ARRAY or isinstance(out, Handle) else expose_itself(op, out)
    if isinstance(target, Handle):
        target._check_writable(op)
    elif target is None:
        raise DTypeError(f"{op}: out must be a view or an array, not {type(out).__name__}")
    elif not target.flags.writeable:
        raise ReadOnlyError(f"{op}: cannot write to a read-only array")
    elif not target.dtype.isnative:
        raise DTypeError(f"{op}: out has the byte-swapped dtype {target.dtype}")
    return target


def holding(op: str, inputs: Sequence[Tensor], out: Tensor | None) -> Hold[None]:
    """Makes several native calls as atomic as one."""

    def storages(tensors: Sequence[Tensor]) -> list[Storage]:
        views = [x for x in tensors if isinstance(x, Handle)]
        for view in views:
            view._check_thread(op)
        return [view._storage for view in views if view._storage.lock is not None]

    return Hold(op, storages(each(out)), storages(inputs), lambda: None)
