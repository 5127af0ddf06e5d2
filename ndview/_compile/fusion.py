"""Merges elementwise ops and copies into the ops that read them.

It goes from the last op to the first, gathering them in *groups*. Each group becomes one op, which
runs where the group's last op did. An earlier op joins a group if only that group reads its result,
and if nothing that it reads is written in between, since it will now run later than it did.

    t = x + 1       stays by itself, since two groups read it
    u = softmax(t)  is not elementwise, so it is a group of its own
    v = exp(u)      joins the group of the last op
    y = t * v       ends a group, which becomes y = t * exp(u)

Last, a product whose only reader is the next group writes that group's result, which the group then
updates in place. The library runs such a pair as one pass: see native/cpu/ops/epilogue.h.
"""

from __future__ import annotations

import itertools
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

_PRODUCTS = lib.NDV_OP_MATMUL, lib.NDV_OP_LINEAR, lib.NDV_OP_CONV  # which take an epilogue

_NEVER = sys.maxsize


@dataclass(eq=False, slots=True)
class _Group:
    place: int  # of its last op, which is where it runs
    members: list[Op] = field(default_factory=list)  # last first
    inputs: set[Access] = field(default_factory=set)  # what it reads from memory
    steps: int = 0  # of its bytecode
    made_by: dict[Access, Op] = field(default_factory=dict)  # the values that stay inside it


def _is_elementwise(op: Op) -> bool:
    """Whether the op can be steps of bytecode. A copy can, unless it is between devices."""
    out = op.outputs[0]
    if op.opcode == lib.NDV_OP_COPY:
        return is_castable(out.layout.dtype) and op.inputs[0].buffer.device == out.buffer.device
    return op.opcode == lib.NDV_OP_ELEMENTWISE and len(op.outputs) == 1


def _steps(op: Op) -> int:
    return step_count(op.attributes) if op.opcode == lib.NDV_OP_ELEMENTWISE else 0


def _rearranged(x: Layout, written: Layout, read: Layout) -> Layout | None:
    """Gives `x` the reshaping, transposing or broadcasting that turns `written` into `read`.

    For `t = x + 1; y = t.T * 2`, `written` is the layout of `t` and `read` that of `t.T`. The
    answer is the layout of `x.T`, so that the two ops can become `(x.T + 1) * 2`. It is None if
    `read` skips some of `written`, as a slice does, or if strides cannot express it for `x`.
    """
    if read.dtype != written.dtype:
        return None
    if written.size == read.size and written.is_contiguous() and read.is_contiguous():
        return x.reshaped(read.shape)
    # An axis of `written` is known by its extent and stride. Each must appear once in `read`.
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
    # Inside a reader that broadcasts its result, the op would compute each value many times.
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


def _memory_of(x: Access) -> Buffer | None:
    """None stands for all external buffers at once, since any two may be the same memory."""
    return None if x.buffer.is_external else x.buffer


class _Fuser:
    """Visits the ops backwards. All but `writes` describes only the ops visited so far."""

    def __init__(self, ops: list[Op]) -> None:
        self.writes = Counter(x.buffer for op in ops for x in op.outputs)
        self.readers: dict[Buffer, list[Op]] = defaultdict(list)
        self.next_write: dict[Buffer | None, int] = {}  # the place of the first op that writes it
        self.group_of: dict[Op, _Group] = {}

    def visit(self, place: int, op: Op) -> _Group | None:
        """The new group that the op ends, or None if it has joined one."""
        group = None
        if not (_is_elementwise(op) and self._joins_its_reader(op)):
            group = _Group(place)
            self._add(group, op)
        for x in op.outputs:
            self.next_write[_memory_of(x)] = place
        return group

    def _add(self, group: _Group, op: Op) -> None:
        self.group_of[op] = group
        group.members.append(op)
        group.inputs.update(op.inputs)
        group.steps += _steps(op)
        for x in op.inputs:
            self.readers[x.buffer].append(op)

    def _only_reader(self, op: Op) -> tuple[_Group, Access] | None:
        """The group that reads the op's result, and how, if nothing else uses that memory."""
        buffer = op.outputs[0].buffer
        if buffer.role is not Role.TEMPORARY or self.writes[buffer] > 1:
            return None
        readers = self.readers[buffer]
        groups = {self.group_of[reader] for reader in readers}
        reads = {x for reader in readers for x in reader.inputs if x.buffer is buffer}
        return (groups.pop(), reads.pop()) if len(groups) == len(reads) == 1 else None

    def _joins_its_reader(self, op: Op) -> bool:
        if not (found := self._only_reader(op)):
            return False
        group, read = found
        last = group.members[0]
        inputs = _inputs_as_read(op, read)
        if inputs is None or last.outputs[0].buffer.device != read.buffer.device:
            return False
        if any(self.next_write.get(_memory_of(x), _NEVER) < group.place for x in inputs):
            return False

        # A matmul takes any strides, so it can read what a copy would have copied.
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
    """Turns the members' bytecode back into nodes, chains those, and assembles them as one."""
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
    if result in sources:  # every member was a copy
        return Op("copy", last.shape, lib.NDV_OP_COPY, last.outputs, [sources[result]], (), parts)
    code = assemble([result])
    inputs_read = [sources[node] for node in code.inputs]
    words = tuple(code.words)
    return Op("fused", last.shape, lib.NDV_OP_ELEMENTWISE, last.outputs, inputs_read, words, parts)


def _write_in_place(
    product: Op, reader: Op, uses: Counter[Buffer], writes: Counter[Buffer]
) -> None:
    """Turns `t = product(...); y = f(t, ...)` into `y = product(...); y = f(y, ...)`, if it can."""
    t, y = product.outputs[0], reader.outputs[0]
    read = t._replace(layout=y.layout)
    is_only_for_the_reader = uses[t.buffer] == 1 + reader.inputs.count(read) > 1
    if not (
        t.buffer.role is Role.TEMPORARY
        and is_only_for_the_reader
        and not y.buffer.is_external
        and y.buffer.device is t.buffer.device is None
        and writes[y.buffer] == 1
        and all(x.buffer is not y.buffer for x in product.inputs + reader.inputs)
        and t.layout.nbytes == y.layout.nbytes
        and t.layout.dtype == y.layout.dtype
        and t.layout.is_contiguous()
        and y.layout.is_contiguous()
    ):
        return
    product.outputs = [y._replace(layout=t.layout)]
    reader.inputs = [y if x == read else x for x in reader.inputs]


def fuse_ops(ops: list[Op]) -> list[Op]:
    fuser = _Fuser(ops)
    groups = [fuser.visit(place, ops[place]) for place in reversed(range(len(ops)))]
    ops = [_merged(group) for group in reversed(groups) if group]
    uses = Counter(x.buffer for op in ops for x in op.outputs + op.inputs)
    for op, after in itertools.pairwise(ops):
        if op.opcode in _PRODUCTS and _is_elementwise(after):
            _write_in_place(op, after, uses, fuser.writes)
    return ops
