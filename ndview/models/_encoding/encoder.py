"""Runs a network on whole texts, as compiled programs of fixed sizes."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

import ndview as nd

from .._blocks.batch import Batch
from .._blocks.network import Network

#: Enough rows for the products to run at full speed, and few enough that the activations take
#: only tens of megabytes. A longer text makes a batch by itself, and runs uncompiled.
MOST_TOKENS = 2048

#: A batch is rounded up to one of these, since each size is traced once. A row's bits do not
#: depend on the others, so the padding changes nothing.
_SIZES = (*range(4, 24, 4), *range(24, 64, 8), *range(64, 256, 16), *range(256, 2049, 32))
#: Past this, a trace saves too little to be worth making for a size that may never come again.
_ALWAYS_COMPILED = 128


class Encoder:
    """Any thread may call it."""

    def __init__(self, network: Network, device: str) -> None:
        def forward(indices: nd.View, edges: nd.View) -> nd.View:
            tokens, types, positions = indices.to(device)
            return network(Batch(tokens, positions, edges.to(device), types=types))

        self._forward = forward
        # One for each size, since a compiled function that is often traced again warns.
        self._compiled = functools.cache(lambda size: nd.compile(forward))
        self._seen = {size for size in _SIZES if size <= _ALWAYS_COMPILED}

    def __call__(
        self, parts: Sequence[NDArray[np.int32]], edges: list[int], compiles: bool = True
    ) -> nd.View:
        """The hidden states, which may end with a few rows of no text.

        `parts` are (3, tokens) arrays of each token's id, type and position. When compiled, the
        shapes depend on the size alone: texts of 3 and 2 tokens, at a size of 8, have positions
        [0, 1, 2, 0, 1, 0, 0, 0] and edges [0, 3, 5, 5, 5, 5, 5, 5, 5].
        """
        tokens, forward = edges[-1], self._forward
        size, texts = tokens, len(edges) - 1
        if compiles and tokens <= MOST_TOKENS:
            rounded = _SIZES[bisect.bisect_left(_SIZES, tokens)]
            if rounded in self._seen:
                size, texts, forward = rounded, rounded, self._compiled(rounded)
            self._seen.add(rounded)
        indices, ends = np.zeros((3, size), np.int32), np.full(texts + 1, tokens, np.int32)
        np.concatenate(parts, 1, indices[:, :tokens])
        ends[: len(edges)] = edges
        return forward(nd.asarray(indices), nd.asarray(ends))
