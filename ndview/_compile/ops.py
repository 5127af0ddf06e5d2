"""What a recording is made of: ops, in the order that they ran, on buffers."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._core.cuda.devices import Device
from .._core.handle import Tensor
from .._core.layout import Layout, Shape, contiguous
from .._dtypes import int64

BYTE = contiguous((), np.dtype(np.uint8))
SHIFT = contiguous((), int64)  # a byte offset that is computed as the program runs


class Role(enum.Enum):
    ARGUMENT = enum.auto()
    CAPTURED = enum.auto()  # memory that the function closes over
    FIXED = enum.auto()  # the same, but frozen or constant, so that nothing can write it
    TEMPORARY = enum.auto()  # made by an op, and not returned
    RESULT = enum.auto()  # made by an op and returned, so each call needs new memory for it


@dataclass(eq=False, slots=True)
class Buffer:
    """A block of memory that a replay uses."""

    role: Role
    device: Device
    nbytes: int = 0
    name: str = ""
    source: Tensor = None  # what was captured; offsets count from its first element

    @property
    def is_external(self) -> bool:
        """Whether the caller can write it too.

        Any two such buffers may be the same memory in some call, so the optimiser assumes that a
        write to one may change them all.
        """
        return self.role in (Role.ARGUMENT, Role.CAPTURED)


class Access(NamedTuple):
    """An operand of an op: a view into a buffer."""

    buffer: Buffer
    layout: Layout
    offset: int = 0
    shift: int = 0  # the number of a further offset, found at run time; 0 for none

    def moved(self, layout: Layout, by: int) -> Access:
        return Access(self.buffer, layout, self.offset + by, self.shift)

    def covers_buffer(self) -> bool:
        """For an output, which cannot overlap itself, so that it is enough to compare sizes."""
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
    """The ops, without those whose work reaches neither a result nor the caller's memory."""
    read: set[Buffer] = set()
    kept = []
    for op in reversed(ops):
        if any(x.buffer.role is not Role.TEMPORARY or x.buffer in read for x in op.outputs):
            read.update(x.buffer for x in op.inputs)
            kept.append(op)
    return kept[::-1]
