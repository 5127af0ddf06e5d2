"""Random programs, with aliases and writes in place, give the same bits compiled as eagerly."""

import functools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import ndview as nd

from ..support import FLOATS, assert_same_bits, f32, in_threads, random_values, seeds

N = 4
rope = nd.Rope(N, pairing="half")
pair = nd.fuse(lambda a, b: (a * b, a - b))


def assign(target, index, value):
    target[index] = value
    return target


def add_at(target, index, value):
    target[index] += value
    return target


# Each takes three N x N tensors and a permutation of their rows, and gives an N x N tensor.
ELEMENTWISE = [
    lambda a, b, c, p: a + b,
    lambda a, b, c, p: a * 0.5 - b * c,
    lambda a, b, c, p: nd.tanh(a) * a,
    lambda a, b, c, p: nd.where((a < b) & (c > 0), a, c),
    lambda a, b, c, p: a.astype(nd.int32).astype(a.dtype),
    lambda a, b, c, p: nd.exp(a[0]) + b,
    lambda a, b, c, p: a.copy(),
    lambda a, b, c, p: pair(a, b)[1],
]
VIEWS = [
    lambda a, b, c, p: a.T,
    lambda a, b, c, p: a[::-1],
    lambda a, b, c, p: a.T.contiguous(),
    lambda a, b, c, p: a.reshape(2, 2, N).swapaxes(0, 2).reshape(N, N),
    lambda a, b, c, p: (a.reshape(-1) * 2).reshape(N, N),
    lambda a, b, c, p: nd.concat([a, b]).reshape(2, N, N)[p[0] % 2],
    lambda a, b, c, p: a[p[1]] + b,
    lambda a, b, c, p: nd.concat([a, b], 1).reshape(N, 2, N)[:, p[1] % 2].contiguous(),
    lambda a, b, c, p: a[None][p[0] * 0 - 1],
    lambda a, b, c, p: a[:, None][p[0], :, p].broadcast_to((N, N)).copy(),
]
OTHERS = [
    lambda a, b, c, p: a @ b,
    lambda a, b, c, p: nd.gemm(a, b, c, alpha=0.5),
    lambda a, b, c, p: a.softmax(0),
    lambda a, b, c, p: a - a.max(1, keepdims=True),
    lambda a, b, c, p: nd.rms_norm(a, b[0]),
    lambda a, b, c, p: nd.attention(rope(a, p), b, c, kv_len=p[0] + 1),
    lambda a, b, c, p: a[p],
    lambda a, b, c, p: nd.topk(a, N)[0],
    lambda a, b, c, p: nd.zeros((N, N), a.dtype),
    lambda a, b, c, p: nd.asarray([[1, 2, 3, 4]] * N, a.dtype),
    lambda a, b, c, p: nd.arange(N * N, dtype=a.dtype).reshape(N, N),
]
WRITES = [
    lambda a, b, c, p: nd.add(a, b, out=a),
    lambda a, b, c, p: nd.multiply(b, 0.25, out=a),
    lambda a, b, c, p: nd.matmul(b, c, out=a),
    lambda a, b, c, p: nd.concat([b[2:], c[:2]], out=a),
    lambda a, b, c, p: assign(a, slice(1, 3), b[:2]),
    lambda a, b, c, p: assign(a, p[:2], b[:2]),
    lambda a, b, c, p: assign(a, (slice(None), p[3]), 1.5),
    lambda a, b, c, p: add_at(a, p[2], b[0]),
    lambda a, b, c, p: (assign(a[p[0]], p[1], 7), a)[1],
]


def random_program(rng, length):
    choices = ELEMENTWISE * 3 + VIEWS + OTHERS + WRITES * int(rng.integers(3))
    # Mostly recent values, so that there are chains to fuse.
    steps = [(rng.choice(choices), rng.geometric(0.45, 3)) for _ in range(length)]
    returned = rng.geometric(0.3, 3)

    def program(captured, a, b, permutation):
        values = [captured, a, b]
        for step, ages in steps:
            values.append(step(*(values[-age % len(values)] for age in ages), permutation))
        return [values[-age % len(values)] for age in returned]

    return program


def overlapping_views(memory, starts):
    return [memory[start : start + N] for start in starts]


@settings(max_examples=settings().max_examples * 2)
@given(seeds, st.integers(1, 25), st.sampled_from([f32, *FLOATS]))
def test_one_trace_serves_any_values_and_overlaps(seed, length, dtype):
    rng = np.random.default_rng(seed)
    program = random_program(rng, length)
    eager, traced = (
        nd.asarray(random_values(np.random.default_rng(seed), (3 * N, N), dtype)) for _ in "et"
    )
    compiled = nd.compile(functools.partial(program, traced[:N]))
    for starts in ([N, 2 * N], [2, 2], [N, N + 1]):
        permutation = nd.asarray(rng.permutation(N))
        expected = program(eager[:N], *overlapping_views(eager, starts), permutation)
        results = compiled(*overlapping_views(traced, starts), permutation)
        for result, wanted in zip([*results, traced], [*expected, eager], strict=True):
            assert_same_bits(result, wanted)


@settings(max_examples=settings().max_examples // 10)
@given(seeds)
def test_threads_share_a_function(seed):
    program = random_program(np.random.default_rng(seed), 20)
    compiled = nd.compile(program)

    def compare(own_seed):
        rng = np.random.default_rng(own_seed)
        for _ in range(5):
            values, permutation = random_values(rng, (3, N, N), f32), rng.permutation(N)
            expected = program(*nd.asarray(values, copy=True), nd.asarray(permutation))
            results = compiled(*nd.SharedView(values), permutation)
            for result, wanted in zip(results, expected, strict=True):
                assert_same_bits(result, wanted)

    in_threads(*(functools.partial(compare, own_seed) for own_seed in range(4)))
