"""The functions of ndview.h that take views: the CPU's tests again, and what only a GPU has."""

import numpy as np
import pytest

import ndview as nd

from ..ffi.caller import Caller, bits_of
from ..ffi.conftest import ffi, lib  # noqa: F401
from ..ffi.test_ops import *  # noqa: F403
from .support import emulator, needs_emulator


@pytest.fixture
def c(ffi, lib):  # noqa: F811
    return Caller(ffi, lib, "cuda")


def test_a_view_on_the_wrong_device_is_refused(c):
    here, there = c.new(2, 32), nd.ones((2, 32))
    c.assert_refuses("DEVICE", "b is on the CPU, but out is on a GPU", "add", here, here, there)
    c.assert_refuses("DEVICE", "x is on a GPU, but out is on the CPU", "copy", there, here)
    c.assert_refuses("DEVICE", "the weight", "weight_unpack", there, c.weight(nd.pack(there)), None)


def test_a_bad_index_on_the_device_gives_zeros(c):
    out = c.new(2, 3)
    with pytest.raises(nd.BoundsError):  # from Python's wait, after the call has succeeded
        c("gather", out, c.of(np.ones((4, 3), np.float32)), [c.of([4, 0])], 1)
    assert bits_of(out).tolist() == [[0, 0, 0], [1, 1, 1]]


def test_synchronize_reports_a_bad_index_once(c):
    views = c.new(2), c.of(np.ones(4, np.float32)), c.of([4, 0])
    out, x, index = map(c.convert, views)
    stream = nd.cuda.Stream()
    handle = c.ffi.cast("void *", stream.handle)
    nd.cuda.synchronize()
    assert c.lib.ndv_gather(out, x, index, 1, handle) == c.lib.NDV_OK
    assert c.lib.ndv_synchronize(handle) == c.lib.NDV_ERROR_BOUNDS
    assert b"of 4, outside -4 to 3" in c.ffi.string(c.lib.ndv_last_error())
    assert c.lib.ndv_synchronize(handle) == c.lib.NDV_OK


@needs_emulator
def test_a_weight_may_be_freed_while_its_product_is_queued(c):
    matrix, made, stream = nd.ones((2, 32)), c.ffi.new("ndv_weight **"), nd.cuda.Stream()
    x, out = c.of(np.ones(32, np.float32)), c.new(2)
    nd.cuda.synchronize()
    before = emulator.emulator_bytes_in_use()
    assert c.lib.ndv_weight_pack(made, c.convert(matrix), 0, c.lib.NDV_CUDA) == c.lib.NDV_OK
    assert c.lib.ndv_weight_to_bytes(bytes(256), 256, made[0]) == c.lib.NDV_ERROR_DEVICE
    arguments = c.convert(out), c.convert(x), made[0], c.ffi.NULL
    assert c.lib.ndv_linear(*arguments, c.ffi.cast("void *", stream.handle)) == c.lib.NDV_OK
    c.lib.ndv_weight_free(made[0])
    nd.cuda.synchronize()
    assert emulator.emulator_bytes_in_use() == before and bits_of(out).tolist() == [32, 32]
