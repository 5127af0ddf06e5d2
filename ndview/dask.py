"""ndview's ops over Dask arrays. Importing this also teaches Dask to use SharedViews as chunks."""

from __future__ import annotations

import functools
import itertools
import math
import uuid
from collections.abc import Callable
from typing import Any

import ndview as nd

from ._core.handle import Tensor
from ._core.layout import Shape, as_int, resolve_axis
from ._dispatch.conversion import as_operand
from ._dtypes import HALVES, DType, as_dtype, numpy_dtype
from ._errors import DTypeError, ShapeError

try:
    import dask.array as da
    from dask.array.core import normalize_chunks, slices_from_chunks
    from dask.array.dispatch import concatenate_lookup
    from dask.array.utils import meta_from_array
    from dask.sizeof import sizeof
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"ndview.dask needs {error.name}: pip install 'dask[array,distributed]'", name=error.name
    ) from error

__all__ = ["from_view", "matmul", "rope", "softmax"]


da.register_chunk_type(nd.SharedView)
concatenate_lookup.register(nd.SharedView, nd.concat)
sizeof.register(nd.View, lambda view: view.nbytes)


def from_view(view: Tensor, chunks: Any = "auto") -> da.Array:
    """A Dask array whose chunks are SharedViews, of the values that `view` has now.

    A frozen view is not read until a task needs its chunk, so it may map a file of any size.

    >>> from_view(nd.arange(5), chunks=2).compute()
    SharedView([0, 1, 2, 3, 4], shape=(5,), dtype=int64)
    """
    frozen = _in_frozen_chunks(view, chunks)
    return frozen.map_blocks(_thaw, meta=meta_from_array(frozen).copy())


def _in_frozen_chunks(x: Tensor, chunks: Any) -> da.Array:
    view = nd.asarray(x)
    view = (view if view.is_frozen else view.copy()).freeze()
    chunks = normalize_chunks(chunks, view.shape, dtype=numpy_dtype(view.dtype))
    name = f"view-{uuid.uuid4().hex}"
    keys = itertools.product([name], *(range(len(sizes)) for sizes in chunks))
    graph = {key: view[part] for key, part in zip(keys, slices_from_chunks(chunks), strict=True)}
    return da.Array(graph, name, chunks, meta=view)


def _thaw(chunk: nd.SharedView) -> nd.SharedView:
    """A copy that is not frozen, so that ops on it give SharedViews.

    `frozen + ndarray` would give a LocalView, which no other thread could use.
    """
    return chunk.copy()


def _as_chunked(op: str, x: Any) -> da.Array:
    """x as a Dask array whose chunks have known sizes. Chunks of size 0 are merged away."""
    if not isinstance(x, da.Array):
        x = as_operand(x)
        return _in_frozen_chunks(x, -1) if isinstance(x, nd.View) else da.from_array(x, -1)
    if any(map(math.isnan, x.shape)):
        raise ShapeError(f"{op}: shape {x.shape} is unknown; call .compute_chunk_sizes() first")
    return x.rechunk(tuple(tuple(filter(None, sizes)) or (0,) for sizes in x.chunks))


def _stand_in(x: da.Array, shape: Shape) -> Any:
    """Zeros of `shape`, with the dtype and the kind of x's chunks, that take no memory.

    Running an op on them raises any error now, before a task starts. Its result also tells Dask the
    type of the real results.
    """
    meta = meta_from_array(x)
    zeros = nd.zeros((), meta.dtype).broadcast_to(shape)
    if not isinstance(meta, nd.View):
        return zeros.numpy()
    return zeros.freeze() if meta.is_frozen else zeros.share()


def _cast(chunk: Any, dtype: DType) -> Any:
    if chunk.dtype == dtype:
        return chunk
    cast = nd.asarray(chunk, dtype)
    return cast.share() if isinstance(chunk, nd.View) else cast.numpy()


def _widened(chunk: Any) -> Any:
    """Partial results stay in float32, so that a half type is rounded once."""
    return _cast(chunk, nd.float32) if as_dtype(chunk.dtype) in HALVES else chunk


def _fold(op: Callable[[Any, Any], Any], parts: Any, axis: Any, keepdims: bool) -> Any:
    return functools.reduce(op, parts) if isinstance(parts, list) else parts


def _across_chunks(op: Callable[[Any, Any], Any], x: da.Array, axis: int) -> da.Array:
    """Reduces with `op` along an axis on which every chunk has size 1.

    The tree of partial results depends only on the chunks, so the bits do not vary between runs.
    """
    fold = functools.partial(_fold, op)
    return da.reduction(x, fold, fold, axis, keepdims=True, dtype=x.dtype, concatenate=False)


def matmul(a: Any, b: Any, *, trans_a: bool = False, trans_b: bool = False) -> da.Array:
    """`ndview.matmul` of Dask arrays, views or ndarrays, however they are chunked.

    >>> matmul(da.ones((2, 6), chunks=2), da.ones(6, chunks=3)).compute().tolist()
    [6.0, 6.0]
    """
    a, b = _as_chunked("matmul", a), _as_chunked("matmul", b)
    nd.matmul_shape(a.shape, b.shape, trans_a=trans_a, trans_b=trans_b)
    example = nd.matmul(_stand_in(a, (1,)), _stand_in(b, (1,)))
    batch = [f"batch{axis}" for axis in range(max(a.ndim, b.ndim) - 2)]

    def name_axes(x: da.Array, matrix: str, transposed: bool) -> list[str]:
        """Einsum's letters for x: "ik" for a and "kj" for b, after the batch axes that x has."""
        if x.ndim == 1:
            return ["k"]
        return [*batch[len(batch) + 2 - x.ndim :], *(matrix[::-1] if transposed else matrix)]

    a_axes, b_axes = name_axes(a, "ik", trans_a), name_axes(b, "kj", trans_b)
    split = max(a.numblocks[a_axes.index("k")], b.numblocks[b_axes.index("k")]) > 1
    # Each chunk along k gives a partial product. They are stacked on a new first axis, and summed.
    products = da.blockwise(
        functools.partial(_product, widen=split, trans_a=trans_a, trans_b=trans_b),
        ["k", *batch, *(axis for axis in "ij" if axis in a_axes + b_axes)],
        *(a, a_axes, b, b_axes),
        adjust_chunks={"k": 1},
        meta=(_widened(example) if split else example)[None],
    )
    if split:
        total = _across_chunks(nd.add, products, 0)
        products = total.map_blocks(_cast, example.dtype, meta=example[None])
    return products[0]


def _product(a: Any, b: Any, widen: bool, **transposes: bool) -> Any:
    return nd.matmul(_widened(a) if widen else a, b, **transposes)[None]


def softmax(x: Any, axis: int = -1) -> da.Array:
    """`ndview.softmax` of a Dask array. The axis may be split, and need not fit in memory.

    >>> softmax(da.zeros(4, chunks=3)).compute().tolist()
    [0.25, 0.25, 0.25, 0.25]
    """
    x = _as_chunked("softmax", x)
    axis = resolve_axis("softmax", as_int("softmax", axis), x.shape)
    example = nd.softmax(_stand_in(x, (1,) * x.ndim))
    if x.numblocks[axis] == 1:
        return x.map_blocks(nd.softmax, axis, meta=example)

    def reduced(in_chunk: Any, across: Any, *others: da.Array) -> da.Array:
        chunks = (*x.chunks[:axis], (1,) * x.numblocks[axis], *x.chunks[axis + 1 :])
        parts = x.map_blocks(in_chunk, *others, axis, chunks=chunks, meta=_widened(example))
        return _across_chunks(across, parts, axis)

    peak = reduced(_peak, nd.maximum)
    total = reduced(_total, nd.add, peak)
    return x.map_blocks(_normalise, peak, total, chunks=x.chunks, meta=example)


@nd.fuse
def _weights(x: Any, peak: Any) -> Any:
    return nd.exp(x.astype(peak.dtype) - peak)


@nd.fuse
def _normalise(x: Any, peak: Any, total: Any) -> Any:
    return (_weights(x, peak) / total).astype(x.dtype)


def _peak(chunk: Any, axis: int) -> Any:
    return _widened(nd.max(chunk, axis, keepdims=True))


def _total(chunk: Any, peak: Any, axis: int) -> Any:
    return nd.sum(_weights(chunk, peak), axis, keepdims=True)


def rope(rope: nd.Rope, x: Any, pos: Any) -> da.Array:
    """`rope(x, pos)` for a Dask array x. Each chunk meets the positions of its own tokens.

    >>> x = da.ones((1, 2, 2), chunks=1)
    >>> rope(nd.Rope(2, pairing="half"), x, [0, 1]).compute().round(2).tolist()
    [[[1.0, 1.0], [-0.3, 1.38]]]
    """
    if not isinstance(rope, nd.Rope):
        raise DTypeError(f"rope: takes a Rope first, not {type(rope).__name__}")
    x, pos = _as_chunked("rope", x), _as_chunked("rope", pos)
    # With no heads there are no elements, so the example checks the shapes and computes nothing.
    no_heads = (*x.shape[:-3], 0, *x.shape[-2:]) if x.ndim > 1 else x.shape
    example = rope(_stand_in(x, no_heads), _stand_in(pos, pos.shape))

    x = x.rechunk({-1: -1})  # a head must be whole, since a pair's channels may lie far apart
    # pos is cut as x is. Its axes are batch, tokens and perhaps coordinates, and `beside` has the
    # axis of x, from (batch, heads, tokens, channels), that goes with each.
    beside = ([-4, -2] if rope._coordinates is None else [-4, -2, -1])[-pos.ndim :]
    pos = pos.rechunk(
        tuple(
            x.chunks[axis] if x.shape[axis] == extent else -1
            for axis, extent in zip(beside, pos.shape, strict=True)
        )
    )
    axes = range(-x.ndim, 0)
    return da.blockwise(rope, axes, x, axes, pos, beside, align_arrays=False, meta=example)
