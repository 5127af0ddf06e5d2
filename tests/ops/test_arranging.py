"""The functions that only move elements, against NumPy's."""

import numpy as np
import pytest
from hypothesis import given, settings

import ndview as nd

from ..support import (
    NUMBERS,
    assert_same_bits,
    f32,
    into_guarded_out,
    random_values,
    scattered,
    seeds,
)

DTYPES = [*NUMBERS, np.dtype(bool), np.dtype(np.uint8)]


def some_axis(rng, rank):
    return int(rng.integers(-rank, rank))


def some_axes(rng, rank, count=None):
    chosen = rng.permutation(rank)[: rng.integers(rank + 1) if count is None else count]
    return tuple(int(axis - rank * rng.integers(2)) for axis in chosen)


def ints(rng, low, high, shape):
    return rng.integers(low, high, shape).tolist()


# Each of these draws the arguments that follow x.


def reshape(rng, x):
    return [(*x.shape[:0:-1], -1) if x.size else x.shape[::-1]], {}


def permute_dims(rng, x):
    return [some_axes(rng, x.ndim, x.ndim)], {}


def moveaxis(rng, x):
    source = some_axes(rng, x.ndim)
    return [source, some_axes(rng, x.ndim, len(source))], {}


def expand_dims(rng, x):
    count = rng.integers(3)
    return [some_axes(rng, x.ndim + count, count)], {}


def squeeze(rng, x):
    units = tuple(axis for axis in some_axes(rng, x.ndim) if x.shape[axis] == 1)
    return [units or None], {}


def flip(rng, x):
    return [some_axes(rng, x.ndim) or None], {}


def broadcast_to(rng, x):
    return [(2, *(3 if extent == 1 else extent for extent in x.shape))], {}


def roll(rng, x):
    if not x.ndim or rng.random() < 0.5:
        return [int(rng.integers(-99, 99))], {}
    axes = ints(rng, -x.ndim, x.ndim, rng.integers(1, 4))
    return [ints(rng, -9, 9, rng.choice([1, len(axes)])), axes], {}


def tile(rng, x):
    return [ints(rng, rng.random() > 0.1, 4, rng.integers(4))], {}


def repeat(rng, x):
    axis = some_axis(rng, x.ndim) if x.ndim and rng.random() < 0.7 else None
    extent = x.size if axis is None else x.shape[axis]
    return [ints(rng, 0, 4, [(), 1, extent][rng.integers(3 if extent else 2)]), axis], {}


def take_along_axis(rng, x):
    axis = some_axis(rng, x.ndim)
    shape = [rng.choice([1, 3 if extent == 1 else extent]) for extent in x.shape]
    shape[axis] = rng.integers(4) if x.shape[axis] else 0
    extent = max(x.shape[axis], 1)
    return [scattered(rng, rng.integers(-extent, extent, shape, np.int32)), axis], {}


def pad(rng, x):
    def one_pair_or_each(high):
        return ints(rng, 0, high, [(), 2, (x.ndim, 2)][rng.integers(3)])

    widths = one_pair_or_each(10 if x.ndim < 3 else 4)
    if x.size and rng.random() < 0.7:
        return [widths, str(rng.choice(["edge", "reflect"]))], {}
    return [widths], {} if x.dtype == bool else {"constant_values": one_pair_or_each(9)}


def tril(rng, x):
    return [int(rng.integers(-6, 7))], {}


def triu(rng, x):
    return tril(rng, x)


BY_STRIDES = [reshape, permute_dims, moveaxis, expand_dims, squeeze, flip, broadcast_to]
COPYING = [roll, tile, repeat, take_along_axis, pad, tril, triu]
LEAST_RANKS = {take_along_axis: 1, pad: 1, tril: 2, triu: 2}


def random_tensor(rng, least_rank=0, dtypes=DTYPES):
    shape = rng.choice(6, rng.integers(least_rank, 5), p=[0.04, 0.2, 0.2, 0.2, 0.18, 0.18])
    return scattered(rng, random_values(rng, shape, dtypes[rng.integers(len(dtypes))]))


def drawn(rng, draw):
    """A tensor, our function of it, and NumPy's answer."""
    x = random_tensor(rng, LEAST_RANKS.get(draw, 0), NUMBERS if draw in (tril, triu) else DTYPES)
    arguments, options = draw(rng, x)

    def ours(x, **out):
        return getattr(nd, draw.__name__)(x, *arguments, **options, **out)

    return x, ours, getattr(np, draw.__name__)(x, *arguments, **options)


@pytest.mark.cpu_only
@pytest.mark.parametrize("draw", BY_STRIDES)
@settings(max_examples=25)
@given(seed=seeds)
def test_rearranged_axes_share_memory_as_in_numpy(draw, seed):
    x, ours, expected = drawn(np.random.default_rng(seed), draw)
    for tensor in x, nd.asarray(x):
        result = ours(tensor)
        assert type(result) is type(tensor)
        assert_same_bits(result, expected)
        if x.ndim:  # NumPy flips a 0-d array into a scalar
            assert np.shares_memory(result, x) == np.shares_memory(expected, x)


@pytest.mark.parametrize("draw", COPYING)
@settings(max_examples=40)
@given(seed=seeds)
def test_copies_match_numpy_into_any_out(draw, seed):
    rng = np.random.default_rng(seed)
    x, ours, expected = drawn(rng, draw)
    assert_same_bits(ours(x), expected)
    written = into_guarded_out(rng, expected.shape, x.dtype, lambda out: ours(x, out=out))
    assert_same_bits(written, expected)


@pytest.mark.parametrize("draw", BY_STRIDES + COPYING)
@settings(max_examples=6)
@given(seed=seeds)
def test_a_compiled_call_sees_new_values(draw, seed):
    rng = np.random.default_rng(seed)
    x, ours, _ = drawn(rng, draw)
    compiled = nd.compile(lambda x: ours(x.copy()).copy())
    for _ in range(2):
        x[...] = random_values(rng, x.shape, x.dtype)
        assert_same_bits(compiled(x), ours(x))


@settings(max_examples=30)
@given(seeds)
def test_stack_and_unstack_undo_each_other(seed):
    rng = np.random.default_rng(seed)
    x = random_tensor(rng, 1)
    axis = some_axis(rng, x.ndim)
    parts = nd.unstack(nd.asarray(x), axis=axis)
    for part, expected in zip(parts, np.moveaxis(x, axis, 0), strict=True):
        assert_same_bits(part, expected)
    if parts:
        assert_same_bits(nd.stack(parts, axis), x)
        written = into_guarded_out(
            rng, x.shape, x.dtype, lambda out: nd.stack(parts, axis, out=out)
        )
        assert_same_bits(written, x)


@pytest.mark.parametrize("indexing", ["xy", "ij"])
@pytest.mark.parametrize("count", range(5))
def test_meshgrid_gives_writable_grids(indexing, count):
    vectors = [np.arange(6.0)[::-2], np.arange(2), np.array(7), np.arange(4, dtype=f32)][:count]
    grids = nd.meshgrid(*vectors, indexing=indexing)
    for grid, expected in zip(grids, np.meshgrid(*vectors, indexing=indexing), strict=True):
        assert_same_bits(grid, expected)
        assert grid.flags.writeable and grid.flags.c_contiguous


def test_a_broadcast_array_is_read_only_and_each_keeps_its_kind():
    column, row = nd.broadcast_arrays(np.arange(2)[:, None], nd.arange(3).share())
    assert (column.tolist(), row.tolist()) == ([[0] * 3, [1] * 3], [[0, 1, 2]] * 2)
    assert not column.flags.writeable and type(row) is nd.SharedView


def test_pad_takes_a_dict_of_axes_and_a_tensor_as_its_value():
    padded = nd.pad(nd.ones((1, 2)), {-1: (1, 2)}, constant_values=nd.asarray(7.0))
    assert padded.tolist() == [[7, 1, 1, 7, 7]]


def test_a_wide_reflection_takes_few_copies():
    x = np.arange(2)
    wide = nd.compile(lambda x: nd.pad(x, 10_000, "reflect"))
    assert_same_bits(wide(x), np.pad(x, 10_000, "reflect"))
    assert len(wide.graph(x).ops) < 32


def test_triangles_clear_what_is_not_finite_and_take_any_k():
    x = nd.full((2, 2), np.inf)
    assert nd.tril(x, -1).tolist() == [[0, 0], [np.inf, 0]]
    assert nd.triu(x, 10**30).tolist() == nd.tril(x, -(10**30)).tolist() == [[0, 0]] * 2


@pytest.mark.parametrize(
    "op",
    [
        lambda x, **out: nd.roll(x, 5, **out),
        lambda x, **out: nd.roll(x.T, (1, 2), (0, 1), **out),
        lambda x, **out: nd.stack([x[3], x[0], x[1], x[2]], 1, **out),
        lambda x, **out: nd.pad(x[:2, :2], 1, "reflect", **out),
        lambda x, **out: nd.pad(x[2:, 2:], 1, constant_values=x[1, 1], **out),
        lambda x, **out: nd.tile(x[1:3, 1:3], (2, 2), **out),
        lambda x, **out: nd.repeat(x[:2], [3, 1], 0, **out),
        lambda x, **out: nd.take_along_axis(x, x % 4, 0, **out),
        lambda x, **out: nd.triu(x.T, **out),
    ],
)
def test_out_may_overlap_the_input(op, handle):
    for run in op, nd.compile(op):
        x = handle(np.arange(16).reshape(4, 4))
        expected = op(x)
        assert type(expected) is type(x)
        run(x, out=x)
        assert x.tolist() == expected.tolist()


def test_counts_and_indices_have_a_say_in_the_kind():
    array, view = np.arange(2), nd.asarray([1, 0])
    assert type(nd.repeat(array, view)) is type(nd.take_along_axis(array, view)) is nd.LocalView
    frozen = nd.arange(2).freeze()
    assert type(nd.repeat(frozen, [1, 2])) is type(nd.pad(frozen, 1)) is nd.SharedView
    assert type(nd.repeat(frozen, array)) is np.ndarray
    assert type(frozen.repeat(array)) is nd.LocalView


def test_repeats_that_may_change_are_refused_in_a_trace():
    with pytest.raises(nd.TraceError, match="repeat: the size of the result is not known"):
        nd.compile(nd.repeat)(nd.ones(2), nd.arange(2))
    frozen = nd.asarray([2, 1]).freeze()
    assert nd.compile(lambda x: x.repeat(frozen))(nd.arange(2)).tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nd.reshape(x, 5), r"reshape: .* \(2, 3\) do not fit shape \(5,\)"),
        (lambda x: nd.reshape(x.T, 6, copy=False), "reshape: .* needs a copy"),
        (lambda x: nd.permute_dims(x, [0]), r"permute_dims: \(0,\) does not name every axis"),
        (lambda x: nd.moveaxis(x, (0, 1), 0), "moveaxis: .* differ in length"),
        (lambda x: nd.expand_dims(x, 3), r"expand_dims: axis 3 .* shape \(2, 3\)"),
        (lambda x: nd.squeeze(x, 0), "squeeze: axis 0 .* not of size 1"),
        (lambda x: nd.flip(x, (0, -2)), "flip: .* twice"),
        (lambda x: nd.unstack(x, 2), "unstack: axis 2"),
        (lambda x: nd.broadcast_arrays(x, x.T), r"broadcast_arrays: shapes \(2, 3\) and \(3, 2\)"),
        (lambda x: nd.stack([x, x.T]), r"stack: .* \(2, 3\) and \(3, 2\)"),
        (lambda x: nd.stack([x], -4), "stack: axis -4"),
        (lambda x: nd.stack([]), "stack: needs at least one"),
        (lambda x: nd.roll(x, (1, 2, 3), (0, 1)), "roll: .* differ in length"),
        (lambda x: nd.roll(x, 1.5), "roll: shift .* 1.5"),
        (lambda x: nd.tile(x, -1), "tile: .* negative"),
        (lambda x: nd.tile(x, 2**60), "too large"),
        (lambda x: nd.repeat(x, -1), "repeat: .* negative"),
        (lambda x: nd.repeat(x, [1, -1], 0), "repeat: .* negative"),
        (lambda x: nd.repeat(x, [1, 2], 1), "repeat: 2 repeats do not fit an axis of size 3"),
        (lambda x: nd.repeat(x, [2**63, 2**63], 0), "repeat: cannot allocate"),
        (lambda x: nd.repeat(x, nd.ones(2), 0), "repeat: .* float32"),
        (lambda x: x.repeat(2, 3), "repeat: axis 3"),
        (lambda x: nd.take_along_axis(x, [0]), "take_along_axis: .* differ in rank"),
        (lambda x: nd.take_along_axis(x, [[0]] * 3), "take_along_axis: .* differ off axis 1"),
        (lambda x: nd.take_along_axis(x, [[3]]), "take_along_axis: .*3"),
        (lambda x: nd.take_along_axis(x, [[True]]), "take_along_axis: .* integers"),
        (lambda x: nd.pad(x, (1, 1, 2, 2)), r"pad: pad_width \(1, 1, 2, 2\) .* shape \(2, 3\)"),
        (lambda x: nd.pad(x, -1), "pad: .* negative"),
        (lambda x: nd.pad(x, 0.5), "pad: .* 0.5"),
        (lambda x: nd.pad(x, 1, "mean"), "pad: mode .* 'mean'"),
        (lambda x: nd.pad(x[:0], 1, "edge"), "pad: axis 0 .* no entries"),
        (lambda x: nd.pad(x, 1, "edge", constant_values=1), "pad: .* no constant_values"),
        (lambda x: nd.pad(x, 1, constant_values=[1, 2, 3]), r"pad: constant_values: shape \(3,\)"),
        (lambda x: nd.pad(x.astype(int), 1, constant_values=0.5), "pad: cannot store float"),
        (lambda x: nd.tril(x[0]), r"tril: .* \(3,\)"),
        (lambda x: nd.triu(x, out=x.T), "triu: out has shape"),
        (lambda x: nd.meshgrid(x), r"meshgrid: .* \(2, 3\)"),
        (lambda x: nd.meshgrid(x[0], indexing="yx"), "meshgrid: .* 'yx'"),
    ],
)
def test_errors_name_the_op_and_what_was_given(call, message):
    with pytest.raises(nd.Error, match=message):
        call(nd.zeros((2, 3)))


@pytest.mark.parametrize(
    "arrange",
    [nd.flip, nd.squeeze, nd.expand_dims, nd.permute_dims, lambda x: nd.reshape(x, -1, copy=False)],
)
def test_a_byte_swapped_array_is_not_copied(arrange):
    array = np.arange(4, dtype=">i4").reshape(2, 2)
    result = arrange(array)
    assert np.shares_memory(result, array) and sorted(result.flat) == [0, 1, 2, 3]


def test_take_flattens_if_it_has_no_axis():
    assert nd.take(nd.arange(6).reshape(2, 3).T, [1, 2]).tolist() == [3, 1]
