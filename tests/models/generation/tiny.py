"""Tiny random decoders of every family, as Hugging Face folders and as GGUF files."""

import json

import numpy as np
import pytest

import ndview as nd

from . import experts

VOCABULARY = 400

_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 320,
    "rms_norm_eps": 1e-5,
    "eos_token_id": 2,
}

_MULTIPLIERS = {
    "attention_multiplier": 0.125,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.5,
}

FAMILIES = {
    "llama": {"rope_theta": 50000.0},
    "mistral": {"sliding_window": 20, "head_dim": 8},
    "qwen2": {"tie_word_embeddings": True, "rope_theta": 1e6},
    "qwen3": {"head_dim": 32},
    "granite": _MULTIPLIERS,
    "granitemoe": _MULTIPLIERS | {"num_local_experts": 5, "num_experts_per_tok": 3},
    "qwen3_moe": {
        "num_experts": 6,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
        "norm_topk_prob": True,
    },
    "gpt_oss": {
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "head_dim": 16,
        "sliding_window": 20,
        "attention_bias": True,
        "rope_theta": 150000.0,
        "rope_scaling": {
            "rope_type": "yarn",
            "factor": 4.0,
            "original_max_position_embeddings": 80,
            "truncate": False,
        },
    },
    "gemma3_text": {
        "num_hidden_layers": 6,
        "head_dim": 32,
        "query_pre_attn_scalar": 32,
        "sliding_window": 20,
        "tie_word_embeddings": True,
        "rope_theta": 1e6,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
}
_GGUF_NAMES = {
    "gpt_oss": "gpt-oss",
    "mistral": "llama",
    "gemma3_text": "gemma3",
    "qwen3_moe": "qwen3moe",
}


def config_of(family, **changes):
    return _SIZES | {"model_type": family} | FAMILIES[family] | changes


def _head_dim(config):
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def _layer_shapes(config, layer):
    family, width, inner = config["model_type"], config["hidden_size"], config["intermediate_size"]
    q, kv = (config[f"num_{x}_heads"] * _head_dim(config) for x in ("attention", "key_value"))
    attention = {"q": (q, width), "k": (kv, width), "v": (kv, width), "o": (width, q)}
    mlp = {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}
    shapes = {}
    for block, matrices, key in [("self_attn", attention, "attention"), ("mlp", mlp, "mlp")]:
        for name, shape in matrices.items():
            shapes[f"{block}.{name}_proj.weight"] = shape
            if config.get(f"{key}_bias") or (family == "qwen2" and name in ("q", "k", "v")):
                shapes[f"{block}.{name}_proj.bias"] = shape[:1]
    norms = ["input", "post_attention"]
    norms += ["pre_feedforward", "post_feedforward"] if family == "gemma3_text" else []
    shapes |= {f"{name}_layernorm.weight": (width,) for name in norms}
    if family in ("qwen3", "qwen3_moe", "gemma3_text"):
        shapes |= {f"self_attn.{x}_norm.weight": (_head_dim(config),) for x in "qk"}
    if sparse := experts.shapes_of(config, layer):
        return {name: x for name, x in shapes.items() if not name.startswith("mlp.")} | sparse
    return shapes


def tensors_of(config):
    table = config["vocab_size"], config["hidden_size"]
    shapes = {"model.embed_tokens.weight": table, "model.norm.weight": table[1:]}
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = table
    for layer in range(config["num_hidden_layers"]):
        own = _layer_shapes(config, layer)
        shapes |= {f"model.layers.{layer}.{x}": shape for x, shape in own.items()}
    rng, norm_mean = np.random.default_rng(0), config["model_type"] != "gemma3_text"
    return {
        name: 0.15 * rng.standard_normal(shape, np.float32) + (norm_mean and "norm" in name)
        for name, shape in shapes.items()
    }


def write_folder(folder, config, tensors=None, **files):
    """Each of `files` is saved as NAME.json."""
    folder.mkdir(exist_ok=True)
    nd.save(folder / "model.safetensors", tensors or tensors_of(config))
    for name, content in {"config": config, **files}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def write_gguf(path, config, keys=None, extra_tensors=None, type_of=lambda name: "F32"):
    """Converts as llama.cpp does, with the `gguf` package. `type_of` picks each matrix's type."""
    gguf = pytest.importorskip("gguf")
    family = _GGUF_NAMES.get(config["model_type"], config["model_type"])
    writer = gguf.GGUFWriter(path, family)
    add_config(writer, config)
    for key, value in (keys or {}).items():
        types = gguf.GGUFValueType
        writer.add_key_value(
            key, value, types.UINT32 if type(value) is int else types.get_type(value)
        )
    code = next(code for code, name in gguf.MODEL_ARCH_NAMES.items() if name == family)
    names = gguf.get_tensor_name_map(code, config["num_hidden_layers"])
    for name, values in experts.as_in_gguf(tensors_of(config)).items():
        if family in ("llama", "granite", "granitemoe") and ("q_proj" in name or "k_proj" in name):
            halves = values.reshape(-1, 2, _head_dim(config) // 2, *values.shape[1:])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        if family == "gemma3" and "norm" in name:
            values = values + 1
        name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        is_weight = values.ndim >= 2 and not name.endswith(("bias", "gate_inp.weight"))
        stored = gguf.GGMLQuantizationType[type_of(name) if is_weight else "F32"]
        writer.add_tensor(name, gguf.quants.quantize(values, stored), raw_dtype=stored)
    for name, values in (extra_tensors or {}).items():
        writer.add_tensor(name, np.asarray(values, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def add_config(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    experts.add_config(writer, config)
    if "head_dim" in config:
        writer.add_key_length(config["head_dim"])
        writer.add_value_length(config["head_dim"])
    if "rope_theta" in config:
        writer.add_rope_freq_base(config["rope_theta"])
    if "sliding_window" in config:
        writer.add_sliding_window(config["sliding_window"])
    if (scaling := config.get("rope_scaling")) and scaling["rope_type"] != "llama3":
        writer.add_string(f"{writer.arch}.rope.scaling.type", scaling["rope_type"])
        writer.add_rope_scaling_factor(scaling["factor"])
        if "original_max_position_embeddings" in scaling:
            writer.add_rope_scaling_orig_ctx_len(scaling["original_max_position_embeddings"])


def random_tokens(count, seed=0):
    return np.random.default_rng(seed).integers(3, VOCABULARY, count).tolist()
