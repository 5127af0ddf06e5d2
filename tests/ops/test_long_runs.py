"""The paths that only long rows and long lines take."""

import numpy as np
import pytest

import ndview as nd

from ..support import FLOATS, Scattered, assert_same_bits, f32, f64, i32, random_values, using


@pytest.mark.parametrize("dtype", [*FLOATS, i32], ids=str)
@pytest.mark.parametrize("step", [1, 2, 3, -1, -2])
def test_rows_of_every_length_and_step_are_read_whole(dtype, step):
    source = random_values(np.random.default_rng(0), (3, 500), dtype)
    for length in [*range(1, 36), 63, 64, 65, 127, 128, 129, 163]:
        x = source[:, ::step][:, :length]
        assert_same_bits(nd.maximum(x, x[:1]), np.maximum(x, x[:1]))


@pytest.mark.parametrize("cols", [32, 40, 63, 127, 128, 301])
def test_padded_and_broadcast_rows_are_used_in_place(cols):
    rng = np.random.default_rng(cols)
    wide, bias = random_values(rng, (70, cols + 9), f32), random_values(rng, cols, f32)
    expected, x = wide.copy(), wide[:, 4:-5]
    expected[:, 4:-5] = np.where(x > bias, x * bias, x)
    nd.fuse(lambda x, bias: nd.where(x > bias, x * bias, x))(x, bias, out=x)
    assert_same_bits(wide, expected)


@pytest.mark.parametrize("dtype", [*FLOATS, i32], ids=str)
@pytest.mark.parametrize("shape", [(700, 3), (300, 32), (90, 63), (300, 257), (3, 9001)], ids=str)
def test_a_row_a_column_and_a_scalar_broadcast_on_either_side(dtype, shape):
    rng = np.random.default_rng(0)
    x, other = random_values(rng, shape, dtype), random_values(rng, shape, dtype)
    for y in (other[:1], other[:, :1], other[::-1, 1:2], other[:1, :1]):
        assert_same_bits(nd.subtract(y, x), y - x)
        target = x.copy()
        assert_same_bits(nd.subtract(target, y, out=target), x - y)


@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
@pytest.mark.parametrize("offset", [0, 1, 8, 40])
@pytest.mark.cpu_only
def test_a_result_too_large_for_the_cache_at_any_address(dtype, offset):
    rows, cols = 13_000_000 // dtype.itemsize // 1031, 1031
    x = np.arange(rows * cols, dtype=dtype).reshape(rows, cols)
    memory = np.zeros(rows * (cols + 3) * dtype.itemsize + offset, np.uint8)
    padded = memory[offset:].view(dtype).reshape(rows, cols + 3)
    nd.subtract(x, x[0], out=padded[:, :cols])
    assert np.array_equal(padded[:, :cols], x - x[0])
    assert not padded[:, cols:].any()
    assert not memory[:offset].any()


@pytest.mark.parametrize("length", [4096, 5 * 1024 + 3, 131072, 300001])
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.cpu_only
def test_a_lone_line_folds_as_it_does_among_others(length, threads):
    lines = random_values(np.random.default_rng(length), (4, length), f32)
    with using(threads=threads):
        for op in (nd.sum, nd.max, nd.min, nd.argmax, nd.argmin):
            assert_same_bits(op(lines[1]), op(np.asfortranarray(lines), 1)[1])
        assert nd.argmax(lines[1]) == lines[1].argmax()
        assert nd.sum(lines[1]) == pytest.approx(lines[1].sum(dtype=f64), abs=1e-2)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.cpu_only
def test_only_reductions_that_no_order_affects_follow_memory(seed):
    rng = np.random.default_rng(seed)
    floats, integers = (random_values(rng, (9, 40, 30), dtype) for dtype in (f32, i32))
    x, n = Scattered(rng, floats).array, Scattered(rng, integers).array
    for axes in (None, (0, 2), (1, 2)):
        assert_same_bits(nd.max(x, axes), floats.max(axes))
        assert_same_bits(nd.sum(n, axes), integers.sum(axes))
        assert_same_bits(nd.sum(x, axes), nd.sum(floats, axes))
        assert_same_bits(nd.argmin(x, axes), nd.argmin(floats, axes))


@pytest.mark.parametrize("shape", [(300, 37), (9000, 18)])
@pytest.mark.cpu_only
def test_softmax_into_a_transposed_output(shape):
    x = random_values(np.random.default_rng(0), shape, f32)
    assert_same_bits(nd.softmax(np.asfortranarray(x), 0, out=np.empty_like(x)), nd.softmax(x, 0))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2"])
@pytest.mark.parametrize("shape", [(5, 1029), (700_001,)], ids=str)
def test_small_integers_have_numpy_s_extremes_and_squares(dtype, shape):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    x = rng.integers(limits.min + 2, limits.max - 2, shape).astype(dtype)
    x.flat[rng.choice(x.size, 2, replace=False)] = limits.min, limits.max
    for some in (x, x[..., 3:], x // 2):
        for axis in (-1, None):
            assert_same_bits(nd.max(some, axis), np.asarray(some.max(axis)))
            assert_same_bits(nd.min(some, axis), np.asarray(some.min(axis)))
    assert_same_bits(nd.pow(x, 2), x**2)


@pytest.mark.parametrize("name", ["argmax", "argmin"])
@pytest.mark.parametrize("planted", [9, -9, np.nan])
def test_the_first_extreme_wins_in_whichever_block_it_lies(name, planted):
    rng = np.random.default_rng(0)
    for _ in range(8):
        x = rng.integers(-3, 4, (3, 20_000)).astype(f32)
        x.flat[rng.integers(0, x.size, 7)] = planted
        for axis in (1, None):
            assert np.array_equal(getattr(nd, name)(x, axis), getattr(np, name)(x, axis))
