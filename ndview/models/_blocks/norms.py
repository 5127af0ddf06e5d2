"""Norms over the last axis."""

from __future__ import annotations

from dataclasses import dataclass

import ndview as nd


@dataclass(frozen=True)
class RmsNorm:
    weight: nd.View | None
    eps: float

    def __call__(self, x: nd.View, out: nd.View | None = None) -> nd.View:
        normed: nd.View = nd.rms_norm(x, self.weight, eps=self.eps, out=out)
        return normed


@dataclass(frozen=True)
class LayerNorm:
    weight: nd.View
    bias: nd.View | None
    eps: float

    def __call__(self, x: nd.View) -> nd.View:
        normed: nd.View = nd.layer_norm(x, self.weight, self.bias, eps=self.eps)
        return normed
