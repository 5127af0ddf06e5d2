"""These tests use the library as a C programmer would, without the handles."""

import os

import cffi
import pytest

import ndview as nd
from ndview._native.declare import HEADERS, read_header

from .caller import Caller


@pytest.fixture(scope="session")
def ffi():
    ffi = cffi.FFI()
    for header in HEADERS:
        ffi.cdef(read_header(os.path.join(nd.get_include(), header)))
    return ffi


@pytest.fixture(scope="session")
def lib(ffi):
    return ffi.dlopen(nd.library_path())


@pytest.fixture
def strided(ffi):
    """An ndarray as the pointer and strides that the flat entry points take."""
    return lambda x: (ffi.cast("void *", x.ctypes.data), *x.strides)


@pytest.fixture
def c(ffi, lib):
    return Caller(ffi, lib, "cpu")
