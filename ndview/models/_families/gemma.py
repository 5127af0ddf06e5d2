"""Gemma 3: a norm on both sides of each block, and five sliding layers to each full one."""

import math
from dataclasses import replace

import ndview as nd

from .._blocks.attention import Attention
from .._blocks.embeddings import TokenEmbedding
from .._blocks.network import Residual, Transform
from .._checkpoint import Checkpoint
from .._settings import Json, Settings
from .decoder import Decoder
from .family import FULL, SLIDING, omitting

_LAYERS_OF_27B = 62


class Gemma3(Decoder, model_types=["gemma3_text"], gguf="gemma3"):
    defaults = Decoder.defaults | {
        "vocab_size": 262208,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "query_pre_attn_scalar": 256,
        "max_position_embeddings": 131072,
        "sliding_window": 4096,
        "sliding_window_pattern": 6,
        "rope_theta": 1e6,
        "hidden_activation": "gelu_pytorch_tanh",
        "tie_word_embeddings": True,
        "eos_token_id": 1,
    }
    implemented = omitting(Decoder.implemented, "use_bidirectional_attention")
    names = Decoder.names | {
        "attn_q_norm": "self_attn.q_norm",
        "attn_k_norm": "self_attn.k_norm",
        "post_attention_norm": "post_attention_layernorm",
        "ffn_norm": "pre_feedforward_layernorm",
        "post_ffw_norm": "post_feedforward_layernorm",
    }
    harmless = (*Decoder.harmless, r"(v|mm)\.")  # a GGUF file's vision tower
    gguf_keys = Decoder.gguf_keys | {"vision.": None, "mm.": None}
    tokenizer_class = "GemmaTokenizer"
    activation_key = "hidden_activation"
    norm_offset = 1

    def looks_ahead(self) -> str | None:
        key = "use_bidirectional_attention"
        return key if self.config.get(key, bool, False) else super().looks_ahead()

    def has_window(self) -> bool:
        return bool(self.config.raw("sliding_window"))

    def layer_type(self, layer: int) -> str:
        slides = self.has_window() and (layer + 1) % self.config.count("sliding_window_pattern")
        return SLIDING if slides else FULL

    def embedding(self, checkpoint: Checkpoint) -> TokenEmbedding:
        return TokenEmbedding(self.table, math.sqrt(self.width))

    def layer(self, tensors: Checkpoint, layer: int) -> list[Residual]:
        attention, feed_forward = super().layer(tensors, layer)
        return [
            replace(attention, after=self.norm(tensors, "post_attention_norm")),
            replace(feed_forward, after=self.norm(tensors, "post_ffw_norm")),
        ]

    def attention(self, tensors: Checkpoint, layer: int) -> Attention:
        """Its config has an attn_logit_softcapping too, which transformers does not apply."""
        attention = super().attention(tensors, layer)
        if attention.window and not attention.causal:
            reach = self.config.count("sliding_window") // 2
            attention = replace(attention, window=(reach, reach))
        return replace(
            attention,
            q_norm=self.norm(tensors, "attn_q_norm", self.head_dim),
            k_norm=self.norm(tensors, "attn_k_norm", self.head_dim),
            scale=(self.config.number("query_pre_attn_scalar", 0) or self.head_dim) ** -0.5,
        )

    def head(self, checkpoint: Checkpoint) -> Transform:
        head, cap = super().head(checkpoint), self.config.number("final_logit_softcapping", 0)
        return (lambda hidden: nd.tanh(head(hidden) / cap) * cap) if cap else head

    @classmethod
    def gguf_extras(cls, config: Settings) -> Json:
        """No key holds the attention's scale. llama.cpp too goes by the number of layers."""
        if config.count("num_hidden_layers") != _LAYERS_OF_27B:
            return {"query_pre_attn_scalar": None}
        width, heads = config.count("hidden_size"), config.count("num_attention_heads")
        return {"query_pre_attn_scalar": width // heads}
