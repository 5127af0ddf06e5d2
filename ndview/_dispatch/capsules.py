"""DLPack's capsules and codes. The capsules are made and opened in C; see core/dlpack.c."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from .._dtypes import DType, bfloat16, bool_
from .._native import CData, address_of, ffi, lib

VERSION = 1, 0
CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13
READ_ONLY, COPIED = 1, 2

#: By code and bits.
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
    """They work on Python objects, so ctypes calls them: cffi would release the GIL."""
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
    """A capsule of a copy of `model`, legacy if its major version is 0. It keeps `owner` alive."""
    return _native_functions()[0](owner, address_of(model))


def take_contents(capsule: object) -> CData:
    """Marks a capsule as used. Its deleter is called when the result is collected."""
    contents = ffi.gc(ffi.new("ndv_dl_import *"), lib.ndv_dlpack_release)
    _native_functions()[1](capsule, address_of(contents))
    return contents
