"""Runs a plan of several instructions whose `out` may overlap its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._core.handle import Constant, Tensor, dtype_of, locate, this_thread
from .._core.program import Rule
from .._dispatch.conversion import as_operand
from .._dispatch.execute import each, execute, holding
from .._native import address_of
from .copy import private_copy


def _may_overlap(a: Tensor, b: Tensor) -> bool:
    """Whether the ranges of addresses meet. Interleaved views count, though they share nothing."""
    if this_thread.recorder:
        return this_thread.recorder.may_overlap(a, b)
    (a_start, a_end), (b_start, b_end) = (
        [address_of(pointer) + edge for edge in layout.span()]
        for layout, pointer in map(locate, (a, b))
    )
    return a_start < b_end and b_start < a_end


def execute_in_steps(
    op: str, rule: Rule, inputs: Sequence[Tensor], attributes: tuple[Any, ...], out: Tensor | None
) -> Any:
    """As `execute`, but it first copies the inputs that `out` may overlap.

    The library guards each instruction against overlap, but an early one could still overwrite what
    a later one reads.
    """
    if out is None:
        return execute(op, rule, inputs, attributes)
    written = [as_operand(x) for x in each(out)]

    def guarded(x: Tensor) -> Tensor:
        endangered = type(x) is not Constant and any(_may_overlap(x, y) for y in written)
        return private_copy(op, x, dtype_of(x)) if endangered else x

    with holding(op, inputs, out):
        return execute(op, rule, [guarded(x) for x in inputs], attributes, out)
