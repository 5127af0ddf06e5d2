"""Tracing: what is fixed, what is read at each call, and what is refused."""

import enum
import functools
import math
import operator

import numpy as np
import pytest

import ndview as nd

from ..support import assert_same_bits, f16, f32, f64, random_values


def test_traced_once_per_dtype_signature():
    traces = []

    @nd.fuse
    def blend(x, y, share=0.5, *, negate=False):
        traces.append(x.dtype)
        mixed = x * (1 - share) + y * share
        return -mixed if negate else mixed

    x = nd.arange(3.0)
    assert blend(x, x + 4, 0.25).tolist() == [1, 2, 3]
    assert blend(x[::-1], nd.ones((1, 1)), 0.5).tolist() == [[1.5, 1, 0.5]]
    assert len(traces) == 1
    assert blend(x, y=x, negate=True).tolist() == [0, -1, -2]
    assert type(blend(np.ones(1), np.ones(1), 0.5)) is np.ndarray
    assert traces == [f32, f32, f64] and blend.__name__ == "blend"


def test_arithmetic_among_scalars_is_pythons():
    def scale(x, d, n):
        return x * (d**-0.5 / 3) + n // 2 * 2

    x = nd.asarray(random_values(np.random.default_rng(0), 50, f16))
    for arguments in [(80, 3), (7.5, 10)]:
        assert_same_bits(nd.fuse(scale)(x, *arguments), scale(x, *arguments))


def test_numpy_functions_nesting_and_in_place_updates():
    inner = nd.fuse(lambda x: np.exp(x) + np.float32(1))

    def body(x):
        y = alias = np.where(x > 0, inner(x), np.zeros(1, f32) + x)
        y *= 2
        return np.clip(alias, -1, 5), x

    fused, same = nd.fuse(body)(nd.asarray([-3.0, 0.0, 9.0]))
    assert fused.tolist() == [-1, 0, 5] and same.tolist() == [-3, 0, 9]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x, s: x if x > 0 else -x, r"nd\.where"),
        (lambda x, s: x if s > 0 else -x, r"nd\.where"),
        (lambda x, s: x * math.sqrt(s), "not known"),
        (lambda x, s: nd.sum(x), "elementwise"),
        (lambda x, s: x[0], "elementwise"),
        (lambda x, s: x.T, r"\.T cannot be traced"),
        (lambda x, s: np.cbrt(x), "cbrt"),
        (lambda x, s: nd.exp(x, out=x), "intermediate"),
        (lambda x, s: s, "must return"),
        (lambda x, s: sum(x + i for i in range(100)), "the limit is 64"),
        (lambda x, s: sum([x] * 10**6), "10000 operations"),
        (lambda x, s: sum((parts := [x * x for _ in range(600)]) + parts), "at once"),
    ],
)
def test_what_cannot_be_traced_leaves_out_unchanged(body, message):
    out = nd.zeros(2)
    with pytest.raises(nd.TraceError, match=message):
        nd.fuse(body)(nd.ones(2), 2.0, out=out)
    assert out.tolist() == [0, 0]


def test_a_long_chain_needs_no_recursion():
    assert nd.fuse(lambda x: sum([x] * 5000))(nd.ones(3)).tolist() == [5000] * 3


def test_outputs_of_different_shapes_may_not_overlap():
    out = nd.zeros((2, 3))
    with pytest.raises(nd.ShapeError, match="two outputs overlap"):
        nd.fuse(lambda a, b: (a * 2, a + b))(nd.ones(3), nd.ones((2, 3)), out=(out[0], out))
    assert not out.numpy().any()


@pytest.mark.parametrize(
    ("body", "scalar"),
    [
        (lambda x, s: x * (np.float64(1) - s), 1 - 1e-9),
        (lambda x, s: x / np.sqrt(s) * np.arctan(s), 80),
        (lambda x, s: x * (1 - s), np.float32(0.1)),
        (lambda x, s: x * functools.reduce(lambda r, _: (r + s / r) / 2, range(1500), s), 2.0),
    ],
)
@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
def test_numpy_scalars_and_long_scalar_chains(body, scalar, dtype):
    x = nd.arange(3, dtype=dtype)
    assert_same_bits(nd.fuse(body)(x, scalar), body(x, scalar))


def test_a_temporary_that_changes_while_tracing():
    def body(x):
        factor, total = np.ones(1, f32), x * 0
        for _ in range(3):
            factor *= 2
            total = total + x * factor
        return total

    assert nd.fuse(body)(nd.ones(1)).item() == 14


def test_settings_that_are_equal_but_not_the_same():
    divide = nd.fuse(lambda x, by: x / by[0])
    assert [divide(nd.ones(1), (zero,)).item() for zero in (0.0, -0.0)] == [np.inf, -np.inf]
    flag = enum.IntEnum("Flag", "on")
    assert nd.fuse(lambda x, mode: x * 2 if mode is flag.on else x)(nd.ones(1), flag.on).item() == 2


def test_numpys_functions_on_scalars_give_numpys_types():
    scale, x = nd.fuse(lambda x, s: x * np.clip(s, 0.0, 1.0)), nd.ones(1, f64)
    assert [scale(x, s).item() for s in (0.1, 7.0)] == [0.1, 1]
    choose = nd.fuse(lambda x, s: x * np.where(s > 0, s, 0.0))
    assert [choose(x, s).item() for s in (0.1, -1.0)] == [0.1, 0]
    assert choose(nd.ones(1), 0.1).dtype == f64  # np.where gives a 0-d array
    assert_same_bits(nd.fuse(nd.exp)(np.float64(0.1)), nd.exp(np.float64(0.1)))


def test_the_type_of_a_derived_number_may_depend_on_values():
    scale, x = nd.fuse(lambda x, n: x * 2**n), nd.arange(2)
    for _ in range(2):
        assert scale(x, 3).tolist() == [0, 8]
        assert scale(x, -1).tolist() == [0, 0.5]
    assert [scale(nd.ones(1), n).item() for n in (3, -1, 2)] == [8, 0.5, 4]


@pytest.mark.parametrize(
    "body",
    [
        lambda a, b: operator.iadd(a * 2, b),
        lambda a, b: nd.exp(b, out=a * 2),
        lambda a, b: nd.exp(a, out=b * 2),
        lambda a, b: nd.fuse(operator.add)(a, b, out=a * 2),
    ],
)
def test_an_update_in_place_cannot_change_a_shape(body):
    fused = nd.fuse(body)
    assert_same_bits(fused(nd.ones(3), nd.ones(3)), body(nd.ones(3), nd.ones(3)))
    for function in (body, fused):
        with pytest.raises(nd.ShapeError, match="out has shape"):
            function(nd.ones(3), nd.ones((2, 3)))


def test_a_write_to_a_view_that_it_closes_over_is_refused():
    count = nd.zeros(1)
    with pytest.raises(nd.TraceError, match="only to its own intermediate"):
        nd.fuse(lambda x: count.fill(1) or x + count)(nd.ones(1))
    assert count.item() == 0


def test_it_warns_if_it_must_be_traced_at_each_call():
    weight = nd.ones(2)
    by_element, by_sum = nd.fuse(lambda x: x * weight[0]), nd.fuse(lambda x: x * weight.sum())
    assert {by_element(nd.ones(1)).item() for _ in range(20)} == {1}
    with pytest.warns(RuntimeWarning, match="traced at each call"):
        assert {by_sum(nd.ones(1)).item() for _ in range(20)} == {2}
