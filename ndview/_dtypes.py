"""Element types: NumPy's own dtype objects, plus bfloat16, which NumPy lacks."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable
from typing import Any, TypeAlias, Union

import numpy as np

from ._errors import DTypeError
from ._native import lib


class BFloat16:
    """The dtype of brain floats. It equals ml_dtypes' bfloat16, but does not need that package.

    >>> nd.asarray(3.14159, nd.bfloat16).item()
    3.140625
    """

    name = "bfloat16"
    kind = "f"
    itemsize = 2
    hasobject = False
    fields = None

    @property
    def dtype(self) -> np.dtype[Any]:
        # NumPy takes any object with this attribute as a dtype, and reads it whenever it compares
        # one of its own dtypes with ours. That must not import ml_dtypes, which is slow.
        if "ml_dtypes" not in sys.modules:
            raise AttributeError("NumPy has no bfloat16 until ml_dtypes is imported")
        return numpy_dtype(self)

    def __eq__(self, other: object) -> bool:
        return other is self or _names_bfloat16(other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name  # it pickles as ndview._dtypes.bfloat16, so that name must stay


DType: TypeAlias = Union["np.dtype[Any]", BFloat16]
DTypeLike: TypeAlias = Any

bfloat16 = BFloat16()
float16: np.dtype[np.float16] = np.dtype(np.float16)
float32: np.dtype[np.float32] = np.dtype(np.float32)
float64: np.dtype[np.float64] = np.dtype(np.float64)
int8: np.dtype[np.int8] = np.dtype(np.int8)
int16: np.dtype[np.int16] = np.dtype(np.int16)
int32: np.dtype[np.int32] = np.dtype(np.int32)
int64: np.dtype[np.int64] = np.dtype(np.int64)
uint8: np.dtype[np.uint8] = np.dtype(np.uint8)
uint16: np.dtype[np.uint16] = np.dtype(np.uint16)
uint32: np.dtype[np.uint32] = np.dtype(np.uint32)
uint64: np.dtype[np.uint64] = np.dtype(np.uint64)
bool_: np.dtype[np.bool_] = np.dtype(np.bool_)
complex64: np.dtype[np.complex64] = np.dtype(np.complex64)
complex128: np.dtype[np.complex128] = np.dtype(np.complex128)

HALVES: frozenset[DType] = frozenset({float16, bfloat16})
FLOATS: frozenset[DType] = HALVES | {float32, float64}
INTEGERS: frozenset[DType] = frozenset({int8, int16, int32, int64, uint8, uint16, uint32, uint64})
NUMBERS: frozenset[DType] = FLOATS | {int32, int64}
REALS: frozenset[DType] = FLOATS | INTEGERS | {bool_}

_CODES: dict[DType, int] = {dtype: getattr(lib, f"NDV_{dtype.name.upper()}") for dtype in REALS}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}


def _names_bfloat16(spec: object) -> bool:
    if isinstance(spec, np.dtype):
        spec = spec.type
    return (spec if isinstance(spec, str) else getattr(spec, "__name__", None)) == "bfloat16"


def as_dtype(spec: DTypeLike) -> DType:
    """The dtype that `spec` names, in this machine's byte order."""
    if bfloat16 == spec:
        return bfloat16
    try:
        dtype: np.dtype[Any] = np.dtype(spec)
    except (TypeError, ValueError):
        raise DTypeError(f"{spec!r} is not a dtype") from None
    if dtype.hasobject or dtype.itemsize == 0 or dtype.subdtype:
        raise DTypeError(f"a view holds fixed-size values, which dtype {dtype} does not describe")
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    """The dtype as NumPy knows it. For bfloat16, that is ml_dtypes' type."""
    if not isinstance(dtype, BFloat16):
        return dtype
    try:
        import ml_dtypes
    except ImportError:
        raise DTypeError(
            "NumPy has no bfloat16: install ml_dtypes, or use .astype(ndview.float32) first"
        ) from None
    found: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return found


def native_code(dtype: DType) -> int:
    """The library's number for a dtype. Any that it does not know is opaque, and only copied."""
    return _CODES.get(dtype, lib.NDV_OPAQUE)


def dtype_of_code(code: int) -> DType:
    return _DTYPES[code]


def is_castable(dtype: DType) -> bool:
    return dtype in _CODES


def arithmetic_dtype(dtype: DType) -> np.dtype[Any]:
    """The dtype that an op computes in: float32 for the half types, and int32 for bool."""
    return float32 if dtype in HALVES else int32 if dtype == bool_ else numpy_dtype(dtype)


def require_dtype(op: str, dtype: DType, allowed: frozenset[DType]) -> None:
    if dtype not in allowed:
        names = ", ".join(sorted(map(str, allowed)))
        raise DTypeError(f"{op}: takes {names}, not {dtype}; convert with .astype()")


def common_dtype(op: str, dtypes: list[DType], *, widen_halves: bool = False) -> DType:
    """The one dtype of all the operands. With `widen_halves`, float32 may meet half types."""
    distinct = set(dtypes)
    if widen_halves and float32 in distinct:
        distinct -= HALVES
    if len(distinct) > 1:
        names = " and ".join(map(str, dict.fromkeys(dtypes)))
        raise DTypeError(f"{op}: dtypes {names} do not mix; convert one with .astype()")
    return distinct.pop()


def promoted(op: str, kinds: Iterable[DType | type]) -> DType:
    """NumPy's dtype for a mixture of operands: the dtypes of tensors, and the types of scalars.

    A scalar is weak. It takes the tensors' dtype, unless that is of a lower kind: a float beside
    integers gives float64, and an int beside masks int64. Floats alone give float32.
    """
    kinds = list(kinds)
    scalars = {x for x in kinds if isinstance(x, type)}
    dtypes = dict.fromkeys(x for x in kinds if not isinstance(x, type))
    if not dtypes:
        return float32 if float in scalars else int64 if int in scalars else bool_
    if not REALS.issuperset(dtypes):
        return common_dtype(op, list(dtypes))
    # Floats first, as in NumPy: float16 holds int8 and uint8, but not the int16 that they make.
    dtype = functools.reduce(_promoted_pair, sorted(dtypes, key=lambda x: x.kind != "f"))
    if float in scalars and dtype.kind != "f":
        return float64
    return int64 if int in scalars and dtype == bool_ else dtype


def _promoted_pair(a: DType, b: DType) -> DType:
    if a is not bfloat16 and b is not bfloat16:
        return np.promote_types(a, b)
    if float16 in (a, b):
        return float32
    # bfloat16 holds the same integer dtypes as float16 does.
    dtype = np.promote_types(float16, b if a is bfloat16 else a)
    return bfloat16 if dtype == float16 else dtype
