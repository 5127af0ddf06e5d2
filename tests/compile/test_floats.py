"""A float argument is read at each call, unless the body needs its value."""

import functools
import json
import math
import types

import numpy as np
import pytest

import ndview as nd

from ..support import FLOATS, assert_same_bits, f16, random_values

VALUES = [0.5, -3.25, 0.1, 1000.0]
axpy = nd.fuse(lambda a, x, y: (1 - a) * x + y * np.cos(a))


def assigning(x, s):
    y = x.astype("f8")
    y[0] = s
    nd.add_at(y, [1, 1], s)
    return y


def guarded_reciprocal(x, s):
    try:
        return x * (1 / s)
    except ZeroDivisionError:
        return x * 0


def traces_and_agreement(body, dtype, values):
    """How often it is traced, having given the plain function's bits for each value."""
    traces = []
    compiled = nd.compile(lambda x, s: traces.append(1) or body(x, s))
    x = nd.asarray(random_values(np.random.default_rng(0), 5, dtype))
    for value in values:
        assert_same_bits(compiled(x, value), body(x, value))
    return len(traces)


@pytest.mark.parametrize("dtype", [*FLOATS, "i2"], ids=str)
@pytest.mark.parametrize(
    "body",
    [
        lambda x, s: x * s,
        lambda x, s: (1 - s) * x + s / (2 * s) - abs(-s),
        lambda x, s: nd.where(x > s, s, x).sum(),
        lambda x, s: np.maximum(x.astype("f8"), s) * s,
        lambda x, s: x * s if isinstance(s, float) else x,
        lambda x, s: axpy(s, x, x) / s,
        lambda x, s: x * functools.reduce(lambda y, _: (y + abs(s) / y) / 2, range(400), 1.0),
        lambda x, s: nd.pad(x.astype("f4"), 1, constant_values=s),
        assigning,
    ],
)
def test_one_trace_serves_every_value(body, dtype):
    assert traces_and_agreement(body, dtype, VALUES) == 1
    assert traces_and_agreement(body, dtype, map(np.float64, VALUES)) == 1


@pytest.mark.parametrize(
    "body",
    [
        lambda x, s: x if s > 0 else -x,
        lambda x, s: x * math.exp(-abs(s)),
        lambda x, s: x * s**2 + 2**s * 0 + s % 3,
        lambda x, s: x * (np.float32(2) * s) + np.cos(s),
        lambda x, s: x * len(f"{s}") * round(s) * s.is_integer(),
        lambda x, s: x * {0.5: 1}.get(s, 2),
        lambda x, s: x + nd.full(5, s) + nd.asarray([s]) * [s] + nd.exp(s),
        lambda x, s: x * (np.ones(5, "f4") * s) + np.array([s]),
        lambda x, s: nd.gemm(x[None], x[:, None], alpha=s),
        lambda x, s: s * 2,
        lambda x, s: x * s if type(s) is float else x,
        lambda x, s: x + np.where(np.arange(5) > 2, np.ones(5, "f4"), s),
    ],
)
def test_a_body_that_needs_the_value_gets_it(body):
    assert traces_and_agreement(body, "f4", VALUES * 2) == len(VALUES)


@pytest.mark.parametrize("body", [lambda x, s: x * s, lambda x, s: axpy(s, x, x)])
@pytest.mark.parametrize("values", [[1.0, 1e5, 1e-9, 2.0], [1e5, 1.0, 2e5]])
def test_a_value_that_the_dtype_cannot_hold(body, values):
    assert traces_and_agreement(body, f16, values) <= len(values)


def test_only_the_floats_that_it_needs_select_a_trace():
    traces = []
    scale = nd.compile(lambda x, options: traces.append(1) or x * options["by"] * int(options["n"]))
    results = [
        scale(nd.ones(1), {"by": by, "n": n}).item() for n in (2.0, 3.0) for by in (1.0, 5.0)
    ]
    assert results == [2, 10, 3, 15] and len(traces) == 2


@pytest.mark.parametrize("values", [[0.0, 2.0], [2.0, 0.0, 4.0]])
@pytest.mark.parametrize(
    "body",
    [guarded_reciprocal, lambda x, s: x * len(json.dumps(s)), lambda x, s: np.clip(x, -1, s) + 0],
)
def test_code_that_raises_or_wants_a_real_float(body, values):
    assert traces_and_agreement(body, "f4", values)


def test_a_float_that_is_stored_is_stored_for_each_value():
    seen = types.SimpleNamespace()

    @nd.compile
    def scale(x, rate):
        seen.rate = rate
        return x * rate

    assert [(scale(nd.ones(1), x).item(), seen.rate) for x in (2.0, 3.0)] == [(2, 2), (3, 3)]
