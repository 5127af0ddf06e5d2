"""Functions that make views."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._core.cuda.devices import as_device
from .._core.handle import Array, new_handle, this_thread
from .._core.layout import ShapeLike, as_ints, contiguous
from .._dispatch import importing
from .._dispatch.conversion import imported_handle
from .._dispatch.python_data import from_python
from .._dtypes import DType, DTypeLike, as_dtype, float32, int64, numpy_dtype
from .._errors import AllocationError, ArgumentError, DTypeError, Error
from .._native.float_mode import in_default_float_mode
from .._ops.copy import assign
from .views import LocalView, View, as_view


def asarray(
    obj: Any, dtype: DTypeLike = None, *, device: str | None = None, copy: bool | None = None
) -> View:
    """A view of an ndarray, a buffer or a DLPack tensor, or a new one from nested lists.

    It copies only if it must; `copy=True` always does, and `copy=False` raises instead. A view that
    needs no change is returned as it is. Python floats make float32, and Python ints int64.

    >>> array = np.zeros(2, np.float32)
    >>> nd.asarray(array)[0] = 7
    >>> array.tolist()
    [7.0, 0.0]
    """
    return as_view("asarray", obj, None if dtype is None else as_dtype(dtype), copy, device)


def from_dlpack(obj: Any, *, device: str | None = None, copy: bool | None = None) -> View:
    """A view of the memory of any object that has `__dlpack__`.

    >>> nd.from_dlpack(np.arange(3)).tolist()
    [0, 1, 2]
    """
    if not hasattr(obj, "__dlpack__"):
        raise DTypeError(f"from_dlpack: {type(obj).__name__} has no __dlpack__ method")
    must_share = copy is not None and not copy
    view = obj if isinstance(obj, View) else imported_handle(importing.from_dlpack(obj, must_share))
    return as_view("from_dlpack", view, None, copy, device)


def _new(
    op: str, shape: ShapeLike, dtype: DTypeLike, device: str, zeroed: bool = False
) -> LocalView:
    layout = contiguous(as_ints(op, shape), as_dtype(float32 if dtype is None else dtype))
    return new_handle(LocalView, layout, zeroed, as_device(op, device))


def empty(shape: ShapeLike, dtype: DTypeLike = float32, *, device: str = "cpu") -> LocalView:
    """A contiguous view whose elements are not set.

    >>> nd.empty((2, 3)).strides
    (12, 4)
    """
    return _new("empty", shape, dtype, device)


def zeros(shape: ShapeLike, dtype: DTypeLike = float32, *, device: str = "cpu") -> LocalView:
    """A contiguous view of zeros.

    >>> nd.zeros(2, nd.int32).tolist()
    [0, 0]
    """
    return _new("zeros", shape, dtype, device, zeroed=True)


def ones(shape: ShapeLike, dtype: DTypeLike = float32, *, device: str = "cpu") -> LocalView:
    """A contiguous view of ones.

    >>> nd.ones(2).tolist()
    [1.0, 1.0]
    """
    view = _new("ones", shape, dtype, device)
    assign("ones", view, True if view.dtype.kind == "b" else 1)
    return view


def full(
    shape: ShapeLike, fill_value: Any, dtype: DTypeLike = None, *, device: str = "cpu"
) -> LocalView:
    """A contiguous view filled with a value, whose own dtype is the default.

    >>> nd.full(2, 0.5)
    LocalView([0.5, 0.5], shape=(2,), dtype=float32)
    """
    value = asarray(fill_value, dtype, device=device)
    view = _new("full", shape, value.dtype, device)
    assign("full", view, value)
    return view


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike = None,
    *,
    device: str = "cpu",
) -> View:
    """Evenly spaced values in [start, stop): int64 if the arguments are ints, else float32.

    >>> nd.arange(1, 7, 2).tolist()
    [1, 3, 5]
    """
    bounds = [*map(_as_bound, (0, start, step) if stop is None else (start, stop, step))]
    are_ints = all(isinstance(x, int) for x in bounds)
    dtype = as_dtype((int64 if are_ints else float32) if dtype is None else dtype)
    try:
        values = _integer_range(range(*bounds), dtype) if are_ints else _real_range(bounds, dtype)
    except Error:
        raise
    except MemoryError:
        count = math.ceil((bounds[1] - bounds[0]) / bounds[2])
        raise AllocationError(f"cannot allocate {count * dtype.itemsize:,} bytes") from None
    except (TypeError, ValueError, ZeroDivisionError, OverflowError) as error:
        described = "from {!r} to {!r} by {!r}".format(*bounds)
        raise ArgumentError(f"arange: no range {described}: {error}") from None
    return asarray(values, dtype, device=device, copy=True if this_thread.recorder else None)


def _as_bound(x: Any) -> Any:
    """A bound as a Python number. NumPy's own integers would wrap as the range is measured."""
    is_integer = isinstance(x, (np.generic, np.ndarray)) and x.dtype.kind in "iu"
    return x.item() if isinstance(x, View) or (is_integer and x.size == 1) else x


def _require_ends_fit(values: range | Array, dtype: DType) -> None:
    if dtype.kind in "iu" and len(values):
        from_python([int(values[0]), int(values[-1])], dtype)


@in_default_float_mode
def _real_range(bounds: list[Any], dtype: DType) -> Array:
    values: Array = np.arange(*bounds)
    _require_ends_fit(values, dtype)
    return values


@in_default_float_mode
def _integer_range(values: range, dtype: DType) -> Array:
    """Exactly the values of Python's range.

    NumPy finds a range's length by dividing floats, which is exact only if `stop` is a whole number
    of steps from `start`. So `stop` is moved there.
    """
    _require_ends_fit(values, dtype)
    contiguous((len(values),), dtype)  # raises if no memory could hold them
    start = values.start if values else 0
    stop = start + len(values) * values.step
    exact = numpy_dtype(dtype) if dtype.kind in "iu" else None
    return np.arange(start, stop, values.step, dtype=exact)
