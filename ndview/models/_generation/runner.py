"""Runs the decoder for one step, as compiled programs of a few fixed sizes."""

from __future__ import annotations

import math
import resource
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import ndview as nd

from .._blocks.batch import Batch
from .cache import CachePlan
from .chunks import Chunk, pack_batch, unpack_batch
from .costs import StepCosts, rounded_up
from .decoder import Decoder
from .pages import PageTable, pages_for
from .sampling import Floats

# The cache's first allocation, which doubles when it must. The host commits memory only as it is
# written, so a large one costs nothing there, and saves tracing again.
_FIRST_HOST_BYTES = 1 << 30
_FIRST_GPU_BYTES = 1 << 26


class Runner:
    """Owns the cache and its books. Only the thread that made it may use it."""

    def __init__(self, decoder: Decoder, plan: CachePlan, context: int) -> None:
        self.decoder, self._plan, self._context = decoder, plan, context
        self._first_pages = _first_bytes(decoder.device) // plan.page_bytes
        self._programs: dict[tuple[object, ...], Callable[..., Any]] = {}
        self.costs = StepCosts()
        self._use(self._allocate(0))
        self.table = PageTable(plan.limit, plan.keep, self._reserve)

    def run(self, chunks: Sequence[Chunk]) -> Floats:
        """Adds the chunks to the cache, and gives the rows of logits that they ask for."""
        count = 0
        rows: list[int] = []
        for chunk in chunks:
            count += len(chunk.tokens)
            rows += range(count - chunk.outputs, count)
        size = rounded_up(count)
        batch = pack_batch(chunks, size, self._table_width)
        if len(rows) == count:  # as when every sequence is writing its reply
            programs, start = len(self._programs), time.perf_counter()
            logits = self._compiled(self._whole, size)(batch, size)
            record = (
                self.costs.record if len(self._programs) == programs else self.costs.record_trace
            )
            record(size, time.perf_counter() - start)
        else:
            # In two calls, so that the layers are traced for each size, and not each pair of sizes.
            x, inner = self._compiled(self._start, size)(batch, size)
            if not rows:
                return np.empty((0, self.decoder.vocabulary), np.float32)
            padded = np.array(rows + [0] * (rounded_up(len(rows)) - len(rows)), np.int32)
            logits = self._compiled(self._finish, size, len(padded))(x, inner, padded)
        result: Floats = logits.numpy()[: len(rows)]
        return result

    def close(self) -> None:
        """These refer back to it, so the memory would wait for the garbage collector."""
        self._programs.clear()
        del self.table

    def _compiled(self, method: Callable[..., Any], *sizes: int) -> Callable[..., Any]:
        """One for each size, since a compiled function that is often traced again warns."""
        key = method.__name__, *sizes
        if key not in self._programs:
            self._programs[key] = nd.compile(method)
        return self._programs[key]

    def _unpack(self, packed: nd.View, size: int) -> Batch:
        return unpack_batch(packed.to(self.decoder.device), size, self._layers)

    def _start(self, packed: nd.View, size: int) -> tuple[nd.View, nd.View]:
        return self.decoder.network.start(self._unpack(packed, size))

    def _finish(self, x: nd.View, inner: nd.View, rows: nd.View) -> nd.View:
        return self.decoder.head(self.decoder.network.finish(x[rows], inner[rows])).to("cpu")

    def _whole(self, packed: nd.View, size: int) -> nd.View:
        return self.decoder.head(self.decoder.network(self._unpack(packed, size))).to("cpu")

    def _reserve(self, pages: int) -> None:
        """Makes the cache hold at least that many pages."""
        if pages > (held := len(self._cache) - 1):
            grown = self._allocate(min(max(pages, 2 * held, self._first_pages), self._plan.limit))
            grown[:held] = self._cache[:held]
            self._use(grown)

    def _allocate(self, pages: int) -> nd.View:
        """With a spare page. Pages are the outer axis, so the memory in use is one run."""
        dtype, device = self._plan.dtype, self.decoder.device
        return nd.empty((pages + 1, self._plan.page_bytes // dtype.itemsize), dtype, device=device)

    def _use(self, cache: nd.View) -> None:
        """Each layer has its own columns of every page."""
        self._cache, self._table_width = cache, min(pages_for(self._context), len(cache))
        self._programs.clear()  # they refer to the old one
        self.costs.traced.clear()
        self._layers, end = {}, 0
        for layer, shape in self.decoder.network.page_shapes().items():
            start, end = end, end + math.prod(shape)
            self._layers[layer] = cache[:, start:end].reshape(len(cache), *shape, copy=False)


def _first_bytes(device: str) -> int:
    if device != "cpu":
        return _FIRST_GPU_BYTES
    # Under `ulimit -v` or `-d`, even memory that is never written counts.
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min([_FIRST_HOST_BYTES, *(limit // 32 for limit in limits if limit > 0)])
