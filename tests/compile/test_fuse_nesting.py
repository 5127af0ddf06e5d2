"""A fused function does inside another what it does by itself."""

import numpy as np
import pytest

import ndview as nd

from ..support import assert_same_bits, f32, random_values

VALUES = random_values(np.random.default_rng(0), (200,), f32)


@pytest.mark.parametrize("given", [VALUES, VALUES.tolist(), nd.asarray(VALUES)])
def test_an_argument_that_the_outer_function_closes_over_is_a_tensor(given):
    inner, x = nd.fuse(lambda x, w: x * np.tanh(w + w)), nd.ones((2, 1))
    assert_same_bits(nd.fuse(lambda x: inner(x, given))(x), inner(x, given))
    assert_same_bits(nd.fuse(lambda x: inner(x, w=given))(x), inner(x, given))


def test_several_results_go_to_a_tuple_of_intermediates():
    swapped = nd.fuse(lambda a, b: [b, a])

    def outer(x, count):
        values = x + 1, x + 2
        swapped(*values, out=values[:count])
        return values

    assert [y.item() for y in nd.fuse(lambda x: outer(x, 2))(nd.zeros(1))] == [2, 1]
    with pytest.raises(ValueError, match="tuple of 2"):
        nd.fuse(lambda x: outer(x, 1))(nd.zeros(1))


def test_a_result_is_new_even_if_it_is_an_argument():
    copy = nd.fuse(lambda a: a)

    def outer(x):
        y = x + 1
        z = copy(y)
        z *= 10
        return y + z

    assert nd.fuse(outer)(nd.ones(1)).item() == outer(nd.ones(1)).item() == 22


def test_an_inner_function_may_take_what_could_not_be_a_setting():
    inner = nd.fuse(lambda options, x: x * options["by"])
    assert nd.fuse(lambda x: inner({"by": 3}, x))(nd.ones(1)).item() == 3
