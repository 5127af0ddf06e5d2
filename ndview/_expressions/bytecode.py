"""Compiles expressions to the native elementwise bytecode; see core/attributes.h."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from .._core.layout import Layout, Shape, broadcast_shapes, contiguous
from .._core.program import Instruction, Operand, Plan, overlap_check, result_layout
from .._dtypes import HALVES, DType, arithmetic_dtype, bool_, dtype_of_code, native_code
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
    inputs: list[Node]
    words: list[int]


def _lower(results: Sequence[Node]) -> list[Node]:
    """The results again, as steps that each work in one dtype, and casts between those.

    Truth stays in the lanes that it was computed in until it is stored.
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
            on_masks = node.op in _LOGIC and all(steps[x].dtype == bool_ for x in node.arguments)
            dtype = node.arguments[-1].dtype
            if not on_masks and (dtype not in HALVES or node.dtype == bool_):
                dtype = arithmetic_dtype(dtype)
            steps[node] = Node(node.op, tuple(cast(steps[x], dtype) for x in node.arguments), dtype)

    finals = [cast(steps[node], node.dtype) for node in results]
    return [Node("cast", (x,), x.dtype) if x.op == "input" else x for x in finals]


def compile_bytecode(results: Sequence[Node]) -> Bytecode:
    return assemble(_lower(results))


def step_count(words: Sequence[int]) -> int:
    return len(words) // _STEP_WORDS


def disassemble(words: Sequence[int], inputs: Sequence[Node]) -> Node:
    """The last step of bytecode with one result, as `assemble` takes it."""
    registers = dict(enumerate(inputs, start=1))
    for start in range(1, len(words), _STEP_WORDS):
        code, dtype, target, *sources = words[start : start + _STEP_WORDS]
        arguments = tuple(registers[source] for source in sources)
        registers[target] = Node(_STEP_NAMES[code], arguments, dtype_of_code(dtype))
    return registers[0]


def assemble(finals: list[Node]) -> Bytecode:
    """Gives registers to steps."""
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


def _laid_out_like(inputs: Sequence[Layout], shape: Shape, dtype: DType) -> Layout:
    """As in NumPy, transposed inputs give a result transposed alike, which spares moving them."""
    orders = {
        tuple(sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis])))
        for x in inputs
        if x.shape == shape and not x.is_broadcast()
    }
    if len(orders) != 1 or any(x.shape == shape and x.is_contiguous() for x in inputs):
        return contiguous(shape, dtype)
    order = orders.pop()
    dense = contiguous(tuple(shape[axis] for axis in order), dtype)
    return dense.permuted([order.index(axis) for axis in range(len(shape))])


def plan_expressions(
    op: str,
    outs: Sequence[Layout | None],
    layouts: Sequence[Layout],
    inputs: Sequence[Node],
    results: Sequence[Node],
) -> Plan:
    """One instruction for all the results of each shape."""
    slots = {node: slot for slot, node in enumerate(inputs)}
    outputs = []
    by_shape: dict[Shape, list[int]] = {}
    for place, (out, node) in enumerate(zip(outs, results, strict=True)):
        used = [layouts[slots[x]] for x in in_order([node]) if x.op == "input"]
        shape = broadcast_shapes(op, [x.shape for x in used])
        if out is None:
            outputs.append(_laid_out_like(used, shape, node.dtype))
        else:
            outputs.append(result_layout(op, out, shape, node.dtype))
        by_shape.setdefault(shape, []).append(place)

    operands = [Operand(len(inputs) + place, layout) for place, layout in enumerate(outputs)]
    instructions = [overlap_check(operands)] if len(by_shape) > 1 else []
    for shape, places in by_shape.items():
        code = compile_bytecode([results[place] for place in places])
        sources = [
            Operand(slots[x], layouts[slots[x]].broadcast_to(op, shape)) for x in code.inputs
        ]
        targets = [operands[place] for place in places]
        instructions.append(Instruction(lib.NDV_OP_ELEMENTWISE, targets, sources, code.words))
    return Plan(len(inputs), outputs, *instructions)
