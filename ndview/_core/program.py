"""Plans, and the programs that the native library runs.

An op's *rule* turns the layouts of a call into a *plan*: the layouts of its results, and a
*program* of instructions. A program holds no pointers. Its operands name *slots* in a table of
pointers that comes with each call, so one plan serves every call with the same layouts.
ndview_private.h gives a program's format, and ndview_ops.h each instruction's contract.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from .._dtypes import DType, native_code
from .._errors import DTypeError, ShapeError
from .._native import CData, ffi, lib
from .layout import Layout, Shape, contiguous

#: A result up to this size comes from cffi's malloc, which is quicker than calling our allocator.
SMALL_RESULT_BYTES = 32 << 10


class Operand(NamedTuple):
    """How one instruction sees the memory of one slot."""

    slot: int  # a call's table of pointers holds its inputs, and then its outputs
    layout: Layout
    offset: int = 0  # in bytes, from the slot's pointer
    shift: int = 0  # if n > 0, the n-th offset that the program computes as it runs is added too

    def along(self, axis: int, start: int, count: int, step: int = 1) -> Operand:
        """`count` entries of one axis, from `start` on. A `step` of 0 repeats that entry."""
        axes = list(self.layout.axes())
        stride = axes[axis][1]
        axes[axis] = count, stride * step
        offset = self.offset + start * stride
        return self._replace(layout=self.layout.with_axes(axes), offset=offset)


class Instruction(NamedTuple):
    opcode: int
    outputs: Sequence[Operand]
    inputs: Sequence[Operand]
    attributes: Sequence[int] = ()

    def words(self) -> list[int]:
        words = [self.opcode, len(self.outputs), len(self.inputs), len(self.attributes)]
        for slot, layout, offset, shift in (*self.outputs, *self.inputs):
            words += (
                slot | shift << 32,
                offset,
                native_code(layout.dtype),
                layout.dtype.itemsize,
                layout.ndim,
            )
            words += layout.shape + layout.strides
        return [*words, *self.attributes]


def pack(written: Sequence[bool], instructions: Sequence[Instruction]) -> CData:
    """The program, as 64-bit words. `written` says of each slot whether the program writes it."""
    words = [len(written), len(instructions), *written]
    for instruction in instructions:
        words += instruction.words()
    return ffi.new("int64_t[]", words)


def written_flags(program: CData) -> list[int]:
    """For each slot of a packed program, whether it is written."""
    return list(program[2 : 2 + program[0]])


class Plan:
    """Everything about a call that follows from its layouts and attributes.

    Its slots are the inputs, the results, and then any `temporaries`, which each call allocates.
    """

    __slots__ = ("instructions", "only_result", "program", "results", "temporaries")

    def __init__(
        self,
        inputs: int,
        results: Sequence[Layout],
        *instructions: Instruction,
        temporaries: Sequence[Layout] = (),
    ) -> None:
        self.results = tuple(results)
        self.temporaries = temporaries
        self.only_result = results[0] if len(results) == 1 and not temporaries else None
        self.instructions = instructions
        written = len(results) + len(temporaries)
        self.program = pack([False] * inputs + [True] * written, instructions)

    def index_slots(self) -> set[int]:
        """The slots of indices, positions and lengths, which may stay on the host."""
        return {
            x.slot
            for opcode, outputs, inputs, _ in self.instructions
            if (first := lib.ndv_traits_of(opcode).first_index)
            for x in (*outputs, *inputs)[first:]
            if x.layout.dtype.kind in "iu"
        }

    def writes_in_part(self) -> bool:
        """Whether some elements of a result keep their earlier values, as after a scatter."""
        return any(lib.ndv_traits_of(each.opcode).writes_in_part for each in self.instructions)


#: Makes the plan of a call, or raises if the call is wrong. Its arguments are the name of the op,
#: the layout of `out` or None, the layout of each input, and then any attributes, such as an axis.
Rule: TypeAlias = Callable[..., Plan]

_MOST_PLANS = 1024
_MOST_PLAN_BYTES = 16 << 20
#: A plan's Python objects, with the layouts in its key, measure 5 to 8 times its packed program.
_PLAN_BYTES_PER_PROGRAM_BYTE = 8


def rule(function: Rule) -> Rule:
    """Caches a rule's plans, within a limit on their number and on their bytes.

    Most plans take a few kilobytes, but that of a `concat` grows with its parts. `lru_cache` counts
    only entries, so each miss adds to a tally of bytes, and the cache is emptied when that passes
    the limit. A hit runs no Python code. The cache keeps its keys alive, so attributes should be
    small values.
    """
    tally = 0

    @functools.lru_cache(maxsize=_MOST_PLANS)
    @functools.wraps(function)
    def cached(*arguments: Any) -> Plan:
        nonlocal tally
        plan = function(*arguments)
        nbytes = ffi.sizeof(plan.program) * _PLAN_BYTES_PER_PROGRAM_BYTE
        tally += nbytes
        if tally > _MOST_PLAN_BYTES:
            cached.cache_clear()
            tally = nbytes
        return plan

    return cached


def variadic_rule(function: Callable[..., Plan]) -> Rule:
    """As `rule`, for an op with any number of inputs, whose layouts it passes as one tuple.

    So `function` is written as `(op, out, inputs, axis)`, rather than with `*arguments`.
    """

    @functools.wraps(function)
    def regrouped(op: str, out: Any, *arguments: Any) -> Plan:
        inputs = tuple(itertools.takewhile(lambda x: isinstance(x, Layout), arguments))
        return function(op, out, inputs, *arguments[len(inputs) :])

    return rule(regrouped)


def result_layout(op: str, out: Layout | None, shape: Shape, dtype: DType) -> Layout:
    """The layout of `out`, which must match, or else of a new result."""
    if out is None:
        return contiguous(shape, dtype)
    if out.shape != shape:
        raise ShapeError(f"{op}: out has shape {out.shape}, but the result has shape {shape}")
    if out.dtype != dtype:
        raise out_mismatch(op, out.dtype, dtype)
    return out


def out_mismatch(op: str, out: DType, result: DType) -> DTypeError:
    return DTypeError(
        f"{op}: out has dtype {out}, but the result has dtype {result}; convert with .astype()"
    )


def single(
    opcode: int,
    result: Layout,
    inputs: Sequence[Layout],
    attributes: Sequence[int] = (),
    *,
    seen_as: Layout | None = None,
) -> Plan:
    """The plan of one instruction with one result.

    `inputs` are the layouts as the instruction wants them, which may be broadcast or permuted. If
    it also wants the result in another arrangement than the user gets, that is `seen_as`.
    """
    operands = [Operand(slot, layout) for slot, layout in enumerate(inputs)]
    output = Operand(len(inputs), seen_as or result)
    return Plan(len(inputs), [result], Instruction(opcode, [output], operands, attributes))


def overlap_check(outputs: Sequence[Operand]) -> Instruction:
    """Refuses outputs that overlap themselves or each other, before later instructions write."""
    return Instruction(lib.NDV_OP_CHECK, outputs, [])


def copying(target: Operand, source: Operand) -> Instruction:
    """Copies between operands of one shape and dtype."""
    return Instruction(lib.NDV_OP_COPY, [target], [source])
