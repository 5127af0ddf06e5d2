"""Runs the decoder for one step, as compiled programs of a few fixed sizes."""

from __future__ import annotations

import bisect
import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import ndview as nd

from .cache import CachePlan
from .decoder import Batch, Decoder
from .pages import PAGE, pages_for
from .sampling import Floats

#: A step is rounded up to one of these numbers of tokens, since each size is traced once.
SIZES = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 160, 192, 224, 256)
MOST_TOKENS = SIZES[-1]
MOST_SEQUENCES = 64

# The cache's first allocation, which doubles when it must. The host commits memory only as it is
# written, so a large one costs nothing there, and saves tracing again.
_FIRST_HOST_BYTES = 1 << 30
_FIRST_GPU_BYTES = 1 << 26

_SPARE_PAGE = -1  # the last, which takes the keys and values of the rows that pad a step


class Chunk(NamedTuple):
    """The next tokens of one sequence."""

    tokens: Sequence[int]
    start: int  # the position of the first
    pages: Sequence[int]  # all of the sequence's
    outputs: int  # how many of the last tokens need logits


class Runner:
    """Owns the cache. Only the thread that made it may use it."""

    def __init__(self, decoder: Decoder, plan: CachePlan, context: int) -> None:
        self._decoder, self._plan = decoder, plan
        self._table_width = min(pages_for(context), plan.limit)
        first_bytes = _FIRST_HOST_BYTES if decoder.device == "cpu" else _FIRST_GPU_BYTES
        self._first_pages = first_bytes // plan.page_bytes
        self._cache = self._allocate(0)
        self._readers = _by_size(functools.partial(_read, decoder, self._cache))
        self._predictors = _by_size(functools.partial(_predict, decoder))

    def reserve(self, pages: int) -> None:
        """Makes the cache hold at least that many pages."""
        if pages > (held := len(self._cache) - 1):
            grown = self._allocate(min(max(pages, 2 * held, self._first_pages), self._plan.limit))
            grown[:held] = self._cache[:held]
            self._cache = grown
            self._readers = _by_size(functools.partial(_read, self._decoder, grown))

    def run(self, chunks: Sequence[Chunk]) -> Floats:
        """Adds the chunks to the cache, and gives the rows of logits that they ask for."""
        batch, rows = self._arrange(chunks)
        x, attended = self._readers[len(batch.tokens)](*batch)
        if not rows:
            return np.empty((0, self._decoder.config.vocabulary), np.float32)
        padded = np.array(rows + [0] * (_rounded_up(len(rows)) - len(rows)), np.int32)
        logits: Floats = self._predictors[len(x), len(padded)](x, attended, padded).numpy()
        return logits[: len(rows)]

    def _allocate(self, pages: int) -> nd.View:
        """Pages are the outer axis, so the memory in use is one run at the start."""
        plan = self._plan
        return nd.empty((pages + 1, *plan.page_shape), plan.dtype, device=self._decoder.device)

    def _arrange(self, chunks: Sequence[Chunk]) -> tuple[Batch, list[int]]:
        """The step's tensors, and the rows that need logits."""
        size = _rounded_up(sum(len(chunk.tokens) for chunk in chunks))
        sequences = min(size, MOST_SEQUENCES)  # those past the last chunk are empty
        block_table = np.zeros((sequences, self._table_width), np.int32)
        placed: list[tuple[int, int, int, int]] = []  # the first four of `Batch`, for each token
        rows: list[int] = []
        ends, lengths = [0], []
        for number, (tokens, start, pages, outputs) in enumerate(chunks):
            placed += [
                (token, position, pages[position // PAGE], position % PAGE)
                for position, token in enumerate(tokens, start)
            ]
            ends.append(len(placed))
            lengths.append(start + len(tokens))
            rows += range(len(placed) - outputs, len(placed))
            block_table[number, : len(pages)] = pages
        placed += [(0, 0, _SPARE_PAGE, 0)] * (size - len(placed))
        empty = sequences - len(chunks)
        cu_seqlens_q = np.array(ends + ends[-1:] * empty, np.int32)
        kv_len = np.array(lengths + [0] * empty, np.int32)
        tokens, positions, pages, slots = np.array(placed, np.int32).T.copy()
        return Batch(tokens, positions, pages, slots, cu_seqlens_q, kv_len, block_table), rows


def _rounded_up(count: int) -> int:
    return SIZES[bisect.bisect_left(SIZES, count)]


def _by_size(function: Callable[..., Any]) -> defaultdict[Any, Callable[..., Any]]:
    """A compiled function for each size, as one that is traced again and again would warn."""
    return defaultdict(lambda: nd.compile(function))


def _read(decoder: Decoder, cache: nd.View, *batch: nd.View) -> tuple[nd.View, nd.View]:
    return decoder.read(Batch(*(tensor.to(decoder.device) for tensor in batch)), cache)


def _predict(decoder: Decoder, x: nd.View, attended: nd.View, rows: nd.View) -> nd.View:
    return decoder.predict(x[rows], attended[rows]).to("cpu")
