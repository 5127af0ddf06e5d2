"""Copies that repeat a tensor, or its entries. Most read it through strides of 0."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.handle import Array, Handle, Tensor, constant, device_of, dtype_of, this_thread
from .._core.layout import Layout, Shape, ShapeLike, as_int, as_ints, contiguous, resolve_axis
from .._core.program import Operand, Plan, copying, result_layout, rule, single, variadic_rule
from .._dispatch.conversion import as_operand, is_tensor
from .._dispatch.execute import each, execute, holding
from .._dtypes import int64
from .._errors import AllocationError, ArgumentError, DTypeError, ShapeError, TraceError
from .._native import lib
from .._typing import of_one
from .axes import reshape
from .gather import plan_gather
from .snapshots import snapshot


@of_one
def tile(x: Tensor, repetitions: ShapeLike, *, out: Tensor | None = None) -> Any:
    """x laid end to end, so many times along each axis. The two are lined up at their last axes.

    >>> nd.tile(nd.arange(2), (2, 2)).tolist()
    [[0, 1, 0, 1], [0, 1, 0, 1]]
    """
    return execute("tile", _plan_tile, (x,), (as_ints("tile", repetitions, "repetitions"),), out)


def repeat(x: Tensor, repeats: Any, axis: int | None = None, *, out: Tensor | None = None) -> Any:
    """Each entry along an axis, several times over. With no axis, x is flattened first.

    `repeats` is one count, or a count for each entry.

    >>> nd.repeat(nd.asarray([7, 8, 9]), [2, 0, 1]).tolist()
    [7, 7, 9]
    """
    return repeat_entries(x, repeats, axis, out)


def repeat_entries(
    x: Tensor,
    repeats: Any,
    axis: int | None,
    out: Tensor | None,
    for_arrays: type[Handle] | None = None,
) -> Any:
    op = "repeat"
    axis = None if axis is None else as_int(op, axis)
    if isinstance(repeats, (int, np.integer)):
        return execute(op, _plan_repeat, (x,), (int(repeats), axis), out)
    x = as_operand(x)
    # A tensor of counts is an input too, so it has a say in the kind of the result.
    tensors = [as_operand(repeats)] if is_tensor(repeats) else []
    with holding(op, [x, *tensors], out):
        counts = _read_counts(tensors[0]) if tensors else as_ints(op, repeats, "repeats")
        if axis is None:
            x, axis = reshape(x, -1), 0
        axis = resolve_axis(op, axis, x.shape)
        indices = constant(_repeated_indices(counts, x.shape[axis]))
        inputs = x, indices, *(given for given in tensors if device_of(given) == device_of(x))
        return execute(op, _plan_repeat_by_indices, inputs, (axis,), out, for_arrays)


def _read_counts(repeats: Tensor) -> Array:
    if dtype_of(repeats).kind not in "iub":
        raise DTypeError(f"repeat: repeats are integers, not {dtype_of(repeats)}")
    if repeats.ndim > 1:
        raise ShapeError(f"repeat: repeats have at most one axis, not shape {repeats.shape}")
    if this_thread.recorder and not getattr(repeats, "is_frozen", False):
        raise TraceError(
            f"repeat: the size of the result is not known while {this_thread.recorder.name} is "
            "traced; give the repeats as an int or a list"
        )
    return snapshot("repeat", repeats, int64).reshape(-1)


def _repeated_indices(counts: Shape | Array, extent: int) -> Array:
    """Where each entry of the result comes from. The counts (2, 0, 1) give [0, 0, 2]."""
    if len(counts) not in (1, extent):
        raise ShapeError(f"repeat: {len(counts)} repeats do not fit an axis of size {extent}")
    sizes = np.asarray(counts, np.float64)  # whose sum cannot wrap
    if sizes.min(initial=0) < 0:
        raise ShapeError(f"repeat: repeats cannot be negative, as {sizes.min():.0f} is")
    total = int(np.broadcast_to(sizes, extent).sum())
    try:
        contiguous((total,), int64)
        return np.arange(extent).repeat(sizes.astype(int64))
    except (MemoryError, ShapeError):
        raise AllocationError(f"repeat: cannot allocate {total:,} entries") from None


def meshgrid(*tensors: Tensor, indexing: str = "xy") -> tuple[Any, ...]:
    """A grid for each vector, which holds its values along one axis and repeats them on the rest.

    With `indexing="ij"`, vector i runs along axis i. With "xy", the first two change places.

    >>> [grid.tolist() for grid in nd.meshgrid(nd.arange(3), nd.arange(2))]
    [[[0, 1, 2], [0, 1, 2]], [[0, 0, 0], [1, 1, 1]]]
    """
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"meshgrid: indexing is 'xy' or 'ij', not {indexing!r}")
    return each(execute("meshgrid", _plan_meshgrid, tensors, (indexing,))) if tensors else ()


def _plan_expansion(x: Layout, axes: Sequence[tuple[int, int]], result: Layout) -> Plan:
    """Copies x, seen as the (extent, stride) `axes`, into a result whose own axes they subdivide.

    To tile (3,) : (4,) twice, it is seen as (2, 3) : (0, 4), and the result, (6,), as (2, 3).
    """
    source = x.with_axes([axis for axis in axes if axis[0] != 1] if result.size else [(0, 0)])
    return single(lib.NDV_OP_COPY, result, [source], seen_as=result.reshaped(source.shape))


@rule
def _plan_tile(op: str, out: Layout | None, x: Layout, counts: Shape) -> Plan:
    if min(counts, default=0) < 0:
        raise ShapeError(f"{op}: repetitions {counts} hold a negative count")
    x = x.broadcast_to(op, (1,) * (len(counts) - x.ndim) + x.shape)
    counts = (1,) * (x.ndim - len(counts)) + counts
    shape = tuple(map(math.prod, zip(counts, x.shape, strict=True)))
    axes = [part for n, axis in zip(counts, x.axes(), strict=True) for part in [(n, 0), axis]]
    return _plan_expansion(x, axes, result_layout(op, out, shape, x.dtype))


@rule
def _plan_repeat(op: str, out: Layout | None, x: Layout, count: int, axis: int | None) -> Plan:
    if count < 0:
        raise ShapeError(f"{op}: repeats cannot be negative, as {count} is")
    axes = list(x.axes())
    if axis is None:
        shape: Shape = (x.size * count,)
        axes.append((count, 0))
    else:
        axis = resolve_axis(op, axis, x.shape)
        shape = (*x.shape[:axis], x.shape[axis] * count, *x.shape[axis + 1 :])
        axes.insert(axis + 1, (count, 0))
    return _plan_expansion(x, axes, result_layout(op, out, shape, x.dtype))


@variadic_rule
def _plan_repeat_by_indices(
    op: str, out: Layout | None, inputs: Sequence[Layout], axis: int
) -> Plan:
    """A gather from the first input by the second. The counts may follow, and are not read."""
    plan = plan_gather(op, out, *inputs[:2], (axis,))
    (gather,) = plan.instructions
    target = Operand(len(inputs), gather.outputs[0].layout)
    return Plan(len(inputs), plan.results, gather._replace(outputs=[target]))


@variadic_rule
def _plan_meshgrid(op: str, out: None, vectors: Sequence[Layout], indexing: str) -> Plan:
    for x in vectors:
        if x.ndim > 1:
            raise ShapeError(f"{op}: takes vectors, not shape {x.shape}; flatten it with .ravel()")
    count = len(vectors)
    slots = list(range(count))  # of the vector that runs along each axis
    if indexing == "xy":
        slots[:2] = reversed(slots[:2])
    shape = tuple(vectors[slot].size for slot in slots)
    grids = [contiguous(shape, x.dtype) for x in vectors]
    copies = []
    for slot, x in enumerate(vectors):
        strides = [x.strides[0] if other == slot and x.ndim else 0 for other in slots]
        source = x.with_axes(zip(shape, strides, strict=True))
        copies.append(copying(Operand(count + slot, grids[slot]), Operand(slot, source)))
    return Plan(count, grids, *copies)
