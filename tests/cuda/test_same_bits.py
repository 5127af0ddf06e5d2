"""What gives the CPU's very bits on a GPU. test_weights.py has the integer products."""

import operator

import numpy as np
import pytest

import ndview as nd

from ..support import FLOATS, VECTOR_ISAS, assert_same_bits, f32, random_values
from ..weights import random_weight
from .support import Maker, fetch

pytestmark = pytest.mark.skipif(not VECTOR_ISAS, reason="the portable build does not fuse")


def assert_same_bits_on_both(program, dtype=f32):
    ours, theirs = (program(Maker(device, dtype)) for device in ("cuda", "cpu"))
    assert_same_bits(fetch(ours), theirs.numpy())


ARITHMETIC = {
    **{name: getattr(operator, name) for name in "add sub mul truediv floordiv mod".split()},  # noqa: SIM905
    "maximum": nd.maximum,
    "minimum": nd.minimum,
    "sqrt": lambda a, b: nd.sqrt(a),
    "rsqrt": lambda a, b: nd.rsqrt(a),
    "square": lambda a, b: a**2,
    "fused": nd.fuse(lambda a, b: nd.relu(a * b + a) / b - abs(a) * 3),
}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic(name, dtype):
    rng = np.random.default_rng(0)
    any_bits = random_values(rng, 20, f"u{dtype.itemsize}").view(dtype)
    subnormal = np.array([1, 77], f"u{dtype.itemsize}").view(dtype)
    special = np.array([0, -0.0, 1, -1, np.inf, -np.inf, np.nan], dtype)
    x = np.concatenate([any_bits, subnormal, special, random_values(rng, 20, dtype)])
    assert_same_bits_on_both(lambda new: ARITHMETIC[name](new.of(x)[:, None], new.of(x)))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("other", FLOATS, ids=str)
def test_a_nan_keeps_its_sign(dtype, other):
    signs = nd.asarray([-1.0, 1.0], dtype, device="cuda")
    nans = nd.copysign(nd.full(2, np.nan, dtype, device="cuda"), signs).astype(other)
    assert nd.signbit(nans).tolist() == [True, False]
    assert nd.copysign(signs, nans).tolist() == [-1, 1]


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("pairing", ["half", "adjacent"])
@pytest.mark.parametrize("scaling", [None, YARN], ids=["plain", "yarn"])
def test_rope(scaling, pairing, dtype):
    rope = nd.Rope(22, pairing=pairing, scaling=scaling)
    positions = [*range(-2, 20), 4095, 131_071, 2**31, -(10**11)]
    assert_same_bits_on_both(lambda new: rope(new(2, 26, 22), new.of(positions)), dtype)


@pytest.mark.parametrize("format", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("rows", [1, 4])
def test_a_few_rows_times_a_float_weight(format, rows):
    weight = random_weight(np.random.default_rng(0), (35, 533), format)
    assert_same_bits_on_both(lambda new: nd.linear(new(rows, 533), weight.to(new.device), new(35)))
