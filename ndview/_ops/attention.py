"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

from .._core.handle import Tensor
from .._core.layout import Layout, Shape, broadcast_shapes
from .._core.program import Plan, result_layout, rule, single
from .._dispatch.execute import execute
from .._dispatch.scalars import as_scalar, is_scalar, scalar_operand
from .._dtypes import FLOATS, bool_, common_dtype, int64, require_dtype
from .._errors import BoundsError, DTypeError, ShapeError
from .._native import lib
from .._typing import of_several
from .reals import as_real, real_word


@of_several
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    mask: Tensor | None = None,
    causal: bool = False,
    kv_len: Tensor | int | None = None,
    scale: float | None = None,
    out: Tensor | None = None,
) -> Any:
    """`softmax(q @ k.mT * scale + mask) @ v`, for operands of shape (..., heads, length, dim).

    `k` and `v` may have fewer heads than `q`, and `v` another dim. `scale` defaults to
    1 / sqrt(dim). True in a boolean mask attends; a float mask is added. Only the first `kv_len`
    keys are read: it is an int, or an integer tensor with one entry or one for each batch item.
    `causal` aligns the last query with the last of those keys. An excluded key has no effect,
    whatever it holds, and a query with no key gives zeros.

    >>> q, cache = nd.zeros((1, 2, 1)), nd.asarray([[[2.0], [4.0], [9.0], [float("nan")]]])
    >>> nd.attention(q, cache, cache, causal=True, kv_len=3).tolist()
    [[[3.0], [5.0]]]
    """
    inputs = [q, k, v] if mask is None else [q, k, v, mask]
    if kv_len is not None:
        inputs.append(_length_operand(kv_len) if is_scalar(kv_len) else kv_len)
    if scale is not None:
        scale = as_real("attention", "scale", scale)
    return execute("attention", _plan, inputs, (mask is not None, bool(causal), scale), out)


def _length_operand(kv_len: Any) -> Tensor:
    """An operand and not an attribute, so that one plan serves every length."""
    length = as_scalar(kv_len)
    if type(length) is not int:
        raise DTypeError(f"attention: kv_len must be an integer, not {kv_len!r}")
    if length.bit_length() > 63:
        raise BoundsError(f"attention: kv_len {length} is outside 0 to the number of keys")
    return scalar_operand("attention", length, int64)


def _with_heads(x: Layout) -> Layout:
    return x.with_unit_axis(0) if x.ndim == 2 else x


def _require_matching(op: str, q: Layout, k: Layout, v: Layout) -> None:
    def refuse(reason: str) -> ShapeError:
        return ShapeError(f"{op}: {reason}, but q is {q.shape}, k is {k.shape} and v is {v.shape}")

    if min(q.ndim, k.ndim, v.ndim) < 2:
        raise refuse("operands must be (..., heads, length, dim)")
    if q.shape[-1] != k.shape[-1]:
        raise refuse("q and k must have the same dim")
    heads, kv_heads = (_with_heads(x).shape[-3] for x in (q, k))
    if (kv_heads, k.shape[-2]) != _with_heads(v).shape[-3:-1]:
        raise refuse("k and v must have the same heads and length")
    if heads % kv_heads if kv_heads else heads:
        raise refuse(f"the {heads} heads of q must be a multiple of the {kv_heads} of k")


def _lengths_of_batch(op: str, lengths: Layout, batch: Shape) -> Layout:
    if lengths.dtype.kind not in "iu":
        raise DTypeError(f"{op}: kv_len must hold integers, not {lengths.dtype}")
    if lengths.size == 1:
        return lengths.with_axes([]).broadcast_to(op, batch)
    if lengths.shape != batch:
        raise ShapeError(
            f"{op}: kv_len has shape {lengths.shape}, but needs one entry, or one for each item of "
            f"a batch of shape {batch}"
        )
    return lengths


@rule
def _plan(op: str, out: Layout | None, q: Layout, k: Layout, v: Layout, *rest: Any) -> Plan:
    """`rest` is the mask and the lengths, where given, then the three attributes."""
    *optional, has_mask, causal, scale = rest
    masks, lengths = optional[:has_mask], optional[has_mask:]
    _require_matching(op, q, k, v)
    for x in (q, k, v):
        require_dtype(op, x.dtype, FLOATS)
    added = [mask for mask in masks if mask.dtype != bool_]
    if added and added[0].dtype not in FLOATS:
        raise DTypeError(f"{op}: a mask holds booleans or floats, not {added[0].dtype}")
    dtype = common_dtype(op, [x.dtype for x in (q, k, v, *added)], widen_halves=True)

    batch = broadcast_shapes(op, [x.shape[:-3] for x in (q, k, v)], "batch shapes")
    inputs = [x.broadcast_to(op, batch + x.shape[-3:]) for x in map(_with_heads, (q, k, v))]
    rows = inputs[0].shape[:-1]
    inputs += [mask.broadcast_to(f"{op}'s mask", (*rows, k.shape[-2])) for mask in masks]
    inputs += [_lengths_of_batch(op, each, batch) for each in lengths]
    shape = (*rows, v.shape[-1])[-max(q.ndim, k.ndim, v.ndim) :]
    result = result_layout(op, out, shape, dtype)

    if scale is None:
        scale = 1 / math.sqrt(q.shape[-1] or 1)
    attributes = real_word(scale), causal, has_mask, bool(lengths)
    return single(lib.NDV_OP_ATTENTION, result, inputs, attributes, seen_as=_with_heads(result))
