"""The gpu_ entry points of ndview.h, through raw cffi. Views only supply the memory."""

import numpy as np
import pytest

import ndview as nd

from ..ffi.conftest import ffi, lib  # noqa: F401
from ..support import bf16, f16, f32, f64
from .support import Maker, assert_close, fetch

SUFFIXES = {"f32": f32, "f64": f64, "f16": f16, "bf16": bf16}


@pytest.fixture
def call(ffi, lib):  # noqa: F811
    """Calls a function on the views' device, and waits. A view becomes a pointer and strides."""

    def spread(x):
        if not isinstance(x, nd.View):
            return [ffi.NULL if x is None else x]
        return [ffi.cast("void *", x._pointer), *x.strides]

    def call(name, *arguments, shift=0):
        flat = [part for x in arguments for part in spread(x)]
        flat[0] = ffi.cast("void *", ffi.cast("char *", flat[0]) + shift)
        if name.startswith("rope"):
            del flat[12:14]  # sin and cos share their strides
        name = name.replace("_", "_strided_")
        if arguments[0].device == "cpu":
            return getattr(lib, f"cpu_{name}")(*flat)
        stream = nd.cuda.Stream()
        nd.cuda.synchronize()
        status = getattr(lib, f"gpu_{name}")(*flat, ffi.cast("void *", stream.handle))
        stream.synchronize()
        return status

    return call


def rope(new, out, positions=(4, 0, 2, 1, 3)):
    sin, cos = (new(5, 3, dtype=f64 if new.dtype == f64 else f32) for _ in range(2))
    return new(1, 5, 6), out[None], new.of(positions)[:, None], sin, cos, 1, 5, 6, 5, None, 1, 1


ARGUMENTS = {
    "matmul": lambda new, out: (new(7, 5).T, new(7, 12)[:, ::-2], out, 5, 6, 7),
    "softmax": lambda new, out: (new(6, 5).T, out, 5, 6),
    "add": lambda new, out: (new(5, 6)[::-1], new(6).broadcast_to((5, 6)), out, 5, 6),
    "copy": lambda new, out: (new(6, 5).T, out, 5, 6),
    "rope": rope,
}


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("op", ARGUMENTS)
def test_both_devices_agree(call, op, suffix):
    results = []
    for device in ("cuda", "cpu"):
        new = Maker(device, SUFFIXES[suffix])
        results.append(whole := new(11, 8))
        assert call(f"{op}_{suffix}", *ARGUMENTS[op](new, whole[1::2, 1:7])) == 0
    assert_close(*map(fetch, results))


@pytest.mark.parametrize("op", ARGUMENTS)
def test_a_misaligned_operand_is_refused(call, ffi, lib, op):  # noqa: F811
    whole = nd.zeros(99, device="cuda")
    for strides, shift in [((24, 4), 2), ((26, 4), 0)]:
        arguments = ARGUMENTS[op](Maker("cuda"), whole.as_strided((5, 6), strides))
        assert call(f"{op}_f32", *arguments, shift=shift) == lib.NDV_ERROR_ARGUMENT
        assert b"misaligned" in ffi.string(lib.ndv_last_error())
    assert not fetch(whole).any()


def test_a_bad_position_gives_nan(call):
    out = nd.zeros((5, 6), device="cuda")
    with pytest.raises(nd.BoundsError):  # from Python's wait, after the call has succeeded
        call("rope_f32", *rope(Maker("cuda"), out, (0, 1, 5, 3, -1)))
    assert (np.isnan(fetch(out)).T == [False, False, True, False, True]).all()
