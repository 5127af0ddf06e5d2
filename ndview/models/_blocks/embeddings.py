"""The first rows of the residual stream."""

from __future__ import annotations

from dataclasses import dataclass

import ndview as nd

from .batch import Batch
from .network import Transform


@dataclass(frozen=True)
class TokenEmbedding:
    table: nd.Weight
    scale: float = 1

    def __call__(self, batch: Batch) -> nd.View:
        rows: nd.View = self.table[batch.tokens]
        return rows if self.scale == 1 else rows * self.scale


@dataclass(frozen=True)
class SummedEmbedding:
    """Learned vectors of each token, and perhaps of its type and of its position."""

    tokens: nd.View
    types: nd.View | None
    positions: nd.View | None
    norm: Transform

    def __call__(self, batch: Batch) -> nd.View:
        x = rows_of(self.tokens, batch.tokens)
        if self.types is not None and batch.types is not None:
            x = x + rows_of(self.types, batch.types)
        if self.positions is not None:
            x = x + rows_of(self.positions, batch.positions)
        return self.norm(x)


def rows_of(table: nd.View, indices: nd.View) -> nd.View:
    rows: nd.View = nd.take(table, indices, 0)
    return rows if rows.dtype == nd.float32 else rows.astype(nd.float32)
