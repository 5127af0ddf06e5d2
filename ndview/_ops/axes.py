"""Functions that rearrange a tensor's axes. They change its strides, and share its memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core import layout as layouts
from .._core.handle import Handle, Tensor, locate, make_handle
from .._core.layout import (
    Axes,
    Layout,
    ShapeLike,
    as_axes,
    as_int,
    as_ints,
    contiguous,
    reshaped,
    resolve_axes,
    resolve_axis,
    resolve_new_axes,
    resolve_reshape,
    squeezed,
    transposed,
)
from .._dispatch.conversion import as_operand, expose
from .._dispatch.execute import execute
from .._errors import ShapeError
from .._typing import of_one
from .copy import plan_copy


def _in_its_own_memory(x: Tensor) -> Tensor:
    """As `as_operand`, which would copy an ndarray in the other byte order."""
    return expose(x) if isinstance(x, np.ndarray) else as_operand(x)


def and_its_layout(x: Tensor) -> tuple[Tensor, Layout]:
    x = _in_its_own_memory(x)
    is_swapped = isinstance(x, np.ndarray) and not x.dtype.isnative
    return x, locate(x.view(x.dtype.newbyteorder("=")) if is_swapped else x)[0]


def seen_as(x: Tensor, layout: Layout) -> Any:
    """x's memory under another layout, as a tensor of x's own kind."""
    if isinstance(x, Handle):
        return make_handle(type(x), x._storage, x._pointer, layout, x._owner)
    writable = not layout.is_broadcast()
    return np.lib.stride_tricks.as_strided(x, layout.shape, layout.strides, writeable=writable)


@of_one
def reshape(x: Tensor, shape: ShapeLike, *, copy: bool | None = None) -> Any:
    """The same elements in another shape, with at most one -1. It copies only if it must.

    `copy=True` always copies, and `copy=False` raises instead.

    >>> nd.reshape(nd.arange(4), (2, -1)).tolist()
    [[0, 1], [2, 3]]
    """
    x, old = and_its_layout(x)
    shape = as_ints("reshape", shape)
    if not copy and (new := reshaped(old, shape)):
        return seen_as(x, new)
    extents = resolve_reshape(old.shape, shape)
    if copy is not None and not copy:
        raise ShapeError(
            f"reshape: shape {old.shape} with strides {old.strides} needs a copy to become "
            f"{extents}"
        )
    return seen_as(execute("reshape", plan_copy, (x,)), contiguous(extents, old.dtype))


@of_one
def permute_dims(x: Tensor, axes: Axes = None) -> Any:
    """x with its axes in the given order, or reversed.

    >>> nd.permute_dims(nd.zeros((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    op, (x, layout) = "permute_dims", and_its_layout(x)
    return seen_as(x, transposed(op, layout, as_axes(op, axes)))


@of_one
def moveaxis(x: Tensor, source: ShapeLike, destination: ShapeLike) -> Any:
    """x with some axes moved to new places. The others keep their order.

    >>> nd.moveaxis(nd.zeros((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    op, (x, layout) = "moveaxis", and_its_layout(x)
    moved = resolve_axes(op, as_ints(op, source, "source"), layout.shape)
    places = resolve_axes(op, as_ints(op, destination, "destination"), layout.shape)
    if len(moved) != len(places):
        raise ShapeError(f"{op}: source {source} and destination {destination} differ in length")
    order = [axis for axis in range(layout.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return seen_as(x, layout.permuted(order))


@of_one
def expand_dims(x: Tensor, axis: ShapeLike = 0) -> Any:
    """x with new axes of size 1, at the given places in the result.

    >>> nd.expand_dims(nd.zeros(3), (0, -1)).shape
    (1, 3, 1)
    """
    op, (x, layout) = "expand_dims", and_its_layout(x)
    for place in sorted(resolve_new_axes(op, as_ints(op, axis, "axis"), layout.shape)):
        layout = layout.with_unit_axis(place)
    return seen_as(x, layout)


@of_one
def squeeze(x: Tensor, axis: Axes = None) -> Any:
    """x without the given axes of size 1, or without all of them.

    >>> nd.squeeze(nd.zeros((1, 3, 1)), -1).shape
    (1, 3)
    """
    x, layout = and_its_layout(x)
    return seen_as(x, squeezed(layout, as_axes("squeeze", axis)))


@of_one
def flip(x: Tensor, axis: Axes = None) -> Any:
    """x reversed along the given axes, or along all of them.

    >>> nd.flip(nd.arange(4).reshape(2, 2), 1).tolist()
    [[1, 0], [3, 2]]
    """
    x = _in_its_own_memory(x)
    every = range(x.ndim)
    flipped = (
        every if axis is None else resolve_axes("flip", as_ints("flip", axis, "axis"), x.shape)
    )
    return x[*(slice(None, None, -1 if each in flipped else 1) for each in every), ...]


def unstack(x: Tensor, axis: int = 0) -> tuple[Any, ...]:
    """The entries of x along an axis, each without that axis.

    >>> [column.tolist() for column in nd.unstack(nd.arange(4).reshape(2, 2), axis=1)]
    [[0, 2], [1, 3]]
    """
    x = _in_its_own_memory(x)
    axis = resolve_axis("unstack", as_int("unstack", axis), x.shape)
    before = (slice(None),) * axis
    return tuple(x[*before, entry, ...] for entry in range(x.shape[axis]))


@of_one
def broadcast_to(x: Tensor, shape: ShapeLike) -> Any:
    """x repeated along new or size-1 axes. Where anything is repeated, it cannot be written.

    >>> nd.broadcast_to(nd.arange(2), (2, 2)).tolist()
    [[0, 1], [0, 1]]
    """
    op, (x, layout) = "broadcast_to", and_its_layout(x)
    return seen_as(x, layout.broadcast_to(op, as_ints(op, shape)))


def broadcast_arrays(*tensors: Tensor) -> tuple[Any, ...]:
    """Each tensor, broadcast to the shape that they all fit.

    >>> [x.shape for x in nd.broadcast_arrays(nd.zeros((2, 1)), nd.zeros(3))]
    [(2, 3), (2, 3)]
    """
    operands = [_in_its_own_memory(x) for x in tensors]
    shape = layouts.broadcast_shapes("broadcast_arrays", [x.shape for x in operands])
    return tuple(broadcast_to(x, shape) for x in operands)


def broadcast_shapes(*shapes: ShapeLike) -> tuple[int, ...]:
    """The shape that all of these broadcast to.

    >>> nd.broadcast_shapes((2, 1), (3,))
    (2, 3)
    """
    op = "broadcast_shapes"
    return layouts.broadcast_shapes(op, [as_ints(op, shape) for shape in shapes])
