"""Moves the bytes of weights between layouts and formats.

It works on the host, a few megabytes of rows at a time, and lets go of a mapped source's pages as
it passes them. So a model is never held twice. The layout of panels is the same on a GPU, which
gets them by a plain copy.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from .._core.formats import PANEL_ROWS, Format
from .._core.handle import new_handle, running_eagerly
from .._core.layout import Shape, contiguous
from .._core.weight import WeightHandle, is_in_panels
from .._dtypes import float32
from .._ops import weights
from .views import LocalView, View

BYTE = np.dtype(np.uint8)
_CHUNK_BYTES = 4 << 20


def _new_bytes(*shape: int) -> LocalView:
    return new_handle(LocalView, contiguous(shape, BYTE))


def _chunks_of_rows(rows: int, row_bytes: int) -> Iterator[range]:
    """Ranges of whole panels that cover the rows."""
    step = max(_CHUNK_BYTES // max(row_bytes * PANEL_ROWS, 1), 1) * PANEL_ROWS
    return (range(top, min(top + step, rows)) for top in range(0, rows if row_bytes else 0, step))


def standard_chunks(op: str, weight: WeightHandle) -> Iterator[View]:
    """A weight's standard bytes on the host, as views of (some rows, bytes in a row)."""
    data = weight._data
    assert isinstance(data, View)
    for rows in _chunks_of_rows(weight._rows, data.shape[1]):
        if is_in_panels(data):
            panels = data[rows.start // PANEL_ROWS : -(-rows.stop // PANEL_ROWS)].to("cpu")
            chunk = _new_bytes(len(rows), data.shape[1])
            weights.copy_rows(op, weight._format, chunk, 0, panels, range(len(rows)))
            yield chunk
        else:
            yield (part := data[rows.start : rows.stop]).to("cpu")
            part._release_pages()


def some_rows(op: str, weight: WeightHandle, rows: range) -> View:
    """Their bytes, which are copied only if they share a panel with other rows."""
    data = weight._data
    assert isinstance(data, View)
    if not is_in_panels(data):
        return data[rows.start : rows.stop]
    first, skipped = divmod(rows.start, PANEL_ROWS)
    panels = data[first : -(-rows.stop // PANEL_ROWS)]
    if skipped == rows.stop % PANEL_ROWS == 0:
        return panels
    with running_eagerly():
        copy, own = _new_bytes(len(rows), data.shape[1]), range(skipped, skipped + len(rows))
        weights.copy_rows(op, weight._format, copy, 0, panels.to("cpu"), own)
        return copy.freeze().to(data.device)


def _encoded(op: str, values: View, format: Format) -> View:
    """The standard bytes of a matrix of floats."""
    shape = len(values), format.row_bytes(op, values.shape)
    if format.dtype is None:
        blocks = _new_bytes(*shape)
        weights.quantise(op, values, format, blocks)
        return blocks
    dense = values.contiguous() if values.dtype == format.dtype else values.astype(format.dtype)
    return dense._with_layout(contiguous(shape, BYTE))


def _chunks_in_format(op: str, source: View | WeightHandle, format: Format) -> Iterator[View]:
    if isinstance(source, View) and source.ndim > 2:
        for matrix in source:
            yield from _chunks_in_format(op, matrix, format)
    elif isinstance(source, View):
        for rows in _chunks_of_rows(len(source), source.shape[1] * source.dtype.itemsize):
            part = source[rows.start : rows.stop]
            yield _encoded(op, part.to("cpu"), format)
            part._release_pages()
    elif source._format == format:
        yield from standard_chunks(op, source)
    else:
        for chunk in standard_chunks(op, source):
            part_shape = len(chunk), source._shape[-1]
            values = weights.unpack(op, source._of(chunk, part_shape, source._format), float32)
            yield _encoded(op, values, format)


def into_panels(
    op: str, sources: Sequence[View | WeightHandle], shape: Shape, format: Format
) -> LocalView:
    """The rows of all the matrices in `sources`, which together have `shape`, on the host."""
    rows = math.prod(shape[:-1])
    panels = _new_bytes(-(-rows // PANEL_ROWS), format.row_bytes(op, shape), PANEL_ROWS)
    panels[rows // PANEL_ROWS :].fill(0)
    top = 0
    for source in sources:
        for chunk in _chunks_in_format(op, source, format):
            weights.copy_rows(op, format, panels, top, chunk, range(len(chunk)))
            top += len(chunk)
    return panels
