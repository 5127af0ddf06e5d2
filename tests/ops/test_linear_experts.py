"""`linear` on a stack of experts. Its reference is `linear` on each expert alone."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ndview as nd

from ..support import (
    assert_same_bits,
    assert_same_bits_everywhere,
    bf16,
    f16,
    f32,
    into_guarded_out,
    random_values,
    scattered,
    seeds,
)
from ..weights import FORMATS, block_elements, random_weight


def one_by_one(x, members, bias, ids):
    x = np.broadcast_to(x, (*ids.shape, x.shape[-1]))
    expected = np.empty((*ids.shape, len(members[0])), f32)
    # Row by row, since on a GPU a float product of many rows has other last bits.
    for place, expert in np.ndenumerate(ids):
        own = None if bias is None else bias[expert]
        expected[place] = nd.linear(x[place].astype(f32), members[expert], own)
    return expected


def random_stack(rng, experts, n, k, format):
    members = [random_weight(rng, (n, k), format) for _ in range(experts)]
    return members, nd.pack(members).reshape(experts, n, k)


@pytest.mark.parametrize("format", FORMATS)
def test_each_row_has_the_bits_of_its_expert_alone(format, isa):
    rng, k = np.random.default_rng(0), 256 + block_elements(format)
    members, stack = random_stack(rng, 3, 40, k, format)
    x, bias = random_values(rng, (5, 1, k), f32), random_values(rng, (3, 40), f32)
    ids = rng.integers(0, 3, (5, 2))
    assert_same_bits(nd.linear(x, stack, bias, experts=ids), one_by_one(x, members, bias, ids))


@settings(max_examples=40)
@given(
    seeds,
    st.sampled_from(["q8_0", "float32"]),
    st.sampled_from([f32, f16, bf16]),
    st.sampled_from([np.uint8, np.int32, np.int64]),
    st.tuples(st.integers(0, 70), st.integers(1, 3), st.integers(1, 150), st.integers(0, 2)),
)
def test_any_sizes_strides_and_dtypes(seed, format, dtype, integer, sizes):
    rng, (tokens, experts, n, blocks) = np.random.default_rng(seed), sizes
    members, stack = random_stack(rng, experts, n, 32 * blocks, format)
    x, bias = random_values(rng, (tokens, 2, 32 * blocks), dtype), None
    if seed % 2:
        bias = scattered(rng, random_values(rng, (experts, n), f32))
    ids = rng.integers(0, experts, (tokens, 2)).astype(integer)
    expected = one_by_one(x, members, bias, ids)
    if bias is None and format == "q8_0":
        expected = np.asarray(nd.asarray(expected).astype(dtype))

    def multiply(out):
        return nd.linear(scattered(rng, x), stack, bias, experts=scattered(rng, ids), out=out)

    assert_same_bits(into_guarded_out(rng, expected.shape, expected.dtype, multiply), expected)


@pytest.mark.cpu_only
@pytest.mark.parametrize("tokens", [1, 400])
def test_the_bits_do_not_depend_on_the_threads(tokens):
    rng = np.random.default_rng(0)
    members, stack = random_stack(rng, 4, 330, 512, "q4_k")
    x, ids = random_values(rng, (tokens, 1, 512), f32), rng.integers(0, 4, (tokens, 2))
    assert_same_bits_everywhere(lambda: nd.linear(x, stack, experts=ids))
    assert_same_bits(nd.linear(x, stack, experts=ids), one_by_one(x, members, None, ids))


@pytest.mark.cpu_only
def test_a_compiled_call_follows_new_ids_and_checks_them():
    rng = np.random.default_rng(0)
    members, stack = random_stack(rng, 4, 32, 64, "q8_0")
    x = random_values(rng, (3, 64), f32)
    compiled = nd.compile(lambda x, ids: nd.linear(x, stack, experts=ids) * 2)
    for ids in rng.integers(0, 4, (3, 3)):
        assert_same_bits(compiled(x, ids), one_by_one(x, members, None, ids) * 2)
    with pytest.raises(IndexError, match="no expert 4 in a stack of 4"):
        compiled(x, np.array([0, 4, 1]))


@pytest.mark.parametrize("rows", [32, 5])
def test_a_stack_keeps_its_values_through_packing(rows):
    values = random_values(np.random.default_rng(0), (3, rows, 32), f32)
    stack = nd.pack(values)
    assert stack.shape == values.shape and stack.tobytes() == values.tobytes()
    assert_same_bits(pickle.loads(pickle.dumps(stack)).unpack(), values)
    for member, expected in zip(stack, values, strict=True):
        assert_same_bits(member.unpack(), expected)
        assert_same_bits(nd.linear(values[0], member), nd.linear(values[0], nd.pack(expected)))


def test_what_is_refused():
    x, values, ids = np.ones((2, 32), f32), np.ones((3, 4, 32), f32), np.array([0, 1])
    stack = nd.pack(values)
    for error, cause, call in [
        (IndexError, "-1", lambda: nd.linear(x, stack, experts=ids - 1)),
        (TypeError, "must be integers", lambda: nd.linear(x, stack, experts=ids * 1.0)),
        (TypeError, "make one with pack", lambda: nd.linear(x, values, experts=ids)),
        (ValueError, "needs experts=", lambda: nd.linear(x, stack)),
        (ValueError, r"\(experts, out, in\)", lambda: nd.linear(x, stack[0], experts=ids)),
        (ValueError, "an axis for each", lambda: nd.linear(x, stack, experts=np.eye(2, dtype=int))),
        (ValueError, "input features", lambda: nd.linear(x[:, :5], stack, experts=ids)),
        (ValueError, r"\(2, 4\)", lambda: nd.linear(x, stack, x[:, :4], experts=ids)),
        (ValueError, "keeps its rows", lambda: stack.reshape(6, 4, 16)),
    ]:
        with pytest.raises(error, match=cause):
            call()
