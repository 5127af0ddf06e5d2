"""The library's own elementary functions stay within 3 ULP, and get the special values right."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest

import ndview as nd

from .. import support
from ..accuracy import FUNCTIONS, OF_TWO, power_error, samples, worst_error, worst_error_of_two
from ..support import FLOATS, assert_same_bits, assert_same_bits_everywhere, bf16, f16, f32, f64

SPECIALS = [0.0, -0.0, np.inf, -np.inf, np.nan]
ODD = [0.0, -0.0, 1, -1, np.nan]
GATED = [0.0, -0.0, np.inf, -0.0, np.nan]
GPU_ULPS = 12  # as docs/gpu.md says: the functions there are CUDA's, which promise less than ours


@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.cpu_only
def test_error_bound(isa, name, dtype):
    assert worst_error(name, dtype, 1500) <= (2 if name == "exp" else 3)


@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
@pytest.mark.parametrize("name", OF_TWO)
def test_error_bound_of_functions_of_two(isa, name, dtype):
    assert worst_error_of_two(name, dtype, 900) <= (GPU_ULPS if support.on_gpu else 3)


@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
@pytest.mark.cpu_only
def test_error_bound_of_power(isa, dtype):
    assert power_error(dtype, 1500) <= 3


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "exp": [1, 1, np.inf, 0, np.nan],
        "log": [-np.inf, -np.inf, np.inf, np.nan, np.nan],
        "sqrt": [0.0, -0.0, np.inf, np.nan, np.nan],
        "rsqrt": [np.inf, -np.inf, 0, np.nan, np.nan],
        "sin": [0.0, -0.0, np.nan, np.nan, np.nan],
        "cos": [1, 1, np.nan, np.nan, np.nan],
        "sigmoid": [0.5, 0.5, 1, 0, np.nan],
        "tanh": ODD, "erf": ODD, "silu": GATED, "gelu": GATED, "gelu_tanh": GATED,
    }.items(),
)  # fmt: skip
def test_special_values(isa, dtype, name, expected):
    ours, _ = FUNCTIONS[name]
    assert_same_bits(ours(np.array(SPECIALS, dtype)), np.array(expected, dtype))


@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
def test_special_powers_follow_c(isa, dtype):
    bases = np.array([*SPECIALS, 1, -1, 4, -4, 0.25, -0.25], dtype)[:, None]
    exponents = np.array([*SPECIALS, 1, -1, 2, 3, -3, 0.5, -1.5, 1e30, -1e30], dtype)
    with np.errstate(all="ignore"):
        expected = np.array(
            [[np.float64(x) ** np.float64(y) for y in exponents] for x in bases[:, 0]]
        )
    powers, expected = (nd.asarray(bases) ** exponents).numpy(), expected.astype(dtype)
    if support.on_gpu:  # CUDA promises only the special cases exactly
        ordinary = np.isfinite(expected) & ~np.isin(abs(expected), [0, 1])
        np.testing.assert_array_max_ulp(powers[ordinary], expected[ordinary], GPU_ULPS)
        powers, expected = powers[~ordinary], expected[~ordinary]
    assert_same_bits(powers, expected)


@pytest.mark.parametrize(("dtype", "end"), [("f4", 10), ("f8", 20)])
@pytest.mark.cpu_only
def test_tanh_rises_steadily_to_one(isa, dtype, end):
    y = nd.tanh(np.linspace(0, end, 20001, dtype=dtype))
    assert (np.diff(y) >= 0).all()
    assert y[-1] == 1


def test_the_magnitude_of_a_bfloat16_nan_has_no_sign(isa):
    nan = nd.abs(nd.full(40, -np.nan, nd.bfloat16)).astype(nd.float32).numpy()
    assert np.isnan(nan).all()
    assert not np.signbit(nan).any()


APPROXIMATE = [
    "expm1", "log1p", "log2", "log10", "tan", "asin", "acos", "atan",
    "sinh", "cosh", "asinh", "acosh", "atanh",
]  # fmt: skip
EXACT = ["round", "floor", "ceil", "trunc", "isnan", "isinf", "isfinite", "signbit", "reciprocal"]


def assert_like_numpy(result, name, *operands):
    """Zeros, infinities and NaN are exactly those of NumPy's float64, and the rest is close."""
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(*(x.astype(f64) for x in operands)).astype(result.dtype)
    ordinary = np.isfinite(expected) & (expected != 0)
    assert_same_bits(result[~ordinary], expected[~ordinary])
    limits = ml_dtypes.finfo(result.dtype)
    np.testing.assert_allclose(
        result.astype(f64),
        expected.astype(f64),
        (GPU_ULPS if support.on_gpu and limits.bits > 16 else 4) * float(limits.eps),
        float(limits.smallest_subnormal),
    )


def edges(dtype):
    limits = ml_dtypes.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 2, 89, 710, limits.max, np.inf]
    return np.array([*sizes, *np.negative(np.array(sizes, f64)), np.nan], dtype)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_special_cases_of_the_standard(isa, dtype):
    """The standard's are those of C, which NumPy follows."""
    x = edges(dtype)
    for name in APPROXIMATE:
        assert_like_numpy(getattr(nd, name)(x), name, x)
    for name in OF_TWO:
        assert_like_numpy(getattr(nd, name)(x[:, None], x), name, x[:, None], x)


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
def test_logarithms_of_powers_are_whole(isa, dtype):
    limits = np.finfo(dtype)
    twos, tens = np.arange(limits.minexp - limits.nmant, limits.maxexp), np.arange(-30, 31)
    assert_same_bits(nd.log2(np.ldexp(dtype.type(1), twos)), twos.astype(dtype))
    assert_same_bits(nd.log10(np.array([f"1e{n}" for n in tens], dtype)), tens.astype(dtype))


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
def test_an_element_has_the_same_bits_anywhere(dtype):
    """On any instruction set, and whatever shares its vector."""
    x = np.concatenate([samples(dtype, 3000), edges(dtype)])
    order = np.random.default_rng(0).permutation(len(x))
    for name in [*APPROXIMATE, *OF_TWO]:
        function, operands = getattr(nd, name), [x, x[::-1]] if name in OF_TWO else [x]
        assert_same_bits_everywhere(partial(function, *operands))
        assert_same_bits(function(*(each[order] for each in operands)), function(*operands)[order])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_exact_functions_have_numpys_bits(isa, dtype):
    """On every value of a half type, and on samples and ties of the others."""
    if dtype in (f16, bf16):
        x = np.arange(2**16, dtype=np.uint16).view(dtype)
    else:
        ties = (np.arange(-5, 6)[:, None] / 2 + [0, 2**22, 2**23, 2**51, -(2**52)]).astype(dtype)
        x = np.concatenate(
            [samples(dtype, 600), ties.ravel(), np.nextafter(ties, 0).ravel(), edges(dtype)]
        )
    with np.errstate(all="ignore"):
        for name in EXACT:
            assert_same_bits(
                getattr(nd, name)(x), getattr(np, "rint" if name == "round" else name)(x)
            )
        assert_same_bits(nd.sign(x), np.where(x == 0, np.zeros_like(x), np.sign(x)))
        for toward in np.array([np.inf, -np.inf, 0.0, -0.0, 1, np.nan], dtype):
            assert_same_bits(nd.copysign(x, toward), np.copysign(x, toward))
            # For equal operands the standard gives the second. NumPy's halves give the first.
            expected = np.where(x == toward, toward, np.nextafter(x, toward))
            assert_same_bits(nd.nextafter(x, toward), expected)


def test_nextafter_toward_a_scalar_that_the_dtype_cannot_hold():
    assert nd.nextafter(np.array([1], f16), 1e30).tolist() == [1 + 2**-10]


@pytest.mark.parametrize("dtype", [f32, f64, np.dtype("i2"), np.dtype("u4")], ids=str)
@pytest.mark.parametrize("decimals", [-2, -1, 0, 1, 3])
def test_rounding_to_decimals_has_numpys_bits(handle, dtype, decimals):
    x = np.abs(np.arange(-2000, 2000) * (0.0625 if dtype.kind == "f" else 5)).astype(dtype)
    x = x if dtype.kind == "u" else x - 100
    expected = np.round(x, decimals)
    assert_same_bits(handle(x).round(decimals), expected)
    assert_same_bits(nd.round(x, decimals, out=np.empty_like(x)), expected)
    for transform in (nd.fuse, nd.compile):
        assert_same_bits(transform(lambda x: x.round(decimals))(x), expected)


def test_rounding_to_decimals_does_not_overflow():
    assert nd.asarray([1e308, np.inf], f64).round(2).tolist() == [1e308, np.inf]
    assert nd.asarray([60000, 0.3], f16).round(5).tolist() == np.array([60000, 0.3], f16).tolist()
    assert nd.asarray([2**62 + 51]).round(-2).tolist() == [round(2**62 + 51, -2)]
    with pytest.raises(ValueError, match="round: decimals must be from -308 to 308, not 400"):
        nd.round(nd.ones(1), 400)
