"""Attention, over whole sequences or over a paged cache."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import ndview as nd

from .batch import PAGE, Batch, Cache, Kept, Paging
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
    v_norm: RmsNorm | None = None
    rope: nd.Rope | None = None
    lends: bool = False  # whether a later layer reads its keys and values
    # The rest are as in `nd.attention`.
    causal: bool = False
    window: int | tuple[int, int] | None = None
    scale: float | None = None
    mask: nd.View | None = None
    sinks: nd.View | None = None

    def __call__(self, x: nd.View, batch: Batch) -> nd.View:
        return self.of_heads(self.project(x), batch)

    def kept(self) -> dict[Hashable, Kept]:
        window = self.window if isinstance(self.window, int) else None
        return {self.layer: Kept((2 * self.kv_heads, PAGE, self.head_dim), window)}

    def project(self, x: nd.View) -> nd.View:
        return self.qkv(x).reshape(len(x), -1, self.head_dim)

    def of_heads(self, qkv: nd.View, batch: Batch) -> nd.View:
        """From (tokens, heads + 2 * kv_heads, head_dim), which it overwrites."""
        heads, kv_heads, by_head = self.heads, self.kv_heads, qkv.swapaxes(0, 1)
        q, k, v = by_head[:heads], by_head[heads:-kv_heads], by_head[-kv_heads:]
        for part, norm in [(q, self.q_norm), (k, self.k_norm), (v, self.v_norm)]:
            if norm:
                norm(part, out=part)
        if self.rope:
            q_and_k = by_head[:-kv_heads]
            self.rope(q_and_k, batch.positions, out=q_and_k)
        if cache := batch.cache:
            cache.layers[self.layer][self._paging(cache).pages, :, cache.places] = qkv[:, heads:]
        elif self.lends:
            batch.notes[self.layer] = by_head[heads:]
        return self.attend(q, by_head[heads:], batch)

    def attend(self, q: nd.View, kv: nd.View, batch: Batch) -> nd.View:
        keys: dict[str, Any] = {"cu_seqlens_k": batch.cu_seqlens}
        if cache := batch.cache:
            # Even the new keys are read from the cache, so they are rounded as they will be later.
            kv = cache.layers[self.layer]
            keys = {"kv_len": cache.kv_len, "block_table": self._paging(cache).block_table}

        tokens = q.shape[1]
        attended = nd.empty((tokens, self.heads, self.head_dim), device=q.device)
        nd.attention(
            q,
            *nd.split(kv, 2, -3),
            causal=self.causal,
            window=self.window,
            scale=self.scale,
            mask=self.mask,
            sinks=self.sinks,
            cu_seqlens_q=batch.cu_seqlens,
            out=attended.swapaxes(0, 1),
            **keys,
        )
        return attended.reshape(tokens, -1)

    def _paging(self, cache: Cache) -> Paging:
        return cache.sliding if self.window else cache.full


@dataclass(frozen=True, kw_only=True)
class GatedAttention(Attention):
    """Each head of the queries is followed by the gate of that head's result."""

    def __call__(self, x: nd.View, batch: Batch) -> nd.View:
        projected, doubled = self.project(x), 2 * self.heads
        gates = projected[:, 1:doubled:2]
        qkv = nd.concat([projected[:, :doubled:2], projected[:, doubled:]], 1)
        gated: nd.View = self.of_heads(qkv, batch).reshape(gates.shape) * nd.sigmoid(gates)
        return gated.reshape(len(x), -1)


@dataclass(frozen=True, kw_only=True)
class TiedAttention(Attention):
    """The values start as the keys, before any norm."""

    def project(self, x: nd.View) -> nd.View:
        q_and_k = super().project(x)
        qkv: nd.View = nd.concat([q_and_k, q_and_k[:, self.heads :]], 1)
        return qkv


@dataclass(frozen=True, kw_only=True)
class BorrowingAttention(Attention):
    """It has only queries. `layer` is the earlier one whose keys and values it reads."""

    mixes_tokens = False

    def __call__(self, x: nd.View, batch: Batch) -> nd.View:
        q = self.project(x).swapaxes(0, 1)
        if self.q_norm:
            self.q_norm(q, out=q)
        if self.rope:
            self.rope(q, batch.positions, out=q)
        return self.attend(
            q, (batch.cache.layers if batch.cache else batch.notes)[self.layer], batch
        )
