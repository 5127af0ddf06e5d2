"""Gives each temporary an offset in one block of memory for each device."""

from __future__ import annotations

import bisect
from collections import defaultdict

from .._core.cuda.devices import Device
from .ops import Buffer, Op, Role

_ALIGNMENT = 64


class _Arena:
    """Takes the smallest gap that fits, and merges gaps that meet."""

    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []  # size and start, sorted
        self._end_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}

    def take(self, size: int) -> int:
        place = bisect.bisect_left(self._gaps, (size, 0))
        start = self._gaps[place][1] if place < len(self._gaps) else self._start_of.get(self.size)
        if start is None:
            start = self.size
        elif (end := self._close(start)) > start + size:
            self._open(start + size, end)
        self.size = max(self.size, start + size)
        return start

    def give_back(self, start: int, size: int) -> None:
        end = start + size
        if end in self._end_of:
            end = self._close(end)
        if start in self._start_of:
            start = self._start_of[start]
            self._close(start)
        self._open(start, end)

    def _open(self, start: int, end: int) -> None:
        bisect.insort(self._gaps, (end - start, start))
        self._end_of[start], self._start_of[end] = end, start

    def _close(self, start: int) -> int:
        end = self._end_of.pop(start)
        del self._start_of[end], self._gaps[bisect.bisect_left(self._gaps, (end - start, start))]
        return end


def _footprint(buffer: Buffer) -> int:
    return max(-(-buffer.nbytes // _ALIGNMENT), 1) * _ALIGNMENT


def plan_arenas(ops: list[Op]) -> tuple[dict[Buffer, int], dict[Device, int]]:
    """Each temporary's offset, and each arena's size."""
    uses = [
        dict.fromkeys(x.buffer for x in op.outputs + op.inputs if x.buffer.role is Role.TEMPORARY)
        for op in ops
    ]
    last_use = {buffer: place for place, buffers in enumerate(uses) for buffer in buffers}
    arenas: dict[Device, _Arena] = defaultdict(_Arena)
    offsets: dict[Buffer, int] = {}
    for place, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer not in offsets:
                offsets[buffer] = arenas[buffer.device].take(_footprint(buffer))
        for buffer in buffers:
            if last_use[buffer] == place:
                arenas[buffer.device].give_back(offsets[buffer], _footprint(buffer))
    return offsets, {device: arena.size for device, arena in arenas.items()}
