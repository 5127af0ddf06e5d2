"""Attention over packed sequences, slots of a cache and pages."""

from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ndview as nd

from .. import support
from ..support import (
    FLOATS,
    assert_same_bits,
    assert_same_bits_everywhere,
    bf16,
    f16,
    f32,
    into_guarded_out,
    random_values,
    seeds,
)
from .test_attention import assert_attended, draw_window, moved

INTEGERS = ["i2", "u2", "i4", "u4", "i8", "u8"]


def totals(sequences):
    return np.cumsum([0, *(x.shape[1] for x in sequences)])


def spare(like, *leading, length):
    """Room that no sequence uses, and that would spoil any result which it reached."""
    return np.full((*leading, like.shape[0], length, like.shape[2]), np.nan, like.dtype)


def packed(sequences, extra_rows=0):
    return np.concatenate([*sequences, spare(sequences[0], length=extra_rows)], axis=1)


def as_packed(rng, keys, values):
    extra = rng.integers(3)
    return {"k": packed(keys, extra), "v": packed(values, extra), "cu_seqlens_k": totals(keys)}


def as_cache(rng, keys, values, spare_slots=0):
    lengths = np.diff(totals(keys))
    count, capacity = len(keys) + spare_slots, lengths.max() + rng.integers(3)
    slots = rng.permutation(count)[: len(keys)] if spare_slots else np.arange(count)
    k, v = (spare(x[0], count, length=capacity) for x in (keys, values))
    for slot, length, its_keys, its_values in zip(slots, lengths, keys, values, strict=True):
        k[slot, :, :length], v[slot, :, :length] = its_keys, its_values
    return {"k": k, "v": v, "kv_len": lengths, "cache_batch_idx": slots if spare_slots else None}


def as_slots(rng, keys, values):
    return as_cache(rng, keys, values, spare_slots=2)


def as_pages(rng, keys, values):
    lengths, size = np.diff(totals(keys)), int(rng.choice([16, 16, 32, 48, 80, 512]))
    counts = -(-lengths // size)
    free = rng.permutation(counts.sum() + 1).tolist()
    k, v = (spare(x[0], len(free), length=size) for x in (keys, values))
    table = np.full((len(keys), counts.max() + 1), -1)
    for i, count in enumerate(counts):
        for j in range(count):
            table[i, j] = page = free.pop()
            for cache, rows in (k, keys[i]), (v, values[i]):
                part = rows[:, j * size : (j + 1) * size]
                cache[page, :, : part.shape[1]] = part
    return {"k": k, "v": v, "kv_len": lengths, "block_table": table}


STORES = [as_packed, as_cache, as_slots, as_pages]


def draw_sequences(rng, lengths, heads, kv_heads, dim, value_dim, dtype=f32, cache=f16):
    """Lists of q, k and v, for sequences of the given (queries, keys)."""
    return (
        [random_values(rng, (heads, queries, dim), dtype) for queries, _ in lengths],
        [random_values(rng, (kv_heads, keys, dim), cache) for _, keys in lengths],
        [random_values(rng, (kv_heads, keys, value_dim), cache) for _, keys in lengths],
    )


def draw_mask(rng, lengths, heads, dtype):
    """None, or a mask that may be larger than the sequences need."""
    full = (len(lengths), heads, *(np.max(lengths, axis=0) + rng.integers(3, size=2)))
    shape = [extent if rng.random() < 0.7 else 1 for extent in full]
    return [None, None, rng.random(shape) < 0.7, random_values(rng, shape, dtype)][rng.integers(4)]


def mask_of(mask, i, queries, keys):
    return None if mask is None else mask[i % len(mask), :, :queries, :keys]


def assert_as_alone(result, q, k, v, **options):
    if not support.on_gpu:
        assert_same_bits(result, nd.attention(q, k, v, **options))
    elif result.size:
        assert_attended(result, q, k, v, **options)


@settings(max_examples=settings().max_examples // 3)
@given(seeds, st.sampled_from(STORES), st.sampled_from([f32, f32, *FLOATS]), st.booleans())
def test_each_sequence_gets_what_it_would_alone(isa, seed, store, dtype, packs_queries):
    rng = np.random.default_rng(seed)
    count, kv_heads, group = rng.integers(1, [5, 3, 4])
    queries = rng.choice([0, 1, 1, 2, 9, 40], count if packs_queries else 1)
    lengths = np.stack(np.broadcast_arrays(queries, rng.choice([0, 3, 16, 70, 270], count)), 1)
    heads, (dim, value_dim) = kv_heads * group, rng.choice([3, 16, 20, 72], 2)
    cache = [f32, f16, bf16][rng.integers(3)] if dtype == f32 else dtype
    qs, ks, vs = draw_sequences(rng, lengths, heads, kv_heads, dim, value_dim, dtype, cache)
    options = {
        "causal": rng.random() < 0.5,
        "window": draw_window(rng, 100),
        "softcap": [None, 2.0][rng.integers(2)],
    }
    mask, operands = draw_mask(rng, lengths, heads, dtype), store(rng, ks, vs)
    if packs_queries:
        operands |= {"q": packed(qs, rng.choice([0, 1, 37])), "cu_seqlens_q": totals(qs)}
    else:
        operands["q"] = np.stack(qs)
        mask = None if mask is None else mask[:, :, : queries[0]]
        if store is as_cache:  # the plain call, whose mask has exactly the keys of k
            mask = None if mask is None else mask[..., :1]
    for name, x in operands.items():
        if x is not None and x.dtype.kind == "i":
            operands[name] = x.astype(rng.choice(INTEGERS))

    call = partial(nd.attention, **moved(rng, operands | {"mask": mask}), **options)
    result = into_guarded_out(rng, (*operands["q"].shape[:-1], value_dim), dtype, call)
    if packs_queries:
        *result, unused = np.split(result, totals(qs)[1:], axis=1)
        assert not unused.any()
    for i, (q, k, v) in enumerate(zip(qs, ks, vs, strict=True)):
        assert_as_alone(result[i], q, k, v, mask=mask_of(mask, i, *lengths[i]), **options)


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("window", [None, 700])
def test_threads_share_sequences_of_very_different_lengths(store, window):
    rng = np.random.default_rng(0)
    lengths = [(1, 30), (1, 2100), (0, 5), (30, 290), (2, 1300), (1, 1)]
    qs, ks, vs = draw_sequences(rng, lengths, 3, 1, 32, 32)
    options = {"causal": True, "window": window}
    operands = store(rng, ks, vs) | {"q": packed(qs, 3), "cu_seqlens_q": totals(qs)}
    result = nd.attention(**operands, **options)
    for (start, end), q, k, v in zip(pairwise(totals(qs)), qs, ks, vs, strict=True):
        assert_as_alone(result[:, start:end], q, k, v, **options)
    if not support.on_gpu:
        assert_same_bits_everywhere(lambda: nd.attention(**operands, **options))


@pytest.mark.parametrize("queries", [1, 12])
def test_pages_may_hold_wide_heads_and_values_that_are_not_finite(isa, queries):
    rng = np.random.default_rng(0)
    (q,), (k,), (v,) = draw_sequences(rng, [(queries, 70)], 1, 1, 300, 530)
    mask, spoiled = np.arange(70) != 50, v.copy()
    spoiled[:, 50] = np.nan
    result = nd.attention(q[None], **as_pages(rng, [k], [spoiled]), mask=mask)
    assert_as_alone(result[0], q, k, v, mask=mask)


@pytest.mark.parametrize("queries", [1, 30])
def test_pages_before_the_window_are_not_looked_up(queries):
    cache = np.arange(64, dtype=f32).reshape(4, 1, 16, 1)
    q, table = np.zeros((1, 1, queries, 1), f32), [[-1, 99, 0, 1, 2, 3]]
    result = nd.attention(q, cache, cache, kv_len=36 + queries, block_table=table, window=5)
    assert result.ravel().tolist() == list(range(2, 2 + queries))


def test_sequences_may_share_a_slot_or_a_page():
    cache, q = np.arange(32, dtype=f32).reshape(2, 1, 16, 1), np.zeros((2, 1, 1, 1), f32)
    attend = partial(nd.attention, q, cache, cache, kv_len=[3, 5])
    assert attend(cache_batch_idx=[1, 1]).ravel().tolist() == [17, 18]
    assert attend(block_table=[[1], [1]]).ravel().tolist() == [17, 18]


def test_a_packed_matrix_is_one_head_and_no_sequences_give_zeros():
    x, ends = np.array([[2], [4], [9]], f32), [0, 2, 3]
    assert nd.attention(0 * x, x, x, cu_seqlens_q=ends, cu_seqlens_k=ends).tolist() == [
        [3],
        [3],
        [9],
    ]
    assert nd.attention(x, x, x, cu_seqlens_q=[0], cu_seqlens_k=[0]).tolist() == [[0], [0], [0]]


@pytest.mark.cpu_only
def test_one_trace_serves_any_lengths_and_pages():
    traces = []

    @nd.compile
    def step(q, k, v, ends, lengths, table):
        traces.append(q.shape)
        return nd.attention(
            q, k, v, window=20, cu_seqlens_q=ends, kv_len=lengths, block_table=table
        )

    rng = np.random.default_rng(0)
    q = random_values(rng, (4, 8, 16), f32)
    k, v = random_values(rng, (2, 6, 2, 16, 16), f16)
    for _ in range(5):
        ends = np.array([0, *sorted(rng.integers(9, size=2))])
        operands = q, k, v, ends, rng.integers(49, size=2), rng.permutation(6).reshape(2, 3)
        assert_same_bits(step(*operands), step.__wrapped__(*operands))
    assert len(traces) == 1 + 5
    with pytest.raises(nd.BoundsError, match="block_table names page 6"):
        step(q, k, v, np.array([0, 1, 2]), np.array([9, 9]), np.full((2, 3), 6))


Q, KEYS, CACHE = (np.ones(shape, f32) for shape in [(2, 5, 4), (1, 7, 4), (3, 1, 16, 4)])
PACKED = {"q": Q, "k": KEYS, "v": KEYS, "cu_seqlens_q": [0, 2, 5], "cu_seqlens_k": [0, 3, 7]}
CACHED = {"q": Q, "k": CACHE, "v": CACHE, "cu_seqlens_q": [0, 2, 5], "kv_len": [3, 16]}
SLOTS = CACHED | {"cache_batch_idx": [2, 0]}
PAGES = CACHED | {"kv_len": [3, 17], "block_table": [[2, -1], [0, 1]]}

STRAY_INDICES = [
    (PACKED | {"cu_seqlens_q": [0, 2, 6]}, "cu_seqlens_q holds 6, outside 0 to 5"),
    (PACKED | {"cu_seqlens_q": [0, -1, 5]}, "cu_seqlens_q holds -1"),
    (PACKED | {"cu_seqlens_q": [0, 3, 2]}, "cu_seqlens_q falls from 3 to 2 at sequence 1"),
    (PACKED | {"cu_seqlens_q": [2, 3, 5]}, "cu_seqlens_q starts at 2, but must be 0"),
    (PACKED | {"cu_seqlens_k": [0, 3, 8]}, "cu_seqlens_k holds 8, outside 0 to 7"),
    (PACKED | {"cu_seqlens_k": [0, 5, 4]}, "cu_seqlens_k falls"),
    (PACKED | {"cu_seqlens_k": np.array([0, 3, 2**64 - 1], "u8")}, f"holds {2**64 - 1}"),
    (PACKED | {"mask": np.ones((2, 4), bool)}, r"sequence 1 has 3 queries.*are \(2, 4\)"),
    (PACKED | {"mask": np.ones(3, bool)}, r"sequence 1 has .* 4 keys.*are \(1, 3\)"),
    (SLOTS | {"kv_len": [3, 17]}, "kv_len 17 is outside 0 to 16"),
    (SLOTS | {"cache_batch_idx": [2, 3]}, "names slot 3 for sequence 1, but the cache has 3"),
    (SLOTS | {"cache_batch_idx": [-1, 0]}, "names slot -1 for sequence 0"),
    (PAGES | {"kv_len": [3, 33]}, "kv_len 33 is outside 0 to 32.*block_table"),
    (PAGES | {"kv_len": [17, 17]}, "names page -1 for sequence 0"),
    (PAGES | {"block_table": [[2, 0], [0, 3]]}, "names page 3 for sequence 1, but the cache has 3"),
    (PAGES | {"mask": np.ones(16, bool)}, "17 keys, but the mask"),
]


@pytest.mark.parametrize(("arguments", "message"), STRAY_INDICES)
def test_a_stray_index_is_refused_and_nothing_is_written(arguments, message):
    out = np.full_like(Q, 7)
    with pytest.raises(nd.BoundsError, match=message):
        nd.attention(**arguments, out=out)
    assert (out == 7).all()


@pytest.mark.parametrize("arguments", [arguments for arguments, _ in STRAY_INDICES])
def test_a_stray_index_on_a_gpu_is_reported_later(arguments):
    if not support.on_gpu:
        pytest.skip("needs --device cuda")
    nd.attention(**{name: nd.asarray(x, device="cuda") for name, x in arguments.items()})
    with pytest.raises(nd.BoundsError, match="an earlier op on the GPU"):
        nd.cuda.synchronize()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (PACKED | {"cu_seqlens_k": None}, nd.ShapeError, "needs cu_seqlens_k, or a cache"),
        (PACKED | {"cu_seqlens_q": None}, nd.ShapeError, r"q must be \(2, heads, length, dim\)"),
        (PACKED | {"q": Q[None]}, nd.ShapeError, r"q must be \(heads, total tokens, dim\)"),
        (PACKED | {"k": CACHE, "v": CACHE}, nd.ShapeError, r"\(heads, total keys, dim\)"),
        (PACKED | {"cu_seqlens_k": [0, 7]}, nd.ShapeError, "describes 2 but .* describes 1"),
        (PACKED | {"cu_seqlens_q": np.ones(0, int)}, nd.ShapeError, r"must be \(n \+ 1,\)"),
        (PACKED | {"cu_seqlens_q": [0.0, 2, 5]}, nd.DTypeError, "cu_seqlens_q must hold integers"),
        (PACKED | {"kv_len": 3}, ValueError, "cu_seqlens_k and kv_len cannot be given together"),
        (PACKED | {"mask": np.ones((3, 1, 1, 1), bool)}, nd.ShapeError, "mask"),
        (CACHED, nd.ShapeError, "without cache_batch_idx, 2 sequences need a cache of 2 slots"),
        (SLOTS | {"v": CACHE[:2]}, nd.ShapeError, r"\(slots, heads, capacity, dim\)"),
        (SLOTS | {"kv_len": [1, 2, 3]}, nd.ShapeError, r"kv_len has shape \(3,\)"),
        (SLOTS | {"kv_len": None, "mask": np.ones(15, bool)}, nd.ShapeError, "mask"),
        (SLOTS | PAGES, ValueError, "at most one of cu_seqlens_k, cache_batch_idx and block"),
        (PAGES | {"kv_len": None}, ValueError, "block_table needs kv_len"),
        (PAGES | {"block_table": [0, 1]}, nd.ShapeError, r"must be \(n, most pages\)"),
        (PAGES | {"k": CACHE[:, :, :8], "v": CACHE[:, :, :8]}, nd.ShapeError, "multiple of 16"),
    ],
)
def test_refusals(arguments, error, message):
    with pytest.raises(error, match=message):
        nd.attention(**arguments)
