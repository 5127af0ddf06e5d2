from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ndview as nd

from ..support import (
    FLOATS,
    assert_reproduced,
    assert_rounded_from,
    assert_same_bits,
    assert_same_bits_everywhere,
    bf16,
    f16,
    f32,
    f64,
    into_guarded_out,
    random_values,
    scattered,
    seeds,
    working_epsilon,
)

OPS = [nd.softmax, nd.log_softmax]
shapes = st.lists(st.sampled_from([1, 2, 3, 5, 9, 16, 19, 70]), min_size=1, max_size=3).map(tuple)
shapes |= st.sampled_from([(0, 3), (1100, 5), (2, 9000), (2100, 35), (600, 3), (3, 2, 1, 2, 17)])


def assert_softmax(op, result, x, axis):
    shifted = x.astype(f64) - x.astype(f64).max(axis, keepdims=True, initial=-np.inf)
    with np.errstate(divide="ignore"):
        logs = shifted - np.log(np.exp(shifted).sum(axis, np.longdouble, keepdims=True)).astype(f64)
    # Rounding x - max costs its magnitude; the sum's chains are at most 64 long.
    slack = (np.abs(shifted) + np.abs(logs) + 16) * working_epsilon(x.dtype)
    if op is nd.softmax:
        assert_rounded_from(result, np.exp(logs), slack * np.exp(logs))
    else:
        assert_rounded_from(result, logs, slack)


@given(seeds, shapes, st.sampled_from(FLOATS), st.sampled_from(OPS))
def test_any_axis_and_layout_gives_the_same_right_answer(isa, seed, shape, dtype, op):
    rng = np.random.default_rng(seed)
    x, axis = (5 * random_values(rng, shape, f64)).astype(dtype), int(rng.integers(len(shape)))
    plain = op(x, axis)
    assert_right = partial(assert_softmax, op, x=x, axis=axis)
    assert_right(plain)
    moved = scattered(rng, x)
    guarded = into_guarded_out(rng, shape, dtype, partial(op, moved, axis))
    assert_reproduced(guarded, plain, assert_right)
    assert_reproduced(op(moved, axis - len(shape), out=moved), plain, assert_right)


@pytest.mark.parametrize("shape", [(2048, 64), (1, 151936), (3, 70001), (5000, 700), (40000, 3)])
@pytest.mark.parametrize("dtype", [f32, f64, bf16], ids=str)
@pytest.mark.parametrize("op", OPS)
@pytest.mark.cpu_only
def test_columns_have_the_bits_of_rows_on_any_threads(shape, dtype, op):
    x = random_values(np.random.default_rng(0), shape, dtype)
    for axis in (0, 1):
        expected = op(x, axis)
        assert_softmax(op, expected, x, axis)
        assert_same_bits(op(x.T.copy(), 1 - axis).T, expected)
        assert_same_bits_everywhere(partial(op, x, axis))


def test_every_width(isa):
    rows = random_values(np.random.default_rng(1), (2, 600), f32)
    for width in range(1, 601):
        assert_softmax(nd.softmax, nd.softmax(rows[:, :width]), rows[:, :width], 1)


@pytest.mark.cpu_only
def test_appending_masked_entries_changes_nothing(isa):
    x = random_values(np.random.default_rng(2), (3, 1500), f32)
    padded = np.pad(x, [(0, 0), (0, 2000)], constant_values=-np.inf)
    assert_same_bits(nd.softmax(padded)[:, :1500], nd.softmax(x))


def test_one_survivor_among_masked_entries(handle):
    x = handle(np.full(100_000, -np.inf, f32))
    x[50_000] = 10
    assert x.softmax().tolist() == [0] * 50_000 + [1] + [0] * 49_999


@pytest.mark.parametrize(("size", "dtype"), [(2**12, f16), (2**25, f32)])
def test_long_uniform_rows_are_exact(size, dtype):
    assert (nd.softmax(np.zeros(size, dtype)) == 1 / size).all()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("order", "CF")
def test_a_bad_row_is_nan_and_spares_its_neighbours(isa, dtype, op, order):
    x = np.zeros((5, 37), dtype, order)
    x[0], x[1, 3], x[2, 36], x[3, 1:] = -np.inf, np.nan, np.inf, -np.inf
    result = op(x).astype(f64)
    assert np.isnan(result[:3]).all() and np.isfinite(result[4]).all()
    assert result[3, :2].tolist() == ([1, 0] if op is nd.softmax else [0, -np.inf])


def test_refusals():
    with pytest.raises(nd.ShapeError, match="axis 2"):
        nd.softmax(nd.ones((2, 2)), 2)
    with pytest.raises(nd.ShapeError, match="integer"):
        nd.softmax(nd.ones(2), None)
    with pytest.raises(nd.DTypeError, match="not int64"):
        nd.softmax(nd.arange(2))
