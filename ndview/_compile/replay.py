"""A recording as one native program, and a call of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._cuda.devices import Device, device_name
from .._dispatch import as_target, launch
from .._dtypes import numpy_dtype
from .._errors import DeviceError
from .._handle import Constant, Handle, Tensor, locate, make_handle, new_storage, this_thread
from .._layout import contiguous
from .._native import ffi
from .._program import Instruction, Operand, pack
from .._storage import Storage
from .._views import LocalView, SharedView
from .arena import plan_arenas
from .fusion import fuse_ops
from .graph import Graph
from .ops import Access, Buffer, Role, live_ops
from .recorder import Recorder

_AN_ARRAY = np.empty(0)


def _storage_of(x: Tensor) -> Storage | None:
    return x._storage if isinstance(x, Handle) else None


def _kind_of_results(operands: Sequence[Tensor], has_frozen: bool) -> type | None:
    """The rule of any op. None is for ndarrays."""
    kinds = {type(x) for x in operands if not (isinstance(x, SharedView) and x.is_frozen)}
    if LocalView in kinds or SharedView in kinds:
        return LocalView if LocalView in kinds else SharedView
    return None if kinds else SharedView if operands or has_frozen else LocalView


class Replay:
    """The slots are the arguments, what was captured, the results, and each device's arena."""

    def __init__(
        self, recorder: Recorder, arguments: Sequence[Buffer], results: Sequence[Access]
    ) -> None:
        self._name = recorder.name
        self._results = results
        fresh = list(dict.fromkeys(x.buffer for x in results if x.buffer.role is Role.TEMPORARY))
        for buffer in fresh:
            buffer.role = Role.RESULT
        ops = fuse_ops(live_ops(recorder.ops))
        offsets, arenas = plan_arenas(ops)
        self.graph = Graph(self._name, ops, results, sum(arenas.values()))

        scalars = recorder.scalars
        scalars.source = Constant(
            contiguous((), np.dtype(np.uint8)), ffi.from_buffer(scalars.source)
        )
        used = dict.fromkeys(x.buffer for op in ops for x in op.outputs + op.inputs)
        used |= dict.fromkeys(x.buffer for x in results)
        captured = [buffer for buffer in used if buffer.role is Role.CAPTURED]
        fixed = [buffer for buffer in used if buffer.role is Role.FIXED]
        self._slots = {x: slot for slot, x in enumerate([*arguments, *captured, *fixed, *fresh])}
        arena_slots = {device: len(self._slots) + place for place, device in enumerate(arenas)}

        def operand(x: Access) -> Operand:
            if x.buffer in offsets:
                return Operand(arena_slots[x.buffer.device], x.layout, offsets[x.buffer] + x.offset)
            return Operand(self._slots[x.buffer], x.layout, x.offset)

        instructions = [
            Instruction(
                op.opcode, [*map(operand, op.outputs)], [*map(operand, op.inputs)], op.attributes
            )
            for op in ops
        ]
        written = {x.slot for instruction in instructions for x in instruction.outputs}
        slots = range(len(self._slots) + len(arenas))
        self._program = pack([slot in written for slot in slots], instructions)
        self._written = sorted(slot for slot in written if slot < len(arguments) + len(captured))
        self._device = self._only_gpu({buffer.device for buffer in used})

        self._captured = [buffer.source for buffer in captured]
        self._owned = list(recorder.owned_views.values())
        # A view that the function wrapped stands for its array.
        self._deciders = [x if recorder.is_as_given(x) else _AN_ARRAY for x in self._captured]
        self._fixed = [buffer.source for buffer in fixed]
        self._fixed_pointers = [locate(x)[1] for x in self._fixed]
        self._fixed_storages = [_storage_of(x) for x in self._fixed]
        self._allocations = [(x.nbytes, x.device) for x in fresh]
        self._allocations += [(nbytes, device) for device, nbytes in arenas.items()]
        self._kept = recorder.kept

    def _only_gpu(self, devices: set[Device]) -> Device:
        gpus = sorted(device for device in devices if device is not None)
        if len(gpus) > 1:
            names = " and ".join(map(device_name, gpus))
            raise DeviceError(f"{self._name}: a compiled function uses one GPU, not {names}")
        return gpus[0] if gpus else None

    def __call__(self, arguments: list[Tensor]) -> list[Any]:
        name, given = self._name, arguments + self._captured
        for view in self._owned:
            view._check_thread(name)
        for slot in self._written:
            if isinstance(target := given[slot], Handle):
                target._storage.require_writable(name)
            else:
                as_target(name, target)
        made = [new_storage(nbytes, device) for nbytes, device in self._allocations]
        pointers = [*(locate(x)[1] for x in given), *self._fixed_pointers, *(x.start for x in made)]
        storages = [*map(_storage_of, given), *self._fixed_storages, *made]
        launch(name, self._program, pointers, storages, self._device)

        kind = _kind_of_results(arguments + self._deciders, any(self._fixed_storages))
        sources = [*given, *self._fixed, *made]
        return [_result(x, sources[self._slots[x.buffer]], kind) for x in self._results]


def _result(access: Access, source: Any, kind: Any) -> Any:
    """A view of new memory, or of memory that the function was given."""
    _, layout, offset = access
    if not isinstance(source, Storage) and offset == 0 and locate(source)[0] is layout:
        return source
    if isinstance(source, Handle):
        pointer = source._pointer + offset
        return make_handle(type(source), source._storage, pointer, layout, source._owner)
    if isinstance(source, np.ndarray):
        return LocalView(source)._with_layout(layout, offset).numpy()
    if kind is None and source.device is None:
        memory = ffi.buffer(source.start, source.nbytes)
        return np.ndarray(layout.shape, numpy_dtype(layout.dtype), memory, offset, layout.strides)
    view = make_handle(LocalView, source, source.start + offset, layout, this_thread.token)
    return view.share() if kind is SharedView else view
