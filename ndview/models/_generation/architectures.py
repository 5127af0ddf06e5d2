"""What sets each family of decoders apart. A new family is a new entry here."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .._settings import Settings

#: Where a Hugging Face checkpoint keeps each tensor. The keys are GGUF's names, which say what a
#: tensor is for, in the same way for every family.
LLAMA_NAMES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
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
}
_HEAD_NORMS = {"attn_q_norm": "self_attn.q_norm", "attn_k_norm": "self_attn.k_norm"}
_SANDWICH_NORMS = {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}


@dataclass(frozen=True)
class Architecture:
    #: transformers' values for the keys that a config.json leaves out.
    defaults: Mapping[str, Any]
    #: Its tensors. The decoder applies an optional norm if it is named here.
    names: Mapping[str, str] = field(default_factory=lambda: LLAMA_NAMES)
    #: Whether a layer has a sliding window, given the config and the layer's number.
    slides: Callable[[Settings, int], bool] | None = None
    activation_key: str = "hidden_act"
    #: Added to the norms' weights in a Hugging Face checkpoint. GGUF's have it already.
    norm_offset: float = 0
    #: Whether the embeddings are multiplied by the square root of their width.
    scales_embeddings: bool = False
    #: Its `general.architecture` in GGUF, and the RoPE pairing that the q and k rows have there.
    gguf_name: str | None = None
    gguf_pairing: str = "half"


def _qwen_slides(config: Settings, layer: int) -> bool:
    return layer >= config.count("max_window_layers", least=0)


_QWEN = {
    "num_key_value_heads": 32,
    "max_position_embeddings": 32768,
    "use_sliding_window": False,
    "sliding_window": 4096,
    "max_window_layers": 28,
}

ARCHITECTURES = {
    "llama": Architecture({"max_position_embeddings": 2048, "eos_token_id": 2}),
    # It is Llama with an optional window, and GGUF calls both "llama".
    "mistral": Architecture(
        {
            "num_key_value_heads": 8,
            "max_position_embeddings": 131072,
            "sliding_window": 4096,
            "eos_token_id": 2,
        },
        slides=lambda config, layer: True,
        gguf_name="llama",
        gguf_pairing="adjacent",
    ),
    "qwen2": Architecture(_QWEN, slides=_qwen_slides, gguf_name="qwen2"),
    "qwen3": Architecture(
        _QWEN | {"head_dim": 128}, LLAMA_NAMES | _HEAD_NORMS, _qwen_slides, gguf_name="qwen3"
    ),
    "gemma3_text": Architecture(
        {
            "vocab_size": 262208,
            "num_attention_heads": 8,
            "num_key_value_heads": 4,
            "head_dim": 256,
            "query_pre_attn_scalar": 256,
            "max_position_embeddings": 131072,
            "sliding_window": 4096,
            "sliding_window_pattern": 6,
            "rope_theta": 1e6,
            "final_logit_softcapping": None,
            "hidden_activation": "gelu_pytorch_tanh",
            "tie_word_embeddings": True,
            "eos_token_id": 1,
        },
        LLAMA_NAMES | _HEAD_NORMS | _SANDWICH_NORMS,
        slides=lambda config, layer: (layer + 1) % config.count("sliding_window_pattern") != 0,
        activation_key="hidden_activation",
        norm_offset=1,
        scales_embeddings=True,
        gguf_name="gemma3",
    ),
}
