"""A finished trace of a fused function, in the form that each call needs."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from .._core.handle import Constant, Tensor, locate
from .._core.layout import Layout, broadcast_shapes, contiguous
from .._core.program import Plan, result_layout
from .nodes import Node, in_order
from .planning import plan_expressions
from .trace import Overwrite, Trace, kind_of

_BYTES_PER_OPERATION = 200  # a node with its tuple of arguments, or a derived number's closure


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Expression:
    """All that the plan of a call depends on, besides layouts. It holds no tensor."""

    inputs: list[Node]  # that the results need
    unused_inputs: list[Node]
    results: list[Node]
    unused_results: list[Node]  # of the ops that no result needs
    overwrites: list[Overwrite]


class Body:
    """What a function computes for one signature, and where each call finds the inputs."""

    def __init__(self, trace: Trace, results: list[Node], returns_tuple: bool) -> None:
        needed = set(in_order(results))
        inputs = [node for node in trace.inputs if node in needed]
        unused_inputs = [node for node in trace.inputs if node not in needed]
        unused_results = [node for node in trace.computed if node not in needed]
        self.expression = Expression(
            inputs, unused_inputs, results, unused_results, trace.overwrites
        )
        self.returns_tuple = returns_tuple
        self.codes: set[int] = set()  # those of its guard, for the guard of any outer trace
        operations = len(trace.computed) + len(trace.derived)
        self.nbytes = trace.copied_bytes + operations * _BYTES_PER_OPERATION
        self.derived = trace.derived
        self._sources = [trace.inputs[node] for node in inputs]
        self.number_inputs = [at for at, node in enumerate(inputs) if node in trace.numbers]
        self._unused_sources = [trace.inputs[node] for node in unused_inputs]

    def derive(self, values: list[Any]) -> Hashable | None:
        """Appends the derived numbers to a call's arguments.

        If one has another type than it had in the trace, this stops and gives its place and type.
        """
        for compute, traced_kind in self.derived:
            value = compute(values)
            if type(value) is not traced_kind and kind_of(value) != traced_kind:
                return len(values), kind_of(value)
            values.append(value)
        return None

    def number_operand(self, at: int, layout: Layout, numbers: list[Any]) -> Constant | None:
        """One of the `number_inputs`, or None if these numbers would need another plan."""
        operand = self._sources[at](numbers) if self.derive(numbers) is None else None
        return operand if operand and operand.layout is layout else None

    def operands(self, values: Sequence[Any]) -> tuple[list[Tensor], tuple[Any, ...]]:
        """The inputs of the kernel, and the attributes of `plan_body`."""
        inputs = []
        for source in self._sources:  # a comprehension would cost a call
            inputs.append(source(values))
        if not self._unused_sources:
            return inputs, (self.expression,)
        unused = tuple([locate(source(values))[0] for source in self._unused_sources])
        return inputs, (self.expression, unused)


def plan_body(
    op: str,
    out: Layout | tuple[Layout, ...] | None,
    inputs: Sequence[Layout],
    expression: Expression,
    unused_inputs: Sequence[Layout] = (),
) -> Plan:
    if expression.overwrites or expression.unused_results:
        _check_shapes(op, expression, [*inputs, *unused_inputs])
    outs = out if isinstance(out, tuple) else [out] * len(expression.results)
    return plan_expressions(op, outs, inputs, expression.inputs, expression.results)


def _check_shapes(op: str, expression: Expression, layouts: Sequence[Layout]) -> None:
    """Refuses what the plain function would, but which the kernel alone would let through.

    That is an update in place that would change a shape, or an op on shapes that do not broadcast
    whose result is not used.
    """
    inputs = [*expression.inputs, *expression.unused_inputs]
    shapes = {node: layout.shape for node, layout in zip(inputs, layouts, strict=True)}
    for node in in_order([*expression.results, *expression.unused_results]):
        if node.arguments:
            shapes[node] = broadcast_shapes(op, [shapes[x] for x in node.arguments])
    for name, old, new in expression.overwrites:
        result_layout(name, contiguous(shapes[old], old.dtype), shapes[new], new.dtype)
