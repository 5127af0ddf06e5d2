"""The emulator's controls, and the choice of cuBLAS."""

import contextlib
import ctypes

import pytest

import ndview as nd
from ndview._cuda.devices import _choose_blas, runtime
from ndview._native import check, ffi

emulator = ctypes.CDLL(nd.library_path())
EMULATED = hasattr(emulator, "emulator_bytes_in_use")
needs_emulator = pytest.mark.skipif(not EMULATED, reason="needs the emulator")


@contextlib.contextmanager
def blas(enabled):
    """The emulator's library is also its cuBLAS."""
    gpu = runtime("tests")
    if not enabled or EMULATED:
        check(gpu.use_blas(nd.library_path().encode() if enabled else b""), "tests")
    elif gpu.use_blas(ffi.NULL):
        _choose_blas.__wrapped__(gpu)
    try:
        yield
    finally:
        gpu.use_blas(b"")
