"""Gives each buffer of a recording a slot in a table of pointers, and packs the ops as a program.

    | arguments | results | arenas | captured | fixed | shifts |
    |<-- differ in each call ----->|<-- never move -->|

A temporary has no slot of its own: it is an offset in the arena of its device. The native library
looks for the shifts in the last slot.
"""

from __future__ import annotations

from collections.abc import Sequence

from .._core.cuda.devices import Device, device_name
from .._core.program import Instruction, Operand, pack
from .._errors import DeviceError
from .._native import check, lib
from .arena import plan_arenas
from .ops import Access, Buffer, Op, Role


class LinkedProgram:
    def __init__(
        self,
        name: str,
        ops: list[Op],
        arguments: Sequence[Buffer],
        returned: Sequence[Buffer],
        shifts: Buffer,
    ) -> None:
        used = dict.fromkeys([*(x.buffer for op in ops for x in op.outputs + op.inputs), *returned])
        self.device = _only_gpu(name, {buffer.device for buffer in used})
        self.results = [x for x in dict.fromkeys(returned) if x.role is Role.RESULT]
        self.captured = [x for x in used if x.role is Role.CAPTURED]
        self.fixed = [x for x in used if x.role is Role.FIXED]

        self._offsets, sizes = plan_arenas(ops)
        arenas = {device: Buffer(Role.TEMPORARY, device, size) for device, size in sizes.items()}
        self.arenas = list(arenas.values())
        in_order = [*arguments, *self.results, *self.arenas, *self.captured, *self.fixed, shifts]
        self.slots = {buffer: slot for slot, buffer in enumerate(in_order)}
        self._arena_slots = {device: self.slots[arena] for device, arena in arenas.items()}

        instructions = [
            Instruction(op.opcode, self._bind(op.outputs), self._bind(op.inputs), op.attributes)
            for op in ops
        ]
        written = {x.slot for instruction in instructions for x in instruction.outputs}
        self.is_written = [slot in written for slot in range(len(in_order))]
        self.words = pack(self.is_written, instructions)
        if self.device is None:
            own = len(self.results) + len(self.arenas)
            check(lib.ndv_prepare(self.words, len(arguments), own), name)

    def _bind(self, accesses: list[Access]) -> list[Operand]:
        return [
            Operand(self._arena_slots[buffer.device], layout, self._offsets[buffer] + offset, shift)
            if buffer.role is Role.TEMPORARY
            else Operand(self.slots[buffer], layout, offset, shift)
            for buffer, layout, offset, shift in accesses
        ]


def _only_gpu(name: str, devices: set[Device]) -> Device:
    gpus = sorted(device for device in devices if device is not None)
    if len(gpus) > 1:
        names = " and ".join(map(device_name, gpus))
        raise DeviceError(f"{name}: a compiled function uses one GPU, not {names}")
    return gpus[0] if gpus else None
