"""Products agree with float64 NumPy, and their bits depend on nothing but the values."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ndview as nd

from ..support import (
    NUMBERS,
    assert_reproduced,
    assert_rounded_from,
    assert_same_bits,
    assert_same_bits_everywhere,
    bf16,
    f16,
    f32,
    f64,
    i32,
    i64,
    into_guarded_out,
    random_values,
    scattered,
    seeds,
    working_epsilon,
)

small = st.integers(0, 9)
edges = st.sampled_from([1, 2, 5, 13, 15, 16, 17, 31, 33, 48, 49, 64, 65, 100])
depths = small | edges | st.sampled_from([255, 256, 257, 513, 700, 1100])
dtype_pairs = st.sampled_from(
    [(dtype, dtype) for dtype in NUMBERS] + [(f32, f32), (f32, f16), (f32, bf16), (bf16, f32)]
)
batch_pairs = st.sampled_from(
    [((), ())] * 4
    + [((3,), ()), ((), (2,)), ((5,), (5,)), ((2, 1), (3,)), ((2, 3), (1,)), ((0,), ())]
)

# Between them they reach every method, with and without threads.
LARGE_SIZES = [
    (1, 56, 444), (1, 3000, 700), (3, 1300, 333), (8, 2100, 530), (4, 17000, 40), (1, 70001, 1),
    (7, 5000, 9), (700, 600, 1), (900, 300, 3), (130, 700, 530), (300, 9, 2100), (1, 300, 70000),
]  # fmt: skip


def assert_product(actual, a, b, alpha=1, c=0, beta=1):
    if a.dtype.kind == "i":
        assert_same_bits(actual, alpha * (a @ b) + beta * np.asarray(c, a.dtype))
        return
    a, b, c = (np.asarray(x).astype(f64) for x in (a, b, c))
    k = a.shape[-1]
    magnitude = abs(alpha) * (np.abs(a) @ np.abs(b)) + np.abs(beta * c)
    roundings = min(k, 256) + k / 256 + 3
    slack = roundings * working_epsilon(np.asarray(actual).dtype) * magnitude
    assert_rounded_from(actual, np.asarray(alpha * (a @ b) + beta * c), slack)


@given(seeds, small | edges, depths, small | edges, dtype_pairs, batch_pairs)
def test_any_layout_gives_the_same_right_answer(isa, seed, m, k, n, dtypes, batches):
    rng = np.random.default_rng(seed)
    a = random_values(rng, (*batches[0], m, k), dtypes[0])
    b = random_values(rng, (*batches[1], k, n), dtypes[1])
    plain = nd.matmul(a, b)
    assert plain.dtype == (dtypes[0] if dtypes[0] == dtypes[1] else f32)
    assert_product(plain, a, b)
    op = partial(nd.matmul, scattered(rng, a), scattered(rng, b))
    moved = into_guarded_out(rng, plain.shape, plain.dtype, op)
    assert_reproduced(moved, plain, partial(assert_product, a=a, b=b))


@given(
    seeds, small | edges, depths, small | edges, st.sampled_from(NUMBERS), batch_pairs, st.data()
)
def test_gemm(isa, seed, m, k, n, dtype, batches, data):
    rng = np.random.default_rng(seed)
    a = random_values(rng, (*batches[0], m, k), dtype)
    b = random_values(rng, (*batches[1], k, n), dtype)
    shape = nd.matmul_shape(a.shape, b.shape)
    c = random_values(rng, data.draw(st.sampled_from([shape, (n,), (m, 1), ()])), dtype)
    alpha, beta = data.draw(st.sampled_from([(1, 1), (-2, 3), (3, 0)]))
    op = partial(nd.gemm, scattered(rng, a.mT), b, alpha=alpha, beta=beta, trans_a=True)
    result = into_guarded_out(rng, shape, dtype, partial(op, scattered(rng, c)))
    assert_right = partial(assert_product, a=a, b=b, alpha=alpha, c=c, beta=beta)
    assert_right(result)

    accumulator = scattered(rng, np.broadcast_to(c, shape))
    assert_reproduced(op(accumulator, out=accumulator), result, assert_right)


@pytest.mark.parametrize(("m", "k", "n"), LARGE_SIZES)
@pytest.mark.parametrize("dtypes", [(f32, f32), (f64, f64), (f32, bf16), (f16, f16)], ids=str)
@pytest.mark.cpu_only
def test_bits_do_not_depend_on_threads_isa_or_order(m, k, n, dtypes):
    rng = np.random.default_rng(0)
    a, b = random_values(rng, (m, k), dtypes[0]), random_values(rng, (k, n), dtypes[1])
    expected = nd.matmul(a, b)
    assert_product(expected, a, b)
    for x, y in [(a, b), (a, np.asfortranarray(b)), (np.asfortranarray(a), b)]:
        assert_same_bits_everywhere(partial(nd.matmul, x, y))
        assert_same_bits(nd.matmul(x, y), expected)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.cpu_only
def test_a_row_has_the_same_bits_in_any_batch(isa, order):
    rng = np.random.default_rng(1)
    a, b = random_values(rng, (40, 2500), f32), random_values(rng, (2500, 70), f32).copy(order)
    whole = nd.matmul(a, b)
    for rows in (1, 2, 4, 5, 12, 13):
        assert_same_bits(nd.matmul(a[:rows], b), whole[:rows])
    assert_same_bits(nd.matmul(a[3], b[:, 5]), whole[3, 5])
    assert_same_bits(nd.matmul(a[:, None], b.T[:40, :, None])[:, 0, 0], whole.diagonal())


@pytest.mark.cpu_only
def test_appending_zero_terms_changes_nothing(isa):
    rng = np.random.default_rng(2)
    a, b = random_values(rng, (5, 300), f32), random_values(rng, (900, 33), f32)
    assert_same_bits(nd.matmul(np.pad(a, [(0, 0), (0, 600)]), b), nd.matmul(a, b[:300]))


@pytest.mark.parametrize(
    ("a", "b"), [((4,), (4,)), ((4,), (4, 3)), ((3, 4), (4,)), ((2, 3, 4), (4,)), ((4,), (2, 4, 3))]
)
def test_vectors_follow_numpy(handle, a, b):
    rng = np.random.default_rng(3)
    a, b = random_values(rng, a, i32), random_values(rng, b, i32)
    assert_same_bits(handle(a) @ handle(b), a @ b)
    assert_same_bits(nd.gemm(a, b, np.asarray(a @ b), beta=-1), np.zeros_like(a @ b))


@pytest.mark.parametrize("weight_dtype", [f32, f16, bf16])
def test_linear(isa, weight_dtype):
    rng = np.random.default_rng(4)
    x = random_values(rng, (2, 3, 70), f32)
    weight, bias = (random_values(rng, shape, weight_dtype) for shape in [(50, 70), (50,)])
    assert_product(nd.linear(x, weight, bias), x, weight.T, c=bias)
    assert_right = partial(assert_product, a=x[0, 0], b=weight.T)
    assert_reproduced(nd.linear(x[0, 0], weight), nd.matmul(x, weight.T)[0, 0], assert_right)


@given(seeds, st.integers(1, 20))
def test_out_may_overlap_the_inputs(seed, size):
    rng = np.random.default_rng(seed)
    memory = random_values(rng, (30, 30), i64)
    a, b, out = (
        rng.choice([np.asarray, np.transpose, np.flipud])(memory[i : i + size, j : j + size])
        for i, j in rng.integers(0, 10, (3, 2))
    )
    expected = a @ b
    assert_same_bits(nd.matmul(a, b, out=out), expected)
