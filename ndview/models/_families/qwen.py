"""Qwen2, and Qwen3, which norms each head of the queries and the keys."""

from dataclasses import replace

from .._blocks.attention import Attention
from .._checkpoint import Checkpoint
from .decoder import Decoder
from .family import FULL, SLIDING


class Qwen2(Decoder, model_types=["qwen2"], gguf="qwen2"):
    defaults = Decoder.defaults | {
        "num_key_value_heads": 32,
        "max_position_embeddings": 32768,
        "sliding_window": 4096,
        "max_window_layers": 28,
    }
    tokenizer_class = "Qwen2Tokenizer"
    overrules_tokenizer_class = True

    def has_window(self) -> bool:
        return bool(self.config.raw("use_sliding_window") and self.config.raw("sliding_window"))

    def layer_type(self, layer: int) -> str:
        slides = self.has_window() and layer >= self.config.count("max_window_layers", least=0)
        return SLIDING if slides else FULL


class Qwen3(Qwen2, model_types=["qwen3"], gguf="qwen3"):
    defaults = Qwen2.defaults | {"head_dim": 128}
    names = Qwen2.names | {"attn_q_norm": "self_attn.q_norm", "attn_k_norm": "self_attn.k_norm"}
    overrules_tokenizer_class = False

    def attention(self, tensors: Checkpoint, layer: int) -> Attention:
        return replace(
            super().attention(tensors, layer),
            q_norm=self.norm(tensors, "attn_q_norm", self.head_dim),
            k_norm=self.norm(tensors, "attn_k_norm", self.head_dim),
        )
