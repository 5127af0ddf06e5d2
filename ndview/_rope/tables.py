"""RoPE from tables of sines and cosines, in place, and the builders of those tables."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._core.handle import Array, Tensor
from .._core.layout import Layout, Shape, ShapeLike, as_int, as_ints
from .._core.program import Plan, rule
from .._dispatch.conversion import as_operand
from .._dispatch.execute import execute
from .._dtypes import (
    FLOATS,
    DTypeLike,
    arithmetic_dtype,
    as_dtype,
    float32,
    float64,
    int32,
    require_dtype,
)
from .._errors import DTypeError, RangeError, ShapeError
from .._native.float_mode import in_default_float_mode
from .._ops import elementwise
from .._ops.gather import take
from .._view.creation import arange, asarray
from .._view.views import SharedView
from .frequencies import geometric_frequencies, positive_number
from .rules import count_pairs, plan_rotation, require_pairing, resolve_sections


def rope_nd(
    x: Tensor,
    pos: Tensor,
    sin: Tensor,
    cos: Tensor,
    grid: ShapeLike | None = None,
    rope_section: ShapeLike | None = None,
) -> Any:
    """Turns the adjacent pairs of x, (heads, tokens, head_dim), in place, and returns x.

    `pos` is (tokens, axes). Pair i of section s reads `sin[pos[token, s], i]`.

    >>> x = nd.ones((1, 6, 8))
    >>> nd.rope_nd(x, nd.pos_nd((2, 3)), *nd.sin_cos_nd(x.shape, (2, 3))) is x
    True
    """
    return _rotate("rope_nd", "adjacent", x, pos, sin, cos, grid, rope_section)


def rope_m(
    x: Tensor,
    pos: Tensor,
    sin: Tensor,
    cos: Tensor,
    grid: ShapeLike | None = None,
    rope_section: ShapeLike | None = None,
) -> Any:
    """As `rope_nd`, but channel j pairs with channel j + head_dim / 2.

    >>> x = nd.ones((1, 6, 8))
    >>> nd.rope_m(x, nd.pos_nd((2, 3)), *nd.sin_cos_nd(x.shape, (2, 3))) is x
    True
    """
    return _rotate("rope_m", "half", x, pos, sin, cos, grid, rope_section)


def _rotate(
    op: str,
    pairing: str,
    x: Tensor,
    pos: Tensor,
    sin: Tensor,
    cos: Tensor,
    grid: ShapeLike | None,
    sections: ShapeLike | None,
) -> Any:
    grid = None if grid is None else _as_grid(op, grid)
    sections = None if sections is None else as_ints(op, sections, "rope_section")
    return execute(op, _plan, (x, pos, sin, cos), (pairing, grid, sections), x)


@rule
def _plan(
    op: str,
    out: Layout,
    x: Layout,
    pos: Layout,
    sin: Layout,
    cos: Layout,
    pairing: str,
    grid: Shape | None,
    sections: Shape | None,
) -> Plan:
    if x.ndim < 2:
        raise ShapeError(f"{op}: x must be (heads, tokens, head_dim), not {x.shape}")
    if pos.ndim not in (1, 2):
        raise ShapeError(f"{op}: pos must be (tokens, axes), not {pos.shape}")
    pos = pos.with_unit_axis(1) if pos.ndim == 1 else pos
    if grid is not None and (math.prod(grid), len(grid)) != (x.shape[-2], pos.shape[1]):
        raise ShapeError(
            f"{op}: grid {grid} does not describe {x.shape[-2]} tokens with {pos.shape[1]} axes"
        )
    sections = resolve_sections(op, sections, count_pairs(op, x.shape[-1]), pos.shape[1])
    if sin.shape != cos.shape or sin.ndim != 2 or sin.shape[1] < max(sections):
        raise ShapeError(
            f"{op}: sin and cos must both be (positions, {max(sections)}), not {sin.shape} and "
            f"{cos.shape}"
        )
    require_dtype(op, x.dtype, FLOATS)
    if not sin.dtype == cos.dtype == arithmetic_dtype(x.dtype):
        raise DTypeError(
            f"{op}: {x.dtype} data takes {arithmetic_dtype(x.dtype)} tables, not {sin.dtype} and "
            f"{cos.dtype}"
        )
    return plan_rotation(op, out, x, pos, [sin, cos], pairing, enumerate(sections))


def _as_grid(op: str, grid: ShapeLike) -> Shape:
    extents = as_ints(op, grid, "a grid")
    if not extents or min(extents) < 0:
        raise ShapeError(f"{op}: a grid has one or more sizes, none negative, not {extents}")
    return extents


def _frozen_positions(op: str, coordinates: Array, dtype: DTypeLike) -> SharedView:
    dtype = as_dtype(dtype)
    if dtype.kind not in "iu":
        raise DTypeError(f"{op}: positions are integers, not {dtype}")
    if coordinates.max(initial=0) > np.iinfo(dtype).max:
        raise RangeError(f"{op}: position {coordinates.max()} does not fit {dtype}")
    return asarray(coordinates).astype(dtype).freeze()


def pos_nd(grid: ShapeLike, dtype: DTypeLike = int32) -> SharedView:
    """The coordinates of a grid's cells in row-major order, as (cells, axes).

    >>> nd.pos_nd((2, 2)).tolist()
    [[0, 0], [0, 1], [1, 0], [1, 1]]
    """
    extents = _as_grid("pos_nd", grid)
    by_axis = np.indices(extents).reshape(len(extents), math.prod(extents))
    return _frozen_positions("pos_nd", by_axis.T, dtype)


def pos_2d_qwen2vl_vit(size: ShapeLike, patch: int, dtype: DTypeLike = int32) -> SharedView:
    """The (row, column) of each patch of an image of (height, width) pixels, in 2 x 2 blocks.

    >>> nd.pos_2d_qwen2vl_vit((28, 56), 14).tolist()[:6]
    [[0, 0], [0, 1], [1, 0], [1, 1], [0, 2], [0, 3]]
    """
    op = "pos_2d_qwen2vl_vit"
    pixels, patch = _as_grid(op, size), as_int(op, patch, "patch")
    if len(pixels) != 2 or patch < 1 or any(side % (2 * patch) for side in pixels):
        raise ShapeError(
            f"{op}: {pixels} is not a height and width in whole 2 x 2 blocks of {patch}-pixel "
            "patches"
        )
    rows, cols = (side // patch for side in pixels)
    # Split each axis into (block, place in the block), then visit block after block.
    blocks = np.indices((rows, cols)).reshape(2, rows // 2, 2, cols // 2, 2)
    return _frozen_positions(op, blocks.transpose(1, 3, 2, 4, 0).reshape(rows * cols, 2), dtype)


@in_default_float_mode
def sin_cos_nd(
    shape: ShapeLike,
    grid: ShapeLike,
    rope_section: ShapeLike | None = None,
    theta: float = 10000.0,
    dtype: DTypeLike = float32,
) -> tuple[SharedView, SharedView]:
    """The tables for data of `shape` and `dtype`, each (max(grid), largest section).

    Column i has the frequency theta ** (-i / largest section). Half types get float32 tables.

    >>> sin, cos = nd.sin_cos_nd((16, 6, 8), (2, 3))
    >>> sin.shape
    (3, 2)
    """
    op = "sin_cos_nd"
    dims, extents, dtype = as_ints(op, shape), _as_grid(op, grid), as_dtype(dtype)
    require_dtype(op, dtype, FLOATS)
    if len(dims) < 2 or dims[-2] != math.prod(extents):
        raise ShapeError(
            f"{op}: grid {extents} does not describe the tokens of (heads, tokens, head_dim) = "
            f"{dims}"
        )
    widest = max(resolve_sections(op, rope_section, count_pairs(op, dims[-1]), len(extents)))
    theta = positive_number(op, "theta", theta)
    frequencies = asarray(geometric_frequencies(theta, widest, widest), float64)
    angles = arange(max(extents), dtype=float64)[:, None] * frequencies
    sin, cos = (
        f(angles).astype(arithmetic_dtype(dtype)).freeze()
        for f in (elementwise.sin, elementwise.cos)
    )
    return sin, cos


def rope_permute(weight: Tensor, heads: int, *, to: str) -> Any:
    """The rows of a query or key projection, or of its bias, reordered for the pairing `to`.

    >>> nd.rope_permute(nd.arange(8), 2, to="half").tolist()
    [0, 2, 1, 3, 4, 6, 5, 7]
    """
    op = "rope_permute"
    require_pairing(op, "to", to)
    weight, heads = as_operand(weight), as_int(op, heads, "heads")
    if not weight.ndim or heads < 1 or weight.shape[0] % heads:
        raise ShapeError(f"{op}: the rows of shape {weight.shape} do not make {heads} heads")
    pairs = count_pairs(op, weight.shape[0] // heads)
    # Adjacent pairs are a (pairs, 2) grid of rows and half pairs a (2, pairs) one, so transposing
    # the grid of row numbers converts either to the other.
    rows = arange(weight.shape[0]).reshape((heads, pairs, 2) if to == "half" else (heads, 2, pairs))
    # Frozen indices have no say in whether the result is a view or an array, so `weight` decides.
    return take(weight, rows.mT.reshape(-1).freeze(), 0)
