"""Pointers to C functions, as cffi, ctypes and Numba hold them."""

from __future__ import annotations

import sys
from typing import Any

from .._dtypes import DType, float32, float64, int32, int64
from .._errors import ArgumentError, DTypeError
from .._native import ffi, lib

_CFFI_DTYPES: dict[str, DType] = {
    "float": float32, "double": float64, "int": int32, "int32_t": int32,
    "long": int64, "long long": int64, "int64_t": int64,
}  # fmt: skip
_CTYPES_DTYPES: dict[object, DType] = {
    "f": float32, "d": float64, "i": int32, "l": int64, "q": int64,
}  # fmt: skip


def c_address(op: str, f: Any, dtype: DType, arity: int) -> int | None:
    """The address of a C function, once its signature is checked. None for anything else."""
    ctypes = sys.modules.get("ctypes")
    if hasattr(f, "address") and hasattr(f, "ctypes"):  # Numba
        f = f.ctypes
    if isinstance(f, ffi.CData) and ffi.typeof(f).kind == "function":
        kinds = ffi.typeof(f)
        signature = [_CFFI_DTYPES.get(x.cname) for x in (kinds.result, *kinds.args)]
        signature += [None] * kinds.ellipsis  # so that a variadic function is refused
        address = int(ffi.cast("intptr_t", f))
    elif ctypes and isinstance(f, ctypes._CFuncPtr):
        if f._flags_ & ctypes._FUNCFLAG_PYTHONAPI:  # it needs the GIL, so Python must call it
            return None
        signature = [
            _CTYPES_DTYPES.get(getattr(x, "_type_", None)) for x in (f.restype, *(f.argtypes or ()))
        ]
        address = ctypes.cast(f, ctypes.c_void_p).value or 0
    else:
        return None

    if arity > lib.NDV_MAX_CALL_ARGUMENTS:
        raise ArgumentError(f"{op}: a C function takes at most {lib.NDV_MAX_CALL_ARGUMENTS} inputs")
    if len(signature) != arity + 1 or any(x is None or x != dtype for x in signature):
        raise DTypeError(
            f"{op}: the C function must be declared to take {arity} of {dtype} and to return one"
        )
    return address
