"""Random programs of scalars and updates in place: eager, fused and compiled calls agree.

They must give the same bits and dtype, or else all be refused.
"""

import math
import operator as op
import warnings

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import ndview as nd

from ..support import FLOATS, assert_same_bits, i32, i64, seeds

INTEGERS = [0, 1, -1, 2, 3, -7, 100_000, 2**40, np.int32(5), np.int64(-2)]
REALS = [0.0, -0.0, 0.1, -2.5, 1e5, 1e-9, 1e39, math.inf, np.float32(0.3), np.float64(1.5)]

# Each takes two numbers.
AMONG_SCALARS = [
    *[op.add, op.sub, op.mul, op.truediv, op.floordiv, op.mod, op.lt, op.iadd],
    *[np.add, np.maximum, np.greater, np.hypot],
    lambda s, t: 2 ** (s % 5 - 2),
    lambda s, t: (s > 0) + (t > 0),
    lambda s, t: np.float32(0.7) * s,
    lambda s, t: np.float64(1) < s,
    lambda s, t: np.clip(s, 0.0, 1.0),
    lambda s, t: np.clip(s, min=t),
    lambda s, t: np.where(s > t, s, 0.25),
    lambda s, t: np.round(s, 2),
    lambda s, t: np.sqrt(abs(s), dtype=np.float32),
    lambda s, t: divmod(s, 3)[1],
    lambda s, t: round(s) << 1,
    lambda s, t: math.floor(s),
]
# Each takes two tensors and a number. Those that write may do so only to a new tensor.
ON_TENSORS = [
    lambda a, b, s: a * s,
    lambda a, b, s: a - s + b,
    lambda a, b, s: nd.subtract(s, a),
    lambda a, b, s: a // s,
    lambda a, b, s: nd.where(a < s, b, a),
    lambda a, b, s: nd.where(a == b, s, a),
    lambda a, b, s: nd.clip(a, s, 70_000),
    lambda a, b, s: nd.minimum(a, s),
    lambda a, b, s: op.iadd(a * 2, b),
    lambda a, b, s: op.imul(a + b, s),
    lambda a, b, s: (y := -a, op.isub(y, s))[0],
    lambda a, b, s: nd.abs(b, out=+a),
]


def random_program(rng):
    among = [(rng.choice(AMONG_SCALARS), rng.integers(9, size=2)) for _ in range(rng.integers(4))]
    on = [(rng.choice(ON_TENSORS), rng.geometric(0.5, 3)) for _ in range(rng.integers(1, 4))]

    def program(a, b, s, t):
        tensors, scalars = [a, b], [s, t]
        for step, picks in among:
            scalars.append(step(*(scalars[pick % len(scalars)] for pick in picks)))
        for step, (i, j, k) in on:
            operands = tensors[-i % len(tensors)], tensors[-j % len(tensors)]
            tensors.append(step(*operands, scalars[-k % len(scalars)]))
        return tensors[-1]

    return program


def outcome(function, *arguments):
    """The result, or None if the call is refused."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return function(*arguments)
        except nd.TraceError:
            raise
        except (nd.Error, ArithmeticError, TypeError, ValueError):
            return None


@given(seeds, st.sampled_from([*FLOATS, i32, i64]))
def test_scalars_and_updates_in_place(seed, dtype):
    rng = np.random.default_rng(seed)
    program = random_program(rng)
    fused, compiled = nd.fuse(program), nd.compile(program)
    numbers = INTEGERS + (REALS if dtype in FLOATS else REALS[:1])
    for _ in range(3):  # so that a trace meets other values and shapes than its own
        shapes = [[(4,), (4,), (1,), (2, 4)][pick] for pick in rng.integers(4, size=2)]
        tensors = [nd.asarray((rng.standard_normal(shape) * 3).astype(dtype)) for shape in shapes]
        arguments = *tensors, *(numbers[pick] for pick in rng.integers(len(numbers), size=2))
        expected = outcome(program, *arguments)
        for function in (fused, compiled):
            result = outcome(function, *arguments)
            assert (result is None) == (expected is None)
            if expected is not None:
                assert_same_bits(result, expected)


KEYS = [1, True, 1.0, 0, False, 0.0, -0.0, np.int64(1), np.float32(1), (1,), (1.0,), "1", 1 + 0j]


@given(st.lists(st.lists(st.sampled_from(KEYS), max_size=3), min_size=1, max_size=6))
def test_each_call_gets_its_own_dict_keys_back(key_lists):
    def doubled(tree):
        return {key: (key, x * 2) for key, x in tree["inner"].items()}

    compiled = nd.compile(doubled)
    for keys in key_lists:
        tree = {"inner": {key: nd.full(1, place) for place, key in enumerate(keys)}}
        assert repr(compiled(tree)) == repr(doubled(tree))
