import collections

import numpy as np
import pytest

import ndview as nd

from ..support import assert_same_bits, f32, random_values


def test_ufuncs_that_we_have_run_our_kernels(handle):
    array = random_values(np.random.default_rng(0), (9, 9), f32)
    view = handle(array)
    for result, expected in [
        (np.exp(view), nd.exp(array)),
        (array + view, array + array),
        (np.float32(2) * view, 2 * array),
        (np.matmul(array, view), nd.matmul(array, array)),
    ]:
        assert type(result) is type(view)
        assert_same_bits(result, expected)
    target = array.copy()
    target -= view
    assert type(target) is np.ndarray and not target.any()
    with pytest.raises(nd.DTypeError):
        np.ones(9) + view


def test_other_functions_still_give_the_right_answer(handle):
    array = np.arange(6.0).reshape(2, 3)
    view = handle(array)
    for function in [
        np.arctan, np.mean, np.median, np.sort, np.add.reduce, np.linalg.norm, np.shape,
        lambda x: np.stack([x, x]), lambda x: np.sum(x, 0, f32), lambda x: np.add(x, 1, dtype=f32),
        lambda x: np.add(x.astype("u1"), 1), lambda x: np.einsum("ij,kj", x, x),
    ]:  # fmt: skip
        np.testing.assert_array_equal(function(view), function(array))


def test_numpy_can_write_to_a_view(handle):
    view = handle([1.0, 4.0])
    assert np.hypot(view * view, 0, out=view) is view
    np.add.at(view, [0, 0], 1)
    assert view.tolist() == [3, 16]
    np.copyto(view, 2)
    assert view.tolist() == [2, 2]
    with pytest.raises(nd.ReadOnlyError):
        np.add.at(view.freeze(), [0], 1)


def test_bfloat16_is_widened_for_numpy():
    assert np.sum(nd.ones(1000, nd.bfloat16)) == 1000


def test_views_in_other_containers():
    assert np.concatenate(collections.deque([nd.ones(1), nd.zeros(1)])).tolist() == [1, 0]
