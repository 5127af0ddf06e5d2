"""Lists and NumPy's scalars as operands: each gives the right value, or is refused."""

import operator

import numpy as np
import pytest

import ndview as nd


@pytest.mark.parametrize(("dtype", "lost"), [("f2", 1e-9), ("f2", 1e5), (nd.bfloat16, 1e-50)])
def test_a_list_that_a_half_type_would_lose_is_refused(dtype, lost):
    x = nd.asarray([2, 4], dtype)
    assert (x * [0.5, 0]).tolist() == [1, 0]
    with pytest.raises(OverflowError, match=r"multiply: .*float16 cannot hold"):
        x * [1, lost]


def test_dot_gives_a_list_the_dtype_of_the_view():
    assert nd.asarray([1, 2], "f8").dot([0.1, 2]).item() == 4.1


@pytest.mark.parametrize(
    ("dtype", "function", "expected"),
    [
        ("u1", lambda x, s: s * x, 8000),
        ("u1", lambda x, s: np.multiply(x, s), 8000),
        ("u1", lambda x, s: x * s, 8000 % 256),
        ("i4", lambda x, s: np.left_shift(x, s), 200 << 40),
        ("i4", lambda x, s: divmod(x, s)[0], 5),
    ],
)
@pytest.mark.parametrize("decorate", [lambda f: f, nd.fuse, nd.compile])
def test_numpy_widens_narrow_integers_for_its_scalars(dtype, function, expected, decorate):
    assert decorate(function)(nd.asarray([200], dtype), np.int64(40)).tolist() == [expected]


def test_a_shift_in_place_by_a_numpy_operand_writes(handle):
    x = handle(np.array([1, 2], "i4"))
    assert operator.ilshift(x, np.int64(4)) is x
    assert operator.irshift(x, np.array([0, 1], "u1")) is x and x.tolist() == [16, 16]


def test_rounding_integers_to_a_unit_beyond_their_range():
    assert nd.asarray([5, 255], "u1").round(-3).tolist() == [0, 0]
    with pytest.raises(OverflowError, match="round: uint16"):
        nd.asarray([60000], "u2").round(-5)
    with pytest.raises(nd.TraceError):
        nd.fuse(lambda x, decimals: x.round(decimals))(nd.ones(1), 1)
