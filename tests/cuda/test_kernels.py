"""Each way that a kernel can go is reached, and is right. compute-sanitizer runs this file."""

import numpy as np
import pytest

import ndview as nd

from ..support import bf16, f16, f32, f64, i32, i64
from ..weights import random_weight
from .support import (
    EMULATED,
    Maker,
    assert_close,
    assert_same_on_both,
    emulating,
    emulator,
    fetch,
    journal,
)

# Enough items to fill the device. On the emulator, more than a grid has blocks.
MANY = 12 if EMULATED else 600


def long_chain(steps):
    @nd.fuse
    def chain(x):
        for _ in range(steps):
            x = nd.maximum(x, -x)
        return x

    return chain


@nd.fuse
def many_at_once(x):
    terms = [x + 1]
    for _ in range(70):
        terms.append(terms[-1] * x)
    return sum(reversed(terms))


def many_sections(new):
    rope = nd.Rope(256, pairing="half", sections=(44, 42, 42), scheme="mrope_interleaved")
    return rope(new(2, 3, 256), new.of(np.arange(9).reshape(3, 3)))


def attend(queries, keys, dim, value_dim, heads=2, cache=None):
    def program(new):
        k, v = (new(1, keys, width, dtype=cache) for width in (dim, value_dim))
        return nd.attention(new(heads, queries, dim), k, v, causal=True)

    return program


def attend_to_halves(half, dtype, heads=3, queries=30, keys=150, dim=24, value_dim=40, **options):
    def program(new):
        k, v = (new(1, keys, width, dtype=half) for width in (dim, value_dim))
        return nd.attention(new(heads, queries, dim, dtype=dtype), k, v, causal=True, **options)

    return program


def prefill_from_pages(new):
    """Packed queries, of which the last is padding."""
    edges, lengths = new.of([0, 3, 3, 38]), new.of([3, 0, 100])
    table, (k, v) = new.of(np.arange(3 * 7).reshape(3, 7) % 5), new(2, 5, 1, 16, 8, dtype=f16)
    return nd.attention(
        new(2, 39, 8), k, v, causal=True, cu_seqlens_q=edges, kv_len=lengths, block_table=table
    )


def decode_from_pages(new):
    """The sequences have keys for no part, for one, and for several."""
    lengths, table = new.of([0, 5, 300]), new.of(np.arange(3 * 40).reshape(3, 40) % 7)
    k, v = new(2, 7, 1, 16, 8, dtype=f16)
    return nd.attention(new(3, 2, 1, 8), k, v, kv_len=lengths, block_table=table)


def repeated_scatter(picks):
    def program(new):
        x = new(7, 3)
        x[new.of(np.arange(picks) % 7)] = new(picks, 3)
        return x

    return program


def repeated_addition(new):
    x = new(7, 3)
    nd.add_at(x, new.of(np.arange(300) % 7), new(300, 3))
    return x


def norm_and_product(new):
    weight = random_weight(np.random.default_rng(0), (40, 1056), "float16").to(new.device)
    return nd.compile(lambda x, gain: nd.linear(nd.rms_norm(x, gain), weight))(*new(2, 1056))


def packed(format, m, n, k):
    def program(new):
        weight = random_weight(np.random.default_rng(0), (n, k), format).to(new.device)
        return nd.linear(new(m, k), weight, new(n)), weight[new.of([n - 1, 0])]

    return program


def routed(new):
    weight = random_weight(np.random.default_rng(0), (3, 40, 512), "q4_0").to(new.device)
    return nd.linear(new(2, 512), weight, experts=new.of([2, 0]))


# For each path through the kernels: a program that takes it, and how many of the emulator's journal
# entries must contain each text. That shows that the program did take the path.
VARIANTS = {
    "small tiles": (lambda new: new(MANY, 9, 40) @ new(MANY, 40, 9), {"tiles<float, 1>": 1}),
    "large tiles": (
        lambda new: new(MANY // 3, 19, 70).mT @ new(MANY // 3, 19, 132),
        {"tiles<float, 2>": 1},
    ),
    "large stepped tiles": (
        lambda new: new(MANY // 3, 130, 34)[:, ::2, ::2] @ new(MANY // 3, 17, 65, dtype=f16),
        {"tiles<float, 2>": 1},
    ),
    "double tiles": (
        lambda new: new(9, 20, dtype=f64) @ new(20, 66, dtype=f64),
        {"<double, 1>": 1},
    ),
    "int32 tiles": (lambda new: new(9, 20, dtype=i32) @ new(20, 9, dtype=i32), {"int, 1>": 1}),
    "int64 tiles": (lambda new: new(9, 20, dtype=i64) @ new(20, 9, dtype=i64), {"long, 1>": 1}),
    "one row": (lambda new: nd.linear(new(300), new(40, 300), new(40)), {"Dot<float>": 1}),
    "one row by columns": (lambda new: new(1, 30) @ new(30, 70), {"Dot<float>": 1}),
    "one row by halves": (
        lambda new: nd.linear(new(1, 300), new(40, 300, dtype=bf16)),
        {"Dot<Half<7>": 1},
    ),
    "deep product": (lambda new: new(20_000) @ new(20_000), {"Dot<float>": 2}),
    "one row by float panels": (packed("bfloat16", 1, 70, 50), {"one_row": 1, "unpack_floats": 1}),
    "few rows by float panels": (packed("float16", 3, 70, 300), {"few_rows": 1}),
    "a norm and a product": (norm_and_product, {"one_row": 1, "Norm<": 0}),
    "tiles of float32": (packed("float32", 9, 100, 50), {"FloatTiles<float>": 1}),
    "tiles of float16": (packed("float16", 35, 33, 21), {"FloatTiles<Half<10>": 1}),
    "split tiles of bfloat16": (packed("bfloat16", 5, 33, 600), {"FloatTiles<Half<7>": 1}),
    "one integer row": (packed("q4_0", 1, 9, 70 * 256), {"one_row": 1, "round_to_int8": 0}),
    "one row by whole panels": (packed("q8_0", 1, 25 * MANY, 64), {"one_row": 1}),
    "split integer tiles": (
        packed("q8_0", 2, 33, 17 * 256),
        {"<32, false>": 1, "unpack_groups": 1},
    ),
    "integer tiles": (packed("q4_k", 33, 25 * MANY, 512), {"Int8Tiles<32, true>": 1}),
    "tiles of short groups": (packed("q6_k", 9, 33, 512), {"Int8Tiles<16, false>": 1}),
    "tiles of short groups with minimums": (packed("q2_k", 9, 33, 256), {"Int8Tiles<16, true>": 1}),
    "experts": (routed, {"linear_by_experts": 1}),
    "split mean": (lambda new: (new(20_001) + 5).mean(), {"Mean": 2}),
    "short rows": (lambda new: new(9 * MANY, 64).softmax(), {"Softmax": 1}),
    "long rows": (lambda new: new(MANY, 1100).softmax(), {"Softmax": 1}),
    "rows read twice": (lambda new: nd.layer_norm(new(MANY // 2, 8200) + 5), {"Norm": 1}),
    "split rows": (lambda new: new(20_001).softmax(), {"Softmax": 2}),
    "columns": (lambda new: new(50, 40).softmax(0), {"Softmax": 1}),
    "split columns": (lambda new: new(300, 40).softmax(0), {"Softmax": 2}),
    "split norm": (lambda new: nd.layer_norm(new(17_000) + 5), {"Norm": 2}),
    "split extreme over two axes": (lambda new: new(150, 120).T.argmax(), {"Extreme": 2}),
    "simple bytecode": (lambda new: nd.silu(new(3000, dtype=bf16)), {"bytecode<true>": 1}),
    "general bytecode": (lambda new: new(3000, dtype=i64) * 3, {"bytecode<false>": 1}),
    "narrow integers": (
        lambda new: new(300, dtype=np.dtype("i1")) // 3 * 5,
        {"bytecode<false>": 2},
    ),
    "uploaded bytecode": (lambda new: long_chain(70)(new(9)), {"bytecode<false>": 1, "upload": 2}),
    "small blocks of bytecode": (lambda new: many_at_once(nd.tanh(new(200))), {"bytecode": 2}),
    "many sections": (many_sections, {"rotate<float, true>": 1, "upload": 4}),
    "attention": (attend(40, 70, 8, 8), {"attend<float>": 1, "join_parts": 0}),
    "wide attention": (attend(3, 40, 140, 130), {"attend<float>": 1}),
    "attention over many heads": (attend(32, 34, 4, 4, heads=MANY), {"attend<float>": 1}),
    "split keys": (attend(2, 600, 8, 8), {"attend<float>": 1, "join_parts": 1}),
    "float16 attention": (attend_to_halves(f16, f16), {"to_halves<Half<10>": 1}),
    "bfloat16 attention": (
        attend_to_halves(bf16, bf16, window=70, softcap=3),
        {"to_halves<Half<7>": 1},
    ),
    "float32 queries on float16": (attend_to_halves(f16, f32), {"to_halves<Half<10>": 1}),
    "float32 queries on bfloat16": (attend_to_halves(bf16, f32), {"to_halves<Half<7>": 1}),
    "wide halves": (attend_to_halves(f16, f16, 1, 3, 20, 256, 136), {"to_halves": 1}),
    "halves too wide for tensor cores": (
        attend_to_halves(f16, f32, 1, 3, 9, 520),
        {"attend<float>": 1},
    ),
    "split halves": (attend_to_halves(f16, f32, 2, 2, 600), {"to_halves": 1, "join_parts": 1}),
    "halves in many sequences": (
        lambda new: nd.attention(*new(3, MANY, 1, 33, 8, dtype=bf16)),
        {"to_halves": 1},
    ),
    "halves with sinks": (
        lambda new: nd.attention(new(2, 9, 8), *new(2, 1, 70, 8, dtype=f16), sinks=new(2)),
        {"to_halves": 1},
    ),
    "delta rule": (
        lambda new: nd.gated_delta_rule(*new(3, 5, MANY, 8) / 4, *nd.sigmoid(new(2, 5, MANY))),
        {"recur<float, true>": 1},
    ),
    "halves on pages": (prefill_from_pages, {"to_halves": 1}),
    "one query": (attend(1, 600, 8, 12), {"one_query<float>": 1, "join_parts": 1}),
    "one wide query": (attend(1, 41, 140, 132, heads=6, cache=bf16), {"one_query<Half<7>": 1}),
    "one query on ragged rows": (attend(1, 40, 6, 8), {"attend<float>": 1}),
    "one query on pages": (decode_from_pages, {"one_query<Half<10>": 1}),
    "one query in many sequences": (
        lambda new: nd.attention(new(MANY, 2, 1, 4), new(MANY, 1, 9, 4), new(MANY, 1, 9, 4)),
        {"one_query<float>": 1, "join_parts": 0},
    ),
    "vector copy": (lambda new: new(9, 64)[:, :32].copy(), {"copy_words<uint4>": 1}),
    "transposing copy": (lambda new: new(MANY, 40, 33).mT.copy(), {"copy_tiles": 1}),
    "nested scan": (lambda new: nd.cumsum(new(5000, dtype=i32), 0), {"scan_segments": 5}),
    "nested running product": (lambda new: nd.cumprod(new(5000) / 64 + 1, 0), {"scan_segments": 5}),
    "mask": (lambda new: new(20, 9)[new(20, 9, dtype=bool)], {"write_coordinates": 1}),
    "repeated scatter": (repeated_scatter(300), {"find_last_writers": 1}),
    "short repeated scatter": (repeated_scatter(16), {"find_last_writers": 0}),
    "scatter-add": (repeated_addition, {"add_picks<float>": 1}),
    "gather by three indices": (
        lambda new: new(3, 4, 5)[tuple(new.of([[2, -1], [0, 3], [-5, 4]]))],
        {"sum_places": 1},
    ),
    "topk": (lambda new: nd.topk(new(MANY, 520), 130), {"select_greatest": 1}),
    "topk of the least": (
        lambda new: nd.topk(new(3, 520), 9, largest=False),
        {"select_greatest": 1},
    ),
    "short sort": (lambda new: nd.sort(new(MANY, 20)), {"write_elements": 1, "merge_runs": 0}),
    "merged sort": (lambda new: nd.argsort(new(3, 100)), {"write_places": 1, "merge_runs": 2}),
    "search": (lambda new: nd.searchsorted(nd.sort(new(30)), new(9, 70)), {"search_sorted": 1}),
    "split variance": (lambda new: (new(20_001) + 5).var(), {"Variance": 2}),
    "split product": (lambda new: (new(20_001) / 4096 + 1).prod(), {"Multiplication": 2}),
    "split logsumexp": (lambda new: nd.logsumexp(new(20_001)), {"LogSumExp": 2}),
    "split count": (lambda new: nd.count_nonzero(new(20_001, dtype=bool)), {"Count": 2}),
    "any down columns": (lambda new: new(3, 40, dtype=bool).any(0), {"Count": 1}),
    "convolution in tiles": (
        lambda new: nd.conv2d(new(2, 30, 7, 6), new(70, 30, 3, 3), new(70), padding=1),
        {"convolve_tiles<float>": 1},
    ),
    "depthwise convolution": (
        lambda new: nd.conv2d(new(2, 5, 9, 9), new(5, 1, 3, 3), stride=2, groups=5),
        {"window_by_output<float>": 1},
    ),
    "pooling": (lambda new: nd.max_pool2d(new(3, 9, 9), 3, padding=1), {"window_by_output": 1}),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variant(name):
    program, counts = VARIANTS[name]
    spoiled = EMULATED and emulator.emulator_products_not_finite()
    with emulating("watch_global_memory"), journal() as entries:
        assert_same_on_both(program)
    if EMULATED:
        assert emulator.emulator_products_not_finite() == spoiled
        assert {text: sum(text in entry for entry in entries) for text in counts} == counts


def test_batches_past_65535():
    """A thread for each item is quick even on the emulator; a block for each needs hardware."""
    items = 70_000

    def program(new):
        a = new(items, 1, 2)
        results = a @ new(items, 2, 1), a.softmax(), a[new.of(np.arange(items)[::-1])]
        if not EMULATED:
            b = new(items, 8, 8)
            results += b @ b, b.mT.copy(), nd.attention(b, b, b), *nd.topk(b, 2)
        return results

    assert_same_on_both(program)


FAR_APART = {
    "copy": lambda x, out: out.__setitem__(..., x[::-1]),
    "transposing copy": lambda x, out: out.__setitem__(..., x.T),
    "elementwise": lambda x, out: nd.multiply(x, x.T, out=out),
    "tiles": lambda x, out: nd.matmul(x, x.T, out=out),
    "one row": lambda x, out: nd.matmul(x[-1], x, out=out[:, 0]),
    "rows": lambda x, out: nd.softmax(x, out=out),
    "columns": lambda x, out: nd.softmax(x, 0, out=out),
    "sum": lambda x, out: nd.sum(x, out=out[-1, -1, ...]),
    "gather": lambda x, out: nd.take(x, np.arange(8)[::-1], 0, out=out),
    "scatter": lambda x, out: out.__setitem__([7, 0], x[6:]),
    "scan": lambda x, out: out.__setitem__(..., nd.cumsum(x, 0)),
    "topk": lambda x, out: out.__setitem__(slice(2), nd.topk(x, 2, 0)[0]),
    "sort": lambda x, out: nd.sort(x, 0, out=out),
    "variance": lambda x, out: nd.var(x, 0, out=out[:, 0]),
    "convolution": lambda x, out: nd.conv1d(x, x[..., None], out=out),
    "pooling": lambda x, out: nd.max_pool2d(x[None], 3, stride=1, padding=1, out=out[None]),
    "rope": lambda x, out: nd.Rope(8, pairing="half")(x[None], np.arange(8), out=out[None]),
    "attention": lambda x, out: nd.attention(x[None], x[None], x[None], out=out[None]),
}


@pytest.fixture(scope="module")
def far_apart():
    """Two 8 x 8 views whose last rows are past 2**32 bytes and 2**31 elements."""
    pitch = (2**32 // 7 + 16) & -16
    try:
        memory = nd.empty(7 * pitch // 2 + 64, f16, device="cuda")
    except MemoryError:
        pytest.skip("needs over 4 GB on the GPU")
    return [memory.as_strided((8, 8), (pitch, 2), offset) for offset in (0, 16)]


@pytest.mark.parametrize("name", FAR_APART)
def test_offsets_past_32_bits(far_apart, name):
    (x, out), values, expected = far_apart, Maker("cpu", f16)(8, 8), nd.zeros((8, 8), f16)
    x[...], out[...] = values.to("cuda"), 0
    FAR_APART[name](x, out)
    FAR_APART[name](values, expected)
    assert_close(fetch(out), expected.numpy())
