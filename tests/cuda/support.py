"""The emulator's controls, the choice of cuBLAS, and comparing the two kinds of device."""

import contextlib
import ctypes
import functools
import subprocess

import numpy as np
import pytest

import ndview as nd
from ndview._core.cuda.devices import open_blas, runtime

from ..support import FLOATS, bf16, f16, f32, f64, random_values

emulator = ctypes.CDLL(nd.library_path())
EMULATED = hasattr(emulator, "emulator_bytes_in_use")
needs_emulator = pytest.mark.skipif(not EMULATED, reason="needs the emulator")

# Errors allowed, as a fraction of the largest expected value. That is a rounding or two for a half
# type, and for the others what a long sum gathers when it is added in another order.
TOLERANCES = {f16: 2e-3, bf16: 2e-2, f32: 2e-5, f64: 1e-13}


@contextlib.contextmanager
def blas(enabled):
    gpu = runtime("tests")
    gpu.use_blas(b"")
    if enabled and not open_blas(gpu):
        pytest.skip("cuBLAS is not installed")
    try:
        yield
    finally:
        gpu.use_blas(b"")


@contextlib.contextmanager
def emulating(control, setting=True, normal=False):
    """Changes one of the emulator's controls, and leaves no work or error behind."""
    if not EMULATED:
        yield
        return
    change = getattr(emulator, f"emulator_{control}")
    nd.cuda.synchronize()
    change(setting)
    try:
        yield
    finally:
        with contextlib.suppress(nd.DeviceError):
            nd.cuda.synchronize()
        change(normal)


@functools.cache
def _symbols():
    listing = subprocess.check_output(["nm", "-C", "--defined-only", nd.library_path()], text=True)
    rows = (line.split(" ", 2) for line in listing.splitlines())
    return {str(int(address, 16)): name for address, _, name in rows}


@contextlib.contextmanager
def journal():
    """Gives a list that says, once the block ends, what the emulator was asked to do in it.

    Each entry is a kernel's name, "upload", "pageable_upload", "download", "cublas" or "graph".
    On a real GPU the list stays empty.
    """
    entries = []
    if not EMULATED:
        yield entries
        return
    emulator.emulator_keep_journal.restype = ctypes.c_char_p
    emulator.emulator_keep_journal(True)
    try:
        yield entries
    finally:
        lines = emulator.emulator_keep_journal(False).decode().split()
        entries += [_symbols().get(line, line) for line in lines]


def assert_took(entries, *paths):
    """Each of the texts is in some entry of a journal."""
    assert not EMULATED or not [x for x in paths if not any(x in entry for entry in entries)]


def needs_two_gpus():
    if nd.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")


def fetch(view):
    return view.to("cpu").numpy()


def assert_close(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if actual.dtype not in FLOATS:
        np.testing.assert_array_equal(actual, expected)
        return
    exact = expected.astype(f64)
    bound = TOLERANCES[actual.dtype] * np.abs(exact).max(initial=0, where=np.isfinite(exact))
    np.testing.assert_allclose(actual.astype(f64), exact, rtol=0, atol=bound)


class Maker:
    """Makes the same views on whichever device it is given."""

    def __init__(self, device, dtype=f32, kind=nd.LocalView):
        self.device, self.dtype, self.kind = device, dtype, kind
        self._rng = np.random.default_rng(0)

    def __call__(self, *shape, dtype=None):
        return self.of(random_values(self._rng, shape, dtype or self.dtype))

    def of(self, values):
        view = nd.asarray(values, device=self.device, copy=True)
        return view.share() if self.kind is nd.SharedView else view


def assert_same_on_both(program, dtype=f32, kind=nd.LocalView, device="cuda:0"):
    """Runs `program(new)` on a GPU and on the CPU, and compares the view or views that it gives.

    `new` is a Maker for the device, so both runs get the same inputs.
    """
    ours, theirs = (program(Maker(place, dtype, kind)) for place in (device, "cpu"))
    pairs = zip(ours, theirs, strict=True) if isinstance(ours, tuple) else [(ours, theirs)]
    for actual, expected in pairs:
        assert (actual.device, type(actual)) == (device, type(expected))
        assert_close(fetch(actual), expected.numpy())
