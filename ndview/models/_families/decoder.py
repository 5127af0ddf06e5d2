"""What decoders share: pre-norm layers of grouped-query attention and a gated feed-forward block.

A family replaces the methods that build the parts in which it differs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

import ndview as nd

from .._blocks.attention import Attention
from .._blocks.embeddings import TokenEmbedding
from .._blocks.feed_forward import GatedFeedForward
from .._blocks.network import Block, Network, Residual, Transform
from .._blocks.norms import RmsNorm
from .._checkpoint import Checkpoint
from .._errors import ModelError
from .._settings import ACTIVATIONS, Settings
from .family import FULL, SLIDING, Family


class Decoder(Family):
    is_decoder = True
    defaults = Family.defaults | {"hidden_act": "silu", "rms_norm_eps": 1e-6}
    implemented = Family.implemented | {
        "attention_chunk_size": None,
        "dual_chunk_attention_config": None,
        "num_experts": None,
        "num_local_experts": None,
        "rope_interleaved": None,
        "use_bidirectional_attention": None,
    }
    prefixes: ClassVar[Sequence[str]] = (
        "model.language_model.",
        "language_model.model.",
        "language_model.",
        "model.",
    )
    layer_prefix = "layers."
    names: ClassVar[dict[str, str]] = {
        "token_embd": "embed_tokens",
        "output_norm": "norm",
        "output": "lm_head",
        "attn_norm": "input_layernorm",
        "attn_q": "self_attn.q_proj",
        "attn_k": "self_attn.k_proj",
        "attn_v": "self_attn.v_proj",
        "attn_output": "self_attn.o_proj",
        "ffn_norm": "post_attention_layernorm",
        "ffn_gate": "mlp.gate_proj",
        "ffn_up": "mlp.up_proj",
        "ffn_down": "mlp.down_proj",
        "cls.output": "score",
    }
    harmless: Sequence[str] = (
        r".*rotary_emb\.inv_freq",
        # The other parts of a multimodal model.
        r"(visual|(vision|audio)_(tower|embedder)|embed_(vision|audio)|multi_modal_projector)\.",
    )
    pooling = "lasttoken"

    activation_key: ClassVar[str] = "hidden_act"
    #: Added to the norms' weights in a Hugging Face checkpoint. GGUF's have it already.
    norm_offset: ClassVar[float] = 0
    #: The RoPE pairing that the rows of q and k have in a GGUF file.
    gguf_pairing: ClassVar[str] = "half"

    def __init__(self, stated: Settings, is_gguf: bool = False, context: int | None = None) -> None:
        super().__init__(stated, is_gguf)
        config = self.config
        self.width = config.count("hidden_size")
        self.inner_width = config.count("intermediate_size")
        self.heads = config.count("num_attention_heads")
        self.kv_heads = config.count("num_key_value_heads", self.heads)
        self.head_dim = config.count("head_dim", self.width // self.heads)
        if self.heads % self.kv_heads:
            raise config.refusal("num_key_value_heads", f"does not divide {self.heads} heads")
        self.context = context or config.count("max_position_embeddings")
        self.activation = config.choice(self.activation_key, ACTIVATIONS)
        self.eps = config.number("rms_norm_eps")
        self.pairing = self.gguf_pairing if is_gguf else "half"
        self.layer_types = self.read_layer_types()
        self.ropes = {kind: self.read_rope(kind) for kind in {FULL, SLIDING} & {*self.layer_types}}
        if not config.get("is_causal", bool, True) and SLIDING in self.layer_types:
            raise config.refusal("is_causal", "is not implemented with sliding layers")

    def looks_ahead(self) -> str | None:
        return None if self.config.raw("is_causal", True) else "is_causal"

    def known_layer_types(self) -> list[str]:
        return [FULL, SLIDING] if self.has_window() else [FULL]

    def has_window(self) -> bool:
        return False

    def layer_type(self, layer: int) -> str:
        return SLIDING if self.has_window() else FULL

    def network(self, checkpoint: Checkpoint) -> Network:
        is_tied = self.config.raw("tie_word_embeddings") and not checkpoint.has("token_embd")
        role = "output" if is_tied and checkpoint.has("output") else "token_embd"
        self.table = checkpoint.weight(role, (self.vocabulary, self.width))
        self._table_is_head = role == "output"
        if checkpoint.has("rope_freqs"):
            self.ropes = {kind: self.slowed(kind, checkpoint) for kind in self.ropes}
        embedding, count = self.embedding(checkpoint), len(self.layer_types)
        layers = [part for n in range(count) for part in self.layer(checkpoint.layer(n), n)]
        return Network(embedding, tuple(layers), self.norm(checkpoint, "output_norm"))

    def embedding(self, checkpoint: Checkpoint) -> TokenEmbedding:
        return TokenEmbedding(self.table)

    def layer(self, tensors: Checkpoint, layer: int) -> list[Residual]:
        return [
            Residual(self.attention(tensors, layer), before=self.norm(tensors, "attn_norm")),
            Residual(self.feed_forward(tensors, layer), before=self.norm(tensors, "ffn_norm")),
        ]

    def attention(self, tensors: Checkpoint, layer: int) -> Attention:
        kind, q, kv = self.layer_types[layer], self.heads, self.kv_heads
        heads = {"attn_q": q, "attn_k": kv, "attn_v": kv}
        return Attention(
            layer=layer,
            qkv=tensors.linear({role: n * self.head_dim for role, n in heads.items()}, self.width),
            output=tensors.linear({"attn_output": self.width}, q * self.head_dim),
            heads=q,
            kv_heads=kv,
            head_dim=self.head_dim,
            rope=self.ropes[kind],
            causal=not self.looks_ahead(),
            window=self.config.count("sliding_window") if kind == SLIDING else None,
            scale=self.head_dim**-0.5,
        )

    def feed_forward(self, tensors: Checkpoint, layer: int) -> Block:
        return self.gated(tensors, self.inner_width)

    def gated(self, tensors: Checkpoint, inner: int) -> GatedFeedForward:
        width = self.width
        gate_up = tensors.linear({"ffn_gate": inner, "ffn_up": inner}, width)
        down = tensors.linear({"ffn_down": width}, inner)
        return GatedFeedForward(gate_up, self.activation, down)

    def norm(self, tensors: Checkpoint, role: str, size: int | None = None) -> RmsNorm:
        offset = 0 if self.is_gguf else self.norm_offset
        return RmsNorm(tensors.vector(role, size or self.width, plus=offset), self.eps)

    def head(self, checkpoint: Checkpoint) -> Transform:
        """After `network`. A head in the file is used even if the config ties it."""
        is_tied = self.config.raw("tie_word_embeddings") and not checkpoint.has("output")
        if is_tied or self._table_is_head:
            matrix = self.table
        else:
            matrix = checkpoint.weight("output", (self.vocabulary, self.width))
        return lambda hidden: nd.linear(hidden, matrix)

    def classifier(self, checkpoint: Checkpoint) -> Transform:
        return checkpoint.linear({"cls.output": 1}, self.width)

    def slowed(self, kind: str, checkpoint: Checkpoint) -> nd.Rope:
        """GGUF stores Llama 3's RoPE scaling as a divisor for each frequency."""
        if (rope := self.ropes[kind]).attention_factor != 1:
            raise ModelError(f"{checkpoint.name}: rope_freqs does not fit the other RoPE settings")
        freqs = np.divide(rope.freqs, checkpoint.vector("rope_freqs", len(rope.freqs)).tolist())
        return nd.Rope(2 * len(freqs), pairing=self.pairing, freqs=freqs)
