"""Nomic's BERT, with RoPE in place of learned positions, and a gated feed-forward block."""

from __future__ import annotations

from collections.abc import Callable

import ndview as nd

from .._blocks.attention import Attention
from .._blocks.batch import Batch
from .._blocks.embeddings import SummedEmbedding
from .._blocks.feed_forward import FeedForward, GatedFeedForward
from .._checkpoint import Checkpoint
from .._settings import Settings
from .bert import Bert
from .family import FULL

#: The keys that Nomic's own code reads, and transformers' for the same.
_OWN_KEYS = {
    "n_embd": "hidden_size",
    "n_inner": "intermediate_size",
    "n_head": "num_attention_heads",
    "n_layer": "num_hidden_layers",
    "layer_norm_epsilon": "layer_norm_eps",
    "rotary_emb_base": "rope_theta",
}


class NomicBert(Bert, model_types=["nomic_bert"]):
    defaults = Bert.defaults | {
        "hidden_size": 768,
        "num_attention_heads": 12,
        "hidden_act": "silu",
        "max_position_embeddings": 2048,
    }
    implemented = Bert.implemented | {
        "activation_function": "swiglu",
        "rotary_emb_fraction": 1,
        **dict.fromkeys(["causal", "moe_every_n_layers", "parallel_block", "prenorm"]),
        **dict.fromkeys(["rotary_emb_interleaved", "rotary_emb_scale_base", "use_rms_norm"]),
    }
    prefixes = ("nomic_bert.", "bert.")
    layer_prefix = "encoder.layers."
    names = Bert.names | {
        "token_embd_norm": "emb_ln",
        "attn_qkv": "attn.Wqkv",
        "attn_output": "attn.out_proj",
        "attn_output_norm": "norm1",
        "ffn_up": "mlp.fc11",
        "ffn_gate": "mlp.fc12",
        "ffn_down": "mlp.fc2",
        "layer_output_norm": "norm2",
    }

    def __init__(self, stated: Settings, is_gguf: bool = False, context: int | None = None) -> None:
        restated = {usual: stated.raw(own) for own, usual in _OWN_KEYS.items() if own in stated}
        super().__init__(Settings(stated.source, restated | stated.values))
        self.config.require({"head_dim": self.width // self.heads})
        self.rope = self.read_rope(FULL)

    def embedding(self, checkpoint: Checkpoint) -> Callable[[Batch], nd.View]:
        words = checkpoint.table("token_embd", (self.vocabulary, self.width))
        types = checkpoint.table("token_types", (self.token_types, self.width))
        return SummedEmbedding(words, types, None, self.norm(checkpoint, "token_embd_norm"))

    def attention(self, tensors: Checkpoint, layer: int, mask: nd.View | None) -> Attention:
        return Attention(
            layer=layer,
            qkv=tensors.smoothed_linear({"attn_qkv": 3 * self.width}, self.width),
            output=tensors.linear({"attn_output": self.width}, self.width),
            heads=self.heads,
            kv_heads=self.heads,
            head_dim=self.width // self.heads,
            rope=self.rope,
        )

    def feed_forward(self, tensors: Checkpoint) -> FeedForward:
        width, inner = self.width, self.inner_width
        gate_up = tensors.smoothed_linear({"ffn_gate": inner, "ffn_up": inner}, width)
        down = tensors.smoothed_linear({"ffn_down": width}, inner)
        return GatedFeedForward(gate_up, self.activation, down)
