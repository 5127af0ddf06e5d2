"""Per-layer embeddings: a token brings a small vector of its own to each layer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import ndview as nd

from .batch import Batch
from .linear import Linear
from .network import Block, Transform


@dataclass(frozen=True)
class PerLayerEmbedding:
    """Joins a row of its own table with a projection of the token's ordinary embedding."""

    own: Callable[[Batch], nd.View]
    ordinary: Callable[[Batch], nd.View]
    projection: Linear
    norm: Transform
    width: int  # for one layer

    def __call__(self, batch: Batch) -> nd.View:
        """(tokens, layers, width), which the first layer to ask computes for all."""
        if PerLayerEmbedding not in batch.notes:
            x, shape = self.ordinary(batch), (len(batch.tokens), -1, self.width)
            projected = self.norm((self.projection(x) * x.shape[1] ** -0.5).reshape(shape))
            batch.notes[PerLayerEmbedding] = (projected + self.own(batch).reshape(shape)) * 0.5**0.5
        inputs: nd.View = batch.notes[PerLayerEmbedding]
        return inputs


@dataclass(frozen=True)
class PerLayerInput(Block):
    layer: int
    embedding: PerLayerEmbedding
    gate: Linear
    activation: Transform
    output: Linear

    def __call__(self, x: nd.View, batch: Batch) -> nd.View:
        inputs = self.embedding(batch)[:, self.layer]
        gated: nd.View = self.activation(self.gate(x)) * inputs
        return gated
