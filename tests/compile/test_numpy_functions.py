"""Inside a compiled function, NumPy's functions give NumPy's result or are refused."""

import numpy as np
import pytest

import ndview as nd

from ..support import assert_same_bits, bf16, random_values

CALLS = [
    lambda x, y: np.where(x > 0, x, y),
    lambda x, y: np.where(x, 1.5, 0),
    lambda x, y: np.where(x > 0, 1, True),
    lambda x, y: np.where(y > 0, x, np.float64(0.1)),
    lambda x, y: np.where([1, 0, 1, 0, 1], x, [0.1] * 5),
    lambda x, y: np.clip(x, -1, 300),
    lambda x, y: np.clip(x, 0.25, y),
    lambda x, y: np.clip(x, None, a_max=1),
    lambda x, y: np.concatenate([x, y, x]),
    lambda x, y: np.concatenate((x, [[1] * 5]), axis=0),
    lambda x, y: np.concatenate([x, y], None),
    lambda x, y: np.isnan(x),
    lambda x, y: np.sign(y),
    lambda x, y: np.divmod(x, 3)[1],
    lambda x, y: np.logical_or(x > 0, y > 0),
]
ON_FLOATS = [
    lambda x, y: np.floor(x),
    lambda x, y: np.rint(x, out=y),
    lambda x, y: np.copysign(x, -1),
    lambda x, y: np.nextafter(x, y),
]
ON_INTEGERS = [
    lambda x, y: np.add(x, 100),
    lambda x, y: np.less(x, 300),
    lambda x, y: np.left_shift(x, np.int64(2)),
    lambda x, y: np.right_shift(x, 1),
]


@pytest.mark.parametrize("dtypes", [("f4", "f4"), ("f2", "f8"), ("u1", "i2"), ("i1", "f4")])
def test_recorded_functions_give_numpys_bits_and_dtype(dtypes):
    rng = np.random.default_rng(0)
    for call in CALLS + (ON_FLOATS if "f" in dtypes[0] else ON_INTEGERS):
        compiled = nd.compile(call)
        for _ in range(2):
            x, y = (random_values(rng, (2, 5), dtype) for dtype in dtypes)
            if call is ON_FLOATS[1]:
                y = y.astype(x.dtype)
            assert_same_bits(compiled(x, y), call(x, y.copy()))


def test_bfloat16_is_recorded_where_it_is_only_moved():
    x = np.array([1, -2], bf16)
    moved = nd.compile(lambda x: np.concatenate([x, np.where(x > 0, x, -x)]))
    assert_same_bits(moved(x), np.array([1, -2, 1, 2], bf16))
    with pytest.raises(nd.TraceError, match=r"nd\.clip"):
        nd.compile(lambda x: np.clip(x, 0, 1))(x)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda x: np.sum(x), "np.sum: .* use nd.sum"),
        (lambda x: np.arctan(x, dtype="f8"), "np.arctan: .* use nd.atan"),
        (lambda x: np.rint(x.astype("u1")), "nd.round"),
        (lambda x: np.concatenate([x], dtype="f8"), "nd.concat"),
        (lambda x: np.add.reduce(x), "np.add.reduce: .* the functions of ndview"),
        (lambda x: np.linalg.eig(x), "the functions of ndview"),
    ],
)
def test_other_functions_name_ours(call, advice):
    with pytest.raises(nd.TraceError, match=advice):
        nd.compile(call)(nd.ones(3))


def test_numpy_still_reads_frozen_views():
    table = nd.asarray([1.0, 2.0]).freeze()
    scaled = nd.compile(lambda x: x * float(np.sum(np.floor(table))))
    assert scaled(nd.ones(1)).tolist() == [3]
