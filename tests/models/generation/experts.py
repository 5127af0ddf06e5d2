"""The experts of tiny.py's decoders, as each family's folder and GGUF file holds them."""

import re

import numpy as np


def _count(config):
    return config.get("num_experts") or config.get("num_local_experts")


def shapes_of(config, layer):
    """Empty for a dense layer."""
    count, width = _count(config), config["hidden_size"]
    inner = config.get("moe_intermediate_size", config["intermediate_size"])
    is_skipped = (layer + 1) % config.get("decoder_sparse_step", 1)
    if not count or is_skipped or layer in config.get("mlp_only_layers", []):
        return {}
    if config["model_type"] == "granitemoe":
        return {
            "block_sparse_moe.router.layer.weight": (count, width),
            "block_sparse_moe.input_linear.weight": (count, 2 * inner, width),
            "block_sparse_moe.output_linear.weight": (count, width, inner),
        }
    if config["model_type"] == "gpt_oss":
        return {
            "self_attn.sinks": (config["num_attention_heads"],),
            "mlp.router.weight": (count, width),
            "mlp.router.bias": (count,),
            "mlp.experts.gate_up_proj": (count, width, 2 * inner),
            "mlp.experts.gate_up_proj_bias": (count, 2 * inner),
            "mlp.experts.down_proj": (count, inner, width),
            "mlp.experts.down_proj_bias": (count, width),
        }
    each = {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}
    shapes = {f"mlp.experts.{e}.{x}_proj.weight": each[x] for e in range(count) for x in each}
    return shapes | {"mlp.gate.weight": (count, width)}


def as_in_gguf(tensors):
    """With a stack for each of gate, up and down, under names that the gguf package knows."""
    converted = {}
    for name, values in tensors.items():
        if name.endswith("input_linear.weight"):
            start = name.replace("block_sparse_moe.input_linear.weight", "mlp.experts")
            gate, up = np.split(values, 2, 1)
            converted |= {f"{start}.gate_proj.weight": gate, f"{start}.up_proj.weight": up}
        elif found := re.fullmatch(r"(.*experts\.)(\w+)_proj(_bias)?", name):
            start, parts, is_bias = found[1], found[2].split("_"), found[3]
            for i, part in enumerate(parts):
                own = values[..., i :: len(parts)]
                kind, own = ("bias", own) if is_bias else ("weight", own.swapaxes(1, 2))
                converted[f"{start}{part}_proj.{kind}"] = np.ascontiguousarray(own)
        elif name.endswith("sinks"):
            converted[f"{name}.weight"] = values
        elif (stacked := re.sub(r"experts\.\d+\.", "experts.", name)) != name:
            converted[stacked] = np.stack([*converted.get(stacked, []), values])
        else:
            converted[name] = values
    return converted


def add_config(writer, config):
    if count := _count(config):
        writer.add_expert_count(count)
        writer.add_expert_used_count(config["num_experts_per_tok"])
    if config.get("model_type") in ("qwen3_moe", "gpt_oss"):
        inner = config.get("moe_intermediate_size", config["intermediate_size"])
        writer.add_expert_feed_forward_length(inner)
    if "logits_scaling" in config:
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])
