"""The one path from an op's Python call to the native library.

For small tensors this path is the whole cost of an op. So its steps are few, they pass plain lists,
and they spell out some one-line helpers whose calls would cost more than their work.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.cuda.devices import Device, device_name
from .._core.cuda.memory import run_on_gpu
from .._core.handle import (
    DATA_FIELDS,
    Array,
    Constant,
    H,
    Handle,
    Tensor,
    array_layout,
    device_of,
    local_view,
    locate,
    make_handle,
    new_handle,
    new_storage,
    this_thread,
)
from .._core.layout import Layout, element_of
from .._core.locks import Hold, hold_storages
from .._core.program import SMALL_RESULT_BYTES, Plan, Rule, written_flags
from .._core.storage import FROZEN, LOCAL, SHARED, VALUE, Storage, TracedStorage, allocate, new_lock
from .._dtypes import bfloat16, numpy_dtype
from .._errors import DeviceError, DTypeError, ReadOnlyError
from .._native import CData, check, ffi, lib
from .conversion import as_operand, expose_itself
from .kinds import kind_of_result

_NULL = ffi.NULL
_BYTES = ffi.typeof("char[]")
_allocate_small = ffi.new_allocator(should_clear_after_alloc=False)
_copy_bytes = ffi.memmove
_new = object.__new__
_run = lib.ndv_run
_run_locked = lib.ndv_run_locked
_BUSY = lib.NDV_BUSY
_ARRAY = np.ndarray


class Outputs(tuple[Tensor, ...]):
    """The `out` of an op with several results. Its rule gets a tuple of layouts."""


def each(results: Any) -> tuple[Any, ...]:
    """One result or several, as a tuple."""
    return results if isinstance(results, tuple) else (results,)


def execute(
    op: str,
    rule: Rule,
    inputs: Sequence[Tensor],
    attributes: tuple[Any, ...] = (),
    out: Tensor | None = None,
    for_arrays: type[Handle] | None = None,
) -> Any:
    """Runs an op atomically, and returns `out`, or a new result, or a tuple if it makes several.

    `rule` turns the operands' layouts and the `attributes` into a plan. `kind_of_result` explains
    `for_arrays`.
    """
    if out is not None:
        return _execute_into(out, op, rule, inputs, attributes)
    inputs, key, pointers, locks, on_host, view = _describe(op, inputs)
    plan = rule(*key, *attributes) if attributes else rule(*key)
    kind: type[Handle] | None
    if view is not None:  # a shortcut for most calls, to what `kind_of_result` would say
        kind, owner = type(view), view._owner
    else:
        kind = kind_of_result(inputs, for_arrays)
        owner = this_thread.token if for_arrays and kind is for_arrays else None
    if not on_host:
        return _execute_elsewhere(op, plan, inputs, kind if owner is None else None)

    if plan.only_result is None:
        result = _new_results(plan, kind, owner, pointers, locks)
    else:
        result = _new_result(plan.only_result, kind, owner, pointers)
    if locks:
        run_under_locks(op, plan.program, pointers + locks)
    elif status := _run(plan.program, pointers):
        check(status, op)
    return result


def execute_on_two(op: str, rule: Rule, a: Handle, b: Handle | Constant) -> Any:
    """`execute` for a view's operator. The commonest call, with no lock, takes a shortcut."""
    thread, storage = this_thread.__dict__, a._storage
    me = thread["token"]
    if isinstance(b, Handle):
        other, layout, pointer = b._storage, b._layout, b._pointer
        is_plain = b._owner is me and other.is_host_memory and other.lock is None
    else:
        is_plain, layout, pointer = True, b.layout, b.pointer
    is_plain = is_plain and a._owner is me and storage.is_host_memory and storage.lock is None
    if is_plain and not (thread["recorder"] or thread["trace"]):
        plan, pointers = rule(op, None, a._layout, layout), [a._pointer, pointer]
        if plan.only_result is not None:
            result = _new_result(plan.only_result, type(a), me, pointers)
            if status := _run(plan.program, pointers):
                check(status, op)
            return result
    return execute(op, rule, (a, b), (), None, a._local_class)


def _execute_into(
    out: Tensor, op: str, rule: Rule, inputs: Sequence[Tensor], attributes: tuple[Any, ...]
) -> Tensor:
    """`execute` when the caller provides the memory for the results."""
    count, several = len(inputs), type(out) is Outputs
    if several:
        operands = [*inputs, *[as_target(op, x) for x in out]]
    else:
        operands = [*inputs, as_target(op, out)]
    operands, key, pointers, locks, on_host, _ = _describe(op, operands, count)
    # The layouts of the targets came last, but a rule takes them second.
    if several:
        key[1], key[2 + count :] = tuple(key[2 + count :]), ()
    else:
        key[1] = key.pop()
    plan = rule(*key, *attributes)

    if not on_host or plan.temporaries:
        _record_or_launch(op, plan, operands, count, common_device(op, plan, operands))
    elif locks:
        run_under_locks(op, plan.program, pointers + locks)
    elif status := _run(plan.program, pointers):
        check(status, op)
    return out


def _describe(
    op: str, operands: Sequence[Tensor], reads: int = sys.maxsize
) -> tuple[Any, list[Any], list[CData], list[CData] | None, bool, Handle | None]:
    """Checks that this thread may use the operands, and collects what a call needs of them:

    - the operands themselves, each now a view, an ndarray or a constant;
    - the rule's arguments: the op, None in the place of `out`, and each layout;
    - each pointer;
    - each lock or a null pointer, and a null for a new result; or None if nothing needs locking;
    - whether the op runs now on the CPU, rather than on a GPU or into a recording;
    - a LocalView among them, or else a SharedView that is not frozen, or else None.

    Operands after the first `reads` are written. They are locked even if they are frozen: another
    thread may have frozen one since it was checked, and then the lock refuses the write.
    """
    key: list[Any] = [op, None]
    pointers: list[CData] = []
    locks = local = shared = None
    thread = this_thread.__dict__  # one look-up of the thread, where each attribute would make one
    me, on_host = thread["token"], not thread["recorder"]
    for x in operands:
        if isinstance(x, Handle):
            if x._owner is me:
                local = x
            elif x._owner is not None:
                x._check_thread(op)
            storage = x._storage
            if storage.lock is not None and (storage.state is not FROZEN or len(pointers) >= reads):
                locks = locks or [_NULL] * (len(operands) + 1)
                locks[len(pointers)] = storage.lock
                shared = x
            if not storage.is_host_memory:
                on_host = False
            key.append(x._layout)
            pointers.append(x._pointer)
        elif type(x) is _ARRAY and (dtype := x.dtype).isnative:
            key.append(array_layout(x.shape, x.strides, dtype))
            pointers.append(DATA_FIELDS[id(x) >> 3])  # array_pointer(x)
        elif type(x) is Constant:
            key.append(x.layout)
            pointers.append(x.pointer)
        else:
            return _describe(op, [*map(as_operand, operands)], reads)
    if thread["trace"]:
        thread["trace"].note_real_op(operands[:reads], operands[reads:])
    return operands, key, pointers, locks, on_host, shared if local is None else local


class _ResultStorage(Storage):
    """A `Storage` that `_new_result` fills in, which saves the call of a Python `__init__`."""

    __slots__ = ()
    __init__ = object.__init__


def _new_result(
    layout: Layout, kind: type[Handle] | None, owner: object, pointers: list[CData]
) -> Any:
    """An uninitialised ndarray or view on the host. Its pointer is appended to `pointers`."""
    if kind is None:
        array = new_array(layout)
        pointers.append(DATA_FIELDS[id(array) >> 3])
        return array
    view = _new(kind)
    view._layout = layout
    view._owner = owner
    view._storage = storage = _ResultStorage()
    storage.nbytes = nbytes = layout.nbytes
    start = _allocate_small(_BYTES, nbytes) if nbytes <= SMALL_RESULT_BYTES else allocate(nbytes)
    view._pointer = storage.start = start
    storage.exports = storage.read_only = None
    storage.is_host_memory = True
    if owner is None:
        storage.state, storage.lock = SHARED, new_lock()
    else:
        storage.state, storage.lock = LOCAL, None
    pointers.append(start)
    return view


def value_at(view: H, offset: int) -> H | None:
    """The element that is `offset` bytes into a view, as a value; None if that takes an op."""
    thread, storage = this_thread.__dict__, view._storage
    is_plain = view._owner is thread["token"] and storage.is_host_memory and storage.lock is None
    if not is_plain or thread["recorder"] or thread["trace"]:
        return None
    layout = element_of(view._layout)
    value: H = _new_result(layout, type(view), view._owner, [])
    _copy_bytes(value._pointer, view._pointer + offset, layout.nbytes)
    value._storage.read_only = VALUE
    return value


def _new_results(
    plan: Plan,
    kind: type[Handle] | None,
    owner: object,
    pointers: list[CData],
    locks: list[CData] | None,
) -> Any:
    """For a plan with several results, or with temporaries, which `pointers` then keeps alive."""
    if locks:
        locks += [_NULL] * (len(plan.results) + len(plan.temporaries) - 1)
    results: tuple[Any, ...] = ()
    for layout in plan.results:  # a comprehension would cost a call
        results += (_new_result(layout, kind, owner, pointers),)
    for layout in plan.temporaries:
        pointers.append(allocate(layout.nbytes))
    return results if len(results) > 1 else results[0]


def run_without_locks(op: str, program: CData, pointers: Sequence[CData]) -> None:
    if status := _run(program, pointers):
        check(status, op)


def run_under_locks(op: str, program: CData, table: Sequence[CData]) -> None:
    """Runs a program on the CPU. `table` has each slot's pointer, and then its lock or a null.

    Usually one native call takes the locks, runs the program and releases them. It gives up if
    another thread keeps a lock for long, and the wait moves to `Hold`, where Ctrl-C can end it.
    """
    status = _run_locked(program, table)
    if status == _BUSY:
        entries, written = list(table), written_flags(program)
        pointers, locks = entries[: len(written)], entries[len(written) : 2 * len(written)]
        with Hold(op, locks, written, lambda: None):
            status = _run(program, pointers)
    if status:
        check(status, op)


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


def _execute_elsewhere(
    op: str, plan: Plan, inputs: Sequence[Tensor], shared: type[Handle] | None
) -> Any:
    """`execute` into new views, on a GPU or into a recording. An ndarray can be in neither.

    They are of the class `shared` if that is given, and otherwise LocalViews.
    """
    device = common_device(op, plan, inputs)
    results = []
    for layout in plan.results:
        storage = new_storage(layout.nbytes, device)
        if shared and not this_thread.recorder:
            storage.share()
            results.append(make_handle(shared, storage, storage.start, layout, None))
        else:
            results.append(local_view(storage, storage.start, layout))
    _record_or_launch(op, plan, [*inputs, *results], len(inputs), device)
    return results[0] if len(results) == 1 else tuple(results)


def _record_or_launch(
    op: str, plan: Plan, operands: Sequence[Tensor], input_count: int, device: Device
) -> None:
    if plan.temporaries:
        operands = [*operands, *(new_handle(Handle, x, device=device) for x in plan.temporaries)]
    if recorder := this_thread.recorder:
        return recorder.record(op, plan, operands[:input_count], operands[input_count:])
    storages = [x._storage if isinstance(x, Handle) else None for x in operands]
    for storage in storages:
        if isinstance(storage, TracedStorage):
            raise storage.escaped(op)
    return launch(op, plan.program, [locate(x)[1] for x in operands], storages, device)


def launch(
    op: str,
    program: CData,
    pointers: list[CData],
    storages: Sequence[Storage | None],
    device: Device,
) -> None:
    """Runs any program atomically on any device. `storages` has each slot's, if it has one."""
    locks = [x.lock if x and x.lock and x.state is not FROZEN else _NULL for x in storages]
    if device is None and any(locks):
        run_under_locks(op, program, pointers + locks)
    elif device is None:
        run_without_locks(op, program, pointers)
    elif any(locks):
        with Hold(op, locks, written_flags(program), lambda: None):
            run_on_gpu(op, device, program, pointers, storages)
    else:
        run_on_gpu(op, device, program, pointers, storages)


def new_array(layout: Layout) -> Array:
    """An uninitialised ndarray. A large one reuses a freed block, and so avoids page faults."""
    nbytes = layout.nbytes
    memory = ffi.buffer(allocate(nbytes), nbytes) if nbytes > SMALL_RESULT_BYTES else None
    dtype: Any = numpy_dtype(bfloat16) if layout.dtype is bfloat16 else layout.dtype
    return _ARRAY(layout.shape, dtype, memory, 0, layout.strides)


def as_target(op: str, out: Tensor) -> Tensor:
    """`out` as a view or an ndarray on the same memory. It raises unless that may be written."""
    target = out if type(out) is _ARRAY or isinstance(out, Handle) else expose_itself(op, out)
    if isinstance(target, Handle):
        target._check_writable(op)
    elif target is None:
        raise DTypeError(f"{op}: out must be a view or an array, not {type(out).__name__}")
    elif not target.flags.writeable:
        raise ReadOnlyError(f"{op}: cannot write to a read-only array")
    elif not target.dtype.isnative:
        raise DTypeError(f"{op}: out has the byte-swapped dtype {target.dtype}")
    if target is not out and (torch := sys.modules.get("torch")) and isinstance(out, torch.Tensor):
        torch.autograd.graph.increment_version(out)  # or a gradient could use the new values
    return target


def holding(op: str, inputs: Sequence[Tensor], out: Tensor | None) -> Hold[None]:
    """Holds the operands' locks for a `with` block, which makes several ops as atomic as one."""

    def storages(tensors: Sequence[Tensor]) -> list[Storage]:
        views = [x for x in tensors if isinstance(x, Handle)]
        for view in views:
            view._check_thread(op)
        return [view._storage for view in views if view._storage.lock is not None]

    return hold_storages(op, storages(each(out)), storages(inputs))
