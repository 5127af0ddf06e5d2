"""Turns the C headers into a module of cffi declarations, which imports far faster than they parse.

setup.py runs this file by path, so it imports nothing from the package.
"""

import os
import re

_HERE = os.path.dirname(os.path.abspath(__file__))
INCLUDE = os.path.join(os.path.dirname(_HERE), "include")
HEADERS = ("ndview.h", "ndview_private.h", "ndview_ops.h")


def read_header(path: str) -> str:
    """The declarations of a header, without what only a preprocessor understands."""
    with open(path, encoding="utf-8") as file:
        text = file.read()
    return re.sub(r"#ifdef __cplusplus.*?#endif|^#[^\n]*|\bNDV_API\b", "", text, flags=re.S | re.M)


def write_declarations(folder: str = _HERE) -> None:
    import cffi

    ffi = cffi.FFI()
    for header in HEADERS:
        ffi.cdef(read_header(os.path.join(INCLUDE, header)))
    ffi.set_source("_declarations", None)
    ffi.compile(tmpdir=folder, verbose=False)
