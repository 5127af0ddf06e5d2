"""Indexing by ints, slices, None, ... and field names, none of which moves data."""

import operator
from typing import Any

from ._dtypes import as_dtype
from ._errors import ArgumentError, BoundsError
from ._layout import Layout, contiguous, layout_of


def select(layout: Layout, index: Any) -> tuple[Layout, int]:
    """The layout of `view[index]`, and the byte offset of its first element."""
    if isinstance(index, str):
        return _select_field(layout, index)
    source = iter(enumerate(layout.axes()))
    axes = []
    offset = 0
    for item in _one_per_axis(layout, index):
        if item is None:
            axes.append((1, 0))
            continue
        axis, (extent, stride) = next(source)
        if isinstance(item, slice):
            picked = _pick(item, extent)
            offset += picked.start * stride
            axes.append((len(picked), stride * picked.step if len(picked) > 1 else stride))
        else:
            offset += _position(item, axis, extent) * stride
    selected = layout.with_axes(axes)
    return selected, offset if selected.size else 0


def _one_per_axis(layout: Layout, index: Any) -> list[Any]:
    """The index as a list, with whole slices in place of `...` or at the end."""
    items = list(index) if isinstance(index, tuple) else [index]
    dots = [place for place, item in enumerate(items) if item is Ellipsis]
    if len(dots) > 1:
        raise BoundsError("an index may hold only one ...")
    used = sum(item is not None for item in items) - len(dots)
    if used > layout.ndim:
        raise BoundsError(f"{used} indices are too many for shape {layout.shape}")
    place = dots[0] if dots else len(items)
    items[place : place + 1] = [slice(None)] * (layout.ndim - used)
    return items


def _pick(item: slice, extent: int) -> range:
    try:
        return range(extent)[item]
    except TypeError:
        raise BoundsError(f"the bounds of {item} are not integers") from None
    except ValueError:
        raise ArgumentError("a slice's step cannot be zero") from None


def _position(item: Any, axis: int, extent: int) -> int:
    try:
        if isinstance(item, bool):
            raise TypeError
        position = operator.index(item)
    except TypeError:
        raise BoundsError(f"cannot index with {type(item).__name__} {item!r:.60}") from None
    if not -extent <= position < extent:
        raise BoundsError(f"index {position} is out of range for axis {axis} of size {extent}")
    return position % extent


def _select_field(layout: Layout, name: str) -> tuple[Layout, int]:
    fields = layout.dtype.fields
    if not fields or name not in fields:
        raise BoundsError(f"dtype {layout.dtype} has no field {name!r}")
    dtype, offset = fields[name][:2]
    inner = contiguous(dtype.shape, as_dtype(dtype.base))
    selected = layout_of(layout.shape + inner.shape, layout.strides + inner.strides, inner.dtype)
    return selected, offset if selected.size else 0
