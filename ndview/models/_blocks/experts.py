"""A mixture of experts: feed-forward blocks, of which each token goes through a few."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import ndview as nd

from .batch import Batch
from .feed_forward import FeedForward
from .linear import Linear, Projection
from .network import Block, Residual, Transform

#: Gives an expert's hidden values from its gate and its up projection.
Gating: TypeAlias = Callable[[nd.View, nd.View], nd.View]


@dataclass(frozen=True)
class Glu:
    activation: Transform

    def __call__(self, gate: nd.View, up: nd.View) -> nd.View:
        gated: nd.View = self.activation(gate) * up
        return gated


@dataclass(frozen=True)
class Router:
    scores: Linear
    chosen: int
    normalises: bool = True  # whether the softmax is over the chosen experts alone

    def __call__(self, x: nd.View) -> tuple[nd.View, nd.View]:
        """The weights and the ids of each token's experts, best first: (tokens, chosen) each."""
        scores = self.scores(x)
        best, ids = nd.topk(scores if self.normalises else nd.softmax(scores), self.chosen)
        return nd.softmax(best) if self.normalises else best, ids


@dataclass(frozen=True)
class Experts(Block):
    router: Router
    gate_up: tuple[Projection, ...]  # stacks: one of both, or two if their formats differ
    gating: Gating
    down: Projection
    output: None = None

    def __call__(self, x: nd.View, batch: Batch) -> nd.View:
        return self.mix(x, *self.router(x))

    def mix(self, x: nd.View, weights: nd.View, ids: nd.View) -> nd.View:
        """The weighted sum of each token's experts, which are added in the order of `ids`."""
        parts = [nd.linear(x[:, None], *stack, experts=ids) for stack in self.gate_up]
        gate, up = parts if len(parts) == 2 else nd.split(parts[0], 2, -1)
        each = nd.linear(self.gating(gate, up), *self.down, experts=ids)
        mixed: nd.View = nd.matmul(weights[:, None], each)[:, 0]
        return mixed


@dataclass(frozen=True)
class WithSharedExpert(Block):
    """Every token also goes through one more, which has a gate of its own."""

    experts: Experts
    shared: FeedForward
    gate: Linear
    output: None = None

    def __call__(self, x: nd.View, batch: Batch) -> nd.View:
        routed, gate = self.experts(x, batch), nd.sigmoid(self.gate(x))
        both: nd.View = routed + gate * self.shared.output(self.shared(x, batch))
        return both


@dataclass(frozen=True, kw_only=True)
class ExpertsBesideDense(Block):
    """The two read the residual stream through norms of their own, and so does the router."""

    dense: Residual
    experts: Experts
    for_router: Transform
    before: Transform
    after: Transform
    scales: nd.View  # of each expert's weight
    output: None = None

    def __call__(self, x: nd.View, batch: Batch) -> nd.View:
        weights, ids = self.experts.router(self.for_router(x))
        routed = self.experts.mix(self.before(x), weights * self.scales[ids], ids)
        both: nd.View = self.dense.branch(self.dense.start(x, batch)) + self.after(routed)
        return both
