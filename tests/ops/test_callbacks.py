import ctypes
import itertools
import math

import cffi
import numpy as np
import pytest

import ndview as nd

from ..support import f32, f64

# A C function's address means nothing in another process.
pytestmark = pytest.mark.usefixtures("no_twin")


def test_a_python_function_is_called_in_row_major_order(handle):
    ticks = itertools.count()
    x = handle(np.arange(6).reshape(3, 2)).T
    result = nd.elementwise(lambda a, b, c: 100 * next(ticks) + a + b + c, x, [10, 20, 30], 1)
    assert type(result) is type(x)
    assert result.tolist() == [[11, 123, 235], [312, 424, 536]]


def test_structured_dtypes_both_ways():
    point = np.dtype([("x", "f4"), ("y", "i2")])
    points = nd.elementwise(lambda n: (n / 2, -n), np.arange(3), dtype=point)
    assert nd.elementwise(lambda p: p["x"] * p["y"], points, dtype=f64).tolist() == [0, -0.5, -2]


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda n: 1 // (4999 - n), ZeroDivisionError),
        (math.sqrt, nd.DTypeError),
        (print, nd.DTypeError),
    ],
)
def test_a_failure_leaves_out_unchanged(handle, function, error):
    x = handle(np.arange(5000))
    with pytest.raises(error):
        nd.elementwise(function, x, out=x)
    assert x.tolist() == list(range(5000))


def test_a_large_input_warns():
    with pytest.warns(RuntimeWarning, match="fuse"):
        assert nd.elementwise(abs, nd.full(100_000, -1)).sum().item() == 100_000


@pytest.mark.cpu_only
def test_c_functions():
    ffi = cffi.FFI()
    ffi.cdef("float hypotf(float, float);")
    libm = ffi.dlopen("libm.so.6")
    assert nd.elementwise(libm.hypotf, nd.asarray([[3.0], [0.0]]), 4).tolist() == [[5], [4]]

    fma = ctypes.CDLL("libm.so.6").fma
    x = np.arange(3.0)
    with pytest.raises(nd.DTypeError, match="declared"):
        nd.elementwise(fma, x, x, x)
    fma.argtypes, fma.restype = [ctypes.c_double] * 3, ctypes.c_double
    assert nd.elementwise(fma, x, x, x[::-1], out=x).tolist() == [2, 2, 4]
    for wrong in [(libm.hypotf, x, x), (fma, x, x)]:
        with pytest.raises(nd.DTypeError, match="declared"):
            nd.elementwise(*wrong)


@pytest.mark.parametrize("arity", range(1, 9))
@pytest.mark.cpu_only
def test_every_arity_passes_its_arguments_in_order(arity):
    digits = ctypes.CFUNCTYPE(*[ctypes.c_int64] * (arity + 1))(lambda *x: int("".join(map(str, x))))
    inputs = [np.full(2, digit) for digit in range(1, arity + 1)]
    assert nd.elementwise(digits, *inputs).tolist() == [int("12345678"[:arity])] * 2


def test_a_fused_function_takes_the_fast_path():
    double = nd.fuse(lambda x: x + x)
    result = nd.elementwise(double, nd.ones(200_000), dtype=f64)  # a warning would be an error
    assert result.dtype == f64 and result.sum().item() == 400_000


@pytest.mark.parametrize("wrap", [nd.fuse, lambda f: f], ids=["fused", "plain"])
def test_one_rule_for_dtype_and_shape(wrap):
    result = nd.elementwise(wrap(lambda x, y: x > 0), nd.arange(2.0), nd.ones((2, 1)))
    assert (result.dtype, result.tolist()) == (f32, [[0, 1], [0, 1]])
    with pytest.raises(nd.DTypeError):
        nd.elementwise(wrap(lambda x: x + 0.5), nd.ones(1), dtype=nd.int32)
