"""The checks and the instruction that `Rope` shares with the functions that read tables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .._core.layout import Layout, Shape, ShapeLike, as_ints
from .._core.program import Plan, result_layout, single
from .._dtypes import FLOATS, require_dtype
from .._errors import ArgumentError, DTypeError, ShapeError
from .._native import lib
from .._ops.reals import real_word

_PAIRINGS = {"adjacent": lib.NDV_PAIRS_ADJACENT, "half": lib.NDV_PAIRS_HALF}


def require_pairing(op: str, name: str, pairing: object) -> None:
    if not isinstance(pairing, str) or pairing not in _PAIRINGS:
        raise ArgumentError(f"{op}: {name} is 'adjacent' or 'half', not {pairing!r}")


def count_pairs(op: str, channels: int, name: str = "the head size") -> int:
    if channels < 2 or channels % 2:
        raise ShapeError(f"{op}: {name} must be even and positive, not {channels}")
    return channels // 2


def resolve_sections(op: str, sections: ShapeLike | None, pairs: int, axes: int) -> Shape:
    """How many pairs follow each axis. By default 12 pairs over 3 axes are (4, 4, 4)."""
    if sections is None:
        if axes < 1 or pairs % axes:
            raise ShapeError(
                f"{op}: {pairs} pairs do not split evenly over {axes} axes; give sections"
            )
        return (pairs // axes,) * axes
    sizes = as_ints(op, sections, "sections")
    if len(sizes) != axes:
        raise ShapeError(f"{op}: sections {sizes} do not match {axes} axes of positions")
    if sum(sizes) != pairs or min(sizes, default=0) < 0:
        raise ShapeError(f"{op}: sections {sizes} count pairs, so they must sum to {pairs}")
    return sizes


def plan_rotation(
    op: str,
    out: Layout | None,
    x: Layout,
    pos: Layout,
    angles: Sequence[Layout],
    pairing: str,
    runs: Iterable[tuple[int, int]],
    scale: float = 1.0,
    limit: int = 0,
) -> Plan:
    """Plans the rotation of x, which is (..., heads, tokens, head_dim).

    `pos` is (tokens, axes) or (batch, tokens, axes). `angles` is the frequencies alone, or the sine
    and cosine tables. `runs` says which axis each pair follows: [(0, 16), (1, 24)] turns the first
    16 pairs by axis 0 and the next 24 by axis 1. If `limit` is set, positions must be below it.
    """
    require_dtype(op, x.dtype, FLOATS)
    if pos.dtype.kind not in "iu":
        raise DTypeError(f"{op}: positions must be integers, not {pos.dtype}")
    if pos.shape[-2] != x.shape[-2]:
        raise ShapeError(
            f"{op}: there are {pos.shape[-2]} positions for the {x.shape[-2]} tokens of shape "
            f"{x.shape}, which is read as (..., heads, tokens, head_dim)"
        )
    if pos.ndim == 3:
        if x.ndim < 4 or pos.shape[0] not in (1, x.shape[-4]):
            raise ShapeError(
                f"{op}: a batch of {pos.shape[0]} positions needs x of shape (batch, heads, "
                f"tokens, head_dim), not {x.shape}"
            )
        pos = pos.with_unit_axis(1)
    inputs = [x, pos.broadcast_to(op, x.shape[:-1] + pos.shape[-1:]), *angles]
    attributes = [_PAIRINGS[pairing], real_word(scale), limit]
    attributes += [word for axis, pairs in runs if pairs for word in (axis, pairs)]
    return single(lib.NDV_OP_ROPE, result_layout(op, out, x.shape, x.dtype), inputs, attributes)
