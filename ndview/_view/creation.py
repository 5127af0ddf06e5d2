"""Functions that make views."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._core.cuda.devices import as_device, device_name
from .._core.handle import Array, Tensor, device_of, dtype_of, new_handle, this_thread
from .._core.layout import ShapeLike, as_int, as_ints, contiguous
from .._dispatch import importing
from .._dispatch.conversion import as_operand, imported_handle
from .._dispatch.kinds import kind_of_result
from .._dispatch.python_data import from_python
from .._dtypes import DType, DTypeLike, as_dtype, float32, int64, numpy_dtype
from .._errors import AllocationError, ArgumentError, DTypeError, Error
from .._native.float_mode import in_default_float_mode
from .._ops.copy import assign
from .._typing import of_one
from .converting import as_view
from .views import LocalView, SharedView, View


def asarray(
    obj: Any, dtype: DTypeLike = None, *, device: str | None = None, copy: bool | None = None
) -> View:
    """A view of an ndarray, a buffer or a DLPack tensor, or a new one from nested lists.

    It copies only if it must; `copy=True` always does, and `copy=False` raises instead. A view that
    needs no change is returned as it is. Python floats make float32, and Python ints int64.

    It must copy for another dtype or device, and for byte-swapped data. A masked array is refused,
    since its mask would be lost. A number is rounded once to a float dtype, with NumPy's warning if
    that makes it infinite.

    An object that hands over only copies, as a Dask array does, is refused under `copy=False`, and
    as any op's `out`.

    >>> array = np.zeros(2, np.float32)
    >>> nd.asarray(array)[0] = 7
    >>> array.tolist()
    [7.0, 0.0]
    """
    return as_view("asarray", obj, None if dtype is None else as_dtype(dtype), copy, device)


def from_dlpack(obj: Any, *, device: str | None = None, copy: bool | None = None) -> View:
    """A view of the memory of any object that has `__dlpack__`.

    A legacy capsule, from before DLPack 1.0, cannot say whether its memory may be written, so its
    view is read-only. A tensor that is not plain memory is refused: one that requires a gradient,
    is sparse, quantised or lazily conjugated, or holds 8-bit floats.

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


def _like(
    op: str, x: Tensor, dtype: DTypeLike, device: str | None, fill: Any = None, zeroed: bool = False
) -> Any:
    """A new tensor of the kind that an op on x would give, which holds `fill` if that is given."""
    x = as_operand(x)
    if isinstance(x, View):
        x._check_thread(op)
    dtype = dtype_of(x) if dtype is None else dtype
    view = _new(op, x.shape, dtype, device_name(device_of(x)) if device is None else device, zeroed)
    if fill is not None:
        assign(op, view, asarray(fill, view.dtype, device=view.device))
    kind = LocalView if this_thread.recorder else kind_of_result([x])
    if kind is None and view.device == "cpu":
        return view.numpy()
    return view.share() if kind is SharedView else view


@of_one
def empty_like(x: Tensor, dtype: DTypeLike = None, *, device: str | None = None) -> Any:
    """A contiguous tensor of x's shape, dtype, device and kind, whose elements are not set.

    >>> nd.empty_like(nd.zeros((2, 3)).T).strides
    (8, 4)
    """
    return _like("empty_like", x, dtype, device)


@of_one
def zeros_like(x: Tensor, dtype: DTypeLike = None, *, device: str | None = None) -> Any:
    """Zeros of x's shape, dtype, device and kind.

    >>> nd.zeros_like(nd.arange(2).share())
    SharedView([0, 0], shape=(2,), dtype=int64)
    """
    return _like("zeros_like", x, dtype, device, zeroed=True)


@of_one
def ones_like(x: Tensor, dtype: DTypeLike = None, *, device: str | None = None) -> Any:
    """Ones of x's shape, dtype, device and kind.

    >>> nd.ones_like(np.arange(2), nd.float32)
    array([1., 1.], dtype=float32)
    """
    return _like("ones_like", x, dtype, device, 1)


@of_one
def full_like(
    x: Tensor, fill_value: Any, dtype: DTypeLike = None, *, device: str | None = None
) -> Any:
    """A tensor of x's shape, dtype, device and kind, filled with a value as `full` would be.

    >>> nd.full_like(nd.zeros(2), 7).tolist()
    [7.0, 7.0]
    """
    if fill_value is None:
        raise DTypeError("full_like: cannot fill with None")
    return _like("full_like", x, dtype, device, fill_value)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    k: int = 0,
    dtype: DTypeLike = float32,
    *,
    device: str = "cpu",
) -> LocalView:
    """A matrix of zeros, with ones on the diagonal that lies `k` places above the main one.

    >>> nd.eye(2, 3, k=1).tolist()
    [[0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
    """
    k = as_int("eye", k, "k")
    matrix = _new("eye", (n_rows, n_rows if n_cols is None else n_cols), dtype, device, zeroed=True)
    corner = matrix[max(-k, 0) :, max(k, 0) :]  # whose main diagonal is the one to set
    diagonal = corner.as_strided(min(corner.shape), sum(corner._layout.strides))
    assign("eye", diagonal, True if matrix.dtype.kind == "b" else 1)
    return matrix


def linspace(
    start: float,
    stop: float,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike = float32,
    device: str = "cpu",
) -> View:
    """`num` evenly spaced values from `start` to `stop`, which is left out unless `endpoint`.

    They are worked out in float64 and rounded once; for an integer dtype, downwards.

    >>> nd.linspace(0, 1, 5).tolist()
    [0.0, 0.25, 0.5, 0.75, 1.0]
    """
    count, dtype = as_int("linspace", num, "num"), as_dtype(float32 if dtype is None else dtype)
    if not isinstance(endpoint, (int, np.bool_)):
        raise ArgumentError(f"linspace: endpoint must be a bool, not {endpoint!r:.60}")
    try:
        values = _spaced(float(start), float(stop), count, bool(endpoint), dtype)
    except Error:
        raise
    except MemoryError:
        raise AllocationError(f"cannot allocate {count * dtype.itemsize:,} bytes") from None
    except (TypeError, ValueError, OverflowError) as error:
        described = f"{count} values from {start!r:.60} to {stop!r:.60}"
        raise ArgumentError(f"linspace: cannot space {described}: {error}") from None
    return asarray(values, dtype, device=device, copy=True if this_thread.recorder else None)


@in_default_float_mode
def _spaced(start: float, stop: float, count: int, endpoint: bool, dtype: DType) -> Array:
    values: Array = np.linspace(start, stop, count, endpoint)
    if dtype.kind in "iu":
        values = np.floor(values)
    _require_ends_fit(values, dtype)
    return values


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
