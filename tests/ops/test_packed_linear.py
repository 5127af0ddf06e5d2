"""`linear` on a Weight."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ndview as nd

from ..support import (
    assert_reproduced,
    assert_rounded_from,
    assert_same_bits,
    assert_same_bits_everywhere,
    bf16,
    extensions,
    f16,
    f32,
    f64,
    into_guarded_out,
    random_values,
    scattered,
    seeds,
    using,
)
from ..weights import (
    BLOCKS,
    FLOAT_FORMATS,
    FORMATS,
    block_elements,
    documented_product,
    random_bytes,
    random_weight,
    set_scales,
)


def assert_documented(actual, x, data, shape, format, isa):
    bits, exact, magnitude = documented_product(x, data, shape, format)
    assert_rounded_from(actual, exact, magnitude * 24 * np.finfo(f32).eps)
    if isa != "portable":
        assert_same_bits(actual, bits)


@pytest.mark.parametrize("format", BLOCKS)
def test_a_quantised_product_follows_the_documented_arithmetic(format, isa):
    rng = np.random.default_rng(0)
    for m, n, k in [(1, 33, 256), (7, 17, 768), (35, 40, 512)]:
        k += 32 * (block_elements(format) == 32)
        data, x = random_bytes(rng, (n, k), format), random_values(rng, (m, k), f32)
        weight = nd.Weight.from_bytes(data, (n, k), format)
        for _ in extensions():
            assert_documented(nd.linear(x, weight), x, data, (n, k), format, isa)


@pytest.mark.parametrize("format", BLOCKS)
@pytest.mark.parametrize("byte", [0x00, 0x7F, 0x80, 0xFF])
def test_nothing_saturates(format, byte, isa):
    elements, size, _ = BLOCKS[format]
    blocks = np.full((2 * 256 // elements, size), byte, np.uint8)
    set_scales(blocks, format, lambda: np.ones((1, 1)))
    x = np.tile(np.array([[127], [-127]], f32), (15, 256))
    weight = nd.Weight.from_bytes(blocks, (2, 256), format)
    exact = x.astype(f64) @ np.asarray(weight.unpack(), f64).T
    for _ in extensions():
        assert_rounded_from(nd.linear(x, weight), exact, np.abs(exact) * 4 * np.finfo(f32).eps)


@pytest.mark.parametrize("format", BLOCKS)
@pytest.mark.parametrize("size", [1, 5000, 1e-20])
def test_normal_data_is_within_a_hundredth_of_the_float_product(format, size):
    rng = np.random.default_rng(1)
    weight, x = random_weight(rng, (64, 512), format), random_values(rng, (8, 512), f32) * size
    exact = x.astype(f64) @ np.asarray(weight.unpack(), f64).T
    assert np.linalg.norm(nd.linear(x, weight) - exact) < np.linalg.norm(exact) / 100


@pytest.mark.parametrize("format", ["q8_0", "q4_1", "q6_k"])
def test_odd_blocks_of_x_affect_only_themselves(format, isa):
    rng = np.random.default_rng(2)
    data, x = random_bytes(rng, (20, 256), format), random_values(rng, (20, 256), f32)
    weight, bias = nd.Weight.from_bytes(data, (20, 256), format), random_values(rng, 20, f32)
    x[0], x[1, 32:64], x[2, 70], x[3], x[4, :32] = 0, 0, 1000, x[3] * 1e-38, x[4, :32] * 1e-37
    clean = nd.linear(x, weight, bias)
    assert_same_bits(clean[[0, 3]], [bias, bias])
    assert_documented(nd.linear(x, weight), x, data, (20, 256), format, isa)
    x[5, 0], x[7, 255], x[9, 100] = np.nan, np.inf, -np.inf
    clean[[5, 7, 9]] = np.nan
    for _ in extensions():
        assert_same_bits(nd.linear(x, weight, bias), clean)


@pytest.mark.parametrize("format", FLOAT_FORMATS)
def test_a_float_format_gives_the_bits_of_the_plain_weight(format, isa):
    rng = np.random.default_rng(3)
    plain = random_values(rng, (45, 530), FLOAT_FORMATS[format])
    weight, x = nd.pack(plain), random_values(rng, (150, 530), f32)
    exact = x.astype(f64) @ plain.astype(f64).T
    slack = np.abs(x).astype(f64) @ np.abs(plain.astype(f64)).T * 32 * np.finfo(f32).eps
    expected = nd.linear(x, plain)
    for m in [*range(1, 14), 25, 40, 150]:
        assert_reproduced(
            nd.linear(x[:m], weight),
            expected[:m],
            lambda actual, m=m: assert_rounded_from(actual, exact[:m], slack[:m]),
        )


@pytest.mark.cpu_only
@pytest.mark.parametrize("format", ["float16", "q8_0", "q4_k", "q6_k"])
def test_a_row_has_the_same_bits_in_any_batch_on_any_threads(format):
    rng = np.random.default_rng(4)
    weight, x = random_weight(rng, (100, 512), format), random_values(rng, (200, 512), f32)
    together = nd.linear(x, weight)
    assert_same_bits_everywhere(lambda: nd.linear(x, weight))
    for threads, m in enumerate([1, 2, 3, 5, 8, 15, 16, 17, 33, 65, 129]):
        with using(threads=1 + threads % 3):
            assert_same_bits(nd.linear(x[-m:], weight), together[-m:])


@settings(max_examples=60)
@given(
    seeds,
    st.sampled_from(FORMATS),
    st.lists(st.integers(0, 6), max_size=3).map(tuple),
    st.integers(0, 70),
    st.integers(0, 3),
    st.booleans(),
    st.sampled_from([None, "scalar", "vector", "column", "whole"]),
)
def test_any_strides_dtypes_and_bias(seed, format, batch, n, blocks, halves, kind):
    rng = np.random.default_rng(seed)
    k = blocks * (block_elements(format) if format in BLOCKS else 101)
    dtype = FLOAT_FORMATS.get(format, [f16, bf16][seed % 2]) if halves else f32
    weight, x = random_weight(rng, (n, k), format), random_values(rng, (*batch, k), dtype)
    shapes = {"vector": (n,), "column": (*batch, 1), "whole": (*batch, n)}
    bias = scattered(rng, random_values(rng, shapes[kind], dtype)) if kind in shapes else None
    bias = 0.5 if kind == "scalar" else bias
    rows = x.astype(f32).reshape(np.prod(batch, dtype=int), k)
    product = nd.linear(rows, weight).reshape(*batch, n)
    expected = (product if bias is None else product + np.asarray(bias).astype(f32)).astype(dtype)
    into_out = into_guarded_out(
        rng, expected.shape, dtype, lambda out: nd.linear(x, weight, bias, out=out)
    )

    def assert_right(actual):  # on a GPU, the order of a float sum depends on the layout
        values, addend = np.asarray(weight.unpack(), f64), np.asarray(0 if bias is None else bias)
        exact = x.astype(f64) @ values.T + addend.astype(f64)
        magnitude = np.abs(x.astype(f64)) @ np.abs(values.T) + np.abs(exact)
        assert_rounded_from(actual, exact, magnitude * 32 * np.finfo(f32).eps)

    for actual in (nd.linear(scattered(rng, x), weight, bias), into_out):
        if format in BLOCKS:
            assert_same_bits(actual, expected)
        else:
            assert_reproduced(actual, expected, assert_right)


@pytest.mark.parametrize("format", ["float32", "q4_0"])
def test_out_may_be_x_and_the_bias(format):
    rng = np.random.default_rng(5)
    weight, x = random_weight(rng, (64, 64), format), random_values(rng, (70, 64), f32)
    expected = nd.linear(x, weight, x)
    assert_same_bits(nd.linear(x, weight, x, out=x), expected)


def test_the_dtype_of_the_result():
    x, bias = nd.ones((1, 32), nd.float16), nd.ones(2)
    floats, quantised = (nd.pack(nd.ones((2, 32)), format) for format in ("float32", "q8_0"))
    assert nd.linear(x, floats).dtype == nd.linear(x, quantised, bias).dtype == nd.float32
    assert nd.linear(x, quantised).dtype == nd.linear(x, quantised, 1.0).dtype == nd.float16
    with pytest.raises(nd.DTypeError, match="float16 and bfloat16 do not mix"):
        nd.linear(x, nd.pack(floats, "bfloat16"))
    with pytest.raises(nd.DTypeError, match=r"linear: takes .* not float64"):
        nd.linear(x.astype(nd.float64), quantised)


def test_wrong_shapes_are_named():
    weight = nd.pack(nd.ones((2, 32)), "q8_0")
    with pytest.raises(nd.ShapeError, match=r"\(1, 64\) must end in the 32 input features"):
        nd.linear(nd.ones((1, 64)), weight)
    with pytest.raises(nd.ShapeError, match=r"\(3,\)"):
        nd.linear(nd.ones(32), weight, nd.ones(3))
    with pytest.raises(nd.ShapeError, match=r"\(out, in\), not \(1, 1, 32\)"):
        nd.linear(nd.ones(32), nd.Weight.from_bytes(bytes(34), (1, 1, 32), "q8_0"))
