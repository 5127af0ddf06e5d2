"""Scalars that the dtype of the tensors beside them cannot hold.

Rounding 100000.0 to float16 gives infinity, and then `0 * 100000.0` would be NaN. So such a scalar
is passed to the kernel in a wider dtype, and the ops that read it are rewritten to work in that:

    x * s      becomes      (x.astype(float32) * s).astype(float16)

An integer that is out of range is passed as an infinity, which compares rightly with any integer.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence

from .._core.handle import Constant
from .._core.layout import Layout
from .._dispatch.scalars import (
    Scalar,
    is_normal_float32,
    require_float_range,
    scalar_operand,
    warn_of_overflow,
)
from .._dtypes import DType, bool_, float16, float32, float64
from .nodes import COMPARISONS, Node, cast, in_order

#: The steps that only choose among their operands. Rounding keeps the order of values, so these
#: give the same result if the scalar is cast to their dtype first, where an integer saturates.
#: `nextafter` chooses among the neighbours of its operand, which a wider dtype would change.
_CHOICES = ("where", "maximum", "minimum", "nextafter")


class WideScalar(Layout):
    """The layout of such a scalar. As a key of the cache of plans, it selects the rewritten ops."""

    __slots__ = ("stands_for",)

    def __init__(self, dtype: DType, stands_for: DType) -> None:
        super().__init__((), (), dtype)
        self.stands_for = stands_for


_layout_for = functools.cache(WideScalar)


def nominal_dtype(x: Layout) -> DType:
    """The dtype that an operand has for the rules of which dtypes mix."""
    return x.stands_for if isinstance(x, WideScalar) else x.dtype


def _must_be_held(op: str, position: int, value: Scalar, dtype: DType) -> bool:
    """Whether the op would have to store this operand, which is too large, as `dtype`."""
    if op in ("where", "positive"):
        return True
    if op == "maximum" or (op, position) == ("clip", 1):
        return value > 0
    if op == "minimum" or (op, position) == ("clip", 2):
        return value < 0
    return dtype.kind != "f" and op not in (*COMPARISONS, "clip")


def wide_operand(uses: Iterable[tuple[str, int]], value: Scalar, dtype: DType) -> Constant:
    """The operand for a number that `dtype` cannot hold.

    `uses` has each op that reads it, with its position among that op's operands. If one of them
    would have to store it, an integer is refused, and a float warns that it overflows.
    """
    is_float = dtype.kind == "f"
    is_large = not is_float or abs(value) > 1  # as against a float that would round to zero
    for op, position in uses:
        is_lost = is_large and _must_be_held(op, position, value, dtype)
        if is_float or is_lost:
            require_float_range(op, value, dtype)
        if is_lost:
            warn_of_overflow()
    if not is_float:
        value = math.inf if value > 0 else -math.inf
    wide = float32 if dtype == float16 and is_normal_float32(value) else float64
    return Constant(_layout_for(wide, dtype), scalar_operand("", value, wide).pointer)


def widened(
    layouts: Sequence[Layout], inputs: Sequence[Node], results: Sequence[Node]
) -> tuple[Sequence[Node], Sequence[Node]]:
    """The inputs and the results again, with the ops that read wide scalars rewritten."""
    wide = {
        node: Node("input", (), layout.dtype)
        for node, layout in zip(inputs, layouts, strict=True)
        if isinstance(layout, WideScalar)
    }
    if not wide:
        return inputs, results

    new = {node: cast(wide[node], node.dtype) if node in wide else node for node in inputs}
    for node in in_order(results):
        dtypes = {wide[x].dtype for x in node.arguments if x in wide}
        if dtypes and node.op not in (*_CHOICES, "astype"):
            dtype = float64 if float64 in dtypes else float32
            arguments = tuple(cast(wide.get(x, new[x]), dtype) for x in node.arguments)
            step = Node(node.op, arguments, bool_ if node.dtype == bool_ else dtype)
            new[node] = cast(step, node.dtype)
        elif node.op != "input":
            new[node] = Node(node.op, tuple(new[x] for x in node.arguments), node.dtype)
    return [wide.get(x, x) for x in inputs], [new[x] for x in results]
