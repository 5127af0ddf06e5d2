"""Python's protocols, and those of other libraries, neither lose nor misread a view's data."""

import numpy as np
import pytest

import ndview as nd

from ..support import assert_same_bits, bf16, in_threads, python_output


@pytest.mark.parametrize("dtype", ["u1", "i4", "f2", bf16, bool, "c8", "i1,f8"], ids=str)
@pytest.mark.parametrize("index", [np.s_[...], np.s_[::-1, ::2], np.s_[:0]], ids=str)
def test_bytes_are_numpys(handle, dtype, index):
    array = np.arange(12).reshape(3, 4).astype(dtype)
    assert bytes(handle(array)[index]) == array[index].tobytes()


@pytest.mark.parametrize("array", [np.array(3), np.array(1.5, "f4")], ids=str)
def test_bytes_of_a_0d_view_are_numpys(array):
    assert bytes(nd.asarray(array)) == bytes(array)


def test_a_0d_view_formats_as_its_value():
    view = nd.asarray([3.0, 0.5])
    assert (f"{view[0]}", f"{view[1]:.2f}", f"{view.argmax()}") == ("3.0", "0.50", "0")
    assert f"{view[:1]}" == repr(view[:1])
    assert "another thread" in in_threads(lambda: f"{view[0, ...]}")[0]


def test_a_complex_view_is_a_complex_number():
    view = nd.asarray([1 + 2j])
    assert complex(view[0]) == 1 + 2j and np.array([view[0]]).tolist() == [1 + 2j]


@pytest.mark.parametrize("dtype", ["f4", "u8", bf16, bool, "c8", "M8[D]", "S2", "i1,f8"], ids=str)
def test_a_list_of_0d_views_keeps_their_dtype(handle, dtype):
    array = np.arange(4).astype(dtype)
    view = handle(array)
    picked = nd.asarray([[view[0], view[2]]])
    assert picked.dtype == view.dtype and picked.tolist() == [array[::2].tolist()]


def test_a_list_of_bfloat16_views_is_an_operand():
    view = nd.asarray([1.5, 2, 3], nd.bfloat16)
    assert_same_bits(nd.abs([view[0], view[2]]), np.array([1.5, 3], bf16))


def test_bfloat16_needs_no_ml_dtypes_for_either():
    code = """
        import sys; sys.modules["ml_dtypes"] = None
        import ndview as nd
        view = nd.asarray([1.0, 2.0, 3.0], nd.bfloat16)
        picked = nd.asarray([view[0], view[2]])
        print(picked.dtype, picked.tolist(), bytes(picked).hex())
    """
    assert python_output(code) == "bfloat16 [1.0, 3.0] 803f4040"


def test_the_shuffle_that_the_manual_gives_keeps_every_row():
    view = nd.arange(20).reshape(10, 2)
    shuffled = view[np.random.default_rng(0).permutation(len(view))]
    assert sorted(shuffled.tolist()) == view.tolist() != shuffled.tolist()


def test_pillows_error_gives_the_fix():
    image = pytest.importorskip("PIL.Image")
    view = nd.zeros((2, 3), "u1")
    with pytest.raises(AttributeError, match=r"view\.numpy\(\)"):
        image.fromarray(view)
    assert image.fromarray(view.numpy()).size == (3, 2)


def test_the_error_for_a_sparse_matrix_gives_the_fix():
    matrix = pytest.importorskip("scipy.sparse").eye_array(2, format="csr", dtype="f4")
    view = nd.ones((1, 2))
    with pytest.raises(nd.DTypeError, match=r"toarray\(\).*view\.numpy\(\) @ matrix"):
        view @ matrix
    assert (view @ matrix.toarray()).tolist() == (view.numpy() @ matrix).tolist() == [[1, 1]]
