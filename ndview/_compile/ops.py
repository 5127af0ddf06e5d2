"""What a recording is made of: ops, in the order that they ran, on buffers."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import NamedTuple

from .._core.cuda.devices import Device
from .._core.handle import Tensor
from .._core.layout import Layout, Shape


class Role(enum.Enum):
    ARGUMENT = enum.auto()
    CAPTURED = enum.auto()  # memory that the function closes over
    FIXED = enum.auto()  # the same, but nothing can write it
    TEMPORARY = enum.auto()
    RESULT = enum.auto()


@dataclass(eq=False, slots=True)
class Buffer:
    role: Role
    device: Device
    nbytes: int = 0
    name: str = ""
    source: Tensor = None  # what was captured; offsets count from its first element

    @property
    def is_external(self) -> bool:
        """Any two such buffers may turn out to overlap, so no trace depends on whether they do."""
        return self.role in (Role.ARGUMENT, Role.CAPTURED)


class Access(NamedTuple):
    buffer: Buffer
    layout: Layout
    offset: int = 0
    shift: int = 0  # as an Operand's

    def moved(self, layout: Layout, by: int) -> Access:
        return Access(self.buffer, layout, self.offset + by, self.shift)

    def covers_buffer(self) -> bool:
        """Given that it does not overlap itself."""
        return self.layout.nbytes == self.buffer.nbytes and not self.shift


@dataclass(eq=False, slots=True)
class Op:
    name: str
    shape: Shape  # of its result, as the user sees it
    opcode: int
    outputs: list[Access]
    inputs: list[Access]
    attributes: tuple[int, ...]
    parts: tuple[str, ...] = ()  # the ops that were fused into it


def live_ops(ops: list[Op]) -> list[Op]:
    """Without those whose work reaches neither a result nor the caller's memory."""
    read: set[Buffer] = set()
    kept = []
    for op in reversed(ops):
        if any(x.buffer.role is not Role.TEMPORARY or x.buffer in read for x in op.outputs):
            read.update(x.buffer for x in op.inputs)
            kept.append(op)
    return kept[::-1]
