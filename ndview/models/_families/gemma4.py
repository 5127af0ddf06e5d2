"""Gemma 4.

A model may have per-layer embeddings, last layers that share earlier keys and values, keys that
also serve as values, and experts.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import ndview as nd

from .._blocks.attention import Attention, BorrowingAttention, TiedAttention
from .._blocks.embeddings import TokenEmbedding
from .._blocks.experts import Experts, ExpertsBesideDense, Glu, Router
from .._blocks.feed_forward import GatedFeedForward
from .._blocks.network import Network, Residual, Times
from .._blocks.norms import RmsNorm
from .._blocks.per_layer import PerLayerEmbedding, PerLayerInput
from .._checkpoint import Checkpoint
from .._settings import Json, Settings
from .family import FULL, SLIDING, omitting
from .gemma import Gemma3
from .sparse import SparseDecoder

_ROPES = {
    SLIDING: {"rope_type": "default", "rope_theta": 1e4},
    FULL: {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.25},
}
_SWA_KEYS = "attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"


class Gemma4(Gemma3, model_types=["gemma4_text"], gguf="gemma4"):
    defaults = omitting(Gemma3.defaults, "rope_theta") | {
        "vocab_size": 262144,
        "sliding_window": 512,
        "rope_parameters": _ROPES,
        "hidden_size_per_layer_input": 256,
    }
    implemented = omitting(Gemma3.implemented, "num_experts") | {"is_causal": True}
    names = Gemma3.names | {
        "per_layer_token_embd": "embed_tokens_per_layer",
        "per_layer_model_proj": "per_layer_model_projection",
        "per_layer_proj_norm": "per_layer_projection_norm",
        "inp_gate": "per_layer_input_gate",
        "proj": "per_layer_projection",
        "post_norm": "post_per_layer_input_norm",
        "layer_output_scale.weight": "layer_scalar",
        "pre_ffw_norm_2": "pre_feedforward_layernorm_2",
        "post_ffw_norm_1": "post_feedforward_layernorm_1",
        "post_ffw_norm_2": "post_feedforward_layernorm_2",
        "ffn_gate_inp": "router.proj",
        "ffn_gate_inp.scale": "router.scale",
        "ffn_down_exps.scale": "router.per_expert_scale",
        "ffn_gate_up_exps": "experts.gate_up_proj",
        "ffn_down_exps": "experts.down_proj",
    }
    gguf_keys = Gemma3.gguf_keys | SparseDecoder.gguf_keys
    gguf_keys |= {key: key for key in _SWA_KEYS} | {
        "attention.shared_kv_layers": "num_kv_shared_layers",
        "embedding_length_per_layer_input": "hidden_size_per_layer_input",
    }
    norm_offset = 0

    def __init__(self, stated: Settings, is_gguf: bool = False, context: int | None = None) -> None:
        super().__init__(stated, is_gguf, context)
        config, kinds = self.config, self.layer_types
        if config.raw("use_bidirectional_attention", "vision") != "vision":
            raise config.refusal("use_bidirectional_attention")
        self.input_width = config.count("hidden_size_per_layer_input", 0, least=0)
        self.sizes = [self._read_sizes(layer) for layer in range(len(kinds))]

        own = max(len(kinds) - config.count("num_kv_shared_layers", 0, least=0), 0)
        last_of_kind = {kind: layer for layer, kind in enumerate(kinds[:own])}
        if last_of_kind.keys() != set(kinds):
            raise config.refusal("num_kv_shared_layers", "leaves a kind of layer with no keys")
        #: For each layer that has no keys and values, the one whose it reads.
        self.lenders = {layer: last_of_kind[kinds[layer]] for layer in range(own, len(kinds))}
        unread = r"(self_attn\.[kv]_|attn_[kv])"
        self.harmless = (*self.harmless, *(rf"(layers|blk)\.{x}\.{unread}" for x in self.lenders))

    def looks_ahead(self) -> None:
        """Its bidirectional attention is among an image's tokens."""

    def read_layer_types(self) -> list[str]:
        return [*super().read_layer_types()[:-1], FULL]

    def _read_sizes(self, layer: int) -> Settings:
        """A layer's head_dim and num_key_value_heads, which config.json has stated in two ways."""
        config, own = self.config, {}
        if "per_layer_config" in config:
            listed = config.get("per_layer_config", dict, {})
            by_number = Settings(config.source, {x.lstrip("0") or "0": listed[x] for x in listed})
            own = by_number.get(str(layer), dict, {})
        elif self.layer_types[layer] == FULL:
            own = {"head_dim": config.raw("global_head_dim", 512)}
            if config.raw("attention_k_eq_v") and "num_global_key_value_heads" in config:
                own["num_key_value_heads"] = config.raw("num_global_key_value_heads")
        usual = {"head_dim": self.head_dim, "num_key_value_heads": self.kv_heads}
        sizes = Settings(f"{config.source}, layer {layer}", usual | own)
        sizes.allow_only([*usual, "intermediate_size"] if self.is_gguf else usual)
        if self.heads % sizes.count("num_key_value_heads"):
            raise sizes.refusal("num_key_value_heads", f"does not divide {self.heads} heads")
        return sizes

    def network(self, checkpoint: Checkpoint) -> Network:
        if self.is_gguf:  # in which this alone says which pairs of a full layer's heads turn
            checkpoint.take("rope_freqs", (len(self.ropes[FULL].freqs),))
        return super().network(checkpoint)

    def layer(self, tensors: Checkpoint, layer: int) -> list[Residual]:
        attention, feed_forward = super().layer(tensors, layer)
        if self.config.get("enable_moe_block", bool, False):
            both = self._with_experts(tensors, feed_forward)
            feed_forward = Residual(both, after=feed_forward.after)
        parts = [attention, feed_forward]
        if self.input_width:
            gate = tensors.linear({"inp_gate": self.input_width}, self.width)
            output = tensors.linear({"proj": self.width}, self.input_width)
            block = PerLayerInput(layer, self.per_layer, gate, self.activation, output)
            parts.append(Residual(block, after=self.norm(tensors, "post_norm")))
        scale = tensors.vector("layer_output_scale.weight", 1, "").item()
        return [*parts[:-1], replace(parts[-1], then=Times(scale))]

    def embedding(self, checkpoint: Checkpoint) -> TokenEmbedding:
        """Before the layers, which share the per-layer embedding that it also makes."""
        ordinary = super().embedding(checkpoint)
        if width := self.input_width:
            total = width * len(self.layer_types)
            table = checkpoint.weight("per_layer_token_embd", (self.vocabulary, total))
            projection = checkpoint.linear({"per_layer_model_proj": total}, self.width)
            own = TokenEmbedding(table, math.sqrt(width))
            norm = self.norm(checkpoint, "per_layer_proj_norm", width)
            self.per_layer = PerLayerEmbedding(own, ordinary, projection, norm, width)
        return ordinary

    def attention(self, tensors: Checkpoint, layer: int) -> Attention:
        kind, sizes = self.layer_types[layer], self.sizes[layer]
        head_dim, kv_heads = sizes.count("head_dim"), sizes.count("num_key_value_heads")
        q, kv = self.heads * head_dim, kv_heads * head_dim
        common: dict[str, Any] = {
            "layer": self.lenders.get(layer, layer),
            "output": tensors.linear({"attn_output": self.width}, q),
            "heads": self.heads,
            "kv_heads": kv_heads,
            "head_dim": head_dim,
            "q_norm": self.norm(tensors, "attn_q_norm", head_dim),
            "rope": self.ropes[kind],
            "causal": True,
            "window": self.config.count("sliding_window") if kind == SLIDING else None,
            "scale": 1.0,
        }
        if layer in self.lenders:
            return BorrowingAttention(qkv=tensors.linear({"attn_q": q}, self.width), **common)
        is_tied = not tensors.has("attn_v") if self.is_gguf else self.config.raw("attention_k_eq_v")
        block, rows = Attention, {"attn_q": q, "attn_k": kv, "attn_v": kv}
        if is_tied and kind == FULL:
            block, rows = TiedAttention, omitting(rows, "attn_v")
        return block(
            qkv=tensors.linear(rows, self.width),
            k_norm=self.norm(tensors, "attn_k_norm", head_dim),
            v_norm=RmsNorm(None, self.eps),
            lends=layer in self.lenders.values(),
            **common,
        )

    def feed_forward(self, tensors: Checkpoint, layer: int) -> GatedFeedForward:
        is_wide = layer in self.lenders and self.config.get("use_double_wide_mlp", bool, False)
        inner = self.sizes[layer].count("intermediate_size", self.inner_width * (1 + is_wide))
        return self.gated(tensors, inner)

    def _with_experts(self, tensors: Checkpoint, dense: Residual) -> ExpertsBesideDense:
        config, width = self.config, self.width
        count, inner = config.count("num_experts"), config.count("moe_intermediate_size")
        if (chosen := config.count("top_k_experts")) > count:
            raise config.refusal("top_k_experts", f"is more than the {count} experts")
        router = Router(tensors.unconverted().linear({"ffn_gate_inp": count}, width), chosen)
        *gate_up, down = tensors.gated_experts(count, inner, width)
        scale = tensors.vector("ffn_gate_inp.scale", width, "") / math.sqrt(width)
        return ExpertsBesideDense(
            dense=replace(dense, after=self.norm(tensors, "post_ffw_norm_1")),
            experts=Experts(router, tuple(gate_up), Glu(self.activation), down),
            for_router=RmsNorm(scale.freeze(), self.eps),
            before=self.norm(tensors, "pre_ffw_norm_2"),
            after=self.norm(tensors, "post_ffw_norm_2"),
            scales=tensors.vector("ffn_down_exps.scale", count, ""),
        )

    def slowed(self, kind: str, checkpoint: Checkpoint) -> nd.Rope:
        return super().slowed(kind, checkpoint) if kind == FULL else self.ropes[kind]

    @classmethod
    def gguf_extras(cls, config: Settings) -> Json:
        """The usual keys are for the full layers, and two of them may be lists."""
        kinds, head_dim = config.get("layer_types", list, []), config.count(_SWA_KEYS[0])
        config.require(dict.fromkeys(_SWA_KEYS, head_dim))
        sizes = [{"head_dim": config.count("head_dim") if x == FULL else head_dim} for x in kinds]
        first: Json = {}
        for key in ("num_key_value_heads", "intermediate_size"):
            if isinstance(values := config.raw(key), list):
                if not 0 < len(values) == len(kinds):
                    raise config.refusal(key, "needs an entry for each layer")
                first[key] = values[0]
                sizes = [each | {key: x} for each, x in zip(sizes, values, strict=True)]
        thetas = {FULL: config.raw("rope_theta"), SLIDING: config.raw("rope_local_base_freq", 1e4)}
        return first | {
            "head_dim": head_dim,
            "per_layer_config": {str(layer): each for layer, each in enumerate(sizes)},
            "rope_parameters": {
                x: {"rope_type": "default", "rope_theta": thetas[x]} for x in thetas
            },
            **dict.fromkeys(["rope_theta", "rope_local_base_freq", "num_local_experts"]),
            "hidden_size_per_layer_input": config.raw("hidden_size_per_layer_input"),
            "enable_moe_block": bool(config.raw("num_local_experts")),
            "num_experts": config.raw("num_local_experts"),
            "top_k_experts": config.raw("num_experts_per_tok"),
        }


class Gemma4Unified(Gemma4, model_types=["gemma4_unified_text"]):
    defaults = omitting(Gemma4.defaults, "hidden_size_per_layer_input") | {
        "max_position_embeddings": 262144,
        "sliding_window": 1024,
    }
