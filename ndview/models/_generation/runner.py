"""Runs the decoder for one step, as compiled programs of a few fixed sizes."""

from __future__ import annotations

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
from .leases import pages_for
from .pages import PageTable
from .sampling import Floats
from .sliding import SlidingPages
from .states import States
from .stores import Store


class Runner:
    """Owns the cache and its books. Only the thread that made it may use it."""

    def __init__(self, decoder: Decoder, plan: CachePlan, context: int) -> None:
        self.decoder, self._context = decoder, context
        self._programs: dict[tuple[object, ...], Callable[..., Any]] = {}
        self.costs = StepCosts()
        self._stores = [Store(pool, decoder.device) for pool in plan[:3]]
        self._use_stores()
        full, sliding, states = (store.pool(self._use_stores) for store in self._stores)
        self.table = PageTable(
            full,
            SlidingPages(sliding, plan.window) if plan.sliding.shapes else None,
            States(states) if plan.states.shapes else None,
        )

    def run(self, chunks: Sequence[Chunk]) -> Floats:
        """Adds the chunks to the cache, and gives the rows of logits that they ask for."""
        count = 0
        rows: list[int] = []
        for chunk in chunks:
            self.table.prepare(chunk.lease, chunk.start, chunk.end)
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
            wanted = [chunk.of_outputs() for chunk in chunks if chunk.outputs]
            batch = pack_batch(wanted, len(padded), self._table_width)
            logits = self._compiled(self._finish, size, len(padded))(x, inner, padded, batch)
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
        return unpack_batch(packed.to(self.decoder.device), size, self._table_width, self._layers)

    def _start(self, packed: nd.View, size: int) -> tuple[nd.View, nd.View]:
        return self.decoder.network.start(self._unpack(packed, size))

    def _finish(self, x: nd.View, inner: nd.View, rows: nd.View, packed: nd.View) -> nd.View:
        hidden = self.decoder.network.finish(x[rows], inner[rows], self._unpack(packed, len(rows)))
        return self.decoder.head(hidden).to("cpu")

    def _whole(self, packed: nd.View, size: int) -> nd.View:
        return self.decoder.head(self.decoder.network(self._unpack(packed, size))).to("cpu")

    def _use_stores(self) -> None:
        self._layers = {key: x for store in self._stores for key, x in store.layers().items()}
        self._table_width = min(pages_for(self._context), len(self._stores[0]))
        self._programs.clear()  # they refer to the old memory
        self.costs.traced.clear()
