"""The one decoder: pre-norm layers of grouped-query attention and a gated feed-forward network.

The tokens of all the sequences in a step lie end to end, so an activation is (tokens, width). Only
attention knows where a sequence ends. Every other op treats each row by itself, which is why a
sequence gets the same bits in any batch.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TypeAlias

import ndview as nd

from .._checkpoint import Checkpoint, Linear
from .batch import Batch
from .config import Config

#: Gives a tensor's name in the checkpoint, from GGUF's name for it and its layer if it has one.
Naming: TypeAlias = Callable[[str, int | None], str]


class Layer:
    def __init__(
        self,
        config: Config,
        checkpoint: Checkpoint,
        name: Callable[[str], str],
        norm_offset: float,
        window: int | None,
        rope: nd.Rope,
    ) -> None:
        def norm(role: str, size: int = config.width) -> nd.View | None:
            is_used = role in config.architecture.names
            return checkpoint.vector(f"{name(role)}.weight", size, norm_offset) if is_used else None

        self._config, self._window, self._rope = config, window, rope
        width, inner = config.width, config.inner_width
        q, kv = config.heads * config.head_dim, config.kv_heads * config.head_dim
        self._attention_norm = norm("attn_norm")
        qkv = {name("attn_q"): q, name("attn_k"): kv, name("attn_v"): kv}
        self._qkv = checkpoint.linear(qkv, width)
        self._q_norm = norm("attn_q_norm", config.head_dim)
        self._k_norm = norm("attn_k_norm", config.head_dim)
        self._attention_output = checkpoint.linear({name("attn_output"): width}, q)
        self._post_attention_norm = norm("post_attention_norm")
        self._feed_forward_norm = norm("ffn_norm")
        self._gate_up = checkpoint.linear({name("ffn_gate"): inner, name("ffn_up"): inner}, width)
        self._down = checkpoint.linear({name("ffn_down"): width}, inner)
        self._post_feed_forward_norm = norm("post_ffw_norm")

    def attend(self, x: nd.View, batch: Batch, cache: nd.View) -> nd.View:
        """Adds the tokens' keys and values to the cache, and gives attention's heads side by side.

        `cache` is (pages, 2 * kv_heads, page size, head_dim), with the keys' heads first.
        """
        config, tokens = self._config, len(x)
        heads, kv_heads = config.heads, config.kv_heads
        qkv = self._qkv(self._norm(x, self._attention_norm)).reshape(tokens, -1, config.head_dim)
        by_head = qkv.swapaxes(0, 1)
        q, k, q_and_k = by_head[:heads], by_head[heads:-kv_heads], by_head[:-kv_heads]
        for part, weight in [(q, self._q_norm), (k, self._k_norm)]:
            if weight is not None:
                nd.rms_norm(part, weight, eps=config.norm_eps, out=part)
        self._rope(q_and_k, batch.positions, out=q_and_k)
        cache[batch.pages, :, batch.slots] = qkv[:, heads:]

        # Even the new keys are read from the cache, so they are rounded as they will be later.
        attended = nd.empty((tokens, heads, config.head_dim), device=x.device)
        nd.attention(
            q,
            cache[:, :kv_heads],
            cache[:, kv_heads:],
            causal=True,
            window=self._window,
            scale=config.attention_scale,
            cu_seqlens_q=batch.cu_seqlens_q,
            kv_len=batch.kv_len,
            block_table=batch.block_table,
            out=attended.swapaxes(0, 1),
        )
        return attended.reshape(tokens, -1)

    def finish(self, x: nd.View, attended: nd.View) -> nd.View:
        """The rest of the layer, in which no token looks at another."""
        inner = self._config.inner_width
        x = self._add(x, self._attention_output, attended, self._post_attention_norm)
        gate_up = self._gate_up(self._norm(x, self._feed_forward_norm))
        hidden = self._config.activation(gate_up[:, :inner]) * gate_up[:, inner:]
        return self._add(x, self._down, hidden, self._post_feed_forward_norm)

    def _add(self, x: nd.View, linear: Linear, hidden: nd.View, norm: nd.View | None) -> nd.View:
        """Adds a block's last projection to the residual stream, through its norm if it has one."""
        return linear.added_to(x, hidden) if norm is None else x + self._norm(linear(hidden), norm)

    def _norm(self, x: nd.View, weight: nd.View | None) -> nd.View:
        return x if weight is None else nd.rms_norm(x, weight, eps=self._config.norm_eps)


class Decoder:
    """A model's weights and its arithmetic. It is immutable: the cache belongs to the caller."""

    def __init__(
        self,
        config: Config,
        checkpoint: Checkpoint,
        naming: Naming,
        norm_offset: float,
        ropes: Mapping[int | None, nd.Rope],
    ) -> None:
        def layer(number: int, window: int | None) -> Layer:
            def name(role: str) -> str:
                return naming(role, number)

            return Layer(config, checkpoint, name, norm_offset, window, ropes[window])

        self.config = config
        embedding, norm, head = (
            f"{naming(role, None)}.weight" for role in ("token_embd", "output_norm", "output")
        )
        if config.ties_embeddings and (embedding in checkpoint) != (head in checkpoint):
            embedding = head = embedding if embedding in checkpoint else head
        shape = config.vocabulary, config.width
        self._embedding = checkpoint.weight(embedding, shape)
        self._layers = [layer(number, window) for number, window in enumerate(config.windows)]
        self._norm = checkpoint.vector(norm, config.width, norm_offset)
        self._head = self._embedding if head == embedding else checkpoint.weight(head, shape)
        self.device = self._head.device
        self.is_quantised = checkpoint.is_quantised

    def read(self, batch: Batch, cache: nd.View) -> tuple[nd.View, nd.View]:
        """Does what every token needs, which ends with the last layer's attention.

        `cache` is (pages, layers, 2 * kv_heads, page size, head_dim).
        """
        x = self._embedding[batch.tokens]
        if self.config.architecture.scales_embeddings:
            x = x * math.sqrt(self.config.width)
        for number, layer in enumerate(self._layers[:-1]):
            x = layer.finish(x, layer.attend(x, batch, cache[:, number]))
        return x, self._layers[-1].attend(x, batch, cache[:, -1])

    def predict(self, x: nd.View, attended: nd.View) -> nd.View:
        """The logits of some rows of what `read` gave. A prompt needs only its last."""
        x = self._layers[-1].finish(x, attended)
        x = nd.rms_norm(x, self._norm, eps=self.config.norm_eps)
        logits: nd.View = nd.linear(x, self._head)
        cap = self.config.logit_cap
        return nd.tanh(logits / cap) * cap if cap else logits
