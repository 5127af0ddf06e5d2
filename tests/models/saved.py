"""Tiny models that transformers itself builds and saves, with every parameter perturbed."""

import copy

import pytest

from .generation.tiny import VOCABULARY

_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "max_position_embeddings": 2048,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_QWEN = {
    "num_key_value_heads": 2,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "layer_types": ["linear_attention", "full_attention", "linear_attention", "linear_attention"],
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e5,
        "partial_rotary_factor": 0.25,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
}
_GEMMA = {"num_key_value_heads": 2, "head_dim": 16, "sliding_window": 20}
_GEMMA4 = _GEMMA | {
    "global_head_dim": 32,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "final_logit_softcapping": 5.0,
}
_TIED_KEYS = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
_EXPERTS = {"num_experts": 6, "moe_intermediate_size": 32}

#: By a name of the tests' own: the model_type, and its config.
MODELS = {
    "qwen3_5": ("qwen3_5_text", _QWEN),
    "qwen3_5_moe": (
        "qwen3_5_moe_text",
        _QWEN | _EXPERTS | {"num_experts_per_tok": 2, "shared_expert_intermediate_size": 32},
    ),
    "gemma4_shared": (
        "gemma4_text",
        _GEMMA4
        | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}
        | {"hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": VOCABULARY},
    ),
    "gemma4_experts": (
        "gemma4_text",
        _GEMMA4
        | _TIED_KEYS
        | _EXPERTS
        | {"enable_moe_block": True, "top_k_experts": 2, "hidden_size_per_layer_input": 0},
    ),
    "gemma4_unified": ("gemma4_unified_text", _GEMMA4 | _TIED_KEYS),
    "gemma3": ("gemma3_text", _GEMMA | {"layer_types": _GEMMA4["layer_types"]}),
    "qwen3": ("qwen3", {"num_key_value_heads": 2, "head_dim": 16}),
    "modernbert": ("modernbert", {"local_attention": 12, "cls_token_id": 1, "sep_token_id": 2}),
    "nomic_bert": ("nomic_bert", {}),
}
DECODERS = ["qwen3_5", "qwen3_5_moe", "gemma4_shared", "gemma4_experts", "gemma4_unified"]


def config_of(name, **changes):
    model_type, values = MODELS[name]
    configs = pytest.importorskip("transformers").AutoConfig
    return configs.for_model(model_type, **copy.deepcopy(_SIZES | values | changes))


def save(folder, config, kind="AutoModelForCausalLM"):
    """Returns transformers' model."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    model = getattr(transformers, kind).from_config(config, dtype=torch.float32).eval()
    for name, values in model.state_dict().items():
        if name.endswith("A_log"):  # slow to decay, so that a wrong state shows for long
            values.uniform_(-5, 0)
        else:
            values += 0.1 * torch.randn(values.shape)
    model.save_pretrained(folder)
    return model
