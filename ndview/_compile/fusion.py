"""Merges elementwise ops and copies into the ops that read them.

It goes from the last op to the first. An op joins a group if only that group reads its result, and
nothing that it reads is written before the group runs.
"""

from __future__ import annotations

import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from .._core.layout import Layout
from .._dtypes import is_castable
from .._expressions.bytecode import assemble, disassemble, step_count
from .._expressions.nodes import Node
from .._native import lib
from .ops import Access, Buffer, Op, Role

# Well inside the bytecode's limits, and few enough streams for the caches to follow.
_MOST_INPUTS = 24
_MOST_STEPS = 256

_NEVER = sys.maxsize


@dataclass(eq=False, slots=True)
class _Group:
    place: int  # of its last op, which is where it runs
    members: list[Op] = field(default_factory=list)  # last first
    inputs: set[Access] = field(default_factory=set)
    steps: int = 0
    made_by: dict[Access, Op] = field(default_factory=dict)


def _is_elementwise(op: Op) -> bool:
    """One value from the same place in each input, on one device."""
    out = op.outputs[0]
    if op.opcode == lib.NDV_OP_COPY:
        return is_castable(out.layout.dtype) and op.inputs[0].buffer.device == out.buffer.device
    return op.opcode == lib.NDV_OP_ELEMENTWISE and len(op.outputs) == 1


def _steps(op: Op) -> int:
    return step_count(op.attributes) if op.opcode == lib.NDV_OP_ELEMENTWISE else 0


def _rearranged(x: Layout, written: Layout, read: Layout) -> Layout | None:
    """What `x`, of the shape of `written`, becomes under the change from that to `read`."""
    if read.dtype != written.dtype:
        return None
    if written.size == read.size and written.is_contiguous() and read.is_contiguous():
        return x.reshaped(read.shape)
    strides = {
        axis: own for axis, own in zip(written.axes(), x.strides, strict=True) if axis[0] > 1
    }
    axes = []
    for extent, stride in read.axes():
        if extent == 1 or not stride:
            axes.append((extent, 0))
        elif (extent, stride) in strides:
            axes.append((extent, strides.pop((extent, stride))))
        else:
            return None
    return None if strides else x.with_axes(axes)


def _inputs_as_read(op: Op, read: Access) -> list[Access] | None:
    """The op's inputs, lined up with the way that its result is read."""
    written = op.outputs[0]
    if read == written:
        return op.inputs
    repeats_work = read.layout.is_broadcast() and op.opcode != lib.NDV_OP_COPY
    if read._replace(layout=written.layout) != written or repeats_work or not written.layout.size:
        return None
    inputs = []
    for x in op.inputs:
        layout = _rearranged(x.layout, written.layout, read.layout)
        if layout is None:
            return None
        inputs.append(x._replace(layout=layout))
    return inputs


class _Fuser:
    def __init__(self, ops: list[Op]) -> None:
        self.writes = Counter(x.buffer for op in ops for x in op.outputs)
        self.readers: dict[Buffer, list[Op]] = defaultdict(list)
        self.next_write: dict[Buffer | None, int] = {}  # None stands for all external memory
        self.group_of: dict[Op, _Group] = {}

    def visit(self, place: int, op: Op) -> _Group | None:
        """The new group that the op ends, or None if it has joined one."""
        group = None
        if not (_is_elementwise(op) and self._joins_its_reader(op)):
            group = _Group(place)
            self._add(group, op)
        for x in op.outputs:
            self.next_write[None if x.buffer.is_external else x.buffer] = place
        return group

    def _add(self, group: _Group, op: Op) -> None:
        self.group_of[op] = group
        group.members.append(op)
        group.inputs.update(op.inputs)
        group.steps += _steps(op)
        for x in op.inputs:
            self.readers[x.buffer].append(op)

    def _joins_its_reader(self, op: Op) -> bool:
        buffer = op.outputs[0].buffer
        if buffer.role is not Role.TEMPORARY or self.writes[buffer] > 1:
            return False
        readers = self.readers[buffer]
        groups = {self.group_of[reader] for reader in readers}
        reads = {x for reader in readers for x in reader.inputs if x.buffer is buffer}
        if len(groups) != 1 or len(reads) != 1:
            return False
        (group,), (read,) = groups, reads
        last = group.members[0]
        inputs = _inputs_as_read(op, read)
        if inputs is None or last.outputs[0].buffer.device != buffer.device:
            return False
        keys = (None if x.buffer.is_external else x.buffer for x in inputs)
        if any(self.next_write.get(key, _NEVER) < group.place for key in keys):
            return False

        if last.opcode == lib.NDV_OP_MATMUL and op.opcode == lib.NDV_OP_COPY:
            last.inputs = [inputs[0] if x == read else x for x in last.inputs]
            self.readers[inputs[0].buffer].append(last)
            return True
        has_room = len(group.inputs | {*inputs}) <= _MOST_INPUTS
        if not (_is_elementwise(last) and has_room and group.steps + _steps(op) <= _MOST_STEPS):
            return False
        op.inputs = inputs
        group.inputs.remove(read)
        group.made_by[read] = op
        self._add(group, op)
        return True


def _merged(group: _Group) -> Op:
    last = group.members[0]
    if len(group.members) == 1:
        return last
    sources = {Node("input", (), x.layout.dtype): x for x in group.inputs}
    values: dict[Access | Op, Node] = {x: node for node, x in sources.items()}
    for op in reversed(group.members):
        inputs = [values[group.made_by.get(x, x)] for x in op.inputs]
        is_copy = op.opcode == lib.NDV_OP_COPY
        values[op] = inputs[0] if is_copy else disassemble(op.attributes, inputs)

    result, parts = values[last], tuple(op.name for op in reversed(group.members))
    if result in sources:
        return Op("copy", last.shape, lib.NDV_OP_COPY, last.outputs, [sources[result]], (), parts)
    code = assemble([result])
    inputs_read = [sources[node] for node in code.inputs]
    words = tuple(code.words)
    return Op("fused", last.shape, lib.NDV_OP_ELEMENTWISE, last.outputs, inputs_read, words, parts)


def fuse_ops(ops: list[Op]) -> list[Op]:
    fuser = _Fuser(ops)
    groups = [fuser.visit(place, ops[place]) for place in reversed(range(len(ops)))]
    return [_merged(group) for group in reversed(groups) if group]
