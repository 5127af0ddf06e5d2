from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ndview as nd

from ..support import (
    FLOATS,
    NUMBERS,
    assert_reproduced,
    assert_rounded_from,
    assert_same_bits,
    assert_same_bits_everywhere,
    f16,
    f32,
    f64,
    i32,
    i64,
    into_guarded_out,
    random_values,
    scattered,
    seeds,
    working_epsilon,
)

shapes = st.lists(st.sampled_from([1, 2, 3, 5, 9, 19, 40]), max_size=4).map(tuple)
shapes |= st.sampled_from([(1100, 5), (2, 9000), (2100, 35), (600, 3), (300, 2, 600)])
dtypes = st.sampled_from([*NUMBERS, *map(np.dtype, ["?", "i1", "i2", "u1", "u2", "u4", "u8"])])


def some_axes(rng, rank):
    return (
        None
        if rng.random() < 0.2
        else tuple(int(a) for a in np.flatnonzero(rng.random(rank) < 0.5))
    )


def widened(x):
    return x.astype(f64) if x.dtype in FLOATS else x


def with_ties_and_nans(rng, shape, dtype):
    x = np.asarray(rng.integers(-20, 20, shape)).astype(dtype)
    if dtype in FLOATS and rng.random() < 0.5:
        x[rng.random(shape) < 2 / x.size] = np.nan
    return x


@given(seeds, shapes, dtypes, st.sampled_from(["sum", "mean"]), st.booleans())
def test_sums(isa, seed, shape, dtype, name, keepdims):
    rng = np.random.default_rng(seed)
    x, axes = random_values(rng, shape, dtype), some_axes(rng, len(shape))
    ours, numpys = (partial(getattr(m, name), axis=axes, keepdims=keepdims) for m in (nd, np))

    def assert_right(result):
        assert result.dtype == (dtype if dtype in FLOATS else numpys(x).dtype)
        if result.dtype in FLOATS:
            slack = 70 * working_epsilon(result.dtype) * numpys(np.abs(x.astype(f64)))
            assert_rounded_from(result, np.asarray(numpys(x.astype(f64))), slack)
        else:
            assert_same_bits(result, numpys(x))

    assert_right(plain := ours(x))
    moved = into_guarded_out(rng, plain.shape, plain.dtype, partial(ours, scattered(rng, x)))
    assert_reproduced(moved, plain, assert_right)


@given(seeds, shapes, dtypes, st.sampled_from(["max", "min", "argmax", "argmin"]))
def test_extremes(isa, seed, shape, dtype, name):
    rng = np.random.default_rng(seed)
    x, axes = with_ties_and_nans(rng, shape, dtype), some_axes(rng, len(shape))
    if name.startswith("arg"):
        axes = axes[0] if axes else None
    expected = np.asarray(getattr(np, name)(widened(x), axes))
    expected = expected.astype(i64 if "arg" in name else dtype)
    op = partial(getattr(nd, name), scattered(rng, x), axes)
    assert_same_bits(into_guarded_out(rng, expected.shape, expected.dtype, op), expected)


@given(seeds, shapes, dtypes, st.sampled_from(["any", "all", "count_nonzero"]), st.booleans())
def test_counts(isa, seed, shape, dtype, name, keepdims):
    rng = np.random.default_rng(seed)
    x, axes = with_ties_and_nans(rng, shape, dtype), some_axes(rng, len(shape))
    x[rng.random(shape) < rng.choice([0, 0.5, 0.99, 1])] = -0.0
    expected = np.asarray(getattr(np, name)(widened(x), axes, keepdims=keepdims))
    op = partial(getattr(nd, name), scattered(rng, x), axes, keepdims=keepdims)
    assert_same_bits(into_guarded_out(rng, expected.shape, expected.dtype, op), expected)


@given(seeds, shapes, dtypes)
def test_products(isa, seed, shape, dtype):
    rng = np.random.default_rng(seed)
    axes = some_axes(rng, len(shape))
    if dtype in FLOATS:
        x = np.asarray(rng.normal(1, 0.002, shape) * rng.choice([-1, 1], shape)).astype(dtype)
    else:
        x = np.asarray(random_values(rng, shape, dtype) | dtype.type(1))  # so they never wrap to 0
    exact = np.asarray(np.prod(widened(x), axes))

    def assert_right(result):
        if dtype in FLOATS:
            assert_rounded_from(result, exact, x.size * working_epsilon(f64) * np.abs(exact))
        else:
            assert_same_bits(result, exact)

    assert_right(plain := nd.prod(x, axes))
    op = partial(nd.prod, scattered(rng, x), axes)
    assert_reproduced(into_guarded_out(rng, plain.shape, plain.dtype, op), plain, assert_right)


@pytest.mark.parametrize(("dtype", "large"), [(f32, 2.0**100), (f64, 2.0**1000)])
def test_only_the_whole_product_can_overflow(dtype, large):
    def product(*factors):
        return nd.prod(np.array(factors, dtype)).item()

    assert product(*[large] * 50, *[1 / large] * 50, 3) == 3
    assert product(*[1 / large, large] * 50, -3) == -3
    assert product(*range(300)) == product(*range(300)[::-1]) == 0
    assert product(large, -large) == -np.inf and product(*[1 / large] * 5000) == 0
    assert product(*[1 / large] * 20, np.inf) == np.inf and np.isnan(product(0, large, np.inf))
    assert_same_bits(nd.prod(np.array([large, large, -0.0], dtype)), dtype.type(-0.0))


def test_a_mask_has_a_mean_and_an_image_has_statistics(handle):
    image = handle(np.array([[0, 255], [255, 255]], np.uint8))
    assert_same_bits(image.astype(bool).mean(), np.float64(0.75))
    assert_same_bits(image.std(1), np.array([127.5, 0]))
    assert_same_bits(image.cumsum(), np.array([0, 255, 510, 765], np.uint64))


@pytest.mark.parametrize("shape", [(1500, 1100), (3, 400_000), (300_000, 5)])
@pytest.mark.parametrize("name", ["sum", "max", "argmin"])
@pytest.mark.cpu_only
def test_bits_do_not_depend_on_threads_isa_or_order(shape, name):
    x, op = random_values(np.random.default_rng(0), shape, f32), getattr(nd, name)
    for axis in (0, 1, None):
        np.testing.assert_allclose(op(x, axis), getattr(np, name)(x.astype(f64), axis), atol=2e-3)
        assert_same_bits(op(np.asfortranarray(x), axis), op(x, axis))
        assert_same_bits_everywhere(partial(op, x, axis))
    assert_same_bits(op(x), op(x.reshape(-1)))


def test_long_sums_keep_their_digits(handle):
    assert handle(np.full(2**24, 0.1, f32)).mean().item() == pytest.approx(0.1, rel=1e-6)
    assert nd.ones(5000, f16).sum().item() == 5000
    assert nd.full(3, 2**31 - 1, i32).sum().item() == 3 * (2**31 - 1)


def test_signed_zeros_have_one_order(isa):
    for zeros in ([0.0, -0.0], [-0.0, 0.0]):
        assert_same_bits(nd.max(zeros), f32.type(0.0))
        assert_same_bits(nd.min(zeros), f32.type(-0.0))


def test_empty_axes():
    x = nd.ones((0, 20))
    assert x.sum(0).tolist() == [0] * 20 and x.sum().item() == 0 and x.max(1).shape == (0,)
    for statistic in (x.mean, x.var, x.std):
        assert np.isnan(statistic(0).numpy()).all()
    assert x.prod().item() == x.astype("u1").prod().item() == 1
    assert x.all().item() and not x.any().item() and nd.count_nonzero(x).item() == 0
    assert nd.logsumexp(x, 0).tolist() == [-np.inf] * 20
    with pytest.raises(nd.ShapeError, match="no maximum"):
        x.argmax(0)


@given(seeds, shapes.filter(len), dtypes)
def test_cumsum(isa, seed, shape, dtype):
    rng = np.random.default_rng(seed)
    x, axis = random_values(rng, shape, dtype), int(rng.integers(len(shape)))
    result_dtype = dtype if dtype in FLOATS else x.sum().dtype
    result = into_guarded_out(rng, shape, result_dtype, partial(nd.cumsum, scattered(rng, x), axis))
    if dtype in FLOATS:
        exact = np.cumsum(x.astype(f64), axis)
        # A GPU adds segments of 64, and so rounds in float64 at other places than NumPy does.
        reordering = (
            64 * working_epsilon(f64) * np.cumsum(abs(x.astype(f64)), axis) * (isa == "cuda")
        )
        assert_rounded_from(result, exact, working_epsilon(dtype) * np.abs(exact) + reordering)
    else:
        assert_same_bits(result, np.cumsum(x, axis))


@given(seeds, shapes.filter(len), dtypes)
def test_topk(isa, seed, shape, dtype):
    rng = np.random.default_rng(seed)
    x, axis = with_ties_and_nans(rng, shape, dtype), int(rng.integers(len(shape)))
    k = int(rng.integers(shape[axis] + 1))
    ranks = np.unique(widened(x), return_inverse=True)[1].reshape(shape)
    order = np.argsort(-ranks, axis, kind="stable").take(range(k), axis)
    values, indices = nd.topk(scattered(rng, x), k, axis)
    assert_same_bits(indices, order)
    assert_same_bits(values, np.take_along_axis(x, order, axis))


@pytest.mark.parametrize(
    ("misuse", "error"),
    [
        (lambda x: x.sum(2), nd.ShapeError),
        (lambda x: x.sum((0, -2)), nd.ShapeError),
        (lambda x: x.sum(0, out=nd.ones(2, i64)), nd.ShapeError),
        (lambda x: nd.logsumexp(x), nd.DTypeError),
        (lambda x: x.var(ddof="1"), nd.DTypeError),
        (lambda x: x.std(ddof=1, correction=2), ValueError),
        (lambda x: x.any(-3), nd.ShapeError),
        (lambda x: nd.topk(x, 4), nd.ShapeError),
        (lambda x: nd.cumsum(np.asarray(x, "c8"), 0), nd.DTypeError),
    ],
)
def test_refusals(misuse, error):
    with pytest.raises(error):
        misuse(nd.ones((2, 3), i64))


def test_a_moving_sum_in_place():
    x = nd.arange(9)
    nd.sum(x.as_strided((7, 3), (8, 8))[::-1], 1, out=x[:7])
    assert x.tolist() == [21, 18, 15, 12, 9, 6, 3, 7, 8]


def test_cumsum_keeps_a_negative_zero():
    assert_same_bits(nd.cumsum([-0.0, 0.0], 0), np.array([-0.0, 0.0], f32))


def test_products_down_columns_pass_through_extremes_as_a_lone_line_does(isa):
    x = np.random.default_rng(0).uniform(0.9, 1.1, (50, 20))
    x[[3, 4, 30, 31], 1] = 1e300, 1e300, 1e-300, 1e-300
    x[[9, 10, 11, 12], 2] = 1e-160, 1e-160, 1e160, 1e160
    x[20, 3], x[21, 4], x[22, 5] = 0, np.inf, np.nan
    alone = [nd.prod(column).item() for column in x.T]
    assert 0.1 < alone[1] < 10 and 0.1 < alone[2] < 10
    for together in (nd.prod(x, 0), nd.prod(x.T.copy(), 1)):
        np.testing.assert_allclose(together, alone, rtol=1e-14)


@pytest.mark.cpu_only
@pytest.mark.parametrize("shape", [(1024, 70), (3072, 5, 3), (2048, 300)])
@pytest.mark.parametrize("name", ["sum", "var", "argmax", "logsumexp"])
def test_transposed_runs_of_whole_blocks_keep_the_bits(name, shape):
    x = np.random.default_rng(0).standard_normal(shape, np.float32).T
    assert getattr(nd, name)(x) == getattr(nd, name)(x.copy())


@pytest.mark.parametrize("shape", [(3, 64), (5, 1001), (1, 300_001)])
def test_counting_long_runs_of_bytes(isa, shape):
    x = np.random.default_rng(0).integers(-128, 128, shape, np.int8)
    for bytes_ in (x, x | 1, x & 0, x != 0):
        for name in ("count_nonzero", "any", "all"):
            assert getattr(nd, name)(bytes_, 1).tolist() == getattr(np, name)(bytes_, 1).tolist()
