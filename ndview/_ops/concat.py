"""Joining tensors along an axis, and cutting them apart."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from .._core.handle import Constant, Tensor
from .._core.layout import (
    Layout,
    ShapeLike,
    as_int,
    as_ints,
    contiguous,
    layout_of,
    resolve_axis,
    resolve_new_axes,
)
from .._core.program import Operand, Plan, overlap_check, result_layout, variadic_rule
from .._dispatch.conversion import as_operand
from .._dispatch.lists import with_lists_converted
from .._dtypes import promoted
from .._errors import DTypeError, ShapeError
from .copy import casting
from .overlap import execute_in_steps


def concat(tensors: Iterable[Tensor], axis: int | None = 0, *, out: Tensor | None = None) -> Any:
    """The tensors joined along an axis, which is the only one on which they may differ.

    >>> nd.concat([nd.arange(2), nd.arange(3)]).tolist()
    [0, 1, 0, 1, 2]
    """
    operands = _as_parts("concat", tensors)
    if axis is None:
        operands, axis = [_flattened(x) for x in operands], 0
    return execute_in_steps("concat", _plan, operands, (as_int("concat", axis),), out)


def stack(tensors: Iterable[Tensor], axis: int = 0, *, out: Tensor | None = None) -> Any:
    """Tensors of one shape, joined along a new axis.

    >>> nd.stack([nd.arange(2), nd.arange(2, 4)], axis=1).tolist()
    [[0, 2], [1, 3]]
    """
    operands = _as_parts("stack", tensors)
    return execute_in_steps("stack", _plan_stack, operands, (as_int("stack", axis),), out)


def _as_parts(op: str, tensors: Iterable[Tensor]) -> list[Tensor]:
    if not isinstance(tensors, Iterable):
        raise DTypeError(f"{op}: takes a sequence of tensors, not {type(tensors).__name__}")
    if not (parts := [as_operand(x) for x in with_lists_converted(op, list(tensors))]):
        raise ShapeError(f"{op}: needs at least one tensor")
    return parts


def _flattened(x: Tensor) -> Tensor:
    if isinstance(x, Constant):  # from a list, and so contiguous
        return Constant(contiguous((x.layout.size,), x.layout.dtype), x.pointer, x)
    return x.reshape(-1)


def split(x: Tensor, indices_or_sections: ShapeLike, axis: int = 0) -> list[Any]:
    """Views of x: that many equal parts along an axis, or the parts between the given indices.

    >>> [part.tolist() for part in nd.split(nd.arange(5), [1, 3])]
    [[0], [1, 2], [3, 4]]
    """
    x = as_operand(x)
    axis = resolve_axis("split", as_int("split", axis), x.shape)
    cuts, extent = as_ints("split", indices_or_sections, "indices_or_sections"), x.shape[axis]
    is_0d = getattr(indices_or_sections, "ndim", None) == 0
    if is_0d or not isinstance(indices_or_sections, Iterable):
        (parts,) = cuts
        if parts < 1 or extent % parts:
            raise ShapeError(f"split: an axis of size {extent} does not make {parts} equal parts")
        cuts = tuple(extent // parts * part for part in range(1, parts))
    before = (slice(None),) * axis
    return [x[*before, start:stop] for start, stop in itertools.pairwise((0, *cuts, extent))]


@variadic_rule
def _plan(op: str, out: Layout | None, inputs: Sequence[Layout], axis: int) -> Plan:
    """One copy for each input, into its part of the result."""
    first = inputs[0].shape
    axis = resolve_axis(op, axis, first)
    before, after = first[:axis], first[axis + 1 :]
    for x in inputs:
        if (x.ndim, x.shape[:axis], x.shape[axis + 1 :]) != (len(first), before, after):
            raise ShapeError(f"{op}: shapes {first} and {x.shape} differ off axis {axis}")
    *starts, total = itertools.accumulate((x.shape[axis] for x in inputs), initial=0)
    dtype = promoted(op, [x.dtype for x in inputs])
    result = result_layout(op, out, (*before, total, *after), dtype)

    instructions = [overlap_check([Operand(len(inputs), result)])]
    for slot, (x, start) in enumerate(zip(inputs, starts, strict=True)):
        layout = layout_of(x.shape, result.strides, dtype)
        part = Operand(len(inputs), layout, start * result.strides[axis])
        instructions.append(casting(op, part, Operand(slot, x)))
    return Plan(len(inputs), [result], *instructions)


@variadic_rule
def _plan_stack(op: str, out: Layout | None, inputs: Sequence[Layout], axis: int) -> Plan:
    first = inputs[0].shape
    for x in inputs:
        if x.shape != first:
            raise ShapeError(f"{op}: takes tensors of one shape, not {first} and {x.shape}")
    (axis,) = resolve_new_axes(op, (axis,), first)
    return _plan(op, out, *(x.with_unit_axis(axis) for x in inputs), axis)
