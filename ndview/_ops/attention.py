"""Scaled dot-product attention.

This broadcasts the operands into the shapes of native/core/attention.h. The native check of that
contract then judges the rest, for Python and C alike.
"""

from __future__ import annotations

import math
import numbers
from typing import Any, NamedTuple, TypeAlias

from .._core.handle import Tensor
from .._core.layout import Layout, Shape, broadcast_shapes
from .._core.program import Plan, result_layout, single, variadic_rule
from .._dispatch.execute import execute
from .._dispatch.scalars import as_scalar, is_scalar, scalar_operand
from .._dtypes import FLOATS, DType, bool_, common_dtype, int64, require_dtype
from .._errors import ArgumentError, BoundsError, DTypeError, ShapeError
from .._native import check, last_error, lib
from .._typing import of_several
from .reals import as_real, real_word

Window: TypeAlias = int | tuple[int | None, int | None]

_UNBOUNDED = 1 << 60  # NDV_UNBOUNDED, for a side of the window that has no limit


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
    window: Window | None = None,
    softcap: float | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    block_table: Tensor | None = None,
    sinks: Tensor | None = None,
    out: Tensor | None = None,
) -> Any:
    """`softmax(q @ k.mT * scale + mask) @ v`, for operands of shape (..., heads, length, dim).

    `k` and `v` may have fewer heads than `q`, and `v` another dim. `scale` defaults to
    1 / sqrt(dim). True in a boolean mask attends; a float mask is added. Only the first `kv_len`
    keys are read: it is an int, or an integer tensor with one entry or one for each batch item.
    `causal` aligns the last query with the last of those keys. An excluded key has no effect,
    whatever it holds, and a query with no key gives zeros.

    A float mask counts as an operand, so a float32 one beside halves gives float32. Scores are
    float32 unless the data is float64. One that overflows to +inf makes its query's result NaN, and
    on the CPU one of -inf excludes its key.

    >>> q, cache = nd.zeros((1, 2, 1)), nd.asarray([[[2.0], [4.0], [9.0], [float("nan")]]])
    >>> nd.attention(q, cache, cache, causal=True, kv_len=3).tolist()
    [[[3.0], [5.0]]]

    With `window=n` a query sees n keys, ending with its own. With `window=(left, right)` it sees
    that many on each side of its own, where None means all. `softcap=c` turns each score s into
    `c * tanh(s / c)`, before the mask is applied.

    >>> nd.attention(q, cache, cache, kv_len=3, window=2).tolist()
    [[[3.0], [6.5]]]

    `sinks` has a score for each head, which joins the softmax unscaled, with a value of zeros.

    >>> nd.attention(q, cache, cache, kv_len=2, sinks=nd.zeros(1)).tolist()
    [[[2.0], [2.0]]]

    The other arguments run n sequences of different lengths in one call. With `cu_seqlens_q`, which
    holds 0 and then the running totals of their lengths, `q` and the result are (heads, tokens,
    dim). `cu_seqlens_k` packs `k` and `v` in the same way. Otherwise they are a cache: (slots,
    heads, capacity, dim), where `cache_batch_idx` may name each sequence's slot, or (pages, heads,
    page size, dim), where a row of `block_table` lists each sequence's pages.

    >>> x = nd.asarray([[[2.0], [4.0], [9.0]]])
    >>> nd.attention(0 * x, x, x, cu_seqlens_q=[0, 2, 3], cu_seqlens_k=[0, 2, 3]).tolist()
    [[[3.0], [3.0], [9.0]]]

    Those may have any integer dtype. An entry of `block_table` is not read, and may hold anything,
    if its page is past the sequence's length or wholly before its first query's window. A mask
    broadcasts to (n, heads, longest query, longest key), and may be larger on an axis whose lengths
    these arguments set: one bias of (heads, 512, 512) serves packed texts of up to 512 tokens.
    """
    if kv_len is not None and is_scalar(kv_len):
        kv_len = _length_operand(kv_len)
    inputs: list[Any] = [q, k, v]
    given, bit = 0, 1
    for operand in (mask, kv_len, cu_seqlens_q, cu_seqlens_k, cache_batch_idx, block_table, sinks):
        if operand is not None:
            inputs.append(operand)
            given |= bit
        bit <<= 1
    left, right = (_UNBOUNDED, _UNBOUNDED) if window is None else _window_sides(window)
    if scale is not None:
        scale = as_real("attention", "scale", scale)
    softcap = 0.0 if softcap is None else as_real("attention", "softcap", softcap)
    attributes = given, left, 0 if causal else right, scale, softcap
    return execute("attention", _plan, inputs, attributes, out)


def _length_operand(kv_len: Any) -> Tensor:
    """An operand and not an attribute, so that one plan serves every length."""
    length = as_scalar(kv_len)
    if type(length) is not int:
        raise DTypeError(f"attention: kv_len must be an integer, not {kv_len!r}")
    if length.bit_length() > 63:
        raise BoundsError(f"attention: kv_len {length} is outside 0 to the number of keys")
    return scalar_operand("attention", length, int64)


def _window_sides(window: Any) -> tuple[int, int]:
    """How many keys a query sees before and after its own. A window of 3 gives (2, 0)."""

    def integer(x: Any) -> int:
        if isinstance(x, bool) or not isinstance(x, numbers.Integral):
            raise DTypeError(f"attention: window must be an int or (left, right), not {window!r}")
        return min(int(x), _UNBOUNDED)

    if not (isinstance(window, tuple | list) and len(window) == 2):
        if (size := integer(window)) < 1:
            raise ArgumentError(f"attention: window must be at least 1, or None, not {window}")
        return size - 1, 0
    # FlashAttention and ONNX write -1 for a side with no limit.
    left, right = (_UNBOUNDED if x is None or integer(x) == -1 else integer(x) for x in window)
    if min(left, right) < 0:
        raise ArgumentError(f"attention: each side of window is at least 0, or None, not {window}")
    return left, right


class _Operands(NamedTuple):
    """The layouts of a call's inputs, in the order of the instruction."""

    q: Layout
    k: Layout
    v: Layout
    mask: Layout | None
    kv_len: Layout | None
    cu_seqlens_q: Layout | None
    cu_seqlens_k: Layout | None
    cache_batch_idx: Layout | None
    block_table: Layout | None
    sinks: Layout | None

    @classmethod
    def of(cls, inputs: tuple[Layout, ...], given: int) -> _Operands:
        """Bit i of `given` says whether the i-th optional operand is among `inputs`."""
        q, k, v, *optional = inputs
        bits = range(len(cls._fields) - 3)
        return cls(q, k, v, *(optional.pop(0) if given >> bit & 1 else None for bit in bits))

    def present(self, *names: str) -> dict[str, Layout]:
        return {name: x for name in names if (x := getattr(self, name)) is not None}


#: The operands that say where a sequence's keys are, and the axes that each gives to k and v.
_KEY_AXES = {
    "cu_seqlens_k": ("heads", "total keys", "dim"),
    "cache_batch_idx": ("slots", "heads", "capacity", "dim"),
    "block_table": ("pages", "heads", "page size", "dim"),
}


def _with_heads(x: Layout) -> Layout:
    """A matrix is one head: (5, 8) becomes (1, 5, 8)."""
    return x.with_unit_axis(0) if x.ndim == 2 else x


def _mismatch(op: str, x: _Operands, reason: str) -> ShapeError:
    return ShapeError(
        f"{op}: {reason}, but q is {x.q.shape}, k is {x.k.shape} and v is {x.v.shape}"
    )


def _result_dtype(op: str, x: _Operands) -> DType:
    dtypes = [x.q.dtype, x.k.dtype, x.v.dtype, *([] if x.sinks is None else [x.sinks.dtype])]
    for dtype in dtypes:
        require_dtype(op, dtype, FLOATS)
    if x.mask is not None and x.mask.dtype != bool_:
        if x.mask.dtype not in FLOATS:
            # Taking it as it is would be a trap: its batch axis would line up with the queries.
            raise DTypeError(
                f"{op}: a mask holds booleans or floats, not {x.mask.dtype}; for a tokenizer's "
                "attention_mask of shape (batch, keys), pass mask=(mask != 0)[:, None, None]"
            )
        dtypes.append(x.mask.dtype)
    for name, indices in x.present("kv_len", "cu_seqlens_q", *_KEY_AXES).items():
        if indices.dtype.kind not in "iu":
            raise DTypeError(f"{op}: {name} must hold integers, not {indices.dtype}")
    return common_dtype(op, dtypes, widen_halves=True)


def _count_sequences(op: str, indices: dict[str, Layout]) -> int:
    """The n of cu_seqlens_q and cu_seqlens_k (n + 1,), cache_batch_idx (n,) and block_table."""
    counts = {}
    for name, x in indices.items():
        extra = name.startswith("cu_seqlens")
        if x.ndim != 1 + (name == "block_table") or x.shape[0] < extra:
            shape = "(n + 1,)" if extra else "(n, most pages)" if name == "block_table" else "(n,)"
            raise ShapeError(f"{op}: {name} must be {shape} for n sequences, not {x.shape}")
        counts[name] = x.shape[0] - extra
    if len(set(counts.values())) > 1:
        found = " but ".join(f"{name} describes {count}" for name, count in counts.items())
        raise ShapeError(f"{op}: the numbers of sequences differ: {found}")
    return counts.popitem()[1]


def _require_key_layout(op: str, x: _Operands) -> None:
    """Checks k and v against whichever operand says where each sequence's keys are."""
    names = list(x.present(*_KEY_AXES))
    if not names:
        if max(x.k.ndim, x.v.ndim) != 4:
            reason = "cu_seqlens_q needs cu_seqlens_k, or a cache (slots, heads, capacity, dim)"
            raise _mismatch(op, x, reason)
        return
    axes = _KEY_AXES[names[0]]
    if _with_heads(x.k).ndim != len(axes) or x.k.shape[:-3] != x.v.shape[:-3]:
        raise _mismatch(op, x, f"with {names[0]}, k and v must be ({', '.join(axes)})")


def _batch_shape(op: str, x: _Operands) -> Shape:
    """The axes that have an item for each sequence."""
    indices = x.present("cu_seqlens_q", *_KEY_AXES)
    if not indices:
        return broadcast_shapes(op, [each.shape[:-3] for each in (x.q, x.k, x.v)], "batch shapes")
    _require_key_layout(op, x)
    n = _count_sequences(op, indices)
    if x.cu_seqlens_q is None and x.q.shape[:-3] != (n,):
        raise _mismatch(op, x, f"q must be ({n}, heads, length, dim) for {n} sequences")
    if x.cu_seqlens_q is not None and x.q.ndim > 3:
        raise _mismatch(op, x, "with cu_seqlens_q, q must be (heads, total tokens, dim)")
    if not x.present(*_KEY_AXES) and {x.k.shape[:-3], x.v.shape[:-3]} - {(), (1,), (n,)}:
        raise _mismatch(op, x, f"without cache_batch_idx, {n} sequences need a cache of {n} slots")
    return (n,)


def _lengths_of_batch(op: str, lengths: Layout, batch: Shape) -> Layout:
    if lengths.size == 1:
        return lengths.with_axes([]).broadcast_to(op, batch)
    if lengths.shape != batch:
        raise ShapeError(
            f"{op}: kv_len has shape {lengths.shape}, but needs one entry, or one for each item of "
            f"a batch of shape {batch}"
        )
    return lengths


def _mask_of_batch(op: str, x: _Operands, mask: Layout, batch: Shape) -> Layout:
    """The mask as (*batch, heads, queries, keys).

    Lengths that only the index operands know are checked when the call runs. Until then the mask
    keeps its own sizes on those axes.
    """
    queries, keys = (1, 1, *mask.shape)[-2:]
    if x.cu_seqlens_q is None:
        queries = x.q.shape[-2]
    if not x.present("cu_seqlens_q", *_KEY_AXES):
        keys = x.k.shape[-2]
    elif not x.present("kv_len", "cu_seqlens_k"):
        keys = max(keys, x.k.shape[-2])
    return mask.broadcast_to(f"{op}'s mask", (*batch, _with_heads(x.q).shape[-3], queries, keys))


def _broadcast(op: str, x: _Operands) -> _Operands:
    """The operands in the exact shapes that the instruction takes."""
    batch = _batch_shape(op, x)
    q, k, v = map(_with_heads, (x.q, x.k, x.v))
    if x.cu_seqlens_q is None:
        q = q.broadcast_to(op, batch + q.shape[-3:])
    if not x.present(*_KEY_AXES):
        k, v = (each.broadcast_to(op, batch + each.shape[-3:]) for each in (k, v))
    mask = None if x.mask is None else _mask_of_batch(op, x, x.mask, batch)
    kv_len = None if x.kv_len is None else _lengths_of_batch(op, x.kv_len, batch)
    return x._replace(q=q, k=k, v=v, mask=mask, kv_len=kv_len)


@variadic_rule
def _plan(
    op: str,
    out: Layout | None,
    inputs: tuple[Layout, ...],
    given: int,
    left: int,
    right: int,
    scale: float | None,
    softcap: float,
) -> Plan:
    x = _Operands.of(inputs, given)
    if min(x.q.ndim, x.k.ndim, x.v.ndim) < 2:
        raise _mismatch(op, x, "operands must be (..., heads, length, dim)")
    dtype = _result_dtype(op, x)
    exact = _broadcast(op, x)
    rank = max(x.q.ndim, x.k.ndim, x.v.ndim) if x.cu_seqlens_q is None else x.q.ndim
    result = result_layout(op, out, (*exact.q.shape[:-1], x.v.shape[-1])[-rank:], dtype)

    if scale is None:
        scale = 1 / math.sqrt(x.q.shape[-1] or 1)
    attributes = real_word(scale), real_word(softcap), left, right, given
    operands = [each for each in exact if each is not None]
    plan = single(lib.NDV_OP_ATTENTION, result, operands, attributes, seen_as=_with_heads(result))
    if (status := lib.ndv_check(plan.program)) == lib.NDV_ERROR_SHAPE:
        raise _mismatch(op, x, last_error())
    check(status, op)
    return plan
