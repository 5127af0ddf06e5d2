"""sort, argsort, searchsorted and nonzero."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ndview as nd

from ..support import (
    FLOATS,
    assert_same_bits,
    f32,
    f64,
    i32,
    i64,
    into_guarded_out,
    random_values,
    scattered,
    seeds,
    using,
)
from .test_reductions import dtypes, widened

shapes = st.lists(st.sampled_from([0, 1, 2, 3, 9, 17]), min_size=1, max_size=3).map(tuple)
shapes |= st.integers(1, 600).map(lambda n: (n,)) | st.sampled_from([(700, 3), (2, 4500)])


def hard_values(rng, shape, dtype):
    """With ties, neighbours that differ only in their last bits, and the dtype's special values."""
    x = random_values(rng, shape, dtype)
    if not x.size or dtype.kind == "b":
        return x
    bits = x.view(f"u{dtype.itemsize}")
    if rng.random() < 0.6:
        bits[...] = rng.choice(bits.ravel()[:4], shape) ^ rng.integers(0, 4, shape, bits.dtype)
    if dtype in FLOATS:
        special = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf]).astype(dtype)
    else:
        special = np.array([0, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    special = special[rng.random(len(special)) < 0.5]
    if special.size:
        chosen = rng.random(shape) < 0.2
        x[chosen] = rng.choice(special, chosen.sum())
    return x


def stable_order(x, axis, descending):
    if not descending:
        return np.argsort(widened(x), axis, kind="stable")
    backwards = np.argsort(np.flip(widened(x), axis), axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(backwards, axis)


def assert_same_bytes(actual, expected):
    """Even the signs and payloads of NaNs."""
    assert actual.dtype == expected.dtype
    assert_same_bits(actual.view(f"u{actual.itemsize}"), expected.view(f"u{actual.itemsize}"))


@given(seeds, shapes, dtypes, st.booleans())
def test_sorting_is_stable(isa, seed, shape, dtype, descending):
    rng = np.random.default_rng(seed)
    x, axis = hard_values(rng, shape, dtype), int(rng.integers(-len(shape), len(shape)))
    order = stable_order(x, axis, descending)
    argsort, sort = (
        partial(op, scattered(rng, x), axis, descending=descending) for op in (nd.argsort, nd.sort)
    )
    assert_same_bits(into_guarded_out(rng, shape, i64, argsort), order)
    assert_same_bytes(into_guarded_out(rng, shape, dtype, sort), np.take_along_axis(x, order, axis))


LONG = 40_000
PATTERNS = {
    "ascending": np.arange(LONG),
    "descending": -np.arange(LONG),
    "constant": np.zeros(LONG),
    "periodic": np.arange(LONG) % 125,
    "one outlier": np.append(np.arange(LONG) * 7919 % 1000, 2**30),
}


@pytest.mark.parametrize("pattern", [*PATTERNS, "random"])
@pytest.mark.parametrize("dtype", [f32, f64, i64])
@pytest.mark.cpu_only
def test_long_lines_on_several_threads(isa, pattern, dtype):
    rng = np.random.default_rng(0)
    x = PATTERNS[pattern].astype(dtype) if pattern in PATTERNS else hard_values(rng, LONG, dtype)
    order = np.argsort(x, kind="stable")
    for threads in (1, 3):
        with using(threads=threads):
            assert_same_bits(nd.argsort(x), order)
            assert_same_bytes(nd.sort(x), x[order])


def test_the_order_of_special_values():
    x = np.array([np.nan, 0.0, np.inf, -0.0, -np.nan, -np.inf, 0.0], f32)
    assert nd.argsort(x).tolist() == [5, 1, 3, 6, 2, 0, 4]
    assert nd.argsort(x, descending=True).tolist() == [0, 4, 2, 1, 3, 6, 5]
    assert_same_bytes(nd.sort(x), np.sort(x, kind="stable"))
    least = np.array([4, 9, 4, -(2**31), 9], i32)
    assert nd.argsort(least, descending=True).tolist() == [1, 4, 0, 2, 3]


def test_sorting_in_place_and_flattened():
    x = nd.asarray([[3.0, -0.0], [0.0, -1.0]])
    assert x.argsort(None).tolist() == [3, 1, 2, 0]
    assert nd.sort(x.T, None).tolist() == [-1, 0, 0, 3]
    assert nd.sort(x, out=x) is x
    assert_same_bits(x, np.array([[-0.0, 3.0], [-1.0, 0.0]], f32))


@given(seeds, st.integers(0, 70), shapes | st.just(()), dtypes, st.sampled_from(["left", "right"]))
def test_searchsorted(isa, seed, length, shape, dtype, side):
    rng = np.random.default_rng(seed)
    pool = hard_values(rng, (100,), dtype)
    x, values = pool[:length], np.asarray(rng.choice(pool, shape))
    order = stable_order(x, 0, False)
    expected = np.asarray(np.searchsorted(widened(x[order]), widened(values), side))
    search = partial(nd.searchsorted, scattered(rng, x[order]), scattered(rng, values), side=side)
    assert_same_bits(into_guarded_out(rng, shape, i64, search), expected)
    assert_same_bits(nd.searchsorted(x, values, side=side, sorter=order), expected)


@given(seeds, shapes, dtypes)
def test_nonzero(seed, shape, dtype):
    rng = np.random.default_rng(seed)
    x = hard_values(rng, shape, dtype)
    found = nd.nonzero(scattered(rng, x))
    assert type(found) is tuple
    for ours, numpys in zip(found, np.nonzero(widened(x)), strict=True):
        assert_same_bits(ours, numpys)


def test_nonzero_is_refused_by_name_in_a_compiled_function():
    with pytest.raises(nd.TraceError, match="nonzero: the size of its result"):
        nd.compile(lambda x: x.nonzero())(nd.ones(3))


@pytest.mark.parametrize(
    "op",
    [
        *(nd.prod, nd.var, nd.std, nd.any, nd.all, nd.count_nonzero, nd.logsumexp, nd.cumsum),
        *(nd.sort, nd.argsort, partial(nd.sort, axis=None, descending=True)),
        lambda x: nd.searchsorted(x[0], x, sorter=x[0].argsort()),
    ],
)
def test_compiled_ops_follow_their_input(op):
    compiled, rng = nd.compile(lambda x: op(x.T * 2)), np.random.default_rng(0)
    for _ in range(2):
        x = nd.asarray(random_values(rng, (5, 4), f32))
        assert_same_bits(compiled(x), op(x.T * 2))


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda x: nd.sort(x, 2), nd.ShapeError, r"sort: axis 2 .* \(2, 3\)"),
        (lambda x: x[0, 0].argsort(), nd.ShapeError, r"argsort: axis -1 .* \(\)"),
        (lambda x: nd.argsort(x, out=x), nd.DTypeError, "argsort: out has dtype float32"),
        (lambda x: nd.sort(np.array(["a"])), nd.DTypeError, "sort: takes .* not <U1"),
        (lambda x: nd.searchsorted(x, x), nd.ShapeError, r"searchsorted: .* \(2, 3\)"),
        (lambda x: nd.searchsorted(x[0], x, side="up"), ValueError, "searchsorted: .* 'up'"),
        (lambda x: nd.searchsorted(x[0], nd.zeros(1, "M8[s]")), nd.DTypeError, "do not mix"),
        (lambda x: nd.searchsorted(x[0], x, sorter=[0]), nd.ShapeError, r"\(3,\) and \(1,\)"),
        (lambda x: nd.searchsorted(x[0], x, sorter=[0, 1, 3]), nd.BoundsError, "searchsorted"),
        (lambda x: x[0, 0].nonzero(), nd.ShapeError, r"nonzero: shape \(\)"),
    ],
)
def test_refusals(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse(nd.ones((2, 3)))


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i4", "u1", nd.bfloat16], ids=str)
def test_searchsorted_gives_numbers_and_lists_the_dtype_of_the_vector(dtype):
    x = nd.asarray([1, 2, 3], dtype)
    assert nd.searchsorted(x, 2).item() == 1
    assert nd.searchsorted(x, [2, 9], "right").tolist() == [2, 3]


def test_searchsorted_refuses_a_number_that_rounding_would_lose():
    with pytest.raises(OverflowError, match="searchsorted: float32 cannot hold 1e-50"):
        nd.searchsorted(nd.arange(2.0), 1e-50)


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "i1", "u8", "?"])
def test_many_short_lines_of_every_length(isa, dtype):
    rng = np.random.default_rng(0)
    for length in [*range(1, 20), 33, 100, 192, 193]:
        x = rng.integers(-9, 9, (37, length)).astype(dtype)
        if dtype[0] == "f" and length % 2:
            x[5, 0], x[30, -1] = np.nan, -0.0
        for arranged, axis in [(x, 1), (x.T.copy(), 0)]:
            assert (
                nd.sort(arranged, axis).tobytes() == np.sort(arranged, axis, stable=True).tobytes()
            )
            assert (nd.argsort(arranged, axis) == np.argsort(arranged, axis, stable=True)).all()
