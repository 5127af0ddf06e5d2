"""Gated DeltaNet, a recurrent layer whose state has one size for any number of tokens."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import ndview as nd

from .batch import Batch, Kept
from .linear import Linear
from .network import Block
from .norms import RmsNorm


@dataclass(frozen=True, kw_only=True)
class GatedDeltaNet(Block):
    """`inputs` gives q, k, v, the output's gate, and the logits of beta and of the decay."""

    mixes_tokens = True

    layer: int
    inputs: Linear
    output: Linear
    taps: nd.View  # (channels of q, k and v, taps)
    unit_length: RmsNorm  # of the heads of q and k, which also scales q
    norm: RmsNorm
    rates: nd.View  # negative; a head's decay is exp(rate * softplus(logit + bias))
    rate_biases: nd.View
    key_heads: int
    key_dim: int
    value_dim: int
    #: Whether the key heads serve the value heads in turn, and not each a run of them.
    is_tiled: bool

    def __call__(self, x: nd.View, batch: Batch) -> nd.View:
        tokens, heads, channels = len(x), len(self.rates), len(self.taps)
        keys, values = 2 * self.key_heads * self.key_dim, heads * self.value_dim
        projected = self.inputs(x)
        gate = projected[:, channels : channels + values].reshape(tokens, heads, -1)
        beta = nd.sigmoid(projected[:, -2 * heads : -heads])
        decay = nd.exp(self.rates * _softplus(projected[:, -heads:] + self.rate_biases))

        recent = self._state("recent", batch)
        qkv = nd.silu(nd.causal_conv1d(projected[:, :channels], self.taps, **recent))
        q_and_k = self.unit_length(qkv[:, :keys].reshape(tokens, -1, self.key_dim))
        q, k = nd.split(q_and_k, 2, 1)
        if self.is_tiled and heads > self.key_heads:
            q, k = (nd.concat([part] * (heads // self.key_heads), 1) for part in (q, k))
        v = qkv[:, keys:].reshape(tokens, heads, -1)
        recalled = nd.gated_delta_rule(q, k, v, decay, beta, **self._state("memory", batch))
        gated: nd.View = self.norm(recalled) * nd.silu(gate)
        return gated.reshape(tokens, -1)

    def kept(self) -> dict[Hashable, Kept]:
        channels, taps = self.taps.shape
        memory = len(self.rates), self.key_dim, self.value_dim
        shapes = {"recent": (taps - 1, channels), "memory": memory}
        return {(self.layer, name): Kept(shape, is_state=True) for name, shape in shapes.items()}

    def _state(self, name: str, batch: Batch) -> dict[str, Any]:
        options: dict[str, Any] = {"cu_seqlens": batch.cu_seqlens}
        if cache := batch.cache:
            options |= {"start_slots": cache.start_slots, "save_slots": cache.save_slots}
            options["state"] = cache.layers[self.layer, name]
        return options


def _softplus(x: nd.View) -> nd.View:
    """log(1 + exp(x)), without overflow."""
    result: nd.View = nd.relu(x) + nd.log1p(nd.exp(-abs(x)))
    return result
