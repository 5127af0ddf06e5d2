"""The gated delta rule and the causal convolution, against float64 loops."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ndview as nd

from ..support import (
    FLOATS,
    Scattered,
    assert_rounded_from,
    assert_same_bits,
    assert_same_bits_everywhere,
    f32,
    f64,
    into_guarded_out,
    scattered,
    seeds,
    working_epsilon,
)


class DeltaRule:
    op = staticmethod(nd.gated_delta_rule)

    def __init__(self, rng, tokens, dtype=f32, sizes=None):
        drawn = rng.integers(1, 3), rng.integers(1, 3), *rng.choice([1, 5, 16, 70], 2)
        key_heads, self.group, depth, columns = sizes or drawn
        heads = key_heads * self.group
        q, k = rng.standard_normal((2, tokens, key_heads, depth))
        k /= np.linalg.norm(k, axis=-1, keepdims=True)
        v = rng.standard_normal((tokens, heads, columns))
        inputs = q / depth**0.5, k, v, *rng.random((2, tokens, heads))
        self.inputs = [x.astype(dtype) for x in inputs]
        self.shape, self.slot_shape = v.shape, (heads, depth, columns)

    def cut(self, start, end):
        return [x[start:end] for x in self.inputs]

    def step(self, state, token):
        q, k, v, decay, beta = (x[token].astype(f64) for x in self.inputs)
        q, k = q.repeat(self.group, 0), k.repeat(self.group, 0)
        state = state * decay[:, None, None]
        delta = beta[:, None] * (v - np.einsum("hk,hkv->hv", k, state))
        state = state + k[:, :, None] * delta[:, None]
        return state, np.einsum("hk,hkv->hv", q, state)


class Convolution:
    op = staticmethod(nd.causal_conv1d)

    def __init__(self, rng, tokens, dtype=f32, sizes=None):
        channels, taps = sizes or (rng.choice([1, 7, 32, 300]), rng.choice([1, 2, 4, 20]))
        x, weight = rng.standard_normal((tokens, channels)), rng.standard_normal((channels, taps))
        self.inputs = [x.astype(dtype), (weight / taps).astype(dtype)]
        self.shape, self.slot_shape = x.shape, (taps - 1, channels)

    def cut(self, start, end):
        return self.inputs[0][start:end], self.inputs[1]

    def step(self, state, token):
        x, weight = (each.astype(f64) for each in self.inputs)
        rows = np.vstack([state, x[token]])
        return rows[1:], (rows * weight.T).sum(0)


each_op = pytest.mark.parametrize("kind", [DeltaRule, Convolution])


def reference(case, state, edges, start_slots, save_slots):
    """The result, and the state that it leaves."""
    result, after = np.zeros(case.shape), state.astype(f64)
    for (first, end), slot in zip(itertools.pairwise(edges), start_slots, strict=True):
        current = np.zeros(case.slot_shape) if slot < 0 else state[slot].astype(f64)
        for token in range(first, end):
            current, result[token] = case.step(current, token)
            if save_slots[token] >= 0:
                after[save_slots[token]] = current
    return result, after


def assert_near(actual, exact):
    assert_rounded_from(actual, exact, 64 * working_epsilon(actual.dtype))


@each_op
@given(seeds, st.sampled_from(FLOATS), st.lists(st.sampled_from([0, 1, 3, 35]), max_size=3))
def test_packed_sequences_with_any_slots_and_strides(kind, seed, dtype, lengths):
    rng, count = np.random.default_rng(seed), len(lengths)
    edges = np.cumsum([0, *lengths])
    case = kind(rng, edges[-1] + rng.integers(3), dtype)
    # Sequence i saves to slots 2i and 2i + 1, and any may start from the last.
    start_slots = np.array([rng.choice([-1, 2 * i, 2 * count]) for i in range(count)], np.int16)
    save_slots = np.full(case.shape[0], -1)
    for i, (first, end) in enumerate(itertools.pairwise(edges)):
        save_slots[first:end] = rng.choice([2 * i, 2 * i + 1, *[-1] * 9], end - first)
    before = rng.standard_normal((2 * count + 1, *case.slot_shape))
    before = before.astype(f64 if dtype == f64 else f32)
    state, inputs = Scattered(rng, before), [scattered(rng, x) for x in case.inputs]
    indices = {"cu_seqlens": edges, "start_slots": start_slots, "save_slots": save_slots}
    options = {name: scattered(rng, x) for name, x in indices.items()} | {"state": state.array}

    result = into_guarded_out(
        rng, case.shape, dtype, lambda out: kind.op(*inputs, **options, out=out)
    )
    state.assert_guards_intact()
    expected, after = reference(case, before, edges, start_slots, save_slots)
    assert_near(result, expected)
    assert_near(state.array, after)


@each_op
def test_by_default_each_sequence_has_its_own_slot_or_starts_from_zeros(kind):
    rng, edges = np.random.default_rng(0), [0, 4, 4, 9]
    case = kind(rng, 9)
    state = rng.standard_normal((3, *case.slot_shape), f32)
    expected, after = reference(case, state, edges, [0, 1, 2], [-1] * 3 + [0] + [-1] * 4 + [2])
    assert_near(kind.op(*case.inputs, state=state, cu_seqlens=edges), expected)
    assert_near(state, after)
    expected, _ = reference(case, state, edges, [-1] * 3, [-1] * 9)
    assert_near(kind.op(*case.inputs, cu_seqlens=edges), expected)


@each_op
@given(seeds)
def test_the_bits_do_not_depend_on_where_a_sequence_is_cut(kind, seed):
    rng = np.random.default_rng(seed)
    case = kind(rng, 40)
    state, edges = np.zeros((1, *case.slot_shape), f32), [0, *sorted(rng.integers(0, 40, 4)), 40]
    parts = [kind.op(*case.cut(*ends), state=state) for ends in itertools.pairwise(edges)]
    assert_same_bits(np.concatenate(parts), kind.op(*case.inputs))


@pytest.mark.parametrize(
    ("kind", "sizes"), [(DeltaRule, (2, 2, 48, 100)), (Convolution, (2100, 4))]
)
def test_the_same_bits_everywhere(kind, sizes):
    case = kind(np.random.default_rng(0), 90, sizes=sizes)
    assert_same_bits_everywhere(lambda: kind.op(*case.inputs, cu_seqlens=[0, 1, 50, 88]))


@each_op
def test_a_compiled_call_carries_the_state(kind):
    case = kind(np.random.default_rng(1), 6)
    state = nd.zeros((1, *case.slot_shape))
    step = nd.compile(lambda *inputs: kind.op(*inputs, state=state))
    parts = [step(*map(nd.asarray, case.cut(start, start + 2))).numpy() for start in (0, 2, 4)]
    assert_same_bits(np.concatenate(parts), kind.op(*case.inputs))


def test_the_result_may_replace_an_input():
    case = Convolution(np.random.default_rng(0), 40, sizes=(5, 4))
    (x, weight), expected = case.inputs, case.op(*case.inputs)
    assert_same_bits(case.op(x, weight, out=x), expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"cu_seqlens": [1, 2, 3]}, "must hold 0 and then the running totals"),
        ({"cu_seqlens": [0, 3, 2]}, "must hold 0 and then the running totals"),
        ({"cu_seqlens": [0, 2, 4]}, "cu_seqlens holds 4, outside 0 to 3"),
        ({"cu_seqlens": [0.0, 2.0, 3.0]}, "cu_seqlens must hold integers"),
        ({"start_slots": [0, 2]}, "no slot 2 in a state of 2"),
        ({"save_slots": [-2, 0, 1]}, "no slot -2"),
        ({"save_slots": [-1, 0, 0]}, "saves to slot 0, which another uses"),
        ({"start_slots": [0, 0]}, "saves to slot 0, which another uses"),
        ({"start_slots": [0]}, r"start_slots must be \(2,\)"),
        ({"start_slots": None}, "come together"),
        ({"state": None}, "with a state"),
        ({"state": np.zeros((2, 2, 4), f32)}, r"state must be \(2, 1, 4\)"),
        ({"state": np.zeros((2, 1, 4), np.float16)}, "must be float32, not float16"),
    ],
    ids=str,
)
def test_bad_options_are_refused_and_leave_the_state(change, cause):
    state = np.zeros((2, 1, 4), f32)
    options = {"cu_seqlens": [0, 2, 3], "start_slots": [0, 1], "save_slots": [-1, 0, 1]}
    with pytest.raises(nd.Error, match=cause):
        nd.causal_conv1d(
            np.ones((3, 4), f32), np.ones((4, 2), f32), **options | {"state": state} | change
        )
    assert not state.any()


def test_bad_shapes_are_named():
    keys, gates = nd.ones((3, 2, 4)), nd.ones((3, 3))
    with pytest.raises(nd.ShapeError, match="3 heads of v must be a multiple of the 2 of k"):
        nd.gated_delta_rule(keys, keys, nd.ones((3, 3, 4)), gates, gates)
    with pytest.raises(nd.ShapeError, match=r"decay and beta \(tokens, heads\)"):
        nd.gated_delta_rule(keys, keys, keys, gates, gates)
    with pytest.raises(nd.ShapeError, match="at least one tap"):
        nd.causal_conv1d(gates, nd.ones((3, 0)))
