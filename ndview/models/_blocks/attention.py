"""Attention, over whole sequences or over a paged cache."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import ndview as nd

from .batch import PAGE, Batch
from .linear import Linear
from .network import Block
from .norms import RmsNorm


@dataclass(frozen=True, kw_only=True)
class Attention(Block):
    """`qkv` gives the heads of the queries, then of the keys, then of the values."""

    mixes_tokens = True

    layer: int
    qkv: Linear
    output: Linear
    heads: int
    kv_heads: int
    head_dim: int
    q_norm: RmsNorm | None = None
    k_norm: RmsNorm | None = None
    rope: nd.Rope | None = None
    # The rest are as in `nd.attention`.
    causal: bool = False
    window: int | tuple[int, int] | None = None
    scale: float | None = None
    mask: nd.View | None = None

    def __call__(self, x: nd.View, batch: Batch | None) -> nd.View:
        assert batch
        heads, kv_heads = self.heads, self.kv_heads
        qkv = self.qkv(x).reshape(len(x), -1, self.head_dim)
        by_head = qkv.swapaxes(0, 1)
        q, k, v = by_head[:heads], by_head[heads:-kv_heads], by_head[-kv_heads:]
        for part, norm in [(q, self.q_norm), (k, self.k_norm)]:
            if norm:
                norm(part, out=part)
        if self.rope:
            q_and_k = by_head[:-kv_heads]
            self.rope(q_and_k, batch.positions, out=q_and_k)

        keys: dict[str, Any] = {"cu_seqlens_k": batch.cu_seqlens}
        if cache := batch.cache:
            # Even the new keys are read from the cache, so they are rounded as they will be later.
            kept = cache.layers[self.layer]
            kept[cache.pages, :, cache.slots] = qkv[:, heads:]
            k, v = kept[:, :kv_heads], kept[:, kv_heads:]
            keys = {"kv_len": cache.kv_len, "block_table": cache.block_table}

        attended = nd.empty((len(x), heads, self.head_dim), device=x.device)
        nd.attention(
            q,
            k,
            v,
            causal=self.causal,
            window=self.window,
            scale=self.scale,
            mask=self.mask,
            cu_seqlens_q=batch.cu_seqlens,
            out=attended.swapaxes(0, 1),
            **keys,
        )
        return attended.reshape(len(x), -1)

    def page_shapes(self) -> dict[int, tuple[int, ...]]:
        return {self.layer: (2 * self.kv_heads, PAGE, self.head_dim)}
