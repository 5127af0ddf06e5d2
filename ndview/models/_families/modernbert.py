"""ModernBERT: pre-norm layers with RoPE, two of each three of which see only their neighbours."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from .._blocks.attention import Attention
from .._blocks.embeddings import SummedEmbedding
from .._blocks.feed_forward import GatedFeedForward
from .._blocks.network import Network, Residual, Transform, identity
from .._blocks.norms import LayerNorm
from .._checkpoint import Checkpoint
from .._settings import ACTIVATIONS, Settings
from .family import FULL, SLIDING, Family


class ModernBert(Family, model_types=["modernbert"]):
    is_decoder = False
    defaults = Family.defaults | {
        "vocab_size": 50368,
        "hidden_size": 768,
        "num_attention_heads": 12,
    }
    implemented = Family.implemented | {"is_causal": None}
    prefixes: ClassVar[Sequence[str]] = ("model.",)
    layer_prefix = "layers."
    names: ClassVar[dict[str, str]] = {
        "token_embd": "embeddings.tok_embeddings",
        "token_embd_norm": "embeddings.norm",
        "output_norm": "final_norm",
        "attn_qkv": "attn.Wqkv",
        "attn_output": "attn.Wo",
        "ffn_norm": "mlp_norm",
        "ffn_up": "mlp.Wi",
        "ffn_down": "mlp.Wo",
        "cls": "head.dense",
        "cls.norm": "head.norm",
        "cls.output": "classifier",
    }
    harmless = (r"(head|decoder|classifier)\.",)

    def __init__(self, stated: Settings, is_gguf: bool = False, context: int | None = None) -> None:
        super().__init__(stated, is_gguf)
        config = self.config
        self.width, self.heads = config.count("hidden_size"), config.count("num_attention_heads")
        if self.width % self.heads:
            raise config.refusal("num_attention_heads", f"does not divide {self.width}")
        self.inner_width = config.count("intermediate_size", 1152)
        self.context = config.count("max_position_embeddings", 8192)
        self.reach = config.count("local_attention", 128) // 2
        self.eps = config.number("norm_eps", 1e-5)
        self.activation = config.choice("hidden_activation", ACTIVATIONS, "gelu")
        self.head_activation = config.choice("classifier_activation", ACTIVATIONS, "gelu")
        self.pooling = config.choice("classifier_pooling", {"cls": "cls", "mean": "mean"}, "cls")
        self.layer_types = self.read_layer_types()
        self.ropes = {kind: self.read_rope(kind) for kind in set(self.layer_types)}

    def known_layer_types(self) -> list[str]:
        return [FULL, SLIDING]

    def layer_type(self, layer: int) -> str:
        return SLIDING if layer % self.config.count("global_attn_every_n_layers", 3) else FULL

    def network(self, checkpoint: Checkpoint) -> Network:
        words = checkpoint.table("token_embd", (self.vocabulary, self.width))
        embedding = SummedEmbedding(words, None, None, self.norm(checkpoint, "token_embd_norm"))
        count = len(self.layer_types)
        layers = [part for n in range(count) for part in self.layer(checkpoint.layer(n), n)]
        return Network(embedding, tuple(layers), self.norm(checkpoint, "output_norm"))

    def layer(self, tensors: Checkpoint, layer: int) -> list[Residual]:
        width, inner, kind = self.width, self.inner_width, self.layer_types[layer]
        attention = Attention(
            layer=layer,
            qkv=tensors.smoothed_linear({"attn_qkv": 3 * width}, width),
            output=tensors.linear({"attn_output": width}, width),
            heads=self.heads,
            kv_heads=self.heads,
            head_dim=width // self.heads,
            rope=self.ropes[kind],
            window=(self.reach, self.reach) if kind == SLIDING else None,
        )
        up = tensors.smoothed_linear({"ffn_up": 2 * inner}, width)
        down = tensors.smoothed_linear({"ffn_down": width}, inner)
        feed_forward = GatedFeedForward(up, self.activation, down)
        return [
            Residual(attention, before=self.norm(tensors, "attn_norm") if layer else identity),
            Residual(feed_forward, before=self.norm(tensors, "ffn_norm")),
        ]

    def norm(self, tensors: Checkpoint, role: str) -> LayerNorm:
        bias = tensors.vector(role, self.width, ".bias") if tensors.has(role, ".bias") else None
        return LayerNorm(tensors.vector(role, self.width), bias, self.eps)

    def classifier(self, checkpoint: Checkpoint) -> Transform:
        dense, activation = checkpoint.linear({"cls": self.width}, self.width), self.head_activation
        norm = self.norm(checkpoint, "cls.norm")
        output = checkpoint.linear({"cls.output": 1}, self.width)
        return lambda pooled: output(norm(activation(dense(pooled))))
