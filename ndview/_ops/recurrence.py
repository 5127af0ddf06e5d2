"""The ops that carry a state from token to token. native/core/recurrence.h has their contract."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._core.handle import Tensor
from .._core.layout import Layout, Shape
from .._core.program import Instruction, Operand, Plan, Rule, result_layout, variadic_rule
from .._dispatch.execute import Outputs, execute
from .._dtypes import FLOATS, common_dtype, float32, float64, require_dtype
from .._errors import ArgumentError, DTypeError, ShapeError
from .._native import lib

_MOST_DEPTH = 4096  # NDV_MOST_DEPTH
_INDICES = "cu_seqlens", "start_slots", "save_slots"


def gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    decay: Tensor,
    beta: Tensor,
    *,
    state: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    start_slots: Tensor | None = None,
    save_slots: Tensor | None = None,
    out: Tensor | None = None,
) -> Any:
    """Gated DeltaNet's recurrence. Each head has a matrix S of (key dim, value dim), and each token
    does `S *= decay; S += outer(k, beta * (v - k @ S))` and gives `q @ S`.

    `v` and the result are (tokens, heads, value dim), and `decay` and `beta` are (tokens, heads).
    `q` and `k` are (tokens, key heads, key dim), and neighbouring heads share a key head. S starts
    as zeros, or in a `state` of (1, heads, key dim, value dim), which is then updated in place.

    >>> one, half, state = nd.ones((2, 1, 1)), nd.full((2, 1), 0.5), nd.zeros((1, 1, 1, 1))
    >>> nd.gated_delta_rule(one, one, 8 * one, half, half, state=state).tolist(), state.item()
    ([[[4.0]], [[5.0]]], 5.0)

    `cu_seqlens` packs n sequences, as in `attention`, and `state` then has a slot for each. Or it
    has any number: `start_slots` (n,) names each sequence's, with -1 for zeros, and `save_slots`
    (tokens,) says where to save the state after each token, with -1 for nowhere.
    """
    inputs, indices = (q, k, v, decay, beta), (cu_seqlens, start_slots, save_slots)
    return _recur("gated_delta_rule", _plan_delta_rule, inputs, state, indices, out)


def causal_conv1d(
    x: Tensor,
    weight: Tensor,
    *,
    state: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    start_slots: Tensor | None = None,
    save_slots: Tensor | None = None,
    out: Tensor | None = None,
) -> Any:
    """A depthwise convolution of (tokens, channels), whose last tap is on the token itself.

    `weight` is (channels, taps). The rows before the first are zeros, or are in a `state` of
    (1, taps - 1, channels), which then gets the last rows. The rest is as in `gated_delta_rule`.

    >>> state, weight = nd.full((1, 1, 1), 3.0), nd.asarray([[10.0, 1.0]], nd.float32)
    >>> nd.causal_conv1d(nd.ones((2, 1)), weight, state=state).tolist(), state.item()
    ([[31.0], [11.0]], 1.0)
    """
    indices = cu_seqlens, start_slots, save_slots
    return _recur("causal_conv1d", _plan_causal_conv, (x, weight), state, indices, out)


def _recur(
    op: str,
    rule: Rule,
    inputs: Sequence[Tensor],
    state: Tensor | None,
    indices: Sequence[Tensor | None],
    out: Tensor | None,
) -> Any:
    given = {name: x for name, x in zip(_INDICES, indices, strict=True) if x is not None}
    slots = given.keys() - {"cu_seqlens"}
    if slots and (len(slots) == 1 or state is None):
        raise ArgumentError(f"{op}: start_slots and save_slots come together, and with a state")
    operands, attributes = [*inputs, *given.values()], (tuple(given), state is not None)
    if state is None:
        return execute(op, rule, operands, attributes, out)
    if out is None:  # which this call only makes, since an op's outputs are all new or all given
        out = execute(op, rule, operands, attributes)
    execute(op, rule, operands, attributes, Outputs((out, state)))
    return out


@variadic_rule
def _plan_delta_rule(
    op: str, out: Any, given: Sequence[Layout], names: Sequence[str], has_state: bool
) -> Plan:
    q, k, v, decay, beta = shapes = [x.shape for x in given[:5]]
    if not (len(k) == len(v) == 3 and q == k and k[0] == v[0] and decay == beta == v[:2]):
        raise ShapeError(
            f"{op}: q and k must be (tokens, key heads, key dim), v (tokens, heads, value dim), "
            f"and decay and beta (tokens, heads), but they are {', '.join(map(str, shapes))}"
        )
    if v[1] % k[1] if k[1] else v[1]:
        raise ShapeError(f"{op}: the {v[1]} heads of v must be a multiple of the {k[1]} of k")
    return _plan(op, lib.NDV_OP_DELTA_RULE, out, given, names, has_state, v, (v[1], k[2], v[2]))


@variadic_rule
def _plan_causal_conv(
    op: str, out: Any, given: Sequence[Layout], names: Sequence[str], has_state: bool
) -> Plan:
    x, weight = given[0].shape, given[1].shape
    if not (len(x) == len(weight) == 2 and x[1] == weight[0] and weight[1] > 0):
        raise ShapeError(
            f"{op}: x must be (tokens, channels) and weight (channels, at least one tap), but they "
            f"are {x} and {weight}"
        )
    return _plan(op, lib.NDV_OP_CAUSAL_CONV, out, given, names, has_state, x, (weight[1] - 1, x[1]))


def _plan(
    op: str,
    opcode: int,
    out: Any,
    given: Sequence[Layout],
    names: Sequence[str],
    has_state: bool,
    shape: Shape,
    slot_shape: Shape,
) -> Plan:
    """`given` ends with the indices that `names` lists."""
    count = len(given) - len(names)
    dtypes, indices = [x.dtype for x in given[:count]], dict(zip(names, given[count:], strict=True))
    for dtype in dtypes:
        require_dtype(op, dtype, FLOATS)
    dtype = common_dtype(op, dtypes, widen_halves=True)
    sequences = _count_sequences(op, indices, shape[0])
    if slot_shape[-2] > _MOST_DEPTH:
        raise ShapeError(f"{op}: a state has at most {_MOST_DEPTH} rows, not {slot_shape[-2]}")

    results = [result_layout(op, out[0] if has_state and out else out, shape, dtype)]
    if has_state and not out:
        return Plan(len(given), results)
    if has_state:
        state, wide = out[1], float64 if dtype == float64 else float32
        if state.dtype != wide:
            raise DTypeError(f"{op}: the state for {dtype} must be {wide}, not {state.dtype}")
        slots = state.shape[:1] if "start_slots" in indices else (sequences,)
        if state.shape != slots + slot_shape:
            raise ShapeError(f"{op}: state must be {slots + slot_shape}, not {state.shape}")
        results.append(state)
    operands = [Operand(slot, x) for slot, x in enumerate([*given, *results])]
    inputs, outputs = operands[: len(given)], operands[len(given) :]
    attributes = "cu_seqlens" in indices, "start_slots" in indices
    return Plan(len(given), results, Instruction(opcode, outputs, inputs, attributes))


def _count_sequences(op: str, indices: dict[str, Layout], tokens: int) -> int:
    sequences = max(indices["cu_seqlens"].size - 1, 0) if "cu_seqlens" in indices else 1
    lengths = dict(zip(_INDICES, (sequences + 1, sequences, tokens), strict=True))
    for name, x in indices.items():
        if x.dtype.kind not in "iu":
            raise DTypeError(f"{op}: {name} must hold integers, not {x.dtype}")
        if x.shape != (lengths[name],):
            raise ShapeError(f"{op}: {name} must be ({lengths[name]},), not {x.shape}")
    return sequences
