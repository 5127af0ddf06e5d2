"""Gather, scatter, concat and split."""

import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ndview as nd
from ndview._ops import gather

from ..support import (
    Scattered,
    assert_same_bits,
    assert_same_bits_everywhere,
    f16,
    f32,
    f64,
    into_guarded_out,
    random_values,
    scattered,
    seeds,
)

shapes = st.lists(st.sampled_from([1, 2, 3, 5, 20, 40]), min_size=1, max_size=4).map(tuple)
dtypes = st.sampled_from([f32, f64, f16, np.dtype("u1")])


def random_index(rng, shape):
    """Slices, Nones and at least one tensor; without ints, NumPy places the axes as we do."""
    if rng.random() < 0.3:
        first = int(rng.integers(len(shape)))
        mask = rng.random(shape[first : int(rng.integers(first, len(shape))) + 1]) < rng.random()
        return (*[slice(None)] * first, scattered(rng, mask))
    picks = [(3,), (2, 1), (0,), (300,), (1,)][rng.integers(5)]
    index, chosen = [], rng.integers(len(shape))
    for axis, extent in enumerate(shape):
        if axis == chosen or rng.random() < 0.4:
            values = rng.integers(-extent, extent, picks if axis == chosen else picks[-1:])
            index.append(scattered(rng, values.astype(rng.choice(["i8", "i4", "i1"]))))
        else:
            index += [None] * (rng.random() < 0.2) + [
                slice(None, None, int(rng.choice([1, 1, -2])))
            ]
    return tuple(index)


@given(seeds, shapes, dtypes)
def test_gather_and_scatter_agree_with_numpy(seed, shape, dtype):
    rng = np.random.default_rng(seed)
    x, index = random_values(rng, shape, dtype), random_index(rng, shape)
    target = Scattered(rng, x)
    view = nd.asarray(target.array)
    assert_same_bits(view[index], x[index])

    values = random_values(rng, x[index].shape[rng.integers(2) :], dtype)
    view[index] = scattered(rng, values)
    places = np.arange(x.size).reshape(shape)[index]
    x.reshape(-1)[places.reshape(-1)] = np.broadcast_to(values, places.shape).reshape(-1)
    target.assert_guards_intact()
    assert_same_bits(target.array, x)


def test_ints_apply_first(handle):
    cache = handle(np.zeros((2, 3, 4, 5), f32))
    cache[1, :, [0, 3]] = np.ones((3, 2, 5))
    assert cache[1, :, nd.asarray([3])].shape == (3, 1, 5)
    assert cache.sum((1, 3)).tolist() == [[0] * 4, [15, 0, 0, 15]]


def test_masks_scalars_and_overlap(handle):
    x = handle([3, 0, 1, 2])
    x[x] = x[::-1]
    assert x.tolist() == [1, 0, 3, 2]
    x[x > 1] = -1
    x[[0, 1]] += 5
    assert x.tolist() == [6, 5, -1, -1] and x[[]].shape == (0,) and 5 in x and 7 not in x


@given(seeds, shapes, dtypes)
def test_take(seed, shape, dtype):
    rng = np.random.default_rng(seed)
    x, axis = random_values(rng, shape, dtype), int(rng.integers(len(shape)))
    indices = rng.integers(0, shape[axis], [(), (7,), (2, 3)][rng.integers(3)], np.uint32)
    expected = np.asarray(x.take(indices, axis))
    assert_same_bits(
        into_guarded_out(rng, expected.shape, dtype, partial(nd.take, x, indices, axis)), expected
    )


def test_large_gathers_on_any_threads():
    rng = np.random.default_rng(0)
    x, indices = random_values(rng, (700, 700), f32), rng.integers(0, 700, 900)
    for axis in (0, 1):
        assert_same_bits(nd.take(x, indices, axis), x.take(indices, axis))
        assert_same_bits_everywhere(partial(nd.take, x, indices, axis))


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ([0, 3], "index 3 .* size 3"),
        ((slice(0), [0, -3]), "index -3 .* size 2"),
        (np.array([0, 2**64 - 1], "u8"), "18446744073709551615"),
        ([0.0], "integers"),
        ([True, False], r"mask of shape \(2,\)"),
        (([0, 1], [0, 1, 0]), "do not broadcast"),
        (([0], [0], [0]), "too many"),
    ],
)
def test_a_bad_index_writes_nothing(handle, index, message):
    x = handle(np.zeros((3, 2), f32))
    with pytest.raises(nd.BoundsError, match=message):
        x[index]
    with pytest.raises(nd.BoundsError, match=message):
        x[index] = 1
    assert not x.numpy().any()


@given(seeds, shapes, dtypes)
def test_split_then_concat(seed, shape, dtype):
    rng = np.random.default_rng(seed)
    x, axis = scattered(rng, random_values(rng, shape, dtype)), int(rng.integers(len(shape)))
    cuts = np.sort(rng.integers(0, shape[axis] + 1, 3))
    parts = nd.split(nd.asarray(x), cuts, axis)[::-1]
    expected = np.concatenate(np.split(x, cuts, axis)[::-1], axis)
    assert_same_bits(nd.concat(parts, axis), expected)
    assert_same_bits(nd.concat(parts, axis, out=x), expected)  # every part overlaps the output


def test_concat_and_split_refusals():
    out = nd.zeros(1)
    assert [part.tolist() for part in nd.split(nd.arange(4), 2)] == [[0, 1], [2, 3]]
    with pytest.raises(nd.ShapeError, match="equal parts"):
        nd.split(nd.arange(4), 3)
    with pytest.raises(nd.ShapeError, match="differ off axis 0"):
        nd.concat([nd.ones((1, 2)), nd.ones((1, 3))])
    with pytest.raises(nd.DTypeError, match="do not mix"):
        nd.concat([nd.ones(1), nd.zeros(1, "M8[s]")])
    with pytest.raises(nd.ShapeError, match="overlaps itself"):
        nd.concat([nd.ones(1), nd.ones(1)], out=out.broadcast_to(2))
    assert out.item() == 0


def test_a_0d_tensor_acts_as_an_int():
    x = nd.arange(24).reshape(2, 3, 4)
    assert x[nd.argmax(nd.asarray([0, 1])), :, [0, 1]].tolist() == x[1, :, [0, 1]].tolist()


@pytest.mark.parametrize("chosen", [True, False])
@pytest.mark.parametrize("form", [bool, np.bool_, np.array, nd.asarray])
def test_a_0d_mask_picks_from_a_new_axis(handle, chosen, form):
    array = np.arange(6).reshape(2, 3)
    for before, after in [((), ()), ((slice(None),), ()), ((...,), ()), ((), (slice(1, None),))]:
        view, expected = handle(array), array.copy()
        assert_same_bits(view[*before, form(chosen), *after], array[*before, chosen, *after])
        view[*before, form(chosen), *after] = expected[*before, chosen, *after] = -1
        assert_same_bits(view, expected)


def test_a_foreign_array_is_an_index_tensor():
    class Foreign:
        ndim = 1

        def __array__(self, dtype=None, copy=None):
            return np.array([1])

        def __index__(self):
            return 1

    assert nd.arange(3)[Foreign()].tolist() == [1]


@pytest.fixture
def small_cast_blocks(monkeypatch):
    monkeypatch.setattr(gather, "_CAST_BLOCK_BYTES", 2048)


@pytest.mark.usefixtures("small_cast_blocks")
@settings(max_examples=40)
@given(seeds, shapes.filter(lambda shape: math.prod(shape) <= 2000))
def test_a_scatter_that_casts_block_by_block_is_the_scatter_of_the_cast(seed, shape):
    rng = np.random.default_rng(seed)
    x, index = random_values(rng, shape, f64), random_index(rng, shape)
    values = scattered(rng, random_values(rng, x[index].shape[rng.integers(2) :], f32))
    target = Scattered(rng, x)
    nd.asarray(target.array)[index] = values
    nd.asarray(x)[index] = values.astype(f64)
    target.assert_guards_intact()
    assert_same_bits(target.array, x)


@pytest.mark.usefixtures("small_cast_blocks")
def test_a_scatter_in_blocks_checks_every_index_and_reads_its_inputs_first(handle):
    x, count = handle(np.arange(1000)[::-1]), 1000
    with pytest.raises(nd.BoundsError, match="index 1000"):
        x[np.arange(1, count + 1)] = np.zeros(count, np.int32)
    assert x.tolist() == list(range(count))[::-1]
    x[x] = np.arange(count, dtype=np.int32) * 2
    assert x.tolist() == list(range(0, 2 * count, 2))[::-1]

    array = np.arange(count)
    nd.asarray(array)[np.arange(count)[::-1]] = array.view(np.int32)[::2]
    assert array.tolist() == list(range(count))[::-1]


@pytest.mark.cpu_only
@pytest.mark.usefixtures("small_cast_blocks", "no_twin")
def test_a_scatter_in_blocks_compiles():
    @nd.compile
    def store(x, rows, values):
        x[rows] = values + 1

    x, values = nd.zeros((4, 600), f64), nd.arange(1800.0).reshape(3, 600)
    store(x, nd.asarray([3, 0, 3]), values)
    assert x[:, -1].tolist() == [1200, 0, 0, 1800] and x[0].tolist() == list(range(601, 1201))
