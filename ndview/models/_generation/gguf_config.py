"""Restates a GGUF file's keys as a config.json, so that one reader checks both."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._errors import ModelError
from .._settings import Json
from .architectures import ARCHITECTURES

#: GGUF's keys, less the architecture's prefix, and their names in config.json.
_KEYS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "final_logit_softcapping": "final_logit_softcapping",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.sliding_window": "sliding_window",
    "attention.sliding_window_pattern": "sliding_window_pattern",
    "rope.freq_base": "rope_theta",
    "rope.freq_base_swa": "rope_local_base_freq",
}
_SCALING_KEYS = {
    "rope.scaling.type": "rope_type",
    "rope.scaling.factor": "factor",
    "rope.scale_linear": "factor",
    "rope.scaling.original_context_length": "original_max_position_embeddings",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
}
_HARMLESS_KEYS = ("vocab_size", "rope.scaling.finetuned", "attn_logit_softcapping")
_DEFAULTS = {
    "num_key_value_heads": None,
    "head_dim": None,
    "sliding_window": None,
    "rope_theta": 10000.0,
    "tie_word_embeddings": True,  # unless the file has an output matrix
}
_GEMMA3_27B_LAYERS = 62


def config_of(name: str, metadata: Mapping[str, Any], vocabulary: int) -> Json:
    architecture = str(metadata.get("general.architecture"))
    model_types = {each.gguf_name: key for key, each in ARCHITECTURES.items() if each.gguf_name}
    if architecture not in model_types:
        raise ModelError(
            f"{name}: general.architecture is {architecture!r}, which is not one of "
            f"{', '.join(model_types)}"
        )
    keys = {
        key.removeprefix(f"{architecture}."): np.asarray(value).tolist()
        for key, value in metadata.items()
        if key.startswith(f"{architecture}.")
    }
    config: Json = _DEFAULTS | {"model_type": model_types[architecture], "vocab_size": vocabulary}
    config |= {_KEYS[key]: value for key, value in keys.items() if key in _KEYS}
    scaling = {_SCALING_KEYS[key]: value for key, value in keys.items() if key in _SCALING_KEYS}
    if scaling.get("factor") and scaling.setdefault("rope_type", "linear") != "none":
        config["rope_scaling"] = scaling
    if isinstance(pattern := config.get("sliding_window_pattern"), list):
        config["layer_types"] = [f"{'sliding' if x else 'full'}_attention" for x in pattern]

    width, heads = config.get("hidden_size"), config.get("num_attention_heads")
    if isinstance(width, int) and isinstance(heads, int) and heads:  # or Config refuses them
        head_dim = config["head_dim"] = config["head_dim"] or width // heads
        # No key holds Gemma 3's attention scale. llama.cpp too goes by the number of layers.
        is_27b = config.get("num_hidden_layers") == _GEMMA3_27B_LAYERS
        config["query_pre_attn_scalar"] = width // heads if is_27b else head_dim
        _refuse_other_keys(name, architecture, keys, head_dim)
    return config


def _refuse_other_keys(name: str, architecture: str, keys: Json, head_dim: int) -> None:
    """An unknown key of the architecture may well change the arithmetic."""
    only_value = {
        "attention.value_length": head_dim,
        "rope.dimension_count": head_dim,
        "attention.causal": True,
        "expert_count": 0,
        "expert_used_count": 0,
    }
    for key, value in keys.items():
        is_known = key in _KEYS or key in _SCALING_KEYS or key in _HARMLESS_KEYS
        if not is_known and value != only_value.get(key):
            raise ModelError(
                f"{name}: {architecture}.{key} is {value!r:.200}, which is not implemented"
            )
