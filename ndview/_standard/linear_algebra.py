"""The functions of `ndview.linalg` that run our own kernels: products and norms."""

from __future__ import annotations

import math
import string
from typing import Any

from .._core.handle import Tensor
from .._core.layout import Axes, as_axes, as_int, resolve_axes
from .._dtypes import FLOATS, HALVES, DTypeLike, float32, float64
from .._errors import ArgumentError, ShapeError
from .._ops import axes, elementwise, reduce
from .._ops.concat import stack
from .._ops.einsum import einsum
from .._ops.reals import as_real
from .._typing import of_one
from .._view.creation import eye
from . import matrices
from .composing import compose
from .factorisations import inv, svdvals

_LONGEST_PRODUCT = 1 << 16  # a product adds in order, so a longer one loses digits that `sum` keeps


@of_one
def diagonal(x: Tensor, *, offset: int = 0) -> Any:
    """`ndview.diagonal` of the last two axes.

    >>> nd.linalg.diagonal(nd.ones((5, 2, 3))).shape
    (5, 2)
    """
    return matrices.diagonal(x, offset, -2, -1)


@of_one
def trace(x: Tensor, *, offset: int = 0, dtype: DTypeLike = None) -> Any:
    """`ndview.trace` of the last two axes.

    >>> nd.linalg.trace(nd.ones((3, 2, 2))).tolist()
    [2.0, 2.0, 2.0]
    """
    return matrices.trace(x, offset, -2, -1, dtype=dtype)


def cross(a: Tensor, b: Tensor, /, *, axis: int = -1) -> Any:
    """The cross products of the vectors of 3 along an axis. The other axes broadcast.

    >>> nd.linalg.cross(nd.asarray([1, 0, 0]), nd.asarray([0, 1, 0])).tolist()
    [0, 0, 1]
    """

    def body(a: Any, b: Any) -> Any:
        u, v = axes.unstack(a, axis), axes.unstack(b, axis)
        if len(u) != 3 or len(v) != 3:
            raise ShapeError(f"cross: axis {axis} of {a.shape} and {b.shape} must have size 3")
        return stack([u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2] for i in range(3)], axis)

    return compose("cross", body, a, b)


@of_one
def matrix_power(x: Tensor, n: int) -> Any:
    """A square matrix times itself n times. A negative n takes its inverse first.

    >>> nd.linalg.matrix_power(nd.asarray([[1, 1], [1, 0]]), 10).tolist()
    [[89, 55], [55, 34]]
    """
    n = as_int("matrix_power", n, "n")

    def body(x: Any) -> Any:
        if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
            raise ShapeError(f"matrix_power: takes square matrices, not shape {x.shape}")
        if not n:
            return eye(x.shape[-1], dtype=x.dtype, device=x.device).broadcast_to(x.shape).copy()
        power = base = inv(x) if n < 0 else x
        for bit in f"{abs(n):b}"[1:]:
            power = power @ power @ base if bit == "1" else power @ power
        return x.copy() if power is x else power

    return compose("matrix_power", body, x)


@of_one
def vector_norm(x: Tensor, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Any:
    """`sum(abs(x) ** ord) ** (1 / ord)` over some axes, or over all. Integers give float64.

    An `ord` of 0 counts the nonzero elements, and an infinite one gives the extreme size.

    >>> nd.linalg.vector_norm(nd.asarray([[3.0, 4.0], [0.0, 2.0]]), axis=1).tolist()
    [5.0, 2.0]
    """
    op = "vector_norm"
    order = ord if ord in (math.inf, -math.inf) else as_real(op, "ord", ord)

    def body(x: Any) -> Any:
        given = as_axes(op, axis)
        along = tuple(range(x.ndim)) if given is None else resolve_axes(op, given, x.shape)
        dtype = x.dtype if x.dtype in FLOATS else float64
        wide = float32 if dtype in HALVES else dtype
        norms = _norms(x if x.dtype == wide else x.astype(wide), along, order)
        norms = axes.expand_dims(norms, along) if keepdims else norms
        return norms if norms.dtype == dtype else norms.astype(dtype)

    return compose(op, body, x)


def _norms(x: Any, along: tuple[int, ...], order: float) -> Any:
    if order == 2 and math.prod(x.shape[axis] for axis in along) <= _LONGEST_PRODUCT:
        # As a product, which needs no tensor of the squares.
        labels = string.ascii_letters[: x.ndim]
        kept = "".join(label for at, label in enumerate(labels) if at not in along)
        return elementwise.sqrt(einsum(f"{labels},{labels}->{kept}", x, x))
    if order == 0:
        return reduce.count_nonzero(x, along)
    sizes = abs(x)
    if order == -math.inf or (order == math.inf and x.size):
        return sizes.max(along) if order > 0 else sizes.min(along)
    if order in (1, math.inf):  # the greatest of no sizes is 0, as their sum is
        return sizes.sum(along)
    sizes **= order
    return sizes.sum(along) ** (1 / order)


@of_one
def matrix_norm(x: Tensor, *, keepdims: bool = False, ord: float | str = "fro") -> Any:
    """A norm of the last two axes.

    `ord` is "fro"; "nuc", the sum of the singular values; 2, the greatest of them; or 1 or inf, the
    greatest sum of sizes in a column or in a row. Minus one of those numbers takes the least.

    >>> nd.linalg.matrix_norm(nd.asarray([[1.0, -2.0], [3.0, 4.0]]), ord=1).item()
    6.0
    """
    if ord not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise ArgumentError(f"matrix_norm: ord is 'fro', 'nuc', ±1, ±2 or ±inf, not {ord!r:.60}")

    def body(x: Any) -> Any:
        if x.ndim < 2:
            raise ShapeError(f"matrix_norm: needs at least two axes, not shape {x.shape}")
        if isinstance(ord, str):
            norms = vector_norm(x, axis=(-2, -1)) if ord == "fro" else svdvals(x).sum(-1)
        else:
            summed = -2 if abs(ord) == 1 else -1
            sizes = svdvals(x) if abs(ord) == 2 else vector_norm(x, axis=summed, ord=1)
            norms = vector_norm(sizes, axis=-1, ord=math.copysign(math.inf, ord))
        return norms[..., None, None] if keepdims else norms

    return compose("matrix_norm", body, x)
