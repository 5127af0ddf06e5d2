"""Scalars at and beyond the limits of a dtype, in eager, fused and compiled calls."""

import functools
import operator as op

import numpy as np
import pytest

import ndview as nd

from ..support import assert_same_bits, bf16, f16, f32, f64, i32, i64, python_output

WAYS = {
    "eager": lambda function, x, s: function(x, s),
    "fused argument": lambda function, x, s: nd.fuse(function)(x, s),
    "fused constant": lambda function, x, s: nd.fuse(lambda x: function(x, s))(x),
    "compiled": lambda function, x, s: nd.compile(function)(x, s),
}
COMPARISONS = [op.eq, op.ne, op.lt, op.le, op.gt, op.ge]
ARITHMETIC = [op.add, op.sub, op.mul, op.truediv, op.floordiv, op.mod]


@pytest.fixture(params=WAYS)
def call(request):
    return WAYS[request.param]


def test_a_factor_too_large_for_float16(call):
    x = nd.asarray([0, 0.001], f16)
    assert_same_bits(call(op.mul, x, 100000.0), np.array([0, 100.0625], f16))
    assert_same_bits(call(op.mul, x, 100000), np.array([0, 100.0625], f16))


@pytest.mark.parametrize(
    ("dtype", "scalar"),
    [
        (f16, 2.0**17),
        (f16, -(2.0**-26)),
        (f16, 1e300),
        (bf16, 2.0**-140),
        (f32, -1e40),
        (f32, 2**130),
    ],
    ids=str,
)
def test_floats_give_the_float64_result_rounded(call, dtype, scalar):
    x = np.array([0, -0.0, 2.0**-10, -0.75, 3, 60000, np.inf, -np.inf, np.nan]).astype(dtype)
    for plain in [*ARITHMETIC, *COMPARISONS]:
        for function in (plain, lambda a, b, plain=plain: plain(b, a)):
            with np.errstate(all="ignore"):
                exact = function(x.astype(f64), float(scalar))
                expected = exact if exact.dtype == bool else exact.astype(dtype)
            assert_same_bits(call(function, nd.asarray(x), scalar), expected)


def test_powers_and_ops_on_scalars_alone(call):
    assert call(op.pow, nd.asarray([0, 1, 2], f16), 1e-9).tolist() == [0, 1, 1]
    assert call(lambda x, s: x * nd.multiply(s, 1 / s), nd.ones(1), 2.0**200).item() == 1
    assert call(lambda x, s: x * nd.sqrt(s), nd.ones(1), 2.0**200).item() == 2.0**100


@pytest.mark.parametrize(
    ("dtype", "scalar"), [(i32, 2**31), (i32, 2**40), (i64, 2**63 + 1)], ids=str
)
def test_integers_compare_and_clip_with_any_integer(call, dtype, scalar):
    values = [np.iinfo(dtype).min, -1, 0, np.iinfo(dtype).max - 1, np.iinfo(dtype).max]
    x = nd.asarray(values, dtype)
    for function in COMPARISONS:
        for s in (scalar, -scalar - 1):
            assert call(function, x, s).tolist() == [function(value, s) for value in values]
    assert call(lambda x, s: nd.clip(x, -s - 1, s), x, scalar).tolist() == values
    assert call(lambda x, s: nd.minimum(s, nd.maximum(x, -s - 1)), x, scalar).tolist() == values
    assert scalar not in x


@pytest.mark.parametrize(
    "function",
    [op.add, op.floordiv, op.and_, nd.maximum, nd.clip, lambda x, s: nd.where(x < s, s, x)],
)
def test_an_integer_that_the_result_would_have_to_hold_is_refused(call, function):
    with pytest.raises(OverflowError, match=f"{2**40} does not fit int32"):
        call(function, nd.zeros(1, i32), 2**40)


def test_an_integer_beyond_every_float_is_refused(call):
    with pytest.raises(OverflowError, match="of 20,001 bits does not fit float16"):
        call(op.mul, nd.zeros(1, f16), 1 << 20_000)


@pytest.mark.parametrize(
    "function",
    [lambda x, s: nd.where(x > 0, s, x), nd.minimum, lambda x, s: -nd.clip(x, -s, np.inf)],
)
def test_choosing_a_float_that_overflows_warns_as_full_does(call, function):
    with pytest.warns(RuntimeWarning, match="overflow encountered in cast"):
        assert call(function, nd.ones(1, f16), -1e9).item() == -np.inf
    with np.errstate(over="ignore"):
        assert call(function, nd.ones(1, f16), -1e9).item() == -np.inf


def test_bounds_beyond_the_dtype_do_not_warn(call):
    x = nd.asarray([-np.inf, 0, 3], f16)
    assert call(lambda x, s: nd.clip(x, -s, s), x, 1e9).tolist() == x.tolist()


def test_one_fused_trace_serves_scalars_of_any_size():
    traces = []
    scale = nd.fuse(lambda x, s: traces.append(s.trace) or x * s + x)
    x = nd.asarray([0, 2.0**-10], f16)
    results = [scale(x, s)[1].item() for s in (1.0, 2.0**17, 1e300, 3.0)]
    assert results == [2.0**-9, 128, np.inf, 2.0**-8] and len(traces) == 1


def test_it_works_in_place():
    x = nd.asarray([0, 2.0**-10], f16)
    assert functools.reduce(op.imul, [2.0**17], x) is x and x.tolist() == [0, 128]


@pytest.mark.parametrize(("dtype", "last_bit"), [(bf16, 2**53), (f32, 2**37)], ids=str)
def test_a_large_integer_is_rounded_once(call, dtype, last_bit):
    just_over_half = 2**60 + last_bit // 2 + 1
    assert call(op.mul, nd.ones(1, dtype), -just_over_half).item() == -(2**60 + last_bit)


@pytest.mark.cpu_only
def test_the_callers_floating_point_mode_changes_no_scalar(no_twin):
    code = """
        import ctypes, operator, platform, struct, numpy as np, ndview as nd

        libm, is_x86 = ctypes.CDLL("libm.so.6"), platform.machine() == "x86_64"
        scalars = [0.1, -0.7, 2**24 + 1, 2**60 + 3, 1e-40, 1e-310, 1e39, np.float32(1e-40)]
        tensors = [nd.asarray([1, np.inf], x) for x in ("f2", nd.bfloat16, "f4", "f8")]

        def products():
            ways = [operator.mul, nd.fuse(operator.mul)]
            return [way(x, s) for way in ways for x in tensors for s in scalars]

        expected, default = products(), ctypes.create_string_buffer(64)
        libm.fegetenv(default)
        # Down, up and toward zero, and then flush-to-zero, in MXCSR or in FPCR.
        modes = [0x2000, 0x4000, 0x6000, 0x8040] if is_x86 else [n << 22 for n in (2, 1, 3, 4)]
        for bits in modes:
            mode, at = ctypes.create_string_buffer(default.raw), 28 if is_x86 else 0
            struct.pack_into("I", mode, at, struct.unpack_from("I", mode, at)[0] | bits)
            libm.fesetenv(mode)
            results = products()
            libm.fesetenv(default)
            pairs = zip(results, expected)
            print(sum(str(a.tolist()) != str(b.tolist()) for a, b in pairs))
    """
    assert python_output(code).split() == ["0"] * 4
