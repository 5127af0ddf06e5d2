"""DLPack's capsules and codes. The capsules are made and opened in C; see core/dlpack.c."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from .._dtypes import DType, bfloat16, bool_
from .._native import CData, address_of, ffi, lib

# The numbers are those of dlpack.h.
VERSION = 1, 0
CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13  # device types
READ_ONLY, COPIED = 1, 2  # flags

#: By DLPack's type code and number of bits.
DTYPES: dict[tuple[int, int], DType] = {
    (code, 8 * size): np.dtype(f"{kind}{size}")
    for code, kind, sizes in [
        (0, "i", (1, 2, 4, 8)),
        (1, "u", (1, 2, 4, 8)),
        (2, "f", (2, 4, 8)),
        (5, "c", (8, 16)),
    ]
    for size in sizes
}
DTYPES |= {(4, 16): bfloat16, (6, 8): bool_}
CODES = {dtype: code for code, dtype in DTYPES.items()}


@functools.cache
def _native_functions() -> tuple[Any, Any]:
    """The C functions that make a capsule and that open one.

    The library does not link to Python, so it is first given the few functions of Python's C API
    that it needs. Those need the GIL, which cffi would release, so ctypes makes the calls.
    """
    import ctypes

    python = ffi.new("ndv_python *")
    for name, field in ffi.typeof("ndv_python").fields:
        function = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p)
        setattr(python, name, ffi.cast(field.type, function.value))
    lib.ndv_dlpack_start(python)

    def holding_the_gil(name: str, result: Any) -> Any:
        prototype = ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_void_p)
        return prototype(address_of(getattr(lib, name)))

    return (
        holding_the_gil("ndv_dlpack_capsule", ctypes.py_object),
        holding_the_gil("ndv_dlpack_take", None),
    )


def make_capsule(owner: object, model: CData) -> object:
    """A capsule that holds a copy of the description `model`, and keeps `owner` alive.

    A major version of 0 asks for the legacy form, from before DLPack 1.0.
    """
    return _native_functions()[0](owner, address_of(model))


def take_contents(capsule: object) -> CData:
    """Opens a capsule, and marks it as used. Its deleter is called when the result is freed."""
    contents = ffi.gc(ffi.new("ndv_dl_import *"), lib.ndv_dlpack_release)
    _native_functions()[1](capsule, address_of(contents))
    return contents
