"""A finished recording, and a call of it.

All that is the same in every call is worked out once, the pointers to what the function closes over
included. So a call costs no more for closing over hundreds of frozen weights.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.handle import (
    Constant,
    Handle,
    Tensor,
    array_pointer,
    locate,
    make_handle,
    new_storage,
    this_thread,
)
from .._core.layout import Layout
from .._core.storage import FROZEN, LOCAL, SHARED, BorrowedStorage, Storage
from .._dispatch.execute import as_target, launch, run_under_locks, run_without_locks
from .._dispatch.kinds import kind_of_result
from .._dtypes import numpy_dtype
from .._native import CData, address_of, ffi
from .._view.views import LocalView, SharedView, View
from .buffers import Buffers
from .fusion import fuse_ops
from .graph import Graph
from .linking import LinkedProgram
from .ops import BYTE, SHIFT, Access, Buffer, Role, live_ops
from .recorder import Recorder

_AN_ARRAY = np.empty(0)
_new, _NULL = ffi.new, ffi.NULL
_POINTERS = ffi.typeof("void *[]")
_BYTES = ffi.typeof("char[]")
_SHIFTS = ffi.typeof("int64_t[]")
#: For so few, an allocation from cffi saves more time than alignment to a cache line would.
_UNALIGNED_BYTES = 1024
#: cffi converts a list of so few quicker than we can copy a table that holds them already.
_FEW_POINTERS = 12
#: The graph's Python objects, which a replay keeps, measure about twice its packed program.
_BYTES_PER_PROGRAM_BYTE = 3


class Result(NamedTuple):
    """A tensor that the function returns."""

    access: Access
    state: str  # of its storage, which the function may have shared or frozen


class Replay:
    """Runs a recording as one native program. linking.py shows the order of its slots."""

    def __init__(
        self, recorder: Recorder, arguments: Sequence[Access], results: Sequence[Result]
    ) -> None:
        name = self._name = recorder.name
        buffers = recorder.buffers
        returned = [x.access for x in results]
        for x in returned:
            if x.buffer.role is Role.TEMPORARY:
                x.buffer.role = Role.RESULT
        buffers.scalars.source = Constant(BYTE, ffi.from_buffer(buffers.scalars.source))
        ops = fuse_ops(live_ops(recorder.ops))
        inputs, outputs = [x.buffer for x in arguments], [x.buffer for x in returned]
        slots = [*inputs, *buffers.numbers.values()]
        program = self._program = LinkedProgram(name, ops, slots, outputs, buffers.shifts)
        self.graph = Graph(name, ops, returned, sum(x.nbytes for x in program.arenas))
        self.nbytes = ffi.sizeof(program.words) * _BYTES_PER_PROGRAM_BYTE

        self._kept = recorder.kept
        self._floats, self._numbers = recorder.floats, list(buffers.numbers)
        self._shift_count = buffers.shifts.nbytes // SHIFT.nbytes
        self._allocations = [(x.nbytes, x.device) for x in program.results + program.arenas]
        self._written_arguments = [at for at in range(len(inputs)) if program.is_written[at]]
        self._reaches = [(at, *ends) for at, x in enumerate(inputs) for ends in buffers.reaches[x]]
        self._prepare_closure(buffers)
        # A result that is the whole of an argument or of a captured view is that very object.
        whole = {*arguments, *(_whole_of(x) for x in program.captured + program.fixed)}
        self._results = [(program.slots[x.buffer], x, state, x in whole) for x, state in results]

    def _prepare_closure(self, buffers: Buffers) -> None:
        """Works out what a call needs of the tensors that the function closes over."""
        program = self._program
        captured = [x.source for x in program.captured]
        self._closure = captured + [x.source for x in program.fixed]
        self._owned_views = list(buffers.owned_views.values())
        # These may gain a lock at any time, or be frozen, so each call looks at them.
        self._captured_storages = [
            (program.slots[x], x.source._storage)
            for x in program.captured
            if isinstance(x.source, Handle)
        ]
        # For the kind of the results. A view that the function made of an array counts as an array.
        self._kind_inputs = [x if buffers.is_callers_view(x) else _AN_ARRAY for x in captured]
        has_frozen = any(isinstance(x.source, Handle) for x in program.fixed)
        self._kind_with_no_inputs = SharedView if has_frozen else LocalView

        pointers = [locate(x)[1] for x in self._closure]
        self._few_pointers = pointers if len(pointers) <= _FEW_POINTERS else None
        varying = [ffi.NULL] * (len(program.slots) - len(pointers) - 1)
        self._table = bytearray(ffi.buffer(ffi.new(_POINTERS, [*varying, *pointers, ffi.NULL])))

    def arrays(self) -> Iterator[tuple[object, int]]:
        """The owner and the size of each block of memory that the function may have made itself."""
        for x in self._closure:
            owner = x.keeps if type(x) is Constant else x
            if isinstance(x, Handle):
                owner = x._storage.owner if isinstance(x._storage, BorrowedStorage) else None
            while isinstance(owner, np.ndarray) and isinstance(owner.base, np.ndarray):
                owner = owner.base
            if isinstance(owner, np.ndarray):
                yield owner, owner.nbytes
            elif isinstance(owner, Handle):
                yield owner, owner._layout.nbytes

    def numbers(self, floats: list[float]) -> list[Constant] | None:
        """The operands that come from a call's floats, or None if this trace cannot serve them."""
        return self._floats.operands_for(floats, self._numbers)

    def run(
        self, passed: list[Tensor], arguments: list[Tensor], numbers: list[Constant]
    ) -> list[Any]:
        """The results of a call. `arguments` are those that were `passed`, as views or ndarrays."""
        name = self._name
        for view in self._owned_views:
            view._check_thread(name)
        for slot in self._written_arguments:
            as_target(name, passed[slot])
        for slot, low, high in self._reaches:
            _require_inside(arguments[slot], low, high)

        made = []
        for nbytes, device in self._allocations:
            is_small = device is None and nbytes <= _UNALIGNED_BYTES
            made.append(
                Storage(_new(_BYTES, nbytes), nbytes) if is_small else new_storage(nbytes, device)
            )
        shifts = _new(_SHIFTS, self._shift_count) if self._shift_count else _NULL
        operands = arguments + numbers if numbers else arguments
        if self._program.device is None:
            self._run_on_cpu(operands, made, shifts)
        else:
            self._run_on_gpu(operands, made, shifts)
        return self._collect_results(passed, arguments, made, shifts)

    def _run_on_cpu(self, arguments: list[Tensor], made: list[Storage], shifts: CData) -> None:
        pointers: list[CData] = []
        lockable: list[tuple[int, Storage]] = []  # the slot and storage of each that has a lock
        for x in arguments:
            if isinstance(x, Handle):
                if x._storage.lock is not None:
                    lockable.append((len(pointers), x._storage))
                pointers.append(x._pointer)
            else:
                pointers.append(x.pointer if type(x) is Constant else array_pointer(x))
        for storage in made:
            pointers.append(storage.start)
        for pair in self._captured_storages:
            if pair[1].lock is not None:
                lockable.append(pair)

        if not lockable and self._few_pointers is not None:
            pointers += self._few_pointers
            pointers.append(shifts)
            return run_without_locks(self._name, self._program.words, pointers)

        # With locks, the table goes on with a lock or a null pointer for each slot.
        slots = len(self._program.slots)
        table = ffi.from_buffer(_POINTERS, self._table + bytes(len(self._table) if lockable else 0))
        table[0 : len(pointers)] = pointers
        if shifts:
            table[slots - 1] = shifts
        if not lockable:
            return run_without_locks(self._name, self._program.words, table)
        for slot, storage in lockable:
            if storage.state is not FROZEN:
                table[slots + slot] = storage.lock
            elif self._program.is_written[slot]:
                storage.require_writable(self._name)
        return run_under_locks(self._name, self._program.words, table)

    def _run_on_gpu(self, arguments: list[Tensor], made: list[Storage], shifts: CData) -> None:
        for slot, storage in self._captured_storages:
            if self._program.is_written[slot]:
                storage.require_writable(self._name)
        pointers = [*_pointers(arguments), *(x.start for x in made), *_pointers(self._closure)]
        storages = [*_storages(arguments), *made, *_storages(self._closure), None]
        launch(self._name, self._program.words, [*pointers, shifts], storages, self._program.device)

    def _collect_results(
        self, passed: list[Tensor], arguments: list[Tensor], made: list[Storage], shifts: CData
    ) -> list[Any]:
        inputs = arguments + self._kind_inputs
        kind = kind_of_result(inputs) if inputs else self._kind_with_no_inputs
        results = []
        for slot, (buffer, layout, offset, shift), state, is_whole in self._results:
            if shift and layout.size:
                offset += shifts[shift - 1]
            if buffer.role is Role.RESULT:
                storage = made[slot - len(arguments) - len(self._numbers)]
                result = _new_result(storage, layout, offset, kind, state)
            elif buffer.role is Role.ARGUMENT:
                result = passed[slot] if is_whole else _view_of(arguments[slot], layout, offset)
            else:
                result = buffer.source if is_whole else _view_of(buffer.source, layout, offset)
            results.append(result)
        return results


def _whole_of(captured: Buffer) -> Access:
    return Access(captured, locate(captured.source)[0])


def _pointers(tensors: list[Tensor]) -> list[CData]:
    return [locate(x)[1] for x in tensors]


def _storages(tensors: list[Tensor]) -> list[Storage | None]:
    return [x._storage if isinstance(x, Handle) else None for x in tensors]


def _require_inside(argument: Tensor, low: int, high: int) -> None:
    """The check that `as_strided` put off. `low` and `high` count from the first element."""
    view = argument if isinstance(argument, Handle) else LocalView(argument)
    start = address_of(view._pointer) - address_of(view._storage.start)
    view._storage.require_inside("as_strided", start + low, start + high)


def _view_of(x: Tensor, layout: Layout, offset: int) -> Any:
    if isinstance(x, View):
        return x._with_layout(layout, offset)
    return LocalView(x)._with_layout(layout, offset).numpy()


def _new_result(
    storage: Storage, layout: Layout, offset: int, kind: type[Handle] | None, state: str
) -> Any:
    """`kind` is None for an ndarray, which can be neither shared, frozen nor on a GPU."""
    if kind is None and state is LOCAL and storage.device is None:
        memory = ffi.buffer(storage.start, storage.nbytes)
        return np.ndarray(layout.shape, numpy_dtype(layout.dtype), memory, offset, layout.strides)
    pointer = storage.start + offset if offset else storage.start
    view = make_handle(LocalView, storage, pointer, layout, this_thread.token)
    if state is FROZEN:
        return view.freeze()
    return view.share() if kind is SharedView or state is SHARED else view
