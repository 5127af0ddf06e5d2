"""var, std and logsumexp."""

import statistics
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ndview as nd

from ..support import (
    FLOATS,
    assert_reproduced,
    assert_rounded_from,
    assert_same_bits,
    assert_same_bits_everywhere,
    f16,
    f32,
    f64,
    into_guarded_out,
    random_values,
    scattered,
    seeds,
    working_epsilon,
)
from .test_reductions import dtypes, shapes, some_axes


def assert_right_in_any_layout(rng, op, x, assert_right):
    assert_right(plain := op(x))
    moved = into_guarded_out(rng, plain.shape, plain.dtype, partial(op, scattered(rng, x)))
    assert_reproduced(moved, plain, assert_right)


@given(seeds, shapes, dtypes, st.sampled_from(["var", "std"]), st.sampled_from([0, 0.5, -1]))
def test_variances(isa, seed, shape, dtype, name, correction):
    rng = np.random.default_rng(seed)
    x, axes = random_values(rng, shape, dtype), some_axes(rng, len(shape))
    if dtype in FLOATS:
        x = np.asarray(x.astype(f64) + rng.choice([0, 100])).astype(dtype)
    exact = np.asarray(getattr(np, name)(x.astype(np.longdouble), axes, ddof=correction), f64)

    def assert_right(result):
        assert result.dtype == (dtype if dtype in FLOATS else f64)
        # A 64-bit integer is rounded to float64 first, which moves it by up to 1024.
        rounding = 2048 * (2 * np.sqrt(exact) if name == "var" else 1) * (dtype in ("i8", "u8"))
        assert_rounded_from(result, exact, 40 * working_epsilon(result.dtype) * exact + rounding)

    op = partial(getattr(nd, name), axis=axes, correction=correction)
    assert_right_in_any_layout(rng, op, x, assert_right)


@pytest.mark.parametrize(("dtype", "base"), [(f64, 1e8), (f64, 2**52), (f32, 1e7), (f16, 1024)])
@pytest.mark.parametrize("length", [2, 1001, 5000])
def test_a_large_mean_costs_a_variance_no_digits(isa, dtype, base, length):
    steps = np.random.default_rng(0).integers(0, 2, (length, 5))
    steps[:, 0], steps[0, 1] = 0, 100
    x = (base + steps).astype(dtype)
    exact = (length * (steps**2).sum(0) - steps.sum(0) ** 2) / length**2  # rounded only once
    for result in (nd.var(x, 0), nd.var(x.T.copy(), 1)):
        assert_rounded_from(result, exact, 20 * working_epsilon(dtype) * exact)


@pytest.mark.parametrize("dtype", [f32, f64])
def test_deviations_of_any_size(isa, dtype):
    """Each row has its own magnitude, from the least subnormal to the greatest finite value."""
    limits = np.finfo(dtype)
    exponents = np.linspace(limits.minexp - limits.nmant, limits.maxexp - 2, 41).astype(int)
    x = np.ldexp(np.array([3, -3, 1, 2, -3], dtype), exponents[:, None])
    exact = np.array([statistics.pstdev(row) for row in x.tolist()])
    assert_rounded_from(nd.std(x, 1), exact, 4 * limits.eps * exact)
    assert_rounded_from(nd.std(x.T.copy(), 0), exact, 4 * limits.eps * exact)
    fits = exact < np.sqrt(limits.max)
    variances = nd.var(x, 1)
    assert_rounded_from(variances[fits], exact[fits] ** 2, 8 * limits.eps * exact[fits] ** 2)
    assert np.isposinf(variances[~fits]).all()
    for constant in (limits.max, limits.smallest_subnormal, 0.1, 0):
        assert nd.var(np.full(3000, constant, dtype)) == 0


def test_variances_that_do_not_exist():
    for values in ([1, np.inf], [np.inf, np.inf], [np.nan, 1], [np.inf]):
        assert np.isnan(nd.var(values)) and np.isnan(nd.std(np.array(values)))
    assert np.isnan(nd.var([1.0], ddof=1))
    assert nd.var([1.0, 2.0], ddof=2) == nd.std([1.0, 2.0], correction=3) == np.inf


@given(seeds, shapes, st.sampled_from(FLOATS), st.sampled_from([1, 1000]))
def test_logsumexp(isa, seed, shape, dtype, spread):
    rng = np.random.default_rng(seed)
    x, axes = np.asarray(rng.normal(0, spread, shape)).astype(dtype), some_axes(rng, len(shape))
    wide = x.astype(f64)
    peak = wide.max(axes, keepdims=True)
    exact = np.asarray(peak + np.log(np.exp(wide - peak).sum(axes, keepdims=True)))
    slack = working_epsilon(dtype) * (20 + np.abs(exact))
    op = partial(nd.logsumexp, axis=axes, keepdims=True)
    assert_right_in_any_layout(rng, op, x, partial(assert_rounded_from, exact=exact, slack=slack))


def test_logsumexp_of_infinities(isa):
    inf, nan = np.inf, np.nan
    x = np.array([[-inf, -inf], [-inf, 2], [inf, 2], [inf, inf], [inf, nan], [nan, -inf]], f32)
    assert_same_bits(nd.logsumexp(x, 1), np.array([-inf, 2, inf, inf, nan, nan], f32))


@pytest.mark.parametrize("shape", [(300, 1100), (3, 100_000)])
@pytest.mark.parametrize("op", [nd.var, nd.logsumexp, nd.prod, nd.count_nonzero])
@pytest.mark.cpu_only
def test_bits_do_not_depend_on_threads_isa_or_order(shape, op):
    x = np.random.default_rng(0).normal(1, 0.002, shape).astype(f32)
    for axis in (0, 1, None):
        assert_same_bits(op(np.asfortranarray(x), axis), op(x, axis))
        assert_same_bits_everywhere(partial(op, x, axis))
