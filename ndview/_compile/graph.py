"""A compiled function's ops, for people to read."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple, final

from .._core.layout import Layout, Shape
from .._native import lib
from .ops import Access, Buffer, Op, Role


class GraphOp(NamedTuple):
    name: str
    shape: Shape


def _is_transposed(x: Layout) -> bool:
    """In BLAS's sense: the matrix is stored column by column."""
    rows, columns = (abs(stride) for stride in x.strides[-2:])
    return min(x.shape[-2:]) > 1 and 0 < rows < columns


def _details(op: Op) -> str:
    if op.opcode != lib.NDV_OP_MATMUL:
        return " ".join(op.parts)
    a, b = (x.layout for x in op.inputs[:2])
    sizes = f"m={a.shape[-2]} n={b.shape[-1]} k={a.shape[-1]}"
    return f"trans_a={_is_transposed(a)} trans_b={_is_transposed(b)} {sizes}"


def _type_of(op: Op) -> str:
    return f"{op.outputs[0].layout.dtype}{list(op.shape)}"


def _quoted(*lines: str) -> str:
    """A string of the dot language, in which nothing is markup."""

    def escaped(line: str) -> str:
        visible = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
        return visible.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")

    return '"' + "\\n".join(escaped(line) for line in lines if line) + '"'


def _names_of(buffers: Sequence[Buffer]) -> dict[Buffer, str]:
    """Those with no name are %0, %1... if the graph makes them, or else $0, $1..."""
    numbers = {"%": itertools.count(), "$": itertools.count()}
    names = {}
    for buffer in dict.fromkeys(buffers):
        sign = "%" if buffer.role in (Role.TEMPORARY, Role.RESULT) else "$"
        names[buffer] = buffer.name or f"{sign}{next(numbers[sign])}"
    return names


@final
class Graph:
    """What a compiled function runs for one signature.

    `ops` has the name and shape of each op, in order. `peak_bytes` is the memory that one call
    needs for its intermediate values.

    >>> nd.compile(lambda x: x.softmax().sum()).graph(nd.ones(16)).peak_bytes
    64
    """

    def __init__(
        self, name: str, ops: Sequence[Op], results: Sequence[Access], peak_bytes: int
    ) -> None:
        self.ops = [GraphOp(op.name, op.shape) for op in ops]
        self.peak_bytes = peak_bytes
        self._name = name
        self._ops = ops
        self._results = [x.buffer for x in results]
        buffers = [x.buffer for op in ops for x in op.inputs + op.outputs]
        self._names = _names_of(buffers + self._results)

    def __repr__(self) -> str:
        def names(buffers: Sequence[Buffer]) -> str:
            return ", ".join(self._names[buffer] for buffer in dict.fromkeys(buffers))

        lines = [f"graph {self._name}: {self.peak_bytes:,} bytes of intermediates"]
        for op in self._ops:
            outputs, inputs = (names([x.buffer for x in side]) for side in (op.outputs, op.inputs))
            lines.append(f"  {outputs}: {_type_of(op)} = {op.name}({inputs})  {_details(op)}")
        lines.append(f"  return {names(self._results)}")
        return "\n".join(map(str.rstrip, lines))

    def to_dot(self) -> str:
        """The graph in Graphviz's dot language.

        >>> nd.compile(nd.exp).graph(nd.ones(2)).to_dot().splitlines()[0]
        'digraph "exp" {'
        """
        lines = [f"digraph {_quoted(self._name)} {{"]
        writers: dict[Buffer, str] = {}  # the node that last wrote each buffer, or stands for it

        def connect(buffers: Sequence[Buffer], reader: str) -> None:
            for buffer in dict.fromkeys(buffers):
                if buffer not in writers:
                    writers[buffer] = f"memory{len(lines)}"
                    lines.append(f"  {writers[buffer]} [label={_quoted(self._names[buffer])}];")
                lines.append(f"  {writers[buffer]} -> {reader};")

        for place, op in enumerate(self._ops):
            node, written = f"op{place}", [x.buffer for x in op.outputs]
            label = _quoted(op.name, _details(op), _type_of(op))
            lines.append(f"  {node} [shape=box, label={label}];")
            # An update in place depends on what the memory held before.
            updated = [buffer for buffer in written if buffer.is_external or buffer in writers]
            connect([x.buffer for x in op.inputs] + updated, node)
            writers |= dict.fromkeys(written, node)
        lines.append('  results [label="return"];')
        connect(self._results, "results")
        return "\n".join([*lines, "}", ""])
