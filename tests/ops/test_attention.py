import platform
import re
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ndview as nd
from ndview._ops.attention import _plan

from .. import support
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
    python_output,
    random_values,
    scattered,
    seeds,
    working_epsilon,
)

#: batch, heads of k, heads of q for each, queries, keys, dim, value dim
small_sizes = st.tuples(
    st.sampled_from([(), (), (2,), (2, 1)]),
    *map(
        st.sampled_from,
        [[1, 2], [1, 1, 3], [1, 1, 2, 7, 27], [1, 5, 17, 70], [1, 4, 19, 32], [1, 8, 21, 64]],
    ),
)
large_sizes = st.tuples(
    st.sampled_from([(), (2,)]),
    *map(
        st.sampled_from,
        [[1, 2], [1, 4, 7], [1, 1, 2, 50], [256, 259, 530], [8, 64, 80], [16, 72, 128]],
    ),
) | st.sampled_from(
    [
        ((), 1, 1, 600, 300, 8, 8),
        ((), 1, 2, 1, 300, 300, 520),
        ((), 1, 1, 30, 270, 1030, 3),
        ((), 1, 1, 3, 270, 1030, 3),
    ]
)


def draw_window(rng, keys):
    left, right = rng.integers(keys + 1, size=2).tolist()
    windows = [left + 1, left // 8 + 1, (left, right), (left // 8, right // 8), (None, right)]
    return windows[rng.integers(5)] if rng.random() < 0.5 else None


def window_mask(window, queries, keys, kv_len=None):
    """True where a query's window holds a key."""
    left, right = (window - 1, 0) if isinstance(window, int) else window or (None, None)
    length = np.asarray(keys if kv_len is None else kv_len)[..., None, None, None]
    distance = np.arange(keys) - (length - queries + np.arange(queries)[:, None])
    left, right = (np.inf if side is None else side for side in (left, right))
    return (-left <= distance) & (distance <= right)


def draw(rng, sizes, dtype):
    """The arguments of a call. Beside a float32 q, the others may be half types."""
    batch, kv_heads, group, queries, keys, dim, value_dim = sizes

    def floats(*shape):
        other = [f32, f32, f16, bf16][rng.integers(4)] if dtype == f32 else dtype
        return random_values(rng, shape, other)

    arguments = {
        "q": random_values(rng, (*batch, kv_heads * group, queries, dim), dtype),
        "k": floats(*batch, kv_heads, keys, dim),
        "v": floats(*batch, kv_heads, keys, value_dim),
        "causal": rng.random() < 0.5,
        "scale": [None, None, 0.3, -0.1][rng.integers(4)],
        "window": draw_window(rng, keys),
        "softcap": [None, None, 0.7, 30][rng.integers(4)],
        "kv_len": [None, int(rng.integers(keys + 1)), rng.integers(keys + 1, size=batch)][
            rng.integers(3)
        ],
    }
    scores = (*batch, kv_heads * group, queries, keys)
    shape = [extent if rng.random() < 0.7 else 1 for extent in scores][rng.integers(len(scores)) :]
    admitted = rng.random(shape) < rng.choice([0.02, 0.5, 0.9])
    added = floats(*shape)
    added[~admitted] = -np.inf
    return arguments | {"mask": [None, admitted, added][rng.integers(3)]}


def moved(rng, arguments):
    return {
        name: scattered(rng, x) if isinstance(x, np.ndarray) else x for name, x in arguments.items()
    }


def assert_attended(
    result, q, k, v, mask=None, causal=False, kv_len=None, scale=None, window=None, softcap=None
):
    group = q.shape[-3] // k.shape[-3]
    q = q.astype(f64) * (q.shape[-1] ** -0.5 if scale is None else scale)
    k, v = (np.repeat(x.astype(f64), group, -3) for x in (k, v))
    scores, sizes = q @ k.swapaxes(-1, -2), np.abs(q) @ np.abs(k).swapaxes(-1, -2)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    if mask is not None:
        scores = (
            np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask.astype(f64)
        )
    queries, keys = scores.shape[-2:]
    visible = np.asarray(keys if kv_len is None else kv_len)[..., None, None, None]
    visible = visible - causal * np.arange(queries)[::-1, None]
    seen = (np.arange(keys) < visible) & window_mask(window, queries, keys, kv_len)
    scores = np.where(seen, scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1)
    # An error in a score is a relative error in its weight.
    error = (4 * sizes.max(-1, keepdims=True, initial=0) + 16) * working_epsilon(result.dtype)
    if support.on_gpu and result.dtype in (f16, bf16):
        # Tensor cores take the weights in that type, which rounds each of them and so their sum.
        error += float(ml_dtypes.finfo(result.dtype).eps)
    assert_rounded_from(result, weights @ v, error * (weights @ np.abs(v)))


def check_accuracy(seed, sizes, dtype):
    rng = np.random.default_rng(seed)
    arguments = draw(rng, sizes, dtype)
    shape = (*arguments["q"].shape[:-1], sizes[-1])
    result = into_guarded_out(rng, shape, dtype, partial(nd.attention, **moved(rng, arguments)))
    assert_attended(result, **arguments)


@given(seeds, small_sizes, st.sampled_from(FLOATS))
def test_any_options_and_layout_give_the_right_answer(isa, seed, sizes, dtype):
    check_accuracy(seed, sizes, dtype)


@settings(max_examples=settings().max_examples // 3)
@given(seeds, large_sizes, st.sampled_from(FLOATS))
def test_many_blocks_give_the_right_answer(isa, seed, sizes, dtype):
    check_accuracy(seed, sizes, dtype)


def test_causality_aligns_the_last_query_with_the_last_key():
    q, v = np.zeros((1, 1), f32), np.arange(4, dtype=f32)[:, None]
    assert nd.attention(q, v, v, causal=True).tolist() == [[1.5]]
    five = np.zeros((5, 1), f32)
    result = nd.attention(five, v, v + 1, causal=True, kv_len=3)
    assert result[:, 0].tolist() == [0, 0, 1, 1.5, 2]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"window": 1}, [0, 1, 2, 3, 4]),
        ({"window": np.int8(3)}, [0, 0.5, 1, 2, 3]),
        ({"window": 2**70}, [0, 0.5, 1, 1.5, 2]),
        ({"window": (1, 2)}, [1, 1.5, 2.5, 3, 3.5]),
        ({"window": [1, 2], "causal": True}, [0, 0.5, 1.5, 2.5, 3.5]),
        ({"window": (0, None)}, [2, 2.5, 3, 3.5, 4]),
        ({"window": (-1, 1)}, [0.5, 1, 1.5, 2, 2]),
        ({"window": (0, 1), "kv_len": 3}, [0, 0, 0.5, 1.5, 2]),
    ],
)
def test_a_window_lies_around_the_position_of_its_query(options, expected):
    v = np.arange(5, dtype=f32)[:, None]
    assert nd.attention(0 * v, v, v, **options)[:, 0].tolist() == expected


def test_a_soft_cap_comes_before_the_mask():
    q, k, v = np.ones((1, 1), f32), np.array([[1e6], [1e5], [1e4]], f32), np.eye(3, dtype=f32)
    result = nd.attention(q, k, v, softcap=2, mask=np.array([np.log(3), 0, -np.inf], f32))
    np.testing.assert_allclose(result, [[0.75, 0.25, 0]], rtol=1e-6)


@pytest.mark.parametrize(
    ("size", "options"),
    [
        (1e25, {"scale": 1e-50}),
        (1e21, {"scale": -1e-42}),
        (1e-19, {"scale": 1e38}),
        (1, {"scale": 0}),
        (1, {"softcap": 1e300}),
        (1, {"softcap": 1e-300}),
    ],
)
def test_a_scale_or_a_cap_may_be_extreme(isa, size, options):
    rng = np.random.default_rng(0)
    q, k, v = (random_values(rng, (1, 20, 4), f32) for _ in "qkv")
    q, k = q * f32.type(size), k * f32.type(size)
    assert_attended(nd.attention(q, k, v, **options), q, k, v, **options)


def test_a_score_that_overflows_gives_nan(isa):
    x = np.array([[1e20], [1]], f32)
    result = nd.attention(x, x, x)
    assert np.isnan(result[0, 0]) and result[1, 0] == x[0, 0]


def test_the_fix_for_a_mask_of_integers_works():
    x, mask = np.arange(4, dtype=f32).reshape(2, 1, 2, 1), np.array([[1, 1], [1, 0]])
    with pytest.raises(nd.DTypeError, match=re.escape("pass mask=(mask != 0)[:, None, None]")):
        nd.attention(x, x, x, mask=mask)
    result = nd.attention(0 * x, x, x, mask=(mask != 0)[:, None, None])
    assert result.ravel().tolist() == [0.5, 0.5, 2, 2]


@pytest.mark.parametrize("hidden", [False, np.float32(-np.inf)])
def test_a_fully_masked_row_gives_zeros(hidden):
    x = random_values(np.random.default_rng(0), (2, 3, 8), f32)
    mask = np.full((3, 3), 1, type(hidden))
    mask[1] = hidden
    result = nd.attention(x, x, x, mask=mask)
    assert not result[:, 1].any() and result[:, ::2].all()


@pytest.mark.parametrize("junk", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("queries", [1, 30])
@pytest.mark.parametrize("boolean", [True, False])
def test_an_excluded_key_may_hold_anything(isa, junk, queries, boolean):
    rng = np.random.default_rng(0)
    q, k, v = (random_values(rng, (2, length, 20), f32) for length in (queries, 40, 40))
    admitted = rng.random(40) < 0.6
    mask = admitted if boolean else np.where(admitted, 0, -np.inf).astype(f32)
    spoiled = (~admitted | (np.arange(40) >= 35))[:, None]
    result = nd.attention(
        q, *(np.where(spoiled, f32.type(junk), x) for x in (k, v)), mask=mask, kv_len=35
    )
    assert_attended(result, q, k, v, mask, kv_len=35)


@pytest.mark.parametrize("operand", ["k", "v"])
def test_an_included_nan_reaches_exactly_the_queries_that_see_it(isa, operand):
    rng = np.random.default_rng(0)
    clean = {name: random_values(rng, (1, 12, 8), f32) for name in "qkv"}
    spoiled = clean[operand].copy()
    spoiled[0, 7, 3] = np.nan
    result = nd.attention(**clean | {operand: spoiled}, causal=True)
    assert_attended(result[:, :7], *(x[:, :7] for x in clean.values()), causal=True)
    channels = np.arange(8) == 3 if operand == "v" else np.ones(8, bool)
    assert (np.isnan(result[0, 7:]) == channels).all()


def test_huge_scores_do_not_overflow(isa):
    k = np.linspace(-3e4, 3e4, 600, dtype=f32)[:, None]
    q = np.array([[1e3], [-1e3]], f32)
    assert nd.attention(q, k, k).tolist() == [[3e4], [-3e4]]


def test_batches_broadcast_and_a_matrix_is_one_head():
    rng = np.random.default_rng(0)
    q, k, v = (random_values(rng, shape, f32) for shape in [(3, 2, 4, 8), (5, 8), (2, 1, 1, 5, 6)])
    assert_attended(nd.attention(q, k, v), q, k[None], v)


@pytest.mark.parametrize("empty", range(6))
def test_empty_axes(empty):
    batch, heads, queries, keys, dim, value_dim = (0 if i == empty else 2 for i in range(6))
    q, k = np.ones((batch, heads, queries, dim), f32), np.ones((batch, heads, keys, dim), f32)
    result = nd.attention(q, k, np.ones((batch, heads, keys, value_dim), f32))
    assert result.shape == (batch, heads, queries, value_dim)
    assert (result == (keys > 0)).all()


def test_out_may_overlap_the_inputs():
    x = random_values(np.random.default_rng(0), (2, 30, 8), f32)
    y = x.copy()
    assert_attended(nd.attention(y, y, y, out=y), x, x, x)


@pytest.mark.parametrize(
    "kv_len", [np.uint8(2), np.array([2], "u8"), np.array([[2]], "i2"), [2, 2]]
)
def test_kv_len_may_be_any_integers(kv_len):
    v = np.broadcast_to(np.arange(4, dtype=f32)[:, None], (2, 1, 4, 1))
    assert (nd.attention(0 * v, v, v, kv_len=kv_len) == 0.5).all()


def test_one_plan_serves_every_length():
    x = np.ones((1, 9, 4), f32)
    nd.attention(x, x, x, kv_len=0)
    misses = _plan.cache_info().misses
    assert all(nd.attention(x, x, x, kv_len=length).all() for length in range(1, 10))
    assert _plan.cache_info().misses == misses


@pytest.mark.parametrize("kv_len", [-1, 4, 2**70, np.array([3, 4]), np.array([2**63, 0], "u8")])
def test_a_stray_kv_len_is_refused_and_nothing_is_written(kv_len):
    x, out = np.ones((2, 1, 3, 4), f32), np.full((2, 1, 3, 4), 7, f32)
    with pytest.raises(nd.BoundsError, match=r"attention: kv_len -?\d+ is outside 0 to"):
        nd.attention(x, x, x, kv_len=kv_len, out=out)
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"q": np.ones(8, f32)}, nd.ShapeError, r"heads, length, dim.*q is \(8,\)"),
        ({"q": np.ones((2, 4, 3, 7), f32)}, nd.ShapeError, "same dim"),
        ({"q": np.ones((2, 3, 3, 8), f32)}, nd.ShapeError, "3 heads of q.*the 2 of k"),
        ({"q": np.ones((3, 4, 3, 8), f32)}, nd.ShapeError, "batch shapes"),
        ({"v": np.ones((2, 2, 4, 8), f32)}, nd.ShapeError, "same heads and length"),
        ({"v": np.ones((2, 2, 5, 8), f64)}, nd.DTypeError, "astype"),
        ({"k": np.ones((2, 2, 5, 8), "i4")}, nd.DTypeError, "not int32"),
        ({"mask": np.ones((3, 4), bool)}, nd.ShapeError, r"mask.*\(3, 4\).*\(2, 4, 3, 5\)"),
        ({"mask": np.ones(5, "i8")}, nd.DTypeError, "booleans or floats"),
        ({"mask": np.ones(5, f64)}, nd.DTypeError, "astype"),
        ({"kv_len": 2.0}, nd.DTypeError, "must be an integer"),
        ({"kv_len": True}, nd.DTypeError, "must be an integer"),
        ({"kv_len": np.ones(2)}, nd.DTypeError, "must hold integers"),
        ({"kv_len": np.ones(3, "i8")}, nd.ShapeError, r"kv_len has shape \(3,\).*\(2,\)"),
        ({"scale": np.inf}, ValueError, "scale must be finite"),
        ({"scale": 1e39}, ValueError, "scale 1e.39 overflows float32"),
        ({"softcap": -1}, ValueError, "softcap must be positive"),
        ({"softcap": np.nan}, ValueError, "softcap must be finite"),
        ({"window": 0}, ValueError, "window must be at least 1"),
        ({"window": (3, -2)}, ValueError, "each side of window"),
        ({"window": 2.0}, nd.DTypeError, r"an int or \(left, right\)"),
        ({"window": True}, nd.DTypeError, r"an int or \(left, right\)"),
        ({"window": (1, 2, 3)}, nd.DTypeError, r"an int or \(left, right\)"),
        ({"window": np.array([1, 2])}, nd.DTypeError, r"an int or \(left, right\)"),
        ({"out": np.ones((2, 4, 3, 8), f16)}, nd.DTypeError, "out has dtype"),
    ],
)
def test_refusals(changes, error, message):
    q, k = np.ones((2, 4, 3, 8), f32), np.ones((2, 2, 5, 8), f32)
    with pytest.raises(error, match=message):
        nd.attention(**{"q": q, "k": k, "v": k} | changes)


@settings(max_examples=settings().max_examples // 2)
@given(seeds, small_sizes | large_sizes, st.sampled_from(FLOATS))
@pytest.mark.cpu_only
def test_same_bits_in_any_layout(isa, seed, sizes, dtype):
    rng = np.random.default_rng(seed)
    arguments = draw(rng, sizes, dtype)
    assert_same_bits(nd.attention(**moved(rng, arguments)), nd.attention(**arguments))


@pytest.mark.parametrize(("dtype", "cache"), [(f32, f32), (f32, bf16), (f16, f16), (f64, f64)])
@pytest.mark.cpu_only
def test_same_bits_in_prefill_in_decode_and_in_any_batch(isa, dtype, cache):
    rng, tokens = np.random.default_rng(0), 530
    q = random_values(rng, (2, 6, tokens, 40), dtype)
    k, v = (random_values(rng, (2, 2, tokens, 40), cache) for _ in "kv")
    prefill = nd.attention(q, k, v, causal=True)
    assert_same_bits(nd.attention(q, k, v, mask=np.tri(tokens, dtype=bool)), prefill)
    for start, end in [(0, 1), (9, 10), (255, 256), (256, 257), (254, 258), (100, 300), (529, 530)]:
        step = nd.attention(q[1, :, start:end], k[1], v[1], causal=True, kv_len=end)
        assert_same_bits(step, prefill[1, :, start:end])
        one_head = nd.attention(q[0, 4, start:end], k[0, 1, :end], v[0, 1, :end], causal=True)
        assert_same_bits(one_head, prefill[0, 4, start:end])


@pytest.mark.parametrize("window", [1, 40, 300, (70, 21)])
@pytest.mark.cpu_only
def test_a_window_gives_the_bits_of_its_mask_in_prefill_and_in_decode(isa, window):
    rng, tokens = np.random.default_rng(0), 600
    q, k, v = (random_values(rng, (heads, tokens, 8), f32) for heads in (2, 1, 1))
    v[0, 100, 0] = np.inf
    attend = partial(nd.attention, k=k, v=v, softcap=3)
    prefill = attend(q, window=window)
    assert_same_bits(attend(q, mask=window_mask(window, tokens, tokens)), prefill)
    for start in [110, 270, 555, 599]:
        end = start + 1 if isinstance(window, int) else tokens
        chunk = attend(q[:, start:end], window=window, kv_len=end)
        assert_same_bits(chunk, prefill[:, start:end])


@pytest.mark.cpu_only
def test_same_bits_behind_whole_blocks_of_masked_keys(isa):
    rng = np.random.default_rng(0)
    q, k, v = (random_values(rng, (length, 16), f32) for length in (1, 556, 556))
    padded = nd.attention(q, k, v, mask=np.arange(556) >= 256)
    assert_same_bits(padded, nd.attention(q, k[256:], v[256:]))


@pytest.mark.parametrize("queries", [1, 30])
@pytest.mark.cpu_only
def test_same_bits_whatever_an_excluded_key_holds(isa, queries):
    rng = np.random.default_rng(0)
    q, k, v = (random_values(rng, (length, 40), f32) for length in (queries, 600, 600))
    mask = rng.random(600) < 0.5
    expected = nd.attention(q, k, v, mask=mask)
    for junk in (1.0, -1.0, np.nan, np.inf):
        k[~mask] = v[~mask] = junk
        assert_same_bits(nd.attention(q, k, v, mask=mask), expected)


@pytest.mark.cpu_only
def test_same_bits_when_a_score_of_minus_infinity_meets_a_nan_value(isa):
    q, k, v = np.ones((3, 30, 4), f32)
    k[5], v[5] = -np.inf, np.nan
    assert (nd.attention(q, k, v, causal=True) == 1).all()
    assert (nd.attention(q[-1:], k, v) == 1).all()


@pytest.mark.cpu_only
def test_same_bits_for_a_zero_whatever_follows_it(isa):
    q, v = np.zeros((2, 1), f32), np.array([[-1e-45], [-0.0], [1.0]], f32)
    k, mask = np.zeros((3, 1), f32), np.array([[-1, 0, -np.inf], [0, 0, 0]], f32)
    alone = nd.attention(q[:1], k[:2], v[:2], mask=mask[:1, :2])  # its sum underflows to -0
    assert_same_bits(nd.attention(q, k, v, mask=mask)[:1], alone)


@pytest.mark.parametrize(("queries", "keys"), [(1, 3000), (200, 300)])
@pytest.mark.parametrize("dtype", [f32, f64, bf16])
@pytest.mark.cpu_only
def test_same_bits_everywhere(queries, keys, dtype):
    rng = np.random.default_rng(0)
    q = random_values(rng, (4, queries, 72), dtype)
    k, v = (random_values(rng, (1, keys, 72), dtype) for _ in "kv")
    mask = random_values(rng, (queries, keys), dtype)
    assert_same_bits_everywhere(lambda: nd.attention(q, k, v, mask=mask, causal=True))


@pytest.mark.cpu_only
def test_same_bits_when_threads_share_the_keys_of_a_ragged_batch():
    rng = np.random.default_rng(0)
    q, k, v = (random_values(rng, (3, *shape, 64), f32) for shape in [(5, 2), (1, 1500), (1, 1500)])
    mask = np.arange(1500) // 300 % 2 == 1  # whole blocks are excluded, the first among them
    v[..., ~mask, :] = np.nan
    attend = partial(nd.attention, q, k, v, mask=mask, causal=True, kv_len=[1300, 0, 513])
    assert np.isfinite(attend()).all()
    assert_same_bits_everywhere(attend)


@pytest.mark.cpu_only
def test_memory_does_not_grow_with_the_square_of_the_length():
    code = """
        import re
        import numpy as np
        import ndview as nd

        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10

        x, out = np.zeros((1, 16384, 16), "f4"), np.ones((1, 16384, 16), "f4")
        v = out * np.arange(16384, dtype="f4")[:, None]
        before = peak()
        nd.attention(x, x, v, causal=True, out=out)
        print(peak() - before, np.allclose(out, v / 2))
    """
    megabytes, right = python_output(code, NDVIEW_NUM_THREADS="2").split()
    assert int(megabytes) <= 4 and right == "True"


@pytest.mark.cpu_only
@pytest.mark.skipif(platform.machine() != "x86_64", reason="AArch64 allows no stack below 128 KB")
def test_the_most_axes_and_sequences_fit_in_a_small_stack():
    code = """
        import threading
        import numpy as np
        import ndview as nd

        def work():
            x = np.ones((2, *[1] * 29, 30, 30), "f2")
            print(nd.attention(x, x, x, mask=x, window=9, softcap=5, kv_len=30, out=x).min())
            x, ends = np.ones((1, 5000, 4), "f4"), np.arange(5001)
            print(nd.attention(x, x, x, cu_seqlens_q=ends, cu_seqlens_k=ends).min())

        threading.stack_size(64 << 10)
        threading.Thread(target=work).start()
    """
    assert python_output(code).split() == ["1.0", "1.0"]
