"""Views of views agree with NumPy's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import ndview as nd

from ..support import i32, random_values, scattered, seeds

shapes = npst.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=6)


def assert_same_view(view, array):
    assert view.shape == array.shape
    assert view.tolist() == array.tolist()
    assert view.is_contiguous == array.flags.c_contiguous
    assert not array.size or view.numpy().ctypes.data == array.ctypes.data


@given(seeds, shapes, st.data())
def test_indexing_and_transposing(seed, shape, data):
    rng = np.random.default_rng(seed)
    array = scattered(rng, random_values(rng, shape, i32))
    view = nd.asarray(array)
    for _ in range(2):
        index = data.draw(npst.basic_indices(array.shape, allow_newaxis=True))
        if not isinstance(array[index], np.ndarray):
            assert view[index].shape == () and view[index].item() == array[index]
            return
        order = rng.permutation(array[index].ndim)
        view, array = view[index].transpose(order), array[index].transpose(order)
        assert_same_view(view, array)
    assert_same_view(view.T.squeeze(), array.T.squeeze())


@given(seeds, st.lists(st.sampled_from([1, 2, 2, 3]), max_size=5), st.data())
def test_reshape_copies_just_when_numpy_does(seed, factors, data):
    def grouped(factors):
        cuts = sorted(data.draw(st.lists(st.integers(0, len(factors)), max_size=3)))
        return tuple(int(part.prod()) for part in np.split(np.array(factors, int), cuts))

    rng = np.random.default_rng(seed)
    array = scattered(rng, random_values(rng, grouped(factors), i32))
    shape = grouped(data.draw(st.permutations(factors)))
    view, expected = nd.asarray(array), array.reshape(shape)
    assert view.reshape(-1, *shape[1:]).tolist() == expected.tolist()
    if np.shares_memory(array, expected):
        assert_same_view(view.reshape(shape, copy=False), expected)
    else:
        with pytest.raises(nd.ShapeError, match="needs a copy"):
            view.reshape(shape, copy=False)


def test_as_strided_counts_from_the_storage_start():
    tail = nd.arange(6)[2:]
    assert tail.byte_offset == 16
    assert tail.as_strided((2, 2), (8, 8)).tolist() == [[2, 3], [3, 4]]
    assert tail.as_strided(2, -8, 8).tolist() == [1, 0]
    for arguments in [(5, 8), (2, -8, 0), (1, 8, 41), ((), (), -1)]:
        with pytest.raises(nd.BoundsError):
            tail.as_strided(*arguments)


def test_fields():
    records = np.zeros(2, [("tag", "u1"), ("point", "f4", (3,))])
    nd.asarray(records)["point"][1] = [1, 2, 3]
    assert records["point"].tolist() == [[0, 0, 0], [1, 2, 3]]


@pytest.mark.parametrize("item", [">f4", [("inner", ">f4")]], ids=str)
def test_a_byte_swapped_subarray_is_not_misread(item):
    records = np.ones(2, [("pair", item, (2,))])
    view = nd.asarray(records)
    np.testing.assert_array_equal(view.copy().numpy(), records)
    with pytest.raises(nd.DTypeError, match="byte-swapped"):
        view["pair"]


def test_membership():
    assert [x in nd.arange(3) for x in (2, 3, None)] == [True, False, False]


def test_a_broadcast_view_cannot_be_written():
    view = nd.ones(3).broadcast_to((2, 3))
    assert view.strides == (0, 4) and not view.numpy().flags.writeable
    with pytest.raises(nd.ShapeError, match="overlaps itself"):
        view.fill(0)


@pytest.mark.parametrize(
    ("misuse", "error"),
    [
        (lambda v: v[2], nd.BoundsError),
        (lambda v: v[0, -4], nd.BoundsError),
        (lambda v: v[0, 0, 0], nd.BoundsError),
        (lambda v: v[..., ...], nd.BoundsError),
        (lambda v: v[1.0], nd.BoundsError),
        (lambda v: v["x"], nd.BoundsError),
        (lambda v: v[::0], ValueError),
        (lambda v: v.transpose(0, 0), nd.ShapeError),
        (lambda v: v.transpose(0), nd.ShapeError),
        (lambda v: v.swapaxes(0, 2), nd.ShapeError),
        (lambda v: v.squeeze(0), nd.ShapeError),
        (lambda v: v.reshape(4, -1), nd.ShapeError),
        (lambda v: v.reshape(-1, -1), nd.ShapeError),
        (lambda v: v.broadcast_to((2, 4)), nd.ShapeError),
        (lambda v: v[0].mT, nd.ShapeError),
        (lambda v: v.item(), nd.ShapeError),
        (lambda v: list(v[0, 0]), TypeError),
    ],
)
def test_refusals(misuse, error):
    with pytest.raises(error) as caught:
        misuse(nd.ones((2, 3)))
    assert isinstance(caught.value, nd.Error)


@pytest.mark.parametrize("index", [..., np.s_[::-1], np.s_[:, 1:3], np.s_[:, ::2], (1, 1, ...)])
def test_flat_copies_and_bytes_match_numpy(index):
    array = np.arange(12, dtype=np.int32).reshape(3, 4)[index]
    view = nd.asarray(array)
    assert (view.tobytes(), view.itemsize) == (array.tobytes(), 4)
    assert view.ravel().tolist() == view.flatten().tolist() == array.ravel().tolist()
    assert np.shares_memory(view.ravel(), array) == array.flags.c_contiguous
    assert not np.shares_memory(view.flatten(), array)


@pytest.mark.parametrize("index", [..., np.s_[::-1, :2], np.s_[:, :3], np.s_[:, ::2], (1, 1, ...)])
@pytest.mark.parametrize("dtype", ["u1", "f4", "i8", "i2,i2"])
def test_bytes_are_read_as_another_dtype_where_numpy_can(index, dtype):
    array = np.arange(12, dtype=np.int32).reshape(3, 4)[index]
    try:
        expected = array.view(dtype)
    except ValueError:
        with pytest.raises(nd.ShapeError, match="view: int32 of shape"):
            nd.asarray(array).view(dtype)
    else:
        actual = nd.asarray(array).view(dtype).numpy()
        assert (actual.strides, actual.tolist()) == (expected.strides, expected.tolist())
        assert np.shares_memory(actual, array)


def test_a_compiled_function_can_read_its_results_bits():
    exponents = nd.compile(lambda x: (x * 2).view(nd.int32) // 2**23 - 127)
    assert exponents(nd.asarray([1.0, 4.0])).tolist() == [1, 3]


@pytest.mark.parametrize("dtype", [6, (3, 2), [6], ">i4"])
def test_view_refuses_a_shape_and_swapped_bytes(dtype):
    with pytest.raises(nd.DTypeError, match="view: "):
        nd.zeros((2, 3)).view(dtype)


def test_a_cached_rearrangement_still_refuses_floats():
    x = nd.zeros((2, 3))
    for call in x.reshape, x.swapaxes, x.transpose:
        first, second = (3, 2) if call == x.reshape else (1, 0)
        assert call(first, second).shape == (3, 2)
        with pytest.raises(nd.ShapeError, match="integer"):
            call(float(first), second)
