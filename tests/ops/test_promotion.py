"""Mixed operands give NumPy's dtype and values, whether the call is eager, fused or compiled."""

import itertools
import operator

import numpy as np
import pytest

import ndview as nd

from ..support import assert_same_bits, bf16, f16, f32, f64, random_values

DTYPES = [np.dtype(x) for x in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split()]  # noqa: SIM905
EXACT = ["add", "multiply", "divide", "maximum", "less", "equal", "logical_or", "copysign"]


@pytest.mark.parametrize(("first", "second"), [*itertools.product(DTYPES, DTYPES[::2])], ids=str)
def test_every_pair_of_dtypes(first, second):
    rng = np.random.default_rng(0)
    a, b = random_values(rng, 70, first), random_values(rng, 70, second)

    def results(xp, a, b):
        chosen = xp.where(a > 0, a, b)
        return [getattr(xp, name)(*pair) for name in EXACT for pair in [(a, b), (b, a)]] + [chosen]

    with np.errstate(all="ignore"):
        expected = results(np, a, b)
    for decorate in (lambda f: f, nd.fuse, nd.compile):
        for pair in zip(decorate(lambda a, b: results(nd, a, b))(a, b), expected, strict=True):
            assert_same_bits(*pair)
    assert_same_bits(nd.concat([a, b]), np.concatenate([a, b]))
    assert_same_bits(nd.stack([a, b]), np.stack([a, b]))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("scalar", [True, 3, 0.1])
def test_scalars_are_weak(dtype, scalar):
    array = np.array([0, 1, 5]).astype(dtype)
    for function in (operator.mul, operator.truediv, operator.floordiv, operator.lt, operator.pow):
        for decorate in (lambda f: f, nd.fuse, nd.compile):
            result, expected = (
                decorate(function)(nd.asarray(array), scalar),
                function(array, scalar),
            )
            assert result.dtype == expected.dtype
            np.testing.assert_allclose(result, expected, 2e-3 if result.dtype == f16 else 1e-6)


@pytest.mark.parametrize("name", ["less", "less_equal", "greater", "equal", "not_equal"])
def test_uint64_and_int64_compare_exactly(name):
    signed = np.array([-1, 0, 2**63 - 1, 2**62 + 1])[:, None]
    unsigned = np.array([2**64 - 1, 0, 2**63, 2**62], np.uint64)
    for pair in (signed, unsigned), (unsigned, signed):
        assert_same_bits(getattr(nd, name)(*pair), getattr(np, name)(*pair))


@pytest.mark.parametrize(
    ("other", "expected"), [("?", bf16), ("u1", bf16), ("i2", f32), (f16, f32), ("i4", f64)]
)
def test_bfloat16(other, expected):
    assert (nd.ones(1, bf16) + nd.ones(1, other)).dtype == expected


def test_the_usual_idioms():
    x = nd.asarray([-1.0, 2.0, 4.0])
    assert_same_bits(x * (x > 0), np.array([-0.0, 2, 4], f32))
    assert (x.sum() / (x > 0).sum()).item() == 2.5
    x *= x > 0
    assert x.tolist() == [0, 2, 4]


def test_products_and_out_still_refuse_a_mismatch():
    x, wide = nd.ones(2), nd.ones(2, f64)
    for misuse in (
        lambda: x @ wide,
        lambda: nd.add(x, wide, out=x),
        lambda: nd.elementwise(max, x, wide),
    ):
        with pytest.raises(nd.DTypeError, match="astype"):
            misuse()


@pytest.mark.cpu_only
def test_there_is_no_wide_copy():
    graph = nd.compile(nd.add).graph(nd.ones(1000, "u1"), nd.ones(1000, f64))
    assert len(graph.ops) == 1 and graph.peak_bytes == 0
