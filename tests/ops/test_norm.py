from functools import partial

import numpy as np
import pytest
from hypothesis import given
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

OPS = [nd.rms_norm, nd.layer_norm]
shapes = st.lists(st.sampled_from([1, 2, 3, 5, 9, 16, 19, 40]), min_size=1, max_size=3).map(tuple)
shapes |= st.sampled_from([(0, 3), (3, 0), (2, 576), (2, 1100), (2, 2, 1, 2, 17)])


def draw(rng, op, shape, dtype):
    """x, and the parameters that are given. Those of a float32 x may be half types."""
    parameters = {
        name: random_values(
            rng, shape[-1:], [f32, f16, bf16][rng.integers(3)] if dtype == f32 else dtype
        )
        for name in (["weight"] if op is nd.rms_norm else ["weight", "bias"])
        if rng.random() < 0.7
    }
    return (3 * random_values(rng, shape, f64) + 1).astype(dtype), parameters


def assert_normalized(op, result, x, weight=1.0, bias=0.0, eps=1e-5):
    x, weight, bias = (np.asarray(each).astype(f64) for each in (x, weight, bias))
    count = max(x.shape[-1], 1)
    for _ in range(2 if op is nd.layer_norm else 0):  # the second pass takes out the first's error
        x = x - x.sum(-1, keepdims=True) / count
    unit = x / np.sqrt((x * x).sum(-1, keepdims=True) / count + eps)
    slack = (8 * (np.abs(unit) + 1) * np.abs(weight) + np.abs(bias)) * working_epsilon(result.dtype)
    assert_rounded_from(result, unit * weight + bias, slack)


@given(seeds, shapes, st.sampled_from(FLOATS), st.sampled_from(OPS))
def test_any_layout_gives_the_right_answer(isa, seed, shape, dtype, op):
    rng = np.random.default_rng(seed)
    x, parameters = draw(rng, op, shape, dtype)
    moved = {name: scattered(rng, each) for name, each in parameters.items()}
    result = into_guarded_out(rng, shape, dtype, partial(op, scattered(rng, x), **moved, eps=1e-5))
    assert_normalized(op, result, x, **parameters)


@pytest.mark.parametrize("op", OPS)
def test_long_rows_and_weights_for_each_head(isa, op):
    rng = np.random.default_rng(0)
    for shape in [(2, 1, 17000), (3, 4, 20)]:
        x, weight = random_values(rng, shape, f16), random_values(rng, shape[1:], f16)
        assert_normalized(op, op(x, weight, eps=1e-5), x, weight)


def test_layer_norm_keeps_a_small_spread_around_a_large_mean(isa):
    x = (10_000 + random_values(np.random.default_rng(0), (4, 300), f64) / 10).astype(f32)
    assert_normalized(nd.layer_norm, nd.layer_norm(x), x)
    assert not nd.layer_norm(np.full((2, 300), 0.1, f32)).any()


def test_float16_squares_do_not_overflow():
    assert nd.rms_norm(np.full(100, 60000, f16)).tolist() == [1] * 100


def test_the_default_eps_of_each():
    x = np.array([1e-3, -1e-3])
    assert nd.rms_norm(x)[0] == pytest.approx(1 / np.sqrt(2))
    assert nd.layer_norm(x)[0] == pytest.approx(1 / np.sqrt(11))


@pytest.mark.parametrize("op", OPS)
def test_nan_spoils_only_its_own_row(op):
    x = random_values(np.random.default_rng(0), (3, 21), f32)
    x[1, 20] = np.nan
    result = op(x, eps=1e-5)
    assert np.isnan(result[1]).all()
    assert_normalized(op, result[::2], x[::2])


@pytest.mark.parametrize("op", OPS)
def test_out_may_overlap_any_input(op):
    x = random_values(np.random.default_rng(0), (20, 20), f32)
    for target in (lambda y: y, lambda y: y.T, lambda y: y[::-1]):
        y = x.copy()
        assert_normalized(op, op(y, y[0], eps=1e-5, out=target(y)), x, x[0])


def test_a_half_x_with_a_float32_weight_gives_float32():
    x, weight = np.array([3, -3], bf16), np.array([1.001, 2], f32)
    result = nd.rms_norm(x, weight, eps=1e-5)
    assert result.dtype == f32
    assert_normalized(nd.rms_norm, result, x, weight)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: nd.rms_norm(x, x[0, :2]), nd.ShapeError, r"weight of shape \(2,\).*\(2, 3\)"),
        (lambda x: nd.layer_norm(x, None, x[0, :1]), nd.ShapeError, r"bias of shape \(1,\)"),
        (lambda x: nd.rms_norm(x[0], x), nd.ShapeError, "does not broadcast"),
        (lambda x: nd.rms_norm(x[0, 0, ...]), nd.ShapeError, "at least one axis"),
        (lambda x: nd.rms_norm(x.astype("i4")), nd.DTypeError, "not int32"),
        (lambda x: nd.layer_norm(x, x[0].astype("f8")), nd.DTypeError, "astype"),
        (lambda x: nd.rms_norm(x, eps=-1), ValueError, "eps must not be negative"),
        (lambda x: nd.rms_norm(x, eps=np.nan), ValueError, "eps must be finite"),
        (lambda x: nd.rms_norm(x, eps="1e-5"), nd.DTypeError, "eps must be a real number"),
        (lambda x: nd.rms_norm(x, out=x.T), nd.ShapeError, "out has shape"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call(np.ones((2, 3), f32))


long_shapes = st.sampled_from([(35, 2100), (2, 20000), (700, 33)])


@given(seeds, shapes | long_shapes, st.sampled_from(FLOATS), st.sampled_from(OPS))
@pytest.mark.cpu_only
def test_same_bits_in_any_layout_and_batch(isa, seed, shape, dtype, op):
    rng = np.random.default_rng(seed)
    x, parameters = draw(rng, op, shape, dtype)
    plain = op(x, **parameters)
    moved = {name: scattered(rng, each) for name, each in parameters.items()}
    assert_same_bits(
        into_guarded_out(rng, shape, dtype, partial(op, scattered(rng, x), **moved)), plain
    )
    if x.ndim > 1 and len(x):
        assert_same_bits(op(x[-1], **parameters), plain[-1])


@pytest.mark.parametrize("dtype", [f32, f64, bf16])
@pytest.mark.parametrize("op", OPS)
@pytest.mark.cpu_only
def test_same_bits_everywhere(op, dtype):
    x = random_values(np.random.default_rng(0), (70, 2077), dtype)
    assert_same_bits_everywhere(lambda: op(x, x[0]))
