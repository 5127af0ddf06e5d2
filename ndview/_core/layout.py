"""Shapes and byte strides, and the ways to rearrange them without touching data.

An axis's *extent* is its length. The examples here are of float32, and write a layout as
`shape : strides`.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias

from .._dtypes import DType
from .._errors import AxisError, ShapeError, TraceError
from .._native import lib

Shape: TypeAlias = tuple[int, ...]
ShapeLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Axes: TypeAlias = ShapeLike | None

MAX_RANK: int = lib.NDV_MAX_RANK
MAX_BYTES = 1 << 58  # the native library's limit


class Layout:
    """Where a tensor's elements lie, relative to its first.

    Layouts come from `layout_of`, which nearly always gives equal ones the same object. So they
    hash by identity, which makes them cheap keys for the caches of plans.
    """

    __slots__ = ("dtype", "nbytes", "shape", "size", "strides")

    def __init__(self, shape: Shape, strides: Shape, dtype: DType) -> None:
        if len(shape) > MAX_RANK:
            raise ShapeError(f"a view has at most {MAX_RANK} axes, not {len(shape)}")
        if any(extent < 0 for extent in shape):
            raise ShapeError(f"shape {shape} has a negative size")
        if math.prod(filter(None, shape)) * dtype.itemsize > MAX_BYTES:
            raise ShapeError(f"shape {shape} of {dtype} is too large for any memory")
        if any(abs(stride) > MAX_BYTES for stride in strides):
            raise ShapeError(f"strides {strides} are too large for any memory")
        self.shape = shape
        self.strides = strides
        self.dtype = dtype
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def axes(self) -> Iterable[tuple[int, int]]:
        """Each axis as (extent, stride)."""
        return zip(self.shape, self.strides, strict=True)

    def with_axes(self, axes: Iterable[tuple[int, int]]) -> Layout:
        shape, strides = tuple(zip(*axes, strict=True)) or ((), ())
        return layout_of(shape, strides, self.dtype)

    def span(self) -> tuple[int, int]:
        """The half-open range of byte offsets, from the first element, that holds all of them.

        (3,) : (4,) spans (0, 12). Reversed, as (3,) : (-4,), it spans (-8, 4).
        """
        if not self.size:
            return 0, 0
        reaches = [(extent - 1) * stride for extent, stride in self.axes()]
        low = sum(reach for reach in reaches if reach < 0)
        return low, sum(reaches) - low + self.dtype.itemsize

    def is_contiguous(self) -> bool:
        """Whether it is row-major with no gaps. The stride of an axis of size 1 does not matter."""
        dense = contiguous(self.shape, self.dtype).strides
        return not self.size or all(
            extent == 1 or stride == wanted
            for (extent, stride), wanted in zip(self.axes(), dense, strict=True)
        )

    def is_broadcast(self) -> bool:
        """Whether a stride of 0 makes several indices name one element."""
        return self.size > 0 and any(extent > 1 and not stride for extent, stride in self.axes())

    def permuted(self, order: Sequence[int]) -> Layout:
        """With the axes in `order`. By (1, 0), (2, 3) : (12, 4) becomes (3, 2) : (4, 12)."""
        return self.with_axes((self.shape[axis], self.strides[axis]) for axis in order)

    def swapped(self, first: int = -2, second: int = -1) -> Layout:
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self.permuted(order)

    def without(self, dropped: Iterable[int]) -> Layout:
        """Without some axes. Without axis 0, (1, 3) : (12, 4) becomes (3,) : (4,)."""
        return self.permuted(sorted(set(range(self.ndim)).difference(dropped)))

    def with_unit_axis(self, position: int) -> Layout:
        """With a new axis of size 1. At -1, (3,) : (4,) becomes (3, 1) : (4, 0)."""
        axes = list(self.axes())
        axes.insert(position % (self.ndim + 1), (1, 0))
        return self.with_axes(axes)

    def broadcast_to(self, op: str, shape: Shape) -> Layout:
        """Repeats it by strides of 0. To (2, 3, 5), (3, 1) : (4, 4) gets the strides (0, 4, 0)."""
        added = len(shape) - self.ndim
        if added < 0 or any(
            own not in (1, wanted) for own, wanted in zip(self.shape, shape[added:], strict=True)
        ):
            raise ShapeError(f"{op}: shape {self.shape} does not broadcast to {shape}")
        kept = (
            stride if extent == wanted else 0
            for (extent, stride), wanted in zip(self.axes(), shape[added:], strict=True)
        )
        return layout_of(shape, (0,) * added + tuple(kept), self.dtype)

    def stretched_for_assignment(self, op: str, shape: Shape) -> Layout:
        """As `broadcast_to`, but NumPy also lets shape (1, 1, 3) be assigned to shape (2, 3)."""
        extra = range(self.ndim - len(shape))
        droppable = all(self.shape[axis] == 1 for axis in extra)
        return (self.without(extra) if droppable else self).broadcast_to(op, shape)

    def reshaped(self, shape: Shape) -> Layout | None:
        """The same elements in the same order under `shape`, or None if that needs a copy.

        It works from the last axis. Each new axis is cut from a *run* of evenly spaced elements,
        which starts as one old axis, and takes in the next if that continues it exactly.

        (2, 6) : (48, 4) becomes (2, 2, 3) : (48, 12, 4), by cutting a run of 6 in two. It cannot
        become (3, 4), since a run of 6 would continue at byte 24, and the next row starts at 48.
        """
        if self.is_contiguous():
            return contiguous(shape, self.dtype)
        old = [axis for axis in self.axes() if axis[0] != 1]
        strides = []
        room, stride = 1, self.dtype.itemsize  # the uncut extent of the run, and its stride
        for extent in reversed(shape):
            if room == 1 and extent != 1:
                room, stride = old.pop()
            while room % extent:
                outer_extent, outer_stride = old.pop()
                if outer_stride != room * stride:
                    return None
                room *= outer_extent
            strides.append(stride)
            room, stride = room // extent, stride * extent
        return layout_of(shape, tuple(reversed(strides)), self.dtype)


layout_of = functools.lru_cache(maxsize=8192)(Layout)


@functools.lru_cache(maxsize=2048)
def contiguous(shape: Shape, dtype: DType) -> Layout:
    """The row-major layout with no gaps, such as (2, 3) : (12, 4)."""
    strides, step = [], dtype.itemsize
    for extent in reversed(shape):
        strides.append(step)
        step *= extent or 1
    return layout_of(shape, tuple(reversed(strides)), dtype)


def as_ints(op: str, value: Any, what: str = "a shape") -> Shape:
    """An integer or a sequence of them, as a tuple."""
    try:
        if type(value) is int:  # first, since an abstract class is slow to test
            return (value,)
        if type(value) is tuple or (isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0):
            return tuple(map(operator.index, value))
        return (operator.index(value),)
    except TypeError:
        raise ShapeError(f"{op}: {what} is made of integers, not {value!r}") from None


def as_axes(op: str, axis: Axes) -> Shape | None:
    return None if axis is None else as_ints(op, axis, "axis")


def as_int(op: str, value: Any, what: str = "axis") -> int:
    try:
        return operator.index(value)
    except TraceError:
        raise
    except TypeError:
        raise ShapeError(f"{op}: {what} must be an integer, not {value!r}") from None


def resolve_axis(op: str, axis: int, shape: Shape) -> int:
    """The axis counted from the front, so that -1 is 2 for a shape of rank 3."""
    if not -len(shape) <= axis < len(shape):
        raise AxisError(f"{op}: axis {axis} is out of range for shape {shape}")
    return axis % len(shape)


def resolve_axes(op: str, axes: Shape, shape: Shape) -> Shape:
    resolved = tuple(resolve_axis(op, axis, shape) for axis in axes)
    if len(set(resolved)) < len(resolved):
        raise ShapeError(f"{op}: axes {axes} name an axis twice")
    return resolved


def resolve_new_axes(op: str, axes: Shape, shape: Shape) -> Shape:
    """Places for axes that are to be added. They count in the result, so -1 is a new last axis."""
    rank = len(shape) + len(axes)
    if not all(-rank <= axis < rank for axis in axes):
        named = axes[0] if len(axes) == 1 else axes
        raise AxisError(f"{op}: axis {named} is out of range for adding to shape {shape}")
    return resolve_axes(op, axes, (1,) * rank)


def resolve_reshape(old: Shape, new: Shape) -> Shape:
    """`new`, with its -1 filled in. For an old shape of (2, 6), (3, -1) becomes (3, 4)."""
    size, known = math.prod(old), math.prod(extent for extent in new if extent != -1)
    resolved = new
    if new.count(-1) == 1 and known > 0:
        resolved = tuple(size // known if extent == -1 else extent for extent in new)
    if math.prod(resolved) != size or min(resolved, default=0) < 0:
        raise ShapeError(f"reshape: the {size} elements of shape {old} do not fit shape {new}")
    return resolved


def broadcast_shapes(op: str, shapes: Sequence[Shape], what: str = "shapes") -> Shape:
    """NumPy's rule, under which (5, 1, 3) and (4, 1) give (5, 4, 3)."""
    rank = max(map(len, shapes), default=0)
    result = []
    for extents in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        distinct = set(extents) - {1}
        if len(distinct) > 1:
            listed = " and ".join(map(str, shapes))
            raise ShapeError(f"{op}: {what} {listed} do not broadcast together")
        result.append(distinct.pop() if distinct else 1)
    return tuple(result)


# The functions below take shapes and axes as a user gives them, once those are plain ints. A model
# asks for the same few again and again, so they are cached.
_cached = functools.lru_cache(maxsize=1024)


@_cached
def reshaped(layout: Layout, shape: Shape) -> Layout | None:
    return layout.reshaped(resolve_reshape(layout.shape, shape))


@_cached
def swapped(op: str, layout: Layout, first: int, second: int) -> Layout:
    return layout.swapped(*(resolve_axis(op, axis, layout.shape) for axis in (first, second)))


@_cached
def entry_of(layout: Layout) -> Layout:
    """The layout of `view[i]`."""
    return layout.without([0])


@_cached
def element_of(layout: Layout) -> Layout:
    return layout.with_axes([])


@_cached
def transposed(op: str, layout: Layout, axes: Shape | None = None) -> Layout:
    """With the axes in the given order, or reversed."""
    if axes is None:
        return layout.permuted(range(layout.ndim)[::-1])
    order = resolve_axes(op, axes, layout.shape)
    if len(order) != layout.ndim:
        raise ShapeError(f"{op}: {axes} does not name every axis of shape {layout.shape}")
    return layout.permuted(order)


@_cached
def squeezed(layout: Layout, axes: Shape | None) -> Layout:
    """Without the given axes, which must have size 1, or without all that have."""
    units = {place for place, extent in enumerate(layout.shape) if extent == 1}
    if axes is None:
        return layout.without(units)
    chosen = resolve_axes("squeeze", axes, layout.shape)
    if longer := set(chosen) - units:
        raise ShapeError(f"squeeze: axis {min(longer)} of shape {layout.shape} is not of size 1")
    return layout.without(chosen)
