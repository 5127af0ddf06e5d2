"""A sink is a key whose score is given, and whose value is zeros."""

import numpy as np
import pytest

import ndview as nd

from ..support import assert_same_bits, assert_same_bits_everywhere, f16, f32, f64, random_values


def reference(q, k, v, sinks):
    """Causal, in float64."""
    k, v = (np.repeat(x.astype(f64), len(q) // len(k), 0) for x in (k, v))
    scores = q.astype(f64) @ k.swapaxes(1, 2) / np.sqrt(q.shape[2])
    scores += np.triu(np.full(scores.shape[1:], -np.inf), k.shape[1] - q.shape[1] + 1)
    totals = np.logaddexp(np.logaddexp.reduce(scores, -1), sinks.astype(f64)[:, None])
    return np.exp(scores - totals[..., None]) @ v


@pytest.mark.parametrize(
    ("queries", "keys", "dtype", "tolerance"),
    [(1, 600, f32, 2e-6), (50, 70, f32, 2e-6), (5, 9, f64, 1e-14), (40, 40, f16, 2e-3)],
)
def test_sinks_join_the_softmax(queries, keys, dtype, tolerance, isa):
    rng = np.random.default_rng(0)
    q = rng.standard_normal((6, queries, 64)).astype(dtype)
    k, v = rng.standard_normal((2, 2, keys, 64)).astype(dtype)
    sinks = np.array([0, 6, -3, 2, 1000, -np.inf], dtype)
    actual = nd.attention(q, k, v, causal=True, sinks=np.repeat(sinks, 2)[::2])
    np.testing.assert_allclose(actual, reference(q, k, v, sinks), rtol=0, atol=tolerance)


@pytest.mark.cpu_only
def test_the_bits_depend_on_neither_threads_nor_chunks():
    rng = np.random.default_rng(0)
    q, sinks = random_values(rng, (5, 60, 32), f32), random_values(rng, (5,), f16)
    k, v = random_values(rng, (2, 1, 2000, 32), f32)
    whole = nd.attention(q, k, v, causal=True, sinks=sinks)
    assert_same_bits(nd.attention(q[:, -1:], k, v, sinks=sinks), whole[:, -1:])
    assert_same_bits_everywhere(lambda: nd.attention(q[:, -1:], k, v, sinks=sinks))


def test_a_query_with_no_key_gives_zeros():
    x = np.ones((2, 3, 4), f32)
    assert not nd.attention(x, x, x, kv_len=0, sinks=np.array([1, -np.inf], f32)).any()


def test_sinks_of_the_wrong_shape_or_dtype_are_refused():
    x = np.ones((2, 3, 4), f32)
    with pytest.raises(nd.ShapeError, match=r"sinks must have shape \(2,\)"):
        nd.attention(x, x, x, sinks=np.ones(3, f32))
    with pytest.raises(nd.DTypeError, match="int64"):
        nd.attention(x, x, x, sinks=np.ones(2, np.int64))
