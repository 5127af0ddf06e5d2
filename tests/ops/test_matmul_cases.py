"""Particular products that are easy to get wrong, and the ones that must be refused."""

import numpy as np
import pytest

import ndview as nd

from ..support import assert_same_bits, bf16, f16, f32, i32, random_values


@pytest.mark.parametrize("arrange", [lambda x: x[::-1, ::-1], lambda x: x.T])
def test_negative_strides_everywhere(handle, arrange):
    x = handle(np.arange(16.0).reshape(4, 4))[::-2, ::-2]
    out = arrange(handle(np.zeros((2, 2))))
    assert nd.matmul(x, x, out=out).tolist() == [[316, 260], [140, 116]]


def test_a_stride_zero_operand():
    assert (nd.ones((2, 4)) @ nd.ones(1).broadcast_to((4, 1))).tolist() == [[4], [4]]


def test_a_batch_with_one_right_operand_equals_one_tall_product():
    rng = np.random.default_rng(0)
    a, b = random_values(rng, (400, 50, 100), f32), random_values(rng, (100, 200), f32)
    assert_same_bits(nd.matmul(a, b).reshape(-1, 200), nd.matmul(a.reshape(-1, 100), b))


@pytest.mark.parametrize("dtype", [nd.float16, nd.bfloat16])
@pytest.mark.parametrize("rows", [1, 20])
def test_halves_accumulate_in_float32(isa, dtype, rows):
    product = nd.ones((rows, 4096), dtype) @ nd.ones((4096, 20), dtype)
    assert product.tolist() == [[4096] * 20] * rows


def test_one_tensor_as_both_inputs_and_out(handle):
    x = handle(np.ones((2, 999, 999), f32))
    x @= x
    assert (x.numpy() == 999).all()


def test_no_earlier_nan_survives(isa):
    ones, nans = np.ones((7, 7), f32), np.full((7, 7), np.nan, f32)
    assert (nd.gemm(ones, ones, nans, beta=0) == 7).all()
    assert (nd.matmul(ones, ones, out=nans) == 7).all()


def test_infinities_stay_in_their_own_row_and_column(isa):
    a, b = np.ones((7, 5), f32), np.ones((5, 19), f32)
    a[6, 4] = b[4, 18] = np.inf
    expected = np.full((7, 19), 5, f32)
    expected[6] = expected[:, 18] = np.inf
    assert_same_bits(nd.matmul(a, b), expected)


def test_an_empty_inner_dimension_gives_zeros():
    out = np.ones((3, 2, 3), f32)
    assert not nd.matmul(nd.ones((3, 2, 0)), nd.ones((3, 0, 3)), out=out).any()


def test_offsets_past_32_bits():
    far = 2**33 + 4  # bytes, so also past 2**31 elements; untouched pages cost nothing
    memory = nd.zeros(far // 4 + 8)
    x, out = memory.as_strided((2, 2), (far, 4)), memory.as_strided((2, 2), (4, far), 16)
    x[...] = [[1, 2], [3, 4]]
    assert nd.matmul(x, x.T, out=out).tolist() == [[5, 11], [11, 25]]


def test_each_offset_counts_once(handle):
    def nested(x):
        return x.T[1:, 2:][2:6, 1:5]

    values = np.arange(81).reshape(9, 9)
    expected, out = np.zeros_like(values), handle(np.zeros_like(values))
    nested(expected)[...] = nested(values) @ nested(values)
    nd.matmul(nested(handle(values)), nested(handle(values)), out=nested(out))
    assert out.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("a", "b", "flags", "expected"),
    [
        ((3, 5, 4), (3, 5, 2), {"trans_a": True}, (3, 4, 2)),
        ((1, 2, 3, 5), (1, 1, 5, 2), {}, (1, 2, 3, 2)),
        ((2, 3, 5, 4), (1, 3, 2, 5), {"trans_a": True, "trans_b": True}, (2, 3, 4, 2)),
    ],
)
def test_shapes(a, b, flags, expected):
    assert nd.matmul_shape(a, b, **flags) == expected
    assert nd.matmul(nd.ones(a), nd.ones(b), **flags).tolist() == np.full(expected, 5).tolist()


@pytest.mark.parametrize(
    ("a", "b", "error", "message"),
    [
        (nd.ones(()), nd.ones((3, 2)), nd.ShapeError, "at least one axis"),
        (nd.ones((2, 3)), nd.ones((4, 2)), nd.ShapeError, "inner dimensions 3 and 4"),
        (nd.ones((2, 2, 3)), nd.ones((3, 3, 2)), nd.ShapeError, r"batch shapes \(2,\) and \(3,\)"),
        (nd.ones((2, 3)), nd.ones((3, 5)), nd.ShapeError, r"out has shape \(2, 2\).*\(2, 5\)"),
        (nd.ones((2, 3)), np.ones((3, 2)), nd.DTypeError, "float32 and float64.*astype"),
        (nd.ones((2, 3), f16), nd.ones((3, 2), bf16), nd.DTypeError, "float16 and bfloat16"),
        (np.ones((2, 3)), np.ones((3, 2)), nd.DTypeError, "out has dtype float32.*float64"),
        (np.ones((2, 3), "?"), np.ones((3, 2), "?"), nd.DTypeError, "not bool"),
        (np.ma.ones((2, 3), f32), nd.ones((3, 2)), nd.DTypeError, "mask"),
        (None, nd.ones((3, 2)), nd.DTypeError, "NoneType"),
    ],
)
def test_a_refused_product_says_why_and_writes_nothing(handle, a, b, error, message):
    out = handle(np.full((2, 2), 7, f32))
    with pytest.raises(error, match=message):
        nd.matmul(a, b, out=out)
    assert out.tolist() == [[7, 7], [7, 7]]


def test_bad_outputs():
    x = nd.ones((2, 2))
    with pytest.raises(nd.ShapeError, match="overlaps itself"):
        nd.matmul(x, x, out=nd.ones(3).as_strided((2, 2), (4, 4)))
    with pytest.raises(nd.ReadOnlyError):
        nd.matmul(x, x, out=np.frombuffer(bytes(16), f32).reshape(2, 2))
    with pytest.raises(nd.DTypeError, match="not list"):
        nd.matmul(x, x, out=[[0, 0], [0, 0]])


def test_bad_gemm_and_linear_arguments():
    x, n = nd.ones((2, 2)), nd.ones((2, 2), i32)
    with pytest.raises(nd.ShapeError, match=r"gemm: shape \(3,\)"):
        nd.gemm(x, x, nd.ones(3))
    with pytest.raises(nd.DTypeError, match="not an integer"):
        nd.gemm(n, n, alpha=0.5)
    with pytest.raises(OverflowError):
        nd.gemm(n, n, alpha=2**40)
    with pytest.raises(nd.DTypeError, match="real number"):
        nd.gemm(x, x, alpha="2")
    with pytest.raises(nd.ShapeError, match=r"\(out, in\)"):
        nd.linear(x, nd.ones(2))
    with pytest.raises(nd.ShapeError, match="3 input features"):
        nd.linear(x, nd.ones((2, 3)))
