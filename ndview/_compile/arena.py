"""Gives each temporary an offset in an arena: one block of memory for each device.

A temporary holds its place from the op that first writes it to the op that last reads it. In
`a = f(x); b = f(a); c = f(b); return f(c)`, `c` takes the place that `a` has left, so the arena
holds two temporaries rather than three.
"""

from __future__ import annotations

import bisect
from collections import defaultdict

from .._core.cuda.devices import Device
from .ops import Buffer, Op, Role

_ALIGNMENT = 64  # a cache line


class _Arena:
    """A best-fit allocator of offsets. A *gap* is a free range; gaps that touch are merged."""

    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []  # size and start, sorted
        self._end_of: dict[int, int] = {}  # each gap, by its start
        self._start_of: dict[int, int] = {}  # each gap, by its end

    def take(self, size: int) -> int:
        """The start of the smallest gap that fits. If none does, the arena grows at its end."""
        place = bisect.bisect_left(self._gaps, (size, 0))
        if place < len(self._gaps):
            start = self._gaps[place][1]
        else:
            start = self._start_of.get(self.size, self.size)  # a gap at the end is used too
        if start in self._end_of and (end := self._remove_gap(start)) > start + size:
            self._add_gap(start + size, end)
        self.size = max(self.size, start + size)
        return start

    def give_back(self, start: int, size: int) -> None:
        end = start + size
        if end in self._end_of:
            end = self._remove_gap(end)
        if start in self._start_of:
            start = self._start_of[start]
            self._remove_gap(start)
        self._add_gap(start, end)

    def _add_gap(self, start: int, end: int) -> None:
        bisect.insort(self._gaps, (end - start, start))
        self._end_of[start], self._start_of[end] = end, start

    def _remove_gap(self, start: int) -> int:
        """Gives its end."""
        end = self._end_of.pop(start)
        del self._start_of[end], self._gaps[bisect.bisect_left(self._gaps, (end - start, start))]
        return end


def _footprint(buffer: Buffer) -> int:
    """Its size in whole cache lines. An empty buffer gets one, so that no gap is empty."""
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
        # Outputs are placed before inputs are given back, so that an op's operands never overlap.
        for buffer in buffers:
            if buffer not in offsets:
                offsets[buffer] = arenas[buffer.device].take(_footprint(buffer))
        for buffer in buffers:
            if last_use[buffer] == place:
                arenas[buffer.device].give_back(offsets[buffer], _footprint(buffer))
    return offsets, {device: arena.size for device, arena in arenas.items()}
