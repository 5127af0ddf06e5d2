"""The standard's functions that are composed of other ops, beside NumPy's."""

import operator

import numpy as np
import pytest

import ndview as nd

from ..support import assert_same_bits, bf16, f32, f64, random_values, scattered

INTEGERS = [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)]
KINDS = [np.asarray, nd.asarray, nd.SharedView]

#: Each is given NumPy or ndview, and a tensor of shape (5, 3, 3).
CALLS = [
    lambda xp, x: xp.diff(x, 2, 0),
    lambda xp, x: xp.diff(x, prepend=x[..., :2], append=x[0, 0, 0]),
    lambda xp, x: xp.cumulative_sum(x, axis=1, include_initial=True),
    lambda xp, x: xp.cumulative_prod(x, axis=-1, include_initial=True, dtype=f64),
    lambda xp, x: xp.cumprod(x, 0),
    lambda xp, x: xp.cumsum(x, 2, dtype="f4"),
    lambda xp, x: xp.sum(x, (0, 2), dtype="i2", keepdims=True),
    lambda xp, x: xp.prod(x, 1, dtype="f8"),
    lambda xp, x: xp.mean(x, 0, dtype="f8"),
    lambda xp, x: xp.trace(x, -1),
    lambda xp, x: xp.diagonal(x, 1, 2, 0),
    lambda xp, x: xp.outer(x[0], x[:, 1, 1]),
    lambda xp, x: xp.isin(x, x[0, :2]),
    lambda xp, x: xp.isin(x, x[1, 0].astype("u8"), invert=True),
    lambda xp, x: xp.pad(x, [(7, 1), (0, 11), (2, 2)], "wrap"),
    lambda xp, x: xp.searchsorted(xp.sort(x, None).astype("f4"), x),
    lambda xp, x: xp.astype(xp.matrix_transpose(x), "f2"),
    lambda xp, x: xp.matmul(x, x[0]),
    lambda xp, x: xp.einsum("bij,bjk,k->i", x, x, x[0, 0]),
    lambda xp, x: xp.linalg.matrix_power(x, 3),
    lambda xp, x: xp.linalg.cross(x, x[:1], axis=-2),
    lambda xp, x: xp.linalg.trace(x, offset=1),
    lambda xp, x: xp.linalg.vector_norm(x, axis=(0, 2), keepdims=True),
    *(lambda xp, x, n=n: xp.linalg.vector_norm(x, axis=1, ord=n) for n in (0, 1, 3, np.inf)),
    *(lambda xp, x, n=n: xp.linalg.matrix_norm(x, ord=n) for n in ("fro", 1, -1, -np.inf)),
]


def assert_close(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, 1e-5 if actual.dtype == f32 else 1e-12)


def small_numbers(dtype):
    rng = np.random.default_rng(0)
    return scattered(rng, rng.integers(0, 9, (5, 3, 3)).astype(dtype))


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("dtype", ["u1", "i2", "u8", "f4", "f8"])
def test_it_is_numpys_and_has_the_kind_of_its_operand(call, dtype):
    array = small_numbers(dtype)
    for kind in KINDS:
        x = kind(array)
        result = call(nd, x)
        assert type(result) is type(x)
        assert_close(result, call(np, array))


@pytest.mark.parametrize("call", CALLS)
def test_it_compiles(call):
    compiled = nd.compile(lambda x: call(nd, x))
    for x in nd.asarray(small_numbers("i4") + 1), nd.asarray(small_numbers("i4") * 2):
        assert_same_bits(compiled(x), call(nd, x))


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "f8"])
@pytest.mark.parametrize("shape", [(), (0,), (40, 3)])
@pytest.mark.parametrize("name", ["unique_all", "unique_counts", "unique_inverse"])
def test_unique(dtype, shape, name):
    array = np.random.default_rng(0).integers(0, 9, shape).astype(dtype)
    found = getattr(nd, name)(nd.SharedView(array))
    for field, part in found._asdict().items():
        assert type(part) is nd.SharedView
        assert_same_bits(part, getattr(np.unique_all(array), field))
    assert_same_bits(nd.unique_values(array), found.values)
    with pytest.raises(nd.TraceError, match=f"{name}: the size"):
        nd.compile(getattr(nd, name))(array)


def test_nan_is_unlike_anything_and_zeros_are_alike():
    x = np.array([np.nan, 0.0, -0.0, np.nan])
    assert nd.unique_counts(x).counts.tolist() == [2, 1, 1]
    assert nd.isin(x, [np.nan, 0.0]).tolist() == [False, True, True, False]


def test_isin_is_exact_for_large_integers():
    members = np.array([2**63 + 1, 2**62 + 1, 2**64 - 1], "u8")
    assert nd.isin(np.array([2**62, 2**62 + 1, -1]), members).tolist() == [False, True, False]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("name", [x for x in nd.__all__ if x.startswith("nan") and x != "nan"])
def test_reductions_that_skip_nan(name, axis):
    array = random_values(np.random.default_rng(0), (4, 5), f64)
    array[0, :3], array[2], array[1, 4], array[0, 3:] = np.nan, np.nan, np.inf, -np.inf
    if "arg" in name:
        with pytest.raises(ValueError, match="only NaN"):
            getattr(nd, name)(array, 1)
        array[2], array[0, 3:] = 1, 0
    for x in array, array[1::2].astype("f4"), np.arange(6).reshape(2, 3):
        assert_close(getattr(nd, name)(x, axis), getattr(np, name)(x, axis))


@pytest.mark.parametrize("dtype", ["u1", "i8", "f4", bf16], ids=str)
def test_the_least_of_topk(dtype):
    x = random_values(np.random.default_rng(0), (3, 300), dtype)
    values, indices = nd.topk(x, 20, largest=False)
    assert_same_bits(indices, nd.argsort(x)[:, :20])
    assert_same_bits(values, nd.sort(x)[:, :20])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_division_by_a_scalar(isa, dtype):
    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    x = np.append(random_values(rng, 300, dtype), np.array([limits.min, limits.max, 0, 1], dtype))
    powers = [2**bits + step for bits in range(limits.bits) for step in (-1, 0, 1)]
    for divisor in filter(lambda n: limits.min <= n <= limits.max, [*powers, limits.max, -1, -7]):
        for function in operator.floordiv, operator.mod:
            with np.errstate(all="ignore"):
                assert_same_bits(function(nd.asarray(x), divisor), function(x, divisor))


@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
def test_logarithms_of_whole_powers_are_whole(isa, dtype):
    count = 11 if dtype == f32 else 23
    assert nd.log10(np.array([10**n for n in range(count)], dtype)).tolist() == [*range(count)]
    assert nd.log2((2.0 ** np.arange(-120, 120)).astype(dtype)).tolist() == [*range(-120, 120)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "name",
    ["cholesky", "det", "eigh", "eigvalsh", "inv", "matrix_rank", "pinv", "qr", "slogdet", "svd"],
)
def test_factorisations_are_numpys(name, kind):
    root = random_values(np.random.default_rng(0), (2, 4, 4), f64)
    x = kind(array := root @ root.mT)
    found, expected = (getattr(xp.linalg, name)(y) for xp, y in [(nd, x), (np, array)])
    pairs = zip(found, expected, strict=True) if isinstance(found, tuple) else [(found, expected)]
    for part, wanted in pairs:
        assert type(part) is type(x)
        assert_close(part, wanted)


def test_factorisations_of_halves_and_refusals():
    assert_same_bits(
        nd.linalg.solve(nd.eye(2, dtype=bf16) * 2, nd.ones(2, bf16)), np.full(2, 0.5, bf16)
    )
    with pytest.raises(np.linalg.LinAlgError, match=r"cholesky: .* not positive definite"):
        nd.linalg.cholesky(-nd.eye(2))
    with pytest.raises(nd.ShapeError, match=r"inv: .* square"):
        nd.linalg.inv(nd.ones((2, 3)))
    with pytest.raises(nd.TraceError, match="det: values are not known"):
        nd.compile(nd.linalg.det)(nd.eye(2))


def test_the_namespace(handle):
    assert handle([1]).__array_namespace__(api_version=nd.__array_api_version__) is nd
    with pytest.raises(ValueError, match=r"2030\.12"):
        handle([1]).__array_namespace__(api_version="2030.12")


def test_corners_that_follow_numpy():
    assert nd.isin(nd.asarray([3, 44], "u1"), [300, 3]).tolist() == [True, False]
    assert nd.diff(nd.arange(2), 0, prepend=5).tolist() == [0, 1]


@pytest.mark.cpu_only
def test_a_long_norm_loses_no_digits():
    assert nd.linalg.vector_norm(nd.full(4_000_000, 0.1)).item() == pytest.approx(200, 1e-6)
