"""Reading and writing through integer tensors and masks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._core.handle import Handle, Tensor, dtype_of, running_eagerly, this_thread
from .._core.layout import Layout, Shape, as_int, broadcast_shapes, contiguous, resolve_axis
from .._core.program import Plan, result_layout, rule, single, variadic_rule
from .._dispatch.conversion import as_operand
from .._dispatch.execute import execute, holding
from .._dispatch.indexing import as_index_tensor
from .._dtypes import bool_, int64
from .._errors import BoundsError, ShapeError, TraceError
from .._native import lib
from .copy import as_assignable
from .reduce import reduce


def take(x: Tensor, indices: Tensor, axis: int, *, out: Tensor | None = None) -> Any:
    """The entries of x at `indices` along an axis. Negative indices count from the end.

    >>> nd.take(nd.asarray([10, 20, 30]), [[2, 0], [-1, -1]], 0).tolist()
    [[30, 10], [30, 30]]
    """
    x, indices = as_operand(x), as_index_tensor(indices)
    if dtype_of(indices) == bool_:
        raise BoundsError("take: indices must be integers; index with a mask as x[mask]")
    return gather("take", x, {resolve_axis("take", as_int("take", axis), x.shape): indices}, out)


def gather(
    op: str,
    x: Tensor,
    tensors: Mapping[int, Tensor],
    out: Tensor | None = None,
    for_arrays: type[Handle] | None = None,
) -> Any:
    """`tensors` maps an axis of x to the integer tensor, or to the mask, that starts there."""
    indices = _as_integers(op, x, tensors)
    return execute(op, _plan_gather, (x, *indices.values()), (tuple(indices),), out, for_arrays)


def scatter(op: str, x: Handle, tensors: Mapping[int, Tensor], value: Any) -> None:
    """Where an index is repeated, its last value stays."""
    indices = _as_integers(op, x, tensors)
    source = as_assignable(op, value, dtype_of(x))
    execute(op, _plan_scatter, (source, *indices.values()), (tuple(indices),), x)


def _as_integers(op: str, x: Tensor, tensors: Mapping[int, Tensor]) -> dict[int, Tensor]:
    indices = {}
    for axis, tensor in tensors.items():
        if dtype_of(tensor) != bool_:
            indices[axis] = tensor
            continue
        covered = x.shape[axis : axis + tensor.ndim]
        if tensor.shape != covered:
            raise BoundsError(
                f"{op}: a mask of shape {tensor.shape} cannot index axes of shape {covered}"
            )
        if this_thread.recorder and not getattr(tensor, "is_frozen", False):
            raise TraceError(
                f"{op}: what a mask selects is not known while {this_thread.recorder.name} is "
                "traced; use nd.where"
            )
        with running_eagerly(), holding(op, [tensor], None):
            count = reduce("sum", tensor, None, False, None).item()
            coordinates = execute(op, _plan_nonzero, (tensor,), (count,))
        indices |= {axis + place: coordinates[place] for place in range(tensor.ndim)}
    return indices


@rule
def _plan_nonzero(op: str, out: None, mask: Layout, count: int) -> Plan:
    by_axis = contiguous((mask.ndim, count), int64)
    return single(lib.NDV_OP_NONZERO, by_axis, [mask], seen_as=by_axis.swapped())


class _Picking:
    """Both sides of an indexed move, with their axes in the order that the library wants."""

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
def _plan_gather(op: str, out: Layout | None, given: Sequence[Layout], axes: Shape) -> Plan:
    x, *indices = given
    picking = _Picking(op, x, indices, axes)
    result = result_layout(op, out, picking.shape, x.dtype)
    inputs = [picking.indexed, *picking.indices]
    return single(lib.NDV_OP_GATHER, result, inputs, seen_as=result.permuted(picking.order))


@variadic_rule
def _plan_scatter(op: str, x: Layout, given: Sequence[Layout], axes: Shape) -> Plan:
    value, *indices = given
    picking = _Picking(op, x, indices, axes)
    dense = value.stretched_for_assignment(op, picking.shape).permuted(picking.order)
    return single(lib.NDV_OP_SCATTER, x, [dense, *picking.indices], seen_as=picking.indexed)
