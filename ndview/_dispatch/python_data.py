"""Numbers and nested lists as ndarrays. NumPy converts them, under ndview's rules for dtypes."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from .._core.handle import Array, Handle
from .._core.layout import MAX_RANK
from .._dtypes import DType, bfloat16, float32, float64, int64, numpy_dtype
from .._errors import AllocationError, DTypeError, RangeError, ShapeError
from .._native.float_mode import in_default_float_mode
from .scalars import as_float_rounded_to_odd, warn_of_overflow

_EXACT_INTEGERS = 2**53  # a float64 holds every integer below this
_FEW_NUMBERS = 64  # up to this many, a Python loop is quicker than calling NumPy's functions
_BFLOAT16_OVERFLOW = (2 - 2**-8) * 2.0**127  # halfway from the greatest bfloat16 to 2**128


@in_default_float_mode
def from_python(obj: Any, dtype: DType) -> Array:
    """Nested sequences or a scalar as an ndarray. For bfloat16 it holds float64, to be cast."""
    if dtype.kind in "iu" and isinstance(obj, np.generic) and obj.dtype.kind in "iuf":
        obj = obj.item()  # NumPy checks the range only of Python's numbers
    array = _as_array(obj, float64 if dtype is bfloat16 else numpy_dtype(dtype))
    if dtype is bfloat16 or dtype == float32:
        _mend_large_numbers(obj, array)
    return array


@in_default_float_mode
def in_default_dtype(obj: Any, leaves: set[type | DType]) -> Array:
    """As `from_python`, in the dtype that the data suggests. `leaves` is its `leaf_types`.

    Python's ints make int64 and its floats float32. Anything that has a dtype keeps it.
    """
    array = _as_array(obj, int64 if leaves in ({int}, {int, bool}) else None)
    if array.dtype == float64 and all(isinstance(leaf, type) for leaf in leaves):
        array = array.astype(float32)
        if not leaves <= {float}:
            _mend_large_numbers(obj, array)
    return array


def _as_array(obj: Any, dtype: np.dtype[Any] | None) -> Array:
    try:
        array = _convert(obj, dtype)
    except MemoryError:
        raise AllocationError(f"cannot allocate a tensor for this {type(obj).__name__}") from None
    except OverflowError as error:
        raise RangeError(str(error)) from None
    except (TypeError, ValueError) as error:
        kind = ShapeError if "sequence" in str(error) else DTypeError
        raise kind(f"cannot make a tensor of {obj!r:.60}: {error}") from None
    if array.dtype.hasobject and hasattr(obj, "toarray"):
        raise DTypeError(
            f"a {type(obj).__name__} is sparse; pass its .toarray(), or leave the work to SciPy, "
            "as in view.numpy() @ matrix"
        )
    if array.dtype.hasobject:
        raise DTypeError(f"cannot make a tensor of {type(obj).__name__} {obj!r:.60}")
    return array


def _convert(obj: Any, dtype: np.dtype[Any] | None) -> Array:
    """`np.array`, for data that may hold 0-d views.

    NumPy reads such a view as a Python number, with `float()` or `int()`. That fails for bfloat16
    or a date, and NumPy turns whatever it raises, even a KeyboardInterrupt, into a ValueError.
    """
    try:
        return np.array(obj, dtype)
    except (TypeError, ValueError) as error:
        if error.__cause__ and not isinstance(error.__cause__, Exception):
            raise error.__cause__ from None
    return np.array(_with_arrays_for_views(obj), dtype)


def _with_arrays_for_views(obj: Any, depth: int = MAX_RANK) -> Any:
    if type(obj) in (list, tuple) and depth:
        return type(obj)(_with_arrays_for_views(item, depth - 1) for item in obj)
    return np.asarray(obj) if isinstance(obj, Handle) else obj


def _mend_large_numbers(obj: Any, array: Array) -> None:
    """Corrects `array`, which NumPy made from `obj` as float32, or as float64 for bfloat16.

    NumPy takes an integer through float64, so one above 2**53 would be rounded twice. And it warns
    when a number overflows float32, but cannot know of the later cast to bfloat16.
    """
    if array.size <= _FEW_NUMBERS and sum(map(abs, array.ravel().tolist())) < _EXACT_INTEGERS:
        return
    sizes = np.abs(array)
    large = np.flatnonzero((sizes >= _EXACT_INTEGERS) & (sizes < np.inf))
    if not large.size:
        return
    for place, number in zip(large, np.array(obj, object).flat[large], strict=True):
        if isinstance(number, numbers.Integral):
            array.flat[place] = as_float_rounded_to_odd(int(number))
    if array.dtype == float64 and sizes.flat[large].max() >= _BFLOAT16_OVERFLOW:
        warn_of_overflow()
