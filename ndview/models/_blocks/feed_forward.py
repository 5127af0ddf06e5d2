"""Feed-forward blocks."""

from __future__ import annotations

from dataclasses import dataclass

import ndview as nd

from .batch import Batch
from .linear import Linear
from .network import Block, Transform


@dataclass(frozen=True)
class FeedForward(Block):
    up: Linear
    activation: Transform
    output: Linear

    def __call__(self, x: nd.View, batch: Batch) -> nd.View:
        return self.activation(self.up(x))


@dataclass(frozen=True)
class GatedFeedForward(FeedForward):
    """The first half of what `up` gives is the gate of the second."""

    def __call__(self, x: nd.View, batch: Batch) -> nd.View:
        gate, up = nd.split(self.up(x), 2, -1)
        gated: nd.View = self.activation(gate) * up
        return gated
