"""Restates a GGUF file's keys as a config.json, so that one reader checks both."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._errors import ModelError
from .._families import FAMILIES
from .._settings import Json, Settings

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
    "rope.scaling.yarn_truncate": "truncate",
}
#: llama.cpp ignores these too.
_HARMLESS_KEYS = (
    *("vocab_size", "attn_logit_softcapping"),
    *("rope.scaling.finetuned", "rope.scaling.yarn_attn_factor"),
)
_DEFAULTS = {
    "num_key_value_heads": None,
    "head_dim": None,
    "sliding_window": None,
    "rope_theta": 10000.0,
    "tie_word_embeddings": True,  # unless the file has an output matrix
}


def config_of(name: str, metadata: Mapping[str, Any], vocabulary: int) -> Settings:
    model_types = {each.gguf_name: key for key, each in FAMILIES.items() if each.gguf_name}
    model_type = Settings(name, dict(metadata)).choice("general.architecture", model_types)
    family = FAMILIES[model_type]
    prefix, skipped = f"{family.gguf_name}.", [x for x, to in family.gguf_keys.items() if not to]
    keys = {
        key.removeprefix(prefix): np.asarray(value).tolist()
        for key, value in metadata.items()
        if key.startswith(prefix) and not key.removeprefix(prefix).startswith(tuple(skipped))
    }
    renamed = _KEYS | {key: to for key, to in family.gguf_keys.items() if to}
    config: Json = _DEFAULTS | {"model_type": model_type, "vocab_size": vocabulary}
    config |= {renamed[key]: keys.pop(key) for key in list(keys) if key in renamed}
    scaling = {_SCALING_KEYS[key]: keys.pop(key) for key in list(keys) if key in _SCALING_KEYS}
    if scaling.get("factor") and scaling.setdefault("rope_type", "linear") != "none":
        config["rope_scaling"] = scaling
    if isinstance(pattern := config.get("sliding_window_pattern"), list):
        config["layer_types"] = [f"{'sliding' if x else 'full'}_attention" for x in pattern]

    stated = Settings(name, config)
    usual = stated.count("hidden_size") // stated.count("num_attention_heads")
    config["head_dim"] = stated.count("head_dim", usual)
    _refuse_other_keys(name, prefix, keys, config["head_dim"])
    return Settings(name, config | family.gguf_extras(Settings(name, config)))


def _refuse_other_keys(name: str, prefix: str, keys: Json, head_dim: int) -> None:
    """An unknown key of the architecture may well change the arithmetic."""
    only_value = {
        "attention.value_length": head_dim,
        "attention.causal": True,
        "rope.dimension_count": head_dim,
        "rope.scaling.attn_factor": 1,
        "expert_count": 0,
        "expert_used_count": 0,
    }
    for key, value in keys.items():
        if key not in _HARMLESS_KEYS and value != only_value.get(key):
            raise ModelError(f"{name}: {prefix}{key} is {value!r:.200}, which is not implemented")
