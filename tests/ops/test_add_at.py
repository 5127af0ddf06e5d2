"""`add_at` and `bincount` give NumPy's bits, since they add in its order."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ndview as nd

from ..support import (
    FLOATS,
    Scattered,
    assert_same_bits,
    in_threads,
    random_values,
    scattered,
    seeds,
)

DTYPES = [*FLOATS, *map(np.dtype, ["?", "i1", "u2", "i4", "u8"])]


@given(seeds, st.sampled_from(DTYPES), st.sampled_from([1, 3, 40]), st.sampled_from([0, 5, 600]))
def test_repeated_indices_add_in_order(seed, dtype, width, count):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(-6, 6, count), rng.integers(0, width, count).astype("u1")
    for index in rows, (rows, columns), np.s_[:, columns], np.s_[1:3], (2, 0), rng.random(6) < 0.5:
        expected = random_values(rng, (6, width), dtype)
        target, values = Scattered(rng, expected), random_values(rng, expected[index].shape, dtype)
        np.add.at(expected, index, values)
        nd.add_at(target.array, index, scattered(rng, values))
        target.assert_guards_intact()
        assert_same_bits(target.array, expected)


@pytest.mark.parametrize("decorate", [lambda f: f, nd.compile])
def test_values_broadcast_and_cast_and_may_overlap(handle, decorate):
    def update(x, index):
        nd.add_at(x, index, 1)
        nd.add_at(x, index, index > 0)
        np.add.at(x, index, x)

    x = handle([1.0, 2.0, 3.0])
    decorate(update)(x, np.array([2, 2, 0]))
    assert x.tolist() == [9, 2, 11]


@pytest.mark.parametrize(
    ("index", "values", "error"),
    [([0, 3], 1, nd.BoundsError), ([0, 1], 0.5, nd.DTypeError), ([0, 1], [1] * 3, nd.ShapeError)],
)
def test_a_refusal_writes_nothing(handle, index, values, error):
    x = handle([1, 2, 3])
    with pytest.raises(error, match="add_at"):
        nd.add_at(x, index, values)
    assert x.tolist() == [1, 2, 3]


@pytest.mark.cpu_only
def test_it_is_atomic():
    counts = nd.zeros(2, nd.int64).share()
    in_threads(*[lambda: [nd.add_at(counts, [0, 1, 0], 1) for _ in range(300)]] * 8)
    assert counts.tolist() == [4800, 2400]


@pytest.mark.parametrize("dtype", ["?", "u1", "i8"])
@pytest.mark.parametrize("count", [0, 1000])
def test_bincount(dtype, count):
    rng = np.random.default_rng(0)
    x, weights = rng.integers(0, 50, count).astype(dtype), random_values(rng, count, "f4")
    assert_same_bits(nd.bincount(x, minlength=3), np.bincount(x, minlength=3))
    assert_same_bits(nd.bincount(x, weights), np.bincount(x, weights).astype("f8"))


def test_bincount_refusals():
    with pytest.raises(ValueError, match="negative value -1"):
        nd.bincount([1, -1])
    with pytest.raises(nd.ShapeError, match="weights of its length"):
        nd.bincount([1, 2], [1.0])
    with pytest.raises(nd.TraceError, match="bincount: the size"):
        nd.compile(nd.bincount)(nd.arange(2))
