"""Rolling a tensor's elements around its axes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from .._core.handle import Tensor
from .._core.layout import Axes, Layout, Shape, ShapeLike, as_axes, as_ints, resolve_axis
from .._core.program import Instruction, Operand, Plan, copying, overlap_check, result_layout, rule
from .._dispatch.conversion import as_operand
from .._errors import ShapeError
from .._typing import of_one
from .overlap import execute_in_steps


@of_one
def roll(x: Tensor, shift: ShapeLike, axis: Axes = None, *, out: Tensor | None = None) -> Any:
    """x moved `shift` places along each axis, with what leaves at the end coming in at the start.

    With no axis, the elements move in row-major order, and the shape stays.

    >>> nd.roll(nd.arange(5), 2).tolist()
    [3, 4, 0, 1, 2]
    """
    attributes = as_ints("roll", shift, "shift"), as_axes("roll", axis)
    return execute_in_steps("roll", _plan, [as_operand(x)], attributes, out)


@rule
def _plan(op: str, out: Layout | None, x: Layout, shifts: Shape, axes: Shape | None) -> Plan:
    result = result_layout(op, out, x.shape, x.dtype)
    source, target = x, result
    if axes is not None:
        by_axis = _shift_of_each_axis(op, x.shape, shifts, axes)
    else:
        flat_source, flat_target = x.reshaped((x.size,)), result.reshaped((x.size,))
        if flat_source and flat_target:
            source, target = flat_source, flat_target
        by_axis = [0] * (source.ndim - 1) + [sum(shifts)]
    copies = _copies(Operand(1, target), Operand(0, source), by_axis, carries=axes is None)
    return Plan(1, [result], overlap_check([Operand(1, result)]), *(copies if x.size else ()))


def _shift_of_each_axis(op: str, shape: Shape, shifts: Shape, axes: Shape) -> list[int]:
    """As in NumPy, one shift or one axis serves them all, and shifts of the same axis add up."""
    if len(shifts) == 1:
        shifts *= len(axes)
    elif len(axes) == 1:
        axes *= len(shifts)
    if len(shifts) != len(axes):
        raise ShapeError(f"{op}: shift {shifts} and axis {axes} differ in length")
    totals = [0] * len(shape)
    for shift, axis in zip(shifts, axes, strict=True):
        totals[resolve_axis(op, axis, shape)] += shift
    return totals


def _copies(
    target: Operand, source: Operand, shifts: Sequence[int], carries: bool
) -> Iterator[Instruction]:
    """Cuts each axis, from the last, into the part that moves along and the part that wraps around.

    With `carries`, each wrap moves that part one place along the axis before, as a digit carries in
    a sum. That is a roll in row-major order, without flattening: for shape (2, 3) and a shift of 1,
    columns 0 and 1 move right, and column 2 moves to column 0 of the next row.
    """
    if not shifts:
        yield copying(target, source)
        return
    *outer, shift = shifts
    axis = len(outer)
    extent = source.layout.shape[axis]
    turns, shift = divmod(shift, extent)
    kept = extent - shift
    for start, to, count, wraps in (0, shift, kept, turns), (kept, 0, shift, turns + 1):
        if count:
            rest = [*outer[:-1], outer[-1] + wraps] if carries and outer else outer
            yield from _copies(
                target.along(axis, to, count), source.along(axis, start, count), rest, carries
            )
