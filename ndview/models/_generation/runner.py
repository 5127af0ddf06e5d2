"""Runs the decoder for one step, as compiled programs of a few fixed sizes."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import ndview as nd

from .batch import Chunk, pack_batch, unpack_batch
from .cache import CachePlan
from .decoder import Decoder
from .pages import pages_for
from .sampling import Floats

#: A step is rounded up to one of these numbers of tokens, since each size is traced once.
SIZES = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 160, 192, 224, 256)
MOST_TOKENS = SIZES[-1]

# The cache's first allocation, which doubles when it must. The host commits memory only as it is
# written, so a large one costs nothing there, and saves tracing again.
_FIRST_HOST_BYTES = 1 << 30
_FIRST_GPU_BYTES = 1 << 26


class Runner:
    """Owns the cache. Only the thread that made it may use it."""

    def __init__(self, decoder: Decoder, plan: CachePlan, context: int) -> None:
        self._decoder, self._plan, self._context = decoder, plan, context
        self._table_width = 0  # the most pages that one sequence can have
        first_bytes = _FIRST_HOST_BYTES if decoder.device == "cpu" else _FIRST_GPU_BYTES
        self._first_pages = first_bytes // plan.page_bytes
        self._cache = self._allocate(0)
        self._programs: dict[tuple[object, ...], Callable[..., Any]] = {}

    def reserve(self, pages: int) -> None:
        """Makes the cache hold at least that many pages."""
        if pages > (held := len(self._cache) - 1):
            grown = self._allocate(min(max(pages, 2 * held, self._first_pages), self._plan.limit))
            grown[:held] = self._cache[:held]
            self._cache, self._table_width = grown, min(pages_for(self._context), len(grown))
            self._programs.clear()  # they refer to the old one

    def run(self, chunks: Sequence[Chunk]) -> Floats:
        """Adds the chunks to the cache, and gives the rows of logits that they ask for."""
        count = 0
        rows: list[int] = []
        for chunk in chunks:
            count += len(chunk.tokens)
            rows += range(count - chunk.outputs, count)
        size = _rounded_up(count)
        batch = pack_batch(chunks, size, self._table_width)
        if len(rows) == count:  # as when every sequence is writing its reply
            logits = self._compiled(self._read_and_predict, size)(batch, size)
        else:
            # In two calls, so that the layers are traced for each size, and not each pair of sizes.
            x, attended = self._compiled(self._read, size)(batch, size)
            if not rows:
                return np.empty((0, self._decoder.config.vocabulary), np.float32)
            padded = np.array(rows + [0] * (_rounded_up(len(rows)) - len(rows)), np.int32)
            logits = self._compiled(self._predict, size, len(padded))(x, attended, padded)
        result: Floats = logits.numpy()[: len(rows)]
        return result

    def _compiled(self, method: Callable[..., Any], *sizes: int) -> Callable[..., Any]:
        """One for each size, since a compiled function that is often traced again warns."""
        key = method.__name__, *sizes
        if key not in self._programs:
            self._programs[key] = nd.compile(method)
        return self._programs[key]

    def _read(self, batch: nd.View, size: int) -> tuple[nd.View, nd.View]:
        return self._decoder.read(unpack_batch(batch.to(self._decoder.device), size), self._cache)

    def _predict(self, x: nd.View, attended: nd.View, rows: nd.View) -> nd.View:
        return self._decoder.predict(x[rows], attended[rows]).to("cpu")

    def _read_and_predict(self, batch: nd.View, size: int) -> nd.View:
        return self._decoder.predict(*self._read(batch, size)).to("cpu")

    def close(self) -> None:
        """The programs refer back to this, so the memory would wait for the garbage collector."""
        self._programs.clear()

    def _allocate(self, pages: int) -> nd.View:
        """With a spare page. Pages are the outer axis, so the memory in use is one run."""
        plan = self._plan
        return nd.empty((pages + 1, *plan.page_shape), plan.dtype, device=self._decoder.device)


def _rounded_up(count: int) -> int:
    return SIZES[bisect.bisect_left(SIZES, count)]
