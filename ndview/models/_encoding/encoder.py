"""BERT's encoder, on texts that are packed end to end."""

from __future__ import annotations

import numpy as np

import ndview as nd

from .batches import Batch, Tokens
from .checkpoint import EncoderCheckpoint
from .config import EncoderConfig

#: A batch of up to 128 tokens is rounded up to one of these sizes and replays a compiled trace,
#: which saves Python's cost for each op. In a larger one that cost does not show, so it runs
#: uncompiled at its exact size. A row's bits do not depend on the others, so both ways agree.
_COMPILED_SIZES = (4, 8, 12, 16, 20, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128)

#: MPNet's relative bias has a bucket for each distance up to 7, and then wider ones that start
#: at these distances. Buckets 0 to 15 are for keys up to the query, and 16 to 31 for those after.
_BUCKET_STARTS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91)


class _Norm:
    def __init__(self, checkpoint: EncoderCheckpoint, name: str, config: EncoderConfig) -> None:
        self._weight = checkpoint.vector(f"{name}.weight", config.width)
        self._bias = checkpoint.vector(f"{name}.bias", config.width)
        self._eps = config.eps

    def __call__(self, x: nd.View) -> nd.View:
        return nd.layer_norm(x, self._weight, self._bias, eps=self._eps)


class _Layer:
    def __init__(self, checkpoint: EncoderCheckpoint, index: int, config: EncoderConfig) -> None:
        names, width, inner_width = config.architecture, config.width, config.inner_width
        start = f"{names.layers}{index}."
        qkv = {start + name: width for name in (names.query, names.key, names.value)}
        self._qkv = checkpoint.layer(qkv, width)
        # Attention gives averages, with no outliers to smooth.
        self._attention_output = checkpoint.linear({start + names.attention_output: width}, width)
        self._attention_norm = _Norm(checkpoint, start + names.attention_norm, config)
        self._up = checkpoint.layer({start + names.up: inner_width}, width)
        self._down = checkpoint.layer({start + names.down: width}, inner_width, config.activation)
        self._output_norm = _Norm(checkpoint, start + names.output_norm, config)
        self._heads = config.heads

    def __call__(self, x: nd.View, edges: nd.View, bias: nd.View | None) -> nd.View:
        """x is (tokens, width), and text i is its rows edges[i] to edges[i + 1]."""
        tokens, width = x.shape
        by_head = (self._heads, width // self._heads)
        q, k, v = self._qkv(x).reshape(tokens, 3, *by_head).transpose(1, 2, 0, 3)
        attended = nd.empty(x.shape, device=x.device)
        out = attended.reshape(tokens, *by_head).swapaxes(0, 1)
        nd.attention(q, k, v, mask=bias, cu_seqlens_q=edges, cu_seqlens_k=edges, out=out)
        x = self._attention_norm(x + self._attention_output(attended))
        return self._output_norm(x + self._down(self._up(x)))


class Encoder:
    """It changes nothing once it is built, so any thread may call it."""

    def __init__(
        self, checkpoint: EncoderCheckpoint, config: EncoderConfig, device: str, empty_text: Tokens
    ) -> None:
        def table(name: str, rows: int) -> nd.View:
            return checkpoint.table(f"embeddings.{name}_embeddings", (rows, config.width))

        self._config, self._device = config, device
        self._words = table("word", config.vocabulary)
        self._positions = table("position", config.positions)
        self._types = table("token_type", config.token_types) if config.token_types else None
        self._norm = _Norm(checkpoint, "embeddings.LayerNorm", config)
        self._layers = [_Layer(checkpoint, index, config) for index in range(config.layers)]
        self._bias = None
        if name := config.architecture.relative_bias:
            self._bias = _relative_bias(checkpoint.table(name, (32, config.heads)), config)
        if checkpoint.is_quantised:  # each SmoothedLinear measures its first input
            batch = Batch()
            batch.add(empty_text)
            self._forward(*self._operands(batch, None))

    def __call__(self, batch: Batch) -> nd.View:
        """The last layer's output, (tokens, width). It may end with a few rows of no text."""
        size = next((size for size in _COMPILED_SIZES if size >= batch.tokens), None)
        indices, edges = self._operands(batch, size)
        return self._compiled(indices, edges) if size else self._forward(indices, edges)

    def _operands(self, batch: Batch, size: int | None) -> list[nd.View]:
        return [nd.asarray(x, device=self._device) for x in batch.arrays(self._config.pad_id, size)]

    @nd.compile
    def _compiled(self, indices: nd.View, edges: nd.View) -> nd.View:
        return self._forward(indices, edges)

    def _forward(self, indices: nd.View, edges: nd.View) -> nd.View:
        ids, types, positions = indices
        x = _rows(self._words, ids)
        if self._types is not None:
            x = x + _rows(self._types, types)
        x = self._norm(x + _rows(self._positions, positions))
        for layer in self._layers:
            x = layer(x, edges, self._bias)
        return x


def _rows(table: nd.View, indices: nd.View) -> nd.View:
    rows: nd.View = nd.take(table, indices, 0)
    return rows if rows.dtype == nd.float32 else rows.astype(nd.float32)


def _relative_bias(table: nd.View, config: EncoderConfig) -> nd.View:
    """The bias of each (head, query, key), from a table of (buckets, heads).

    It depends only on key - query, so each head stores one row with an entry for each distance.
    Each query reads that row from one entry earlier than the query before it.
    """
    length = config.max_tokens
    distances = np.arange(1 - length, length)
    buckets = 16 * (distances > 0) + np.searchsorted(_BUCKET_STARTS, abs(distances), "right")
    by_distance = _rows(table, nd.asarray(buckets)).T.copy().freeze()
    head_stride, step = by_distance.strides
    windows = by_distance.as_strided((config.heads, length, length), (head_stride, step, step))
    return windows[:, ::-1]
