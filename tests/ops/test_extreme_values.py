"""Finite inputs whose intermediate results overflow, vanish, or could be rounded twice."""

import math
from fractions import Fraction
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ndview as nd

from ..support import (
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

NORMS = [nd.rms_norm, nd.layer_norm]
WIDE_RANGE = [f32, f64, bf16]


def rows_of_any_size(rng, shape, dtype):
    """Some rows are ordinary, and the others are anywhere from subnormal to nearly infinite."""
    limits = ml_dtypes.finfo(dtype)
    least, most = limits.minexp - limits.nmant + 3, limits.maxexp - 1
    choices = [0, least, most, *rng.integers(least, most, 3)]
    exponents = rng.choice(choices, (*shape[:-1], 1)).astype(np.int32)
    values = rng.uniform(-1, 1, shape)
    values[..., :2] = 1, -0.5  # so that no row rounds to a constant
    return np.ldexp(values, exponents).astype(dtype)


def exact_norm(op, x, eps):
    """In float64, after each row is scaled by a power of two so that its squares fit."""
    x = x.astype(f64)
    _, exponents = np.frexp(np.maximum(np.abs(x).max(-1, keepdims=True), math.sqrt(eps)))
    x = np.ldexp(x, -exponents)
    for _ in range(2 if op is nd.layer_norm else 0):
        x = x - x.mean(-1, keepdims=True)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + np.ldexp(eps, -2 * exponents))


@pytest.mark.parametrize(
    ("dtype", "value", "eps"),
    [
        (f32, 1e30, 1e-6),
        (f32, 3e38, 1e-6),
        (f32, 1e-30, 0),
        (f32, 1e-45, 0),
        (bf16, 1e30, 1e-6),
        (bf16, 1e-30, 0),
        (f16, 6e-8, 0),
        (f64, 1e200, 1e-6),
        (f64, 1e308, 1e-6),
        (f64, 1e-200, 0),
        (f64, 5e-324, 0),
    ],
)
@pytest.mark.parametrize("op", NORMS)
def test_a_norm_of_values_whose_squares_do_not_fit(op, dtype, value, eps):
    signs = np.array([1.0, -1.0] * 4)
    result = op((value * signs).astype(dtype), eps=eps)
    assert_rounded_from(result, signs, 2 * working_epsilon(dtype))


@pytest.mark.parametrize("eps", [1e-5, 1e-100])
@pytest.mark.parametrize(("dtype", "value"), [(f32, 0), (f32, 1e30), (f32, 3e38), (f64, 1.7e308)])
def test_the_layer_norm_of_any_constant_is_zero(dtype, value, eps):
    assert nd.layer_norm(np.full(301, value, dtype), eps=eps).tolist() == [0] * 301


@pytest.mark.parametrize("op", NORMS)
def test_a_norm_with_no_answer_is_nan(op):
    x = np.array([[0, 0, 0], [np.inf, 1e30, 1], [np.nan, 1e30, 1]], f32)
    assert np.isnan(op(x, eps=0)[:, 0]).all()


@given(
    seeds,
    st.sampled_from([(5, 2), (20, 19), (3, 2, 576), (2, 17000)]),
    st.sampled_from(WIDE_RANGE),
    st.sampled_from(NORMS),
    st.sampled_from([0, 1e-5, 1e-60, 1e60]),
)
def test_norms_are_right_for_rows_of_any_size(seed, shape, dtype, op, eps):
    rng = np.random.default_rng(seed)
    x, weight = rows_of_any_size(rng, shape, dtype), random_values(rng, shape[-1:], dtype)
    result = into_guarded_out(rng, shape, dtype, partial(op, scattered(rng, x), weight, eps=eps))
    exact, weight = exact_norm(op, x, eps), weight.astype(f64)
    size = np.abs(exact).max(-1, keepdims=True)
    underflow = float(np.finfo(f64 if dtype == f64 else f32).smallest_subnormal)
    if eps and op is nd.layer_norm:  # the mean of subnormals is rounded before it is scaled
        underflow *= 1 + eps**-0.5
    slack = 8 * (size * working_epsilon(dtype) + underflow) * np.abs(weight)
    assert_rounded_from(result, exact * weight, slack)


@pytest.mark.parametrize("op", NORMS)
def test_an_extreme_row_is_normalized_in_place(op):
    x = np.array([[2, -2], [2.0**100, -(2.0**100)], [4, -4]], f32)
    assert op(x, eps=0, out=x).tolist() == [[1, -1]] * 3


@pytest.mark.parametrize("dtype", WIDE_RANGE)
@pytest.mark.parametrize("shape", [(8,), (5000,), (3, 40), (40, 3)])
def test_a_mean_does_not_overflow(dtype, shape):
    value = math.ldexp(1.5, ml_dtypes.finfo(dtype).maxexp - 1)
    x = np.full(shape, value, dtype)
    for axis in (None, 0, -1):
        assert (np.asarray(nd.mean(x, axis)).astype(f64) == value).all()
    x.reshape(-1)[::2] *= -1
    assert nd.mean(x).item() == 0


def test_a_mean_keeps_its_infinities():
    x = np.array([[np.inf, -3e38, -3e38, -3e38], [np.inf, -np.inf, 0, 0], [1, 2, 3, 4]], f32)
    np.testing.assert_array_equal(nd.mean(x, -1), [np.inf, np.nan, 2.5])


@pytest.mark.parametrize("dtype", WIDE_RANGE)
@pytest.mark.parametrize(
    "op", [partial(nd.rms_norm, eps=0), nd.layer_norm, partial(nd.mean, axis=-1)]
)
@pytest.mark.cpu_only
def test_extreme_rows_have_the_same_bits_everywhere_and_change_no_others(op, dtype):
    x = rows_of_any_size(np.random.default_rng(0), (40, 2077), dtype)
    assert_same_bits_everywhere(lambda: op(x))
    together = np.asarray(op(x))
    assert np.isfinite(together.astype(f64)).all()
    assert_same_bits(op(np.asfortranarray(x)), together)
    for row, expected in zip(x, together, strict=True):
        assert_same_bits(op(row), expected)


def near_ties(digits, exponent, nudge):
    """Values on and beside the ties of a float with so many digits, from 2**exponent up."""
    spacing = Fraction(2) ** (exponent - digits + 1)
    ties = [Fraction(2) ** exponent + spacing * halves / 2 for halves in (1, 3)]
    values = [tie + side * nudge for tie in ties for side in (-1, 0, 1)]
    return values, [round(value / spacing) * spacing for value in values]


@pytest.mark.parametrize("target", [bf16, f32])
@pytest.mark.parametrize(
    ("source", "exponent"),
    [("i4", 30), ("u4", 31), ("i8", 40), ("i8", 53), ("i8", 60), ("i8", 62), ("u8", 63)],
)
def test_an_integer_is_rounded_once(source, exponent, target):
    values, rounded = near_ties(ml_dtypes.finfo(target).nmant + 1, exponent, 1)
    for sign in (1, -1) if source[0] == "i" else (1,):
        x = nd.asarray(np.array([sign * int(value) for value in values], source))
        assert x.astype(target).tolist() == [sign * value for value in rounded]
        assert x[::-1].astype(target).tolist() == [sign * value for value in rounded[::-1]]


def test_the_extreme_integers_become_powers_of_two():
    assert nd.asarray(np.array([-(2**63), 2**63 - 1])).astype(bf16).tolist() == [-(2**63), 2**63]
    assert nd.asarray(np.array([2**64 - 1], "u8")).astype(bf16).tolist() == [2**64]


@pytest.mark.parametrize("target", [bf16, f16])
def test_a_float64_is_rounded_once(target):
    values, rounded = near_ties(ml_dtypes.finfo(target).nmant + 1, 3, Fraction(1, 2**45))
    x = nd.asarray(np.array([float(value) for value in values]))
    assert x.astype(target).tolist() == rounded


def test_a_fused_cast_is_rounded_once():
    fused = nd.fuse(lambda x: (x + 1).astype(bf16))
    assert fused(nd.asarray(np.array([2**60 + 2**52]))).tolist() == [2**60 + 2**53]
