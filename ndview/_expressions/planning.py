"""Turns expressions, and the layouts of their inputs, into a plan."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.layout import Layout, Shape, broadcast_shapes, contiguous
from .._core.program import Instruction, Operand, Plan, overlap_check, result_layout
from .._dtypes import DType
from .._native import lib
from .bytecode import compile_bytecode
from .nodes import Node, in_order
from .wide_scalars import widened


def _axes_in_memory_order(x: Layout) -> tuple[int, ...]:
    """From the largest stride to the smallest. An axis of size 1 stays where it is."""
    long_axes = [axis for axis in range(x.ndim) if x.shape[axis] != 1]
    by_stride = iter(sorted(long_axes, key=lambda axis: -abs(x.strides[axis])))
    return tuple(axis if x.shape[axis] == 1 else next(by_stride) for axis in range(x.ndim))


def _laid_out_like(inputs: Sequence[Layout], shape: Shape, dtype: DType) -> Layout:
    """The layout of a new result. It is row-major unless the full-size inputs are transposed alike.

    Then, as in NumPy, it is transposed too, so that the kernel walks all of them in memory order.
    Float32 inputs of shape (2, 3) with strides (8, 32) give a result with strides (4, 8).
    """
    full_size = [x for x in inputs if x.shape == shape]
    orders = {_axes_in_memory_order(x) for x in full_size if not x.is_broadcast()}
    if len(orders) != 1 or any(x.is_contiguous() for x in full_size):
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
    """Computes `results` into `outs`, or where that has None into new memory.

    `layouts` are those of the `inputs`. An instruction writes outputs of one shape, so there is one
    for each shape among the results.
    """
    inputs, results = widened(layouts, inputs, results)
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
