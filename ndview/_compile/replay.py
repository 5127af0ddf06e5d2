"""A recording as one native program, and a call of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.cuda.devices import Device, device_name
from .._core.handle import Constant, Handle, Tensor, locate, make_handle, new_storage, this_thread
from .._core.layout import Layout, contiguous
from .._core.program import Instruction, Operand, pack
from .._core.storage import FROZEN, LOCAL, SHARED, Storage
from .._dispatch.execute import as_target, launch
from .._dispatch.kinds import kind_of_result
from .._dtypes import numpy_dtype
from .._errors import DeviceError
from .._native import ffi
from .._view.views import LocalView, SharedView, View
from .arena import plan_arenas
from .fusion import fuse_ops
from .graph import Graph
from .ops import Access, Buffer, Role, live_ops
from .recorder import Recorder

_AN_ARRAY = np.empty(0)


def _storage_of(x: Tensor) -> Storage | None:
    return x._storage if isinstance(x, Handle) else None


class Result(NamedTuple):
    access: Access
    state: str  # of its storage, which the function may have shared or frozen


class Replay:
    """The slots are the arguments, what was captured, the results, each arena, and the shifts."""

    def __init__(
        self, recorder: Recorder, arguments: Sequence[Buffer], returned: Sequence[Result]
    ) -> None:
        self._name = recorder.name
        self._results, results = returned, [x.access for x in returned]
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
        self._slots[recorder.shifts] = len(self._slots) + len(arenas)

        def operand(x: Access) -> Operand:
            slot = arena_slots[x.buffer.device] if x.buffer in offsets else self._slots[x.buffer]
            return Operand(slot, x.layout, offsets.get(x.buffer, 0) + x.offset, x.shift)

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
        self._shifts = ffi.typeof(f"int64_t[{recorder.shifts.nbytes // 8 + 1}]")
        self._kept = recorder.kept

    def _only_gpu(self, devices: set[Device]) -> Device:
        gpus = sorted(device for device in devices if device is not None)
        if len(gpus) > 1:
            names = " and ".join(map(device_name, gpus))
            raise DeviceError(f"{self._name}: a compiled function uses one GPU, not {names}")
        return gpus[0] if gpus else None

    def __call__(self, passed: list[Tensor], arguments: list[Tensor]) -> list[Any]:
        """`arguments` are those that were `passed`, as views or ndarrays."""
        name, given = self._name, arguments + self._captured
        for view in self._owned:
            view._check_thread(name)
        for slot in self._written:
            as_target(name, passed[slot] if slot < len(passed) else given[slot])
        made = [new_storage(nbytes, device) for nbytes, device in self._allocations]
        shifts = ffi.new(self._shifts)
        pointers = [locate(x)[1] for x in given] + self._fixed_pointers + [x.start for x in made]
        storages = [*map(_storage_of, given), *self._fixed_storages, *made, None]
        launch(name, self._program, [*pointers, shifts], storages, self._device)

        if operands := arguments + self._deciders:
            kind = kind_of_result(operands)
        else:
            kind = SharedView if any(self._fixed_storages) else LocalView
        sources = [*given, *self._fixed, *made]
        results = []
        for (buffer, layout, offset, shift), state in self._results:
            slot = self._slots[buffer]
            offset += shifts[shift - 1] if shift and layout.size else 0
            if buffer.role is Role.RESULT:
                results.append(_new_result(sources[slot], layout, offset, kind, state))
            elif offset or locate(sources[slot])[0] is not layout:
                results.append(_view_of(sources[slot], layout, offset))
            else:
                results.append(passed[slot] if slot < len(passed) else sources[slot])
        return results


def _view_of(x: Tensor, layout: Layout, offset: int) -> Any:
    if isinstance(x, View):
        return x._with_layout(layout, offset)
    return LocalView(x)._with_layout(layout, offset).numpy()


def _new_result(storage: Storage, layout: Layout, offset: int, kind: Any, state: str) -> Any:
    if kind is None and state is LOCAL and storage.device is None:
        memory = ffi.buffer(storage.start, storage.nbytes)
        return np.ndarray(layout.shape, numpy_dtype(layout.dtype), memory, offset, layout.strides)
    view = make_handle(LocalView, storage, storage.start + offset, layout, this_thread.token)
    if state is FROZEN:
        return view.freeze()
    return view.share() if kind is SharedView or state is SHARED else view
