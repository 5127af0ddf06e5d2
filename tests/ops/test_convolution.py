"""Convolution and pooling against float64 references."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ndview as nd

from ..support import (
    FLOATS,
    assert_rounded_from,
    assert_same_bits,
    assert_same_bits_everywhere,
    bf16,
    f16,
    f32,
    f64,
    into_guarded_out,
    random_values,
    scattered,
    seeds,
    working_epsilon,
)
from ..windows import convolution_cases, pooling_cases, windows_of

few = settings(max_examples=settings().max_examples // 2)


def convolved(x, weight, bias=None, *, groups=1, **sliding):
    windows = windows_of(x.astype(f64), weight.shape[2:], **sliding)
    images, _, *rest = windows.shape
    windows = windows.reshape(images, groups, weight.shape[1], *rest)
    filters = weight.astype(f64).reshape(groups, len(weight) // groups, *weight.shape[1:])
    sums = np.einsum("ngcyxij,gfcij->ngfyx", windows, filters)
    sums = sums.reshape(images, len(weight), *rest[:2])
    return sums if bias is None else sums + bias.astype(f64)[:, None, None]


def assert_convolved(actual, operands, options):
    sizes = convolved(*(np.abs(each.astype(f64)) for each in operands), **options)
    steps = 2 + np.sqrt(np.prod(operands[1].shape[1:]))
    slack = sizes * steps * working_epsilon(actual.dtype)
    assert_rounded_from(actual, convolved(*operands, **options), slack)


def channels_last(x):
    return np.ascontiguousarray(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def operands_of(x, weight, dtype=f32):
    rng = np.random.default_rng(0)
    return [random_values(rng, shape, dtype) for shape in (x, weight, weight[:1])]


@few
@given(seeds, convolution_cases(), st.sampled_from([f32, *FLOATS]), st.booleans())
def test_any_window_dtype_and_strides(isa, seed, case, dtype, biased):
    rng, (x, weight, options) = np.random.default_rng(seed), case
    operands = [random_values(rng, shape, dtype) for shape in (x, weight, weight[:1])[: 2 + biased]]
    result = nd.conv2d(*operands, **options)
    assert result.dtype == dtype
    assert_convolved(result, operands, options)
    moved = [scattered(rng, each) for each in operands]
    again = into_guarded_out(
        rng, result.shape, dtype, lambda out: nd.conv2d(*moved, **options, out=out)
    )
    assert_same_bits(again, result)


#: Each takes some path that small random cases do not.
LARGE = {
    "several chains": ((1, 70, 9, 9), (13, 70, 3, 3), {"padding": 1}),
    "several turns of packing": ((1, 1000, 3, 4), (7, 1000, 3, 3), {"padding": 1}),
    "several tiles down": ((1, 2, 70, 67), (9, 2, 3, 3), {"padding": 1}),
    "several tiles across": ((1, 2, 5, 1100), (4, 1, 3, 3), {"padding": 1, "groups": 2}),
    "a long signal": ((2, 2, 1, 5000), (3, 2, 1, 9), {"stride": (1, 2)}),
    "pointwise": ((2, 20, 47, 49), (7, 20, 1, 1), {}),
    "pointwise, padded and strided": ((1, 5, 9, 40), (8, 5, 1, 1), {"stride": 2, "padding": 3}),
    "depthwise": ((2, 70, 14, 14), (70, 1, 3, 3), {"padding": 1, "groups": 70}),
    "a stem": ((1, 3, 40, 70), (20, 3, 7, 7), {"stride": 2, "padding": 3}),
    "wide dilation": ((1, 4, 30, 30), (6, 2, 3, 3), {"dilation": 36, "padding": 36, "groups": 2}),
    "a huge window": ((1, 1, 101, 103), (2, 1, 100, 100), {}),
    "many filters": ((1, 1, 2, 3), (4200, 1, 2, 2), {}),
}


@pytest.mark.parametrize("case", LARGE)
def test_large_cases_in_either_layout(case):
    x, weight, options = LARGE[case]
    x, weight, bias = operands = operands_of(x, weight)
    result = nd.conv2d(*operands, **options)
    assert_convolved(result, operands, options)
    out = channels_last(np.zeros_like(result))
    nd.conv2d(channels_last(x), channels_last(weight), bias, **options, out=out)
    assert_same_bits(out, result)
    assert_same_bits(nd.conv2d(x[-1], weight, bias, **options), result[-1])


@pytest.mark.cpu_only
@pytest.mark.parametrize("case", LARGE)
def test_bits_do_not_depend_on_threads_or_instruction_set(case):
    x, weight, options = LARGE[case]
    operands = operands_of(x, weight)
    assert_same_bits_everywhere(lambda: nd.conv2d(*operands, **options))


@pytest.mark.cpu_only
def test_bits_are_those_of_a_product_with_the_patches(isa):
    x, weight, bias = operands_of((1, 70, 6, 7), (9, 70, 3, 3))
    patches = windows_of(x, (3, 3))[0].transpose(0, 3, 4, 1, 2).reshape(630, 20)
    product = nd.matmul(weight.reshape(9, 630), patches) + bias[:, None]
    assert_same_bits(nd.conv2d(x, weight, bias).reshape(9, 20), product)


@pytest.mark.parametrize("half", [f16, bf16])
def test_float32_may_meet_halves(half):
    x, weight, bias = operands_of((1, 6, 5, 20), (15, 6, 3, 3), half)
    wide = [each.astype(f32) for each in (x, weight, bias)]
    assert_same_bits(nd.conv2d(wide[0], weight, bias), nd.conv2d(*wide))
    assert_same_bits(nd.conv2d(x, wide[1], bias), nd.conv2d(*wide))


def test_a_signal_is_an_image_of_one_row():
    x, weight, bias = operands_of((2, 6, 50), (4, 3, 5))
    result = nd.conv1d(x, weight, bias, stride=2, padding=3, dilation=3, groups=2)
    options = {"stride": (1, 2), "padding": (0, 3), "dilation": (1, 3), "groups": 2}
    assert_convolved(result[:, :, None], [x[:, :, None], weight[:, :, None], bias], options)
    assert_same_bits(nd.conv1d(x[1], weight, groups=2), nd.conv1d(x, weight, groups=2)[1])


def test_same_padding_puts_the_odd_zero_last():
    x, weight = np.array([[1.0, 2.0, 3.0]]), np.array([[[1.0, 10.0]]])
    assert nd.conv1d(x, weight, padding="same").tolist() == [[21, 32, 3]]
    assert nd.conv1d(x, weight, padding="valid").tolist() == [[21, 32]]


def test_a_nan_reaches_only_the_windows_that_hold_it(isa):
    x = np.ones((1, 2, 5, 21), f32)
    x[0, 1, 2, -1] = np.nan
    weight = np.ones((2, 1, 3, 3), f32)
    expected = np.isnan(convolved(x, weight, padding=1, groups=2))
    assert (np.isnan(nd.conv2d(x, weight, padding=1, groups=2)) == expected).all()
    assert (np.isnan(nd.max_pool2d(x, 3, stride=1, padding=1)) == expected).all()


def test_out_may_overlap_the_input():
    x, weight, _ = operands_of((1, 4, 9, 9), (4, 4, 3, 3))
    expected = nd.conv2d(x, weight, padding=1)
    assert_same_bits(nd.conv2d(x, weight, padding=1, out=x), expected)


def test_empty_operands():
    assert nd.conv2d(np.ones((0, 2, 4, 4)), np.ones((3, 2, 2, 2))).shape == (0, 3, 3, 3)
    assert nd.conv2d(np.ones((1, 2, 4, 4)), np.ones((0, 2, 2, 2))).shape == (1, 0, 3, 3)
    assert nd.max_pool2d(np.ones((1, 0, 4, 4)), 2).shape == (1, 0, 2, 2)
    bias = np.array([5.0])
    assert nd.conv1d(np.ones((0, 3)), np.ones((1, 0, 2)), bias).tolist() == [[5, 5]]
    assert nd.conv1d(np.ones((2, 0)), np.ones((1, 2, 2)), bias, padding=1).tolist() == [[5]]


def test_steps_far_longer_than_the_input():
    x, weight, most = np.array([[2.0, 3.0]]), np.array([[[1.0, 10.0]]]), 2**31 - 1
    assert nd.conv1d(x, weight, stride=most).tolist() == [[32]]
    far = nd.conv1d(x, weight, stride=most, padding=most, dilation=most)
    assert far.tolist() == [[20, 2]]


@few
@given(seeds, pooling_cases(), st.sampled_from([f32, *FLOATS]))
def test_pooling_any_window_dtype_and_strides(isa, seed, case, dtype):
    rng, (shape, size, options) = np.random.default_rng(seed), case
    x = (random_values(rng, shape, f32) - 3).astype(dtype)  # so that zeros for padding would win
    greatest, mean = nd.max_pool2d(x, size, **options), nd.avg_pool2d(x, size, **options)
    expected = windows_of(x.astype(f64), size, **options, fill=-np.inf).max((-2, -1))
    assert_same_bits(greatest, expected.astype(dtype))
    windows = windows_of(x.astype(f64), size, **options)
    slack = np.abs(windows).sum((-2, -1)) * working_epsilon(dtype)
    assert_rounded_from(mean, windows.mean((-2, -1)), slack)

    moved = scattered(rng, x)
    for pool, result in (nd.max_pool2d, greatest), (nd.avg_pool2d, mean):
        again = into_guarded_out(
            rng, result.shape, dtype, lambda out, pool=pool: pool(moved, size, **options, out=out)
        )
        assert_same_bits(again, result)


@pytest.mark.parametrize("shape, size", [((1, 2, 95, 96), 94), ((1, 40, 70, 71), 2)])
def test_large_poolings(shape, size):
    x = random_values(np.random.default_rng(0), shape, f32)
    windows = windows_of(x.astype(f64), (size, size), stride=size)
    for layout in x, channels_last(x):
        assert_same_bits(nd.max_pool2d(layout, size), windows.max((-2, -1)).astype(f32))
        assert_rounded_from(nd.avg_pool2d(layout, size), windows.mean((-2, -1)), 3e-7)


def test_results_follow_the_kind_of_the_operands_and_compile(handle):
    def layer(x, weight, bias):
        y = nd.max_pool2d(nd.relu(nd.conv2d(x, weight, bias, padding=1)), 2)
        return nd.conv1d(nd.avg_pool2d(y, 2)[:, :, 0], weight[:, :, 0, :2])

    x, weight, bias = operands_of((2, 3, 4, 12), (3, 3, 3, 3))
    expected, view = layer(x, weight, bias), handle(x)
    assert type(expected) is np.ndarray
    for function in layer, nd.compile(layer):
        result = function(view, weight, bias)
        assert type(result) is type(view)
        assert_same_bits(result.numpy(), expected)


X, WEIGHT = np.ones((1, 4, 5, 5), f32), np.ones((6, 4, 3, 3), f32)


@pytest.mark.parametrize(
    "operands, options, message",
    [
        ((X[0, 0], WEIGHT), {}, r"x must have shape .* not \(5, 5\)"),
        ((X, WEIGHT[0]), {}, r"weight must have shape .* not \(4, 3, 3\)"),
        ((X, WEIGHT[:, :, :0]), {}, r"weight must have shape .* not \(6, 4, 0, 3\)"),
        ((X[:, :3], WEIGHT), {}, r"x of shape \(1, 3, 5, 5\) has 3 channels, .* takes 4"),
        ((X, WEIGHT[:, :1]), {"groups": 4}, r".*\(6, 1, 3, 3\) do not make 4 groups"),
        ((X, WEIGHT), {"groups": 0}, ".* do not make 0 groups"),
        ((X, WEIGHT, X[0, 0, 0]), {}, r".* needs a bias of shape \(6,\), not \(5,\)"),
        ((X, WEIGHT), {"dilation": 3}, r"the window spans \(7, 7\), .* only \(5, 5\)"),
        ((X, WEIGHT), {"stride": 0}, "stride must be from 1 to 2147483647, not 0"),
        ((X, WEIGHT), {"stride": 1.5}, "stride is made of integers, not 1.5"),
        ((X, WEIGHT), {"padding": (1, -1)}, r"padding must be from 0 to .* not \(1, -1\)"),
        ((X, WEIGHT), {"padding": 2**70}, "padding must be from 0 to"),
        ((X, WEIGHT), {"padding": (1, 1, 1)}, "padding must be one integer or two"),
        ((X, WEIGHT), {"padding": "full"}, "padding must be .* not 'full'"),
        ((X, WEIGHT), {"padding": "same", "stride": 2}, "padding='same' needs a stride of 1"),
        ((X, WEIGHT), {"out": X.copy()}, r"out has shape \(1, 4, 5, 5\)"),
        ((X, WEIGHT.astype(f64)), {}, "dtypes float32 and float64 do not mix"),
        ((X.astype(np.uint8), WEIGHT), {}, "takes .* not uint8"),
    ],
)
def test_a_bad_convolution_is_refused(operands, options, message):
    with pytest.raises(nd.Error, match=f"^conv2d: {message}"):
        nd.conv2d(*operands, **options)


@pytest.mark.parametrize("pool", [nd.max_pool2d, nd.avg_pool2d])
@pytest.mark.parametrize(
    "x, size, options, message",
    [
        (X[0, 0], 2, {}, r"x must have shape .* not \(5, 5\)"),
        (X, 0, {}, "kernel_size must be from 1 to"),
        (X, 6, {}, r"the window spans \(6, 6\)"),
        (X, 3, {"padding": 2}, r"padding \(2, 2\) is more than half of kernel_size \(3, 3\)"),
        (X[:, :, :0], 2, {"padding": 1}, r"x of shape \(1, 4, 0, 5\) has no pixels"),
        (X.astype(int), 2, {}, "takes .* not int64"),
    ],
)
def test_a_bad_pooling_is_refused(pool, x, size, options, message):
    with pytest.raises(nd.Error, match=f"^{pool.__name__}: {message}"):
        pool(x, size, **options)
