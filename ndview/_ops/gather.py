"""Reading and writing through integer tensors and masks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._core.handle import (
    Handle,
    Tensor,
    constant,
    dtype_of,
    running_eagerly,
    this_thread,
)
from .._core.layout import Layout, Shape, as_int, broadcast_shapes, contiguous, resolve_axis
from .._core.program import (
    Instruction,
    Operand,
    Plan,
    overlap_check,
    result_layout,
    rule,
    single,
    variadic_rule,
)
from .._dispatch.conversion import as_operand
from .._dispatch.execute import execute, holding
from .._dispatch.indexing import as_index_tensor, select
from .._dtypes import bool_, int64
from .._errors import BoundsError, ShapeError, TraceError
from .._native import lib
from .axes import reshape
from .copy import as_assignable, casting
from .overlap import execute_in_steps
from .reduce import reduce

#: The library scatters bytes, so values of another dtype are cast first, this many bytes at a time.
_CAST_BLOCK_BYTES = 4 << 20


def take(x: Tensor, indices: Tensor, axis: int | None = None, *, out: Tensor | None = None) -> Any:
    """The entries of x at `indices` along an axis. Negative indices count from the end.

    With no axis, x is flattened first.

    >>> nd.take(nd.asarray([10, 20, 30]), [[2, 0], [-1, -1]], 0).tolist()
    [[30, 10], [30, 30]]
    """
    x, indices = as_operand(x), as_index_tensor(indices)
    if dtype_of(indices) == bool_:
        raise BoundsError("take: indices must be integers; index with a mask as x[mask]")
    if axis is None:
        x, axis = reshape(x, -1), 0
    return gather("take", x, {resolve_axis("take", as_int("take", axis), x.shape): indices}, out)


def take_along_axis(
    x: Tensor, indices: Tensor, axis: int | None = -1, *, out: Tensor | None = None
) -> Any:
    """From each line of x along an axis, the entries that the same line of `indices` names.

    The two have the same rank, and broadcast on the other axes. With no axis, x is flattened first.

    >>> nd.take_along_axis(nd.asarray([[10, 20], [30, 40]]), [[1], [0]], axis=1).tolist()
    [[20], [30]]
    """
    op, x, indices = "take_along_axis", as_operand(x), as_index_tensor(indices)
    if axis is None:
        x, axis = reshape(x, -1), 0
    axis = resolve_axis(op, as_int(op, axis), x.shape)
    longest = max((*x.shape[:axis], *x.shape[axis + 1 :], 1)) if x.size and indices.size else 1
    return execute(
        op, _plan_take_along_axis, (x, indices, constant(np.arange(longest))), (axis,), out
    )


def gather(
    op: str,
    x: Tensor,
    tensors: Mapping[int, Tensor],
    out: Tensor | None = None,
    for_arrays: type[Handle] | None = None,
) -> Any:
    """`tensors` maps an axis of x to the integer tensor, or to the mask, that starts there."""
    indices = _as_integers(op, x, tensors)
    return execute(op, plan_gather, (x, *indices.values()), (tuple(indices),), out, for_arrays)


def scatter(
    op: str, x: Handle, tensors: Mapping[int, Tensor], value: Any, opcode: int = lib.NDV_OP_SCATTER
) -> None:
    """`x[tensors] = value`, where a repeated index keeps its last value; or the same with `+=`."""
    indices = _as_integers(op, x, tensors)
    dtype, attributes = dtype_of(x), (tuple(indices), opcode)
    is_tensor = isinstance(value, Handle) or type(value) is np.ndarray
    if not (is_tensor and value.dtype is dtype):  # the usual case needs no conversion
        value = as_assignable(op, value, dtype)
    inputs = value, *indices.values()
    if dtype_of(value) == dtype:
        execute(op, _plan_scatter, inputs, attributes, x)
    else:
        execute_in_steps(op, _plan_casting_scatter, inputs, attributes, x)


def _as_integers(op: str, x: Tensor, tensors: Mapping[int, Tensor]) -> dict[int, Tensor]:
    """Replaces each mask with the coordinates of its true elements, one tensor for each axis."""
    indices = {}
    for axis, tensor in tensors.items():
        if tensor.dtype.kind != "b":
            indices[axis] = tensor
            continue
        covered = x.shape[axis : axis + tensor.ndim]
        # As in NumPy, an empty axis of a mask fits any.
        if tensor.shape != tuple(own and n for own, n in zip(tensor.shape, covered, strict=False)):
            raise BoundsError(
                f"{op}: a mask of shape {tensor.shape} cannot index axes of shape {covered}"
            )
        if this_thread.recorder and not getattr(tensor, "is_frozen", False):
            raise TraceError(
                f"{op}: what a mask selects is not known while {this_thread.recorder.name} is "
                "traced; use nd.where"
            )
        with running_eagerly():
            coordinates = true_coordinates(op, tensor)
        indices |= {axis + place: coordinates[place] for place in range(tensor.ndim)}
    return indices


def true_coordinates(op: str, mask: Tensor) -> Any:
    """The coordinates of a mask's true elements, with a row for each of its axes."""
    # The mask is read twice, to count and to list, and must not change in between.
    with holding(op, [mask], None):
        count = reduce("count_nonzero", mask, None, False, None).item()
        return execute(op, _plan_nonzero, (mask,), (count,))


@rule
def _plan_nonzero(op: str, out: None, mask: Layout, count: int) -> Plan:
    by_axis = contiguous((mask.ndim, count), int64)
    return single(lib.NDV_OP_NONZERO, by_axis, [mask], seen_as=by_axis.swapped())


class _Picking:
    """The layouts of a gather or a scatter, with their axes in the order that the library wants.

    The *picks* are the shape to which the index tensors broadcast. The *dense* tensor is a gather's
    result, or a scatter's values. The library wants the indexed axes first in x, and the picks
    first in the dense tensor. For `x[:, i]`, where x has shape (5, 9, 7) and i has shape (2, 3):

        indexed   x with shape (9, 5, 7)
        shape     (5, 2, 3, 7), which is the dense tensor's as the user sees it
        order     [1, 2, 0, 3], which permutes that to (2, 3, 5, 7)
    """

    def __init__(self, op: str, x: Layout, indices: Sequence[Layout], axes: Shape) -> None:
        try:
            picks = broadcast_shapes(op, [index.shape for index in indices], "index shapes")
        except ShapeError as error:
            raise BoundsError(str(error)) from None  # NumPy raises an IndexError
        rest = [axis for axis in range(x.ndim) if axis not in axes]
        self.indexed = x.permuted([*axes, *rest])
        self.indices = [index.broadcast_to(op, picks) for index in indices]

        # Picks stand where the indexed axes stood, if those are neighbours, and otherwise first.
        place = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        extents = self.indexed.shape[len(axes) :]
        self.shape = extents[:place] + picks + extents[place:]
        end = place + len(picks)
        self.order = [*range(place, end), *range(place), *range(end, len(self.shape))]


@variadic_rule
def plan_gather(op: str, out: Layout | None, given: Sequence[Layout], axes: Shape) -> Plan:
    x, *indices = given
    picking = _Picking(op, x, indices, axes)
    result = result_layout(op, out, picking.shape, x.dtype)
    inputs = [picking.indexed, *picking.indices]
    return single(lib.NDV_OP_GATHER, result, inputs, seen_as=result.permuted(picking.order))


@rule
def _plan_take_along_axis(
    op: str, out: Layout | None, x: Layout, indices: Layout, counting: Layout, axis: int
) -> Plan:
    """A gather that indexes each other axis by its own positions, from `counting`: 0, 1, 2, ..."""
    if indices.dtype == bool_:
        raise BoundsError(f"{op}: indices must be integers; index with a mask as x[mask]")
    if indices.ndim != x.ndim:
        raise ShapeError(f"{op}: x {x.shape} and indices {indices.shape} differ in rank")
    try:
        shape = broadcast_shapes(op, [(*x.shape[:axis], 1, *x.shape[axis + 1 :]), indices.shape])
    except ShapeError:
        raise ShapeError(
            f"{op}: x {x.shape} and indices {indices.shape} differ off axis {axis}"
        ) from None
    result = result_layout(op, out, shape, x.dtype)
    if not result.size:
        return Plan(3, [result], overlap_check([Operand(3, result)]))

    def positions(along: int) -> Operand:
        moves = x.size and x.shape[along] > 1
        strides = [int64.itemsize if moves and each == along else 0 for each in range(x.ndim)]
        return Operand(2, counting.with_axes(zip(shape, strides, strict=True)))

    chosen = Operand(1, indices.broadcast_to(op, shape))
    picks = [chosen if each == axis else positions(each) for each in range(x.ndim)]
    instruction = Instruction(lib.NDV_OP_GATHER, [Operand(3, result)], [Operand(0, x), *picks])
    return Plan(3, [result], instruction)


@variadic_rule
def _plan_scatter(op: str, x: Layout, given: Sequence[Layout], axes: Shape, opcode: int) -> Plan:
    value, *indices = given
    picking = _Picking(op, x, indices, axes)
    dense = value.stretched_for_assignment(op, picking.shape).permuted(picking.order)
    return single(opcode, x, [dense, *picking.indices], seen_as=picking.indexed)


@variadic_rule
def _plan_casting_scatter(
    op: str, x: Layout, given: Sequence[Layout], axes: Shape, opcode: int
) -> Plan:
    """Casts each block of the values into a temporary, and scatters it from there."""
    value, *indices = given
    x_slot, scratch_slot = len(given), len(given) + 1
    picking = _Picking(op, x, indices, axes)
    dense = value.stretched_for_assignment(op, picking.shape).permuted(picking.order)
    pick_rank = picking.indices[0].ndim
    scratch = contiguous((min(dense.size, _CAST_BLOCK_BYTES // x.dtype.itemsize) or 1,), x.dtype)

    def scatter_from(cast: Layout, target: Operand, picks: tuple[slice, ...]) -> Instruction:
        parts = [_part(slot, index, picks) for slot, index in enumerate(picking.indices, 1)]
        return Instruction(opcode, [target], [Operand(scratch_slot, cast), *parts])

    blocks = list(_blocks(dense.shape, scratch.size))
    instructions = [overlap_check([Operand(x_slot, x)])]
    if len(blocks) != 1:  # a scatter of no elements checks every index before anything is written
        nowhere = picking.indexed.with_axes([*list(picking.indexed.axes())[: len(axes)], (0, 0)])
        nothing = contiguous((*dense.shape[:pick_rank], 0), x.dtype)
        instructions.append(scatter_from(nothing, Operand(x_slot, nowhere), ()))
    for block in blocks:
        source = _part(0, dense, block)
        cast = contiguous(source.layout.shape, x.dtype)
        target = _part(x_slot, picking.indexed, (slice(None),) * len(axes) + block[pick_rank:])
        instructions += [
            casting(op, Operand(scratch_slot, cast), source),
            scatter_from(cast, target, block[:pick_rank]),
        ]
    return Plan(len(given), [x], *instructions, temporaries=[scratch])


def _part(slot: int, layout: Layout, index: tuple[slice, ...]) -> Operand:
    part, offset, _ = select(layout, index)
    return Operand(slot, part, offset)


def _blocks(shape: Shape, most: int) -> Iterator[tuple[slice, ...]]:
    """Cuts a shape into boxes of at most `most` elements, in row-major order.

    For shape (2, 3, 4) and 9 elements, they are [0:1, 0:2], [0:1, 2:], [1:2, 0:2] and [1:2, 2:].
    """
    if not math.prod(shape):
        return
    if math.prod(shape) <= most:
        yield ()
        return
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= most)
    step = most // math.prod(shape[axis + 1 :])
    for *outer, start in itertools.product(*map(range, shape[:axis]), range(0, shape[axis], step)):
        yield (*(slice(i, i + 1) for i in outer), slice(start, start + step))
