"""Questions about dtypes and devices, and casts between them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._core.cuda.devices import as_device, device_count
from .._core.handle import Tensor, dtype_of
from .._core.layout import MAX_RANK
from .._dispatch.conversion import as_operand, is_tensor
from .._dispatch.execute import execute
from .._dispatch.scalars import as_scalar
from .._dtypes import (
    FLOATS,
    HALVES,
    INTEGERS,
    REALS,
    DType,
    DTypeLike,
    as_dtype,
    bfloat16,
    complex64,
    float32,
    int64,
    promoted,
    require_dtype,
)
from .._errors import ArgumentError, DTypeError
from .._expressions.floats import example_of
from .._ops.copy import plan_copy
from .._typing import of_one
from .._view.creation import asarray

#: The standard's names for kinds, and NumPy's letters for them.
_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


class FloatLimits(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        """NumPy's and PyTorch's name for `smallest_normal`."""
        return self.smallest_normal


class IntegerLimits(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_named_by(x: Any) -> DType:
    return dtype_of(as_operand(x)) if is_tensor(x) else as_dtype(x)


@of_one
def astype(x: Tensor, dtype: DTypeLike, *, copy: bool = True, device: str | None = None) -> Any:
    """A copy of x in another dtype. With `copy=False`, x itself if it has that dtype already.

    >>> nd.astype(nd.asarray([-1.5, 2.5]), nd.int32).tolist()
    [-1, 2]
    """
    x, dtype = as_operand(x), as_dtype(dtype)
    if copy or dtype != dtype_of(x):
        x = execute("astype", plan_copy, (x,), (dtype,))
    return x if device is None or device == x.device else asarray(x).to(device)


def result_type(*tensors_and_dtypes: Any) -> DType:
    """The dtype that an elementwise op gives for these tensors, dtypes and Python numbers.

    >>> nd.result_type(nd.zeros(2, nd.uint8), nd.int8, 1)
    dtype('int16')
    """
    if not tensors_and_dtypes:
        raise ArgumentError("result_type: needs at least one tensor or dtype")
    kinds = [
        type(x) if type(x) in (bool, int, float, complex) else _dtype_named_by(x)
        for x in map(example_of, tensors_and_dtypes)
    ]
    if any(x is complex or (not isinstance(x, type) and x.kind == "c") for x in kinds):
        examples = (x() if isinstance(x, type) else float32 if x is bfloat16 else x for x in kinds)
        return np.result_type(*examples)
    return promoted("result_type", kinds)


def can_cast(from_: Any, to: DTypeLike) -> bool:
    """Whether `to` is the dtype that it makes when it meets `from_`, a dtype or a tensor.

    >>> nd.can_cast(nd.uint8, nd.int16), nd.can_cast(nd.int16, nd.uint8)
    (True, False)
    """
    return bool(result_type(from_, to) == as_dtype(to))


def isdtype(dtype: DTypeLike, kind: Any) -> bool:
    """Whether a dtype is another, or of a kind such as "integral", or fits any in a tuple of those.

    >>> nd.isdtype(nd.bfloat16, "real floating"), nd.isdtype(nd.int8, (nd.uint8, "bool"))
    (True, False)
    """
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return bool(as_dtype(dtype) == as_dtype(kind))
    if kind not in _KINDS:
        raise ArgumentError(f"isdtype: a kind is one of {', '.join(_KINDS)}, not {kind!r:.60}")
    return as_dtype(dtype).kind in _KINDS[kind]


def finfo(type: Any) -> FloatLimits:
    """The limits of a float dtype, or of a tensor's.

    >>> nd.finfo(nd.bfloat16).eps
    0.0078125
    """
    dtype = _dtype_named_by(type)
    if dtype is bfloat16:
        greatest = (2 - 2.0**-7) * 2.0**127
        return FloatLimits(16, 2.0**-7, greatest, -greatest, 2.0**-126, dtype)
    if dtype.kind != "c":
        require_dtype("finfo", dtype, FLOATS)
    known = np.finfo(dtype)
    limits = map(as_scalar, [known.eps, known.max, known.min, known.smallest_normal])
    return FloatLimits._make([known.bits, *limits, known.dtype])


def iinfo(type: Any) -> IntegerLimits:
    """The limits of an integer dtype, or of a tensor's.

    >>> nd.iinfo(nd.int8).min
    -128
    """
    dtype = _dtype_named_by(type)
    if dtype not in INTEGERS:
        raise DTypeError(f"iinfo: takes an integer dtype, not {dtype}")
    known = np.iinfo(dtype)
    return IntegerLimits(known.bits, known.max, known.min, dtype)


class __array_namespace_info__:
    """The dtypes, devices and capabilities that ndview has, as the standard describes them.

    >>> nd.__array_namespace_info__().default_dtypes()["real floating"]
    dtype('float32')
    """

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> str:
        return "cpu"

    def devices(self) -> tuple[str, ...]:
        return "cpu", *(f"cuda:{number}" for number in range(device_count()))

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType]:
        as_device("default_dtypes", device)
        floats = {"real floating": float32, "complex floating": complex64}
        return {**floats, "integral": int64, "indexing": int64}

    def dtypes(self, *, device: str | None = None, kind: Any = None) -> dict[str, DType]:
        """The standard's own, which leave out the half types."""
        as_device("dtypes", device)
        ordered = sorted(REALS - HALVES, key=lambda x: (x.kind, x.itemsize))
        return {x.name: x for x in ordered if kind is None or isdtype(x, kind)}
