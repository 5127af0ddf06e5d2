"""Compiles expressions to the bytecode of the native elementwise kernel (`ndv_bytecode` in C).

The bytecode is the number of registers, and then six words for each step: its code, its dtype, the
register that it writes, and the three that it reads. Registers are numbered with the outputs first,
then the inputs, then the temporaries. So `a * b + a` in float32 is

    4 registers
    MULTIPLY  float32  3 <- 1, 2, 1      a step with fewer sources repeats its first
    ADD       float32  0 <- 3, 1, 3
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from .._dtypes import HALVES, DType, bool_, dtype_of_code, float32, native_code, uint8
from .._errors import TraceError
from .._native import ffi, lib
from .nodes import Node, in_order

_LOGIC = ("bitwise_and", "bitwise_or", "bitwise_xor", "logical_not")
_STEP_NAMES = {
    code: name.removeprefix("NDV_STEP_").lower()
    for code, name in ffi.typeof("ndv_step_code").elements.items()
}
_STEP_WORDS = 6


class Bytecode(NamedTuple):
    inputs: list[Node]  # in the order of their registers
    words: list[int]


def _working_dtype(node: Node, sources: Sequence[Node]) -> DType:
    """The one dtype that the step for `node` reads and writes."""
    dtype = node.arguments[-1].dtype  # not the first, which for `where` is the condition
    is_logic_on_masks = node.op in _LOGIC and all(x.dtype == bool_ for x in sources)
    gives_a_half = dtype in HALVES and node.dtype != bool_  # the kernel widens and rounds these
    if is_logic_on_masks or gives_a_half:
        return dtype
    return float32 if dtype in HALVES else uint8 if dtype == bool_ else dtype


def _lower(results: Sequence[Node]) -> list[Node]:
    """The results again, as steps that each work in one dtype, and casts between those.

    A comparison gives 1 or 0 in the dtype that it compared. That becomes a bool only if it is
    stored, so `where(x > 0, x, y)` needs no cast.
    """

    @functools.cache
    def cast(step: Node, dtype: DType) -> Node:
        return step if step.dtype == dtype else Node("cast", (step,), dtype)

    steps: dict[Node, Node] = {}
    for node in in_order(results):
        if node.op == "input":
            steps[node] = node
        elif node.op == "astype":
            steps[node] = cast(steps[node.arguments[0]], node.dtype)
        else:
            dtype = _working_dtype(node, [steps[x] for x in node.arguments])
            steps[node] = Node(node.op, tuple(cast(steps[x], dtype) for x in node.arguments), dtype)

    finals = [cast(steps[node], node.dtype) for node in results]
    # An input that is returned as it is still needs a step to copy it.
    return [Node("cast", (x,), x.dtype) if x.op == "input" else x for x in finals]


def compile_bytecode(results: Sequence[Node]) -> Bytecode:
    return assemble(_lower(results))


def step_count(words: Sequence[int]) -> int:
    return len(words) // _STEP_WORDS


def disassemble(words: Sequence[int], inputs: Sequence[Node]) -> Node:
    """Undoes `assemble` for bytecode with one result, reading the given nodes as its inputs."""
    registers = dict(enumerate(inputs, start=1))
    for start in range(1, len(words), _STEP_WORDS):
        code, dtype, target, *sources = words[start : start + _STEP_WORDS]
        arguments = tuple(registers[source] for source in sources)
        registers[target] = Node(_STEP_NAMES[code], arguments, dtype_of_code(dtype))
    return registers[0]


def assemble(finals: list[Node]) -> Bytecode:
    """Gives each step a register, reusing a temporary's once its last reader has run."""
    order = in_order(finals)
    if len(finals) > 1:  # an output may be an input, so none is written until all are computed
        finals = [Node("cast", (x,), x.dtype) for x in finals]
        order += finals
    inputs = [node for node in order if node.op == "input"]
    registers = {node: number for number, node in enumerate([*finals, *inputs])}
    count = len(registers)
    if count > lib.NDV_MAX_OPERANDS:
        raise TraceError(
            f"the expression has {count} inputs, scalars and results; the limit is "
            f"{lib.NDV_MAX_OPERANDS}"
        )

    last_reader = {source: node for node in order for source in node.arguments}
    free: list[int] = []
    words = []
    for node in order:
        if node.op == "input":
            continue
        if node not in registers:
            registers[node], count = (free.pop(), count) if free else (count, count + 1)
        sources = [registers[x] for x in (*node.arguments, node.arguments[0], node.arguments[0])]
        code = getattr(lib, f"NDV_STEP_{node.op.upper()}")
        words += [code, native_code(node.dtype), registers[node], *sources[:3]]
        free += {registers[x] for x in node.arguments if x.op != "input" and last_reader[x] is node}
    if count > lib.NDV_MAX_REGISTERS:
        raise TraceError(
            f"the expression keeps {count} values at once; the limit is {lib.NDV_MAX_REGISTERS}"
        )
    return Bytecode(inputs, [count, *words])
