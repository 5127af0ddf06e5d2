"""A product takes in the elementwise op after it, and the bits stay those of the separate ops."""

import numpy as np
import pytest

import ndview as nd
from ndview._native import lib

from ..native.twin import intercepting
from ..support import assert_same_bits, assert_same_bits_everywhere, f16, f32, random_values

pytestmark = pytest.mark.cpu_only


def values(*shape, dtype=f32):
    return random_values(np.random.default_rng(sum(shape)), shape, dtype)


def starts_with_an_epilogue(compiled, *arguments):
    """From the notes in the first word of the first instruction; see native/core/program.c."""
    programs = []
    with intercepting(lambda program, pointers: programs.append(program) or lib.NDV_OK):
        compiled(*arguments)
    return bool(programs[-1][2 + programs[-1][0]] >> 24 & 1)


def check(function, *arguments, is_taken_in=True):
    compiled = nd.compile(function)
    assert_same_bits(compiled(*arguments), function(*arguments))
    assert_same_bits_everywhere(lambda: compiled(*arguments))
    assert starts_with_an_epilogue(compiled, *arguments) == is_taken_in


@pytest.mark.parametrize("format", ["float16", "q8_0"])
@pytest.mark.parametrize("rows", [(), (1,), (150,), (3, 23)])
@pytest.mark.parametrize("dtype", [f32, f16])
def test_after_a_linear(format, rows, dtype):
    x, weight = values(*rows, 64, dtype=dtype), nd.pack(values(777, 64), format)
    bias, residual = values(777, dtype=dtype), values(*rows, 777, dtype=dtype)[..., ::-1]

    def layer(x, bias, residual):
        y = nd.linear(x, weight, bias)
        return nd.gelu(y) * y + residual * bias

    check(layer, x, bias, residual)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((150, 300), (300, 777)),
        ((3, 23, 64), (64, 100)),
        ((3, 1, 64), (64, 100)),
        ((3, 23, 64), (3, 64, 100)),  # a batch that does not merge
        ((23, 64), (3, 64, 1)),  # one that merges into the columns
        ((200, 64), (64, 2)),  # transposed
        ((2, 9000), (9000, 40)),  # split along k
        ((9, 1, 64), (9, 64, 1)),  # dot products
        ((5, 0), (0, 7)),
    ],
)
@pytest.mark.parametrize("dtype", [f32, f16])
def test_after_a_matmul(a, b, dtype):
    a, b = values(*a, dtype=dtype), values(*b, dtype=dtype)
    check(lambda a, b, c: nd.tanh(nd.matmul(a, b) + c), a, b, values(*(a @ b).shape, dtype=dtype))


@pytest.mark.parametrize(
    ("shape", "groups"), [((2, 6, 19, 23), 1), ((1, 6, 3, 2500), 2), ((1, 18, 70, 70), 18)]
)
def test_after_a_convolution(shape, groups):
    def block(x, weight, skipped):
        return nd.relu(nd.conv2d(x, weight, padding=1, groups=groups) + skipped)

    check(
        block,
        values(*shape),
        values(18, shape[1] // groups, 3, 3),
        values(shape[0], 18, *shape[2:]),
    )


WEIGHT = nd.pack(values(32, 32))


@pytest.mark.parametrize(
    "rest",
    [
        lambda y: y + y[::-1],
        lambda y: y + y.swapaxes(1, 2),
        lambda y: nd.exp(y[:, :5]),
        lambda y: nd.exp(y) + nd.softmax(y),
        lambda y: (y + 1).astype(f16),
    ],
)
def test_what_needs_the_whole_product_waits_for_it(rest):
    check(lambda x: rest(nd.linear(x, WEIGHT)), values(2, 32, 32), is_taken_in=False)


def test_an_operand_that_is_no_matrix_is_applied_afterwards():
    arguments = values(2, 32, 32), values(2, 1, 32)
    check(lambda x, scales: nd.linear(x, WEIGHT) * scales, *arguments, is_taken_in=False)


def test_the_result_may_overwrite_the_products_input():
    x = values(70, 32)
    expected = nd.tanh(nd.linear(x, WEIGHT))
    nd.compile(lambda x, out: nd.tanh(nd.linear(x, WEIGHT), out=out))(x, x)
    assert_same_bits(x, expected)
