"""What an index selects. Ints, slices, None, ... and field names move no data."""

import operator
from typing import Any

import numpy as np

from .._core.handle import Handle, Tensor, dtype_of, this_thread
from .._core.layout import Layout, Shape, contiguous, layout_of
from .._core.recorder import Shift
from .._dtypes import INTEGERS, as_dtype
from .._errors import ArgumentError, BoundsError, DTypeError
from .conversion import as_operand, expose

_WHOLE = slice(None)
_PICKED, _PICKED_NEW = object(), object()  # where a tensor picks from an axis, or from a new one
_PLAIN_ITEMS = frozenset([int, slice, type(None), type(...)])  # surely not tensors


def select(layout: Layout, index: Any) -> tuple[Layout, int, list[Shift]]:
    """The layout of `view[index]`, the byte offset of its first element, and any shifts.

    For a float32 view of shape (4, 6), `[1, ::-2]` gives shape (3,) and strides (-8,), at an offset
    of 44. There are shifts only in a trace, for 0-d tensors whose values are not known yet.
    """
    shifts: list[Shift] = []
    if isinstance(index, str):
        return *_select_field(layout, index), shifts
    shape: Shape = ()
    strides: Shape = ()
    axis = offset = 0
    for item in _one_per_axis(layout, index if isinstance(index, tuple) else (index,)):
        if item is None:
            shape += (1,)
            strides += (0,)
            continue
        extent, stride = layout.shape[axis], layout.strides[axis]
        if type(item) is slice:
            if item is not _WHOLE:
                picked = _pick(item, extent)
                offset += picked.start * stride
                extent = len(picked)
                stride *= picked.step if extent > 1 else 1
            shape += (extent,)
            strides += (stride,)
        elif type(item) is not int and _is_read_at_run_time(item):
            shifts.append(Shift(as_operand(item), extent, stride))
        else:
            offset += _position(item, axis, extent) * stride
        axis += 1
    selected = layout_of(shape, strides, layout.dtype)
    return selected, offset if selected.size else 0, shifts


def element_offset(layout: Layout, index: tuple[Any, ...]) -> int | None:
    """In bytes, if the index is an int within range for each axis."""
    shape, offset = layout.shape, 0
    if len(index) != len(shape):
        return None
    for axis, item in enumerate(index):
        if type(item) is not int or not -shape[axis] <= item < shape[axis]:
            return None
        offset += item % shape[axis] * layout.strides[axis]
    return offset


def _is_tensor(item: Any) -> bool:
    """Whether it indexes by picking elements. As in PyTorch, a 0-d integer acts as an int."""
    if isinstance(item, Handle):
        return bool(item._layout.shape) or item._layout.dtype.kind == "b"
    if isinstance(item, (np.ndarray, np.generic)):
        return item.ndim > 0 or item.dtype.kind == "b"
    return getattr(item, "ndim", 0) > 0 or isinstance(item, (list, tuple, range, bool))


def _is_read_at_run_time(item: Any) -> bool:
    exposed = expose(item) if this_thread.recorder and hasattr(item, "ndim") else None
    return exposed is not None and dtype_of(exposed).kind in "iu"


def holds_tensors(index: Any) -> bool:
    for item in index if isinstance(index, tuple) else (index,):
        if type(item) not in _PLAIN_ITEMS and _is_tensor(item):
            return True
    return False


def _is_integer_tensor(x: Any) -> bool:
    """Whether it is a view or an ndarray of integers that an op can take as it is."""
    if type(x) is np.ndarray:
        return x.dtype in INTEGERS
    return isinstance(x, Handle) and x._layout.dtype in INTEGERS


def as_index_tensor(item: Any) -> Tensor:
    if _is_integer_tensor(item):  # the usual case, made quick
        return item
    tensor = as_operand(list(item) if isinstance(item, range) else item)
    if not tensor.size and isinstance(item, (list, tuple, range)):
        return tensor.astype(np.int64)
    if dtype_of(tensor).kind not in "iub":
        raise BoundsError(f"an index tensor holds integers or is a mask, not {tensor.dtype}")
    return tensor


def split_off_tensors(layout: Layout, index: Any) -> tuple[tuple[Any, ...], dict[int, Tensor]]:
    """Splits an index into a part that only moves strides, and the tensors that then pick.

    The first part has a whole slice in the place of each tensor. The tensors are keyed by the axis
    that each starts at once the first part has been applied. So `[0, :, rows]` gives `[0, :, :]`
    and `{1: rows}`. A mask covers as many axes as it has, and a 0-d one a new axis of size 1.
    """
    items: list[Any] = []
    picks: list[Tensor] = []
    for item in index if isinstance(index, tuple) else (index,):
        if type(item) in _PLAIN_ITEMS or not _is_tensor(item):
            items.append(item)
            continue
        tensor = as_index_tensor(item)
        covered = tensor.ndim if tensor.dtype.kind == "b" else 1
        picks.append(tensor if covered else tensor[None])
        items += [_PICKED] + [_WHOLE] * (covered - 1) if covered else [_PICKED_NEW]
    rest, tensors, axis = [], {}, 0
    for item in _one_per_axis(layout, tuple(items)):
        if item is _PICKED or item is _PICKED_NEW:
            tensors[axis], item = picks.pop(0), _WHOLE if item is _PICKED else None
        rest.append(item)
        axis += item is None or type(item) is slice
    return tuple(rest), tensors


def _one_per_axis(layout: Layout, items: tuple[Any, ...]) -> tuple[Any, ...]:
    """Fills in whole slices, for `...` or at the end. At rank 3, `[..., 0]` is `[:, :, 0]`."""
    dots, used = None, 0
    for place, item in enumerate(items):
        if item is Ellipsis:
            if dots is not None:
                raise BoundsError("an index may hold only one ...")
            dots = place
        elif item is not None and item is not _PICKED_NEW:
            used += 1
    missing = len(layout.shape) - used
    if missing < 0:
        raise BoundsError(f"{used} indices are too many for shape {layout.shape}")
    if dots is None:
        return items + (_WHOLE,) * missing
    return items[:dots] + (_WHOLE,) * missing + items[dots + 1 :]


def _pick(item: slice, extent: int) -> range:
    try:
        return range(extent)[item]
    except TypeError:
        raise BoundsError(f"the bounds of {item} are not integers") from None
    except ValueError:
        raise ArgumentError("a slice's step cannot be zero") from None


def _position(item: Any, axis: int, extent: int) -> int:
    try:
        is_integer = type(item) is int or isinstance(item, np.integer)  # `str` of a dtype is slow
        if not is_integer and "bool" in str(getattr(item, "dtype", "")):  # PyTorch's would be 1
            raise TypeError
        position = operator.index(item)
    except TypeError:
        raise BoundsError(f"cannot index with {type(item).__name__} {item!r:.60}") from None
    if not -extent <= position < extent:
        raise BoundsError(f"index {position} is out of range for axis {axis} of size {extent}")
    return position % extent


def _select_field(layout: Layout, name: str) -> tuple[Layout, int]:
    """One field of a structured dtype. A field that is itself an array adds its axes at the end."""
    fields = layout.dtype.fields
    if not fields or name not in fields:
        raise BoundsError(f"dtype {layout.dtype} has no field {name!r}")
    dtype, offset = fields[name][:2]
    if dtype != dtype.newbyteorder("="):  # NumPy calls a record native whatever its subarrays are
        raise DTypeError(f"field {name!r} is byte-swapped; convert the array to native order first")
    inner = contiguous(dtype.shape, as_dtype(dtype.base))
    selected = layout_of(layout.shape + inner.shape, layout.strides + inner.strides, inner.dtype)
    return selected, offset if selected.size else 0
