import collections

import numpy as np
import pytest

import ndview as nd

from ..support import assert_same_bits, bf16, f32, python_output, random_values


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
    target += view.astype("f8")  # only NumPy casts into `out`
    assert_same_bits(target, array)


def test_other_functions_still_give_the_right_answer(handle):
    array = np.arange(6.0).reshape(2, 3)
    view = handle(array)
    for function in [
        np.cbrt, np.mean, np.median, np.sort, np.add.reduce, np.linalg.norm, np.shape,
        lambda x: np.stack([x, x]), lambda x: np.sum(x, 0, f32), lambda x: np.add(x, 1, dtype=f32),
        lambda x: np.add(x.astype("u1"), 1), lambda x: np.einsum("ij,kj", x, x),
    ]:  # fmt: skip
        np.testing.assert_array_equal(function(view), function(array))


@pytest.mark.parametrize("other", [None, "i1", "u8", "f4", 3, 0.5])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "?", "i1", "i2", "i8", "u1", "u4", "u8"])
def test_every_ufunc_gives_numpys_dtype_and_values(dtype, other):
    array = np.array([0.3, 1, 2.7, 9]).astype(dtype)
    second = array[::-1].astype(other or dtype) if not isinstance(other, (int, float)) else other
    for ufunc in {x for x in vars(np).values() if isinstance(x, np.ufunc)}:
        rest = [second] * (ufunc.nin - 1)
        with np.errstate(all="ignore"):
            try:
                expected = np.asarray(ufunc(array, *rest))
            except (TypeError, ValueError):
                continue
            result = np.asarray(ufunc(nd.asarray(array), *rest))
        assert result.dtype == expected.dtype, ufunc
        slack = 4 * np.finfo(result.dtype).eps if result.dtype.kind == "f" else 0
        np.testing.assert_allclose(result, expected, slack, err_msg=ufunc.__name__)


def test_a_ufunc_that_only_has_the_name_of_an_op_runs_itself():
    def relu(x):  # as Numba would make it
        return np.clip(x, 0, 6)

    view = nd.asarray([-1.0, 9.0])
    assert view.__array_ufunc__(relu, "__call__", view).tolist() == [0, 6]


def test_numpy_can_write_to_a_view(handle):
    view = handle([1.0, 4.0])
    assert np.hypot(view * view, 0, out=view) is view
    np.add.at(view, [0, 0], 1)
    assert view.tolist() == [3, 16]
    np.copyto(view, 2)
    assert view.tolist() == [2, 2]
    with pytest.raises(nd.ReadOnlyError):
        np.add.at(view.freeze(), [0], 1)


def test_a_target_may_be_named(handle):
    view = handle([1, 2, 3])
    np.put(a=view, ind=0, v=7)
    np.place(arr=view, mask=[False, True, False], vals=8)
    assert view.tolist() == [7, 8, 3]


def test_numpy_sees_which_views_overlap(handle):
    view = handle([1, 2, 3])
    assert np.shares_memory(view, view[1:]) and not np.shares_memory(view[:1], view[1:])


def test_numpy_computes_on_bfloat16_in_float32(handle):
    view = handle(np.ones(1000, bf16))
    assert np.sum(view) == 1000
    np.add.at(view, [0] * 999, 1)
    assert view[0].item() == 1000
    assert np.cumsum(view, out=view) is view and view[-1].item() == 2000  # 1999, rounded


@pytest.mark.parametrize("dtype", [f32, bf16], ids=str)
def test_a_target_may_be_positional(handle, dtype):
    view = handle(np.array([np.nan, 5], dtype))
    np.nan_to_num(view, False)
    assert np.clip(view, 1, 2, view) is view and np.cumsum(view, 0, None, view) is view
    assert view.tolist() == [1, 3]


def test_a_write_that_is_not_foreseen_is_refused(handle):
    with pytest.raises(ValueError, match="read-only"):
        np.median(handle(np.ones(3, bf16)), overwrite_input=True)


def test_a_sum_in_bfloat16_is_rounded_once(handle):
    total = np.sum(handle(np.ones(1000, bf16)), dtype=bf16)
    assert (total, total.dtype) == (1000, bf16)


def test_a_snapshot_may_share_memory_with_its_view():
    """So a library that asks knows to copy before it writes."""
    shared = nd.ones(2).share()
    assert np.may_share_memory(np.asarray(shared), shared)
    assert not np.may_share_memory(np.array(shared), shared)


def test_functions_that_only_move_data_keep_bfloat16(handle):
    array = np.arange(6).reshape(2, 3).astype(bf16)
    for function in [
        np.transpose, np.ravel, np.flip, np.tril, np.zeros_like, np.max, np.copy, np.sort,
        lambda x: np.stack([x, x]), lambda x: np.where(x > 2, x, -x), lambda x: np.take(x, [1], 1),
        lambda x: np.ascontiguousarray(x, like=x),
    ]:  # fmt: skip
        assert_same_bits(function(handle(array)), function(array))


def test_without_ml_dtypes_they_widen_it():
    code = """
        import sys; sys.modules["ml_dtypes"] = None
        import numpy as np, ndview as nd
        view = nd.ones(2, nd.bfloat16)
        np.copyto(view, 3)
        print(np.stack([view]).dtype, view.tolist())
    """
    assert python_output(code) == "float32 [3.0, 3.0]"


def test_views_in_other_containers():
    assert np.concatenate(collections.deque([nd.ones(1), nd.zeros(1)])).tolist() == [1, 0]


@pytest.mark.parametrize("decorate", [lambda f: f, nd.fuse, nd.compile])
def test_a_list_widens_narrow_integers(decorate):
    assert decorate(lambda x: np.multiply(x, [200]))(nd.asarray([100], "u1")).tolist() == [20000]


def test_numpys_add_at_adds_in_the_wider_dtype(handle):
    x = handle(np.array([60000], "f2"))
    np.add.at(x, [0], np.array([-70000.0]))
    assert x.tolist() == [-10000]
