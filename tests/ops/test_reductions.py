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
dtypes = st.sampled_from([*NUMBERS, np.dtype(bool)])


def some_axes(rng, rank):
    return (
        None
        if rng.random() < 0.2
        else tuple(int(a) for a in np.flatnonzero(rng.random(rank) < 0.5))
    )


def with_ties_and_nans(rng, shape, dtype):
    x = np.asarray(rng.integers(-20, 20, shape)).astype(dtype)
    if dtype in FLOATS and rng.random() < 0.5:
        x[rng.random(shape) < 2 / x.size] = np.nan
    return x


@given(seeds, shapes, dtypes, st.sampled_from(["sum", "mean"]), st.booleans())
def test_sums(isa, seed, shape, dtype, name, keepdims):
    rng = np.random.default_rng(seed)
    x, axes = random_values(rng, shape, dtype), some_axes(rng, len(shape))
    name = name if dtype in FLOATS else "sum"
    ours, numpys = (partial(getattr(m, name), axis=axes, keepdims=keepdims) for m in (nd, np))

    def assert_right(result):
        if dtype in FLOATS:
            slack = 70 * working_epsilon(dtype) * numpys(np.abs(x.astype(f64)))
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
    expected = np.asarray(getattr(np, name)(x.astype(f64), axes)).astype(
        i64 if "arg" in name else dtype
    )
    op = partial(getattr(nd, name), scattered(rng, x), axes)
    assert_same_bits(into_guarded_out(rng, expected.shape, expected.dtype, op), expected)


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
    assert np.isnan(x.mean(0).numpy()).all()
    with pytest.raises(nd.ShapeError, match="no maximum"):
        x.argmax(0)


@given(seeds, shapes.filter(len), dtypes)
def test_cumsum(isa, seed, shape, dtype):
    rng = np.random.default_rng(seed)
    x, axis = random_values(rng, shape, dtype), int(rng.integers(len(shape)))
    result_dtype = dtype if dtype in FLOATS else i64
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


@given(seeds, shapes.filter(len), st.sampled_from(NUMBERS))
def test_topk(isa, seed, shape, dtype):
    rng = np.random.default_rng(seed)
    x, axis = with_ties_and_nans(rng, shape, dtype), int(rng.integers(len(shape)))
    k = int(rng.integers(shape[axis] + 1))
    order = np.argsort(-np.nan_to_num(x.astype(f64), nan=99), axis, kind="stable").take(
        range(k), axis
    )
    values, indices = nd.topk(scattered(rng, x), k, axis)
    assert_same_bits(indices, order)
    assert_same_bits(values, np.take_along_axis(x, order, axis))


@pytest.mark.parametrize(
    ("misuse", "error"),
    [
        (lambda x: x.sum(2), nd.ShapeError),
        (lambda x: x.sum((0, -2)), nd.ShapeError),
        (lambda x: x.sum(0, out=nd.ones(2, i64)), nd.ShapeError),
        (lambda x: x.mean(), nd.DTypeError),
        (lambda x: nd.topk(x, 4), nd.ShapeError),
        (lambda x: nd.cumsum(x.astype("u1"), 0), nd.DTypeError),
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
