"""Qwen3.5: three layers of Gated DeltaNet to each one of gated attention."""

from __future__ import annotations

import ndview as nd

from .._blocks.attention import Attention, GatedAttention
from .._blocks.delta_net import GatedDeltaNet
from .._blocks.experts import WithSharedExpert
from .._blocks.feed_forward import GatedFeedForward
from .._blocks.network import Block, Residual
from .._blocks.norms import RmsNorm
from .._checkpoint import Checkpoint
from .._settings import Json, Settings
from .decoder import Decoder
from .family import FULL, omitting
from .qwen import Qwen3
from .sparse import SparseDecoder

LINEAR = "linear_attention"

_UNIT_EPS = 1e-6  # which is added to a head's sum of squares


class Qwen35(Decoder, model_types=["qwen3_5_text"], gguf="qwen35"):
    defaults = Decoder.defaults | {
        "vocab_size": 248320,
        "intermediate_size": 12288,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "max_position_embeddings": 32768,
    }
    implemented = Decoder.implemented | {"is_causal": True, "hidden_act": "silu"}
    names = Qwen3.names | {
        "post_attention_norm": "post_attention_layernorm",
        "attn_qkv": "linear_attn.in_proj_qkv",
        "attn_gate": "linear_attn.in_proj_z",
        "ssm_beta": "linear_attn.in_proj_b",
        "ssm_alpha": "linear_attn.in_proj_a",
        "ssm_conv1d": "linear_attn.conv1d",
        "ssm_a": "linear_attn.A_log",
        "ssm_dt.bias": "linear_attn.dt_bias",
        "ssm_norm": "linear_attn.norm",
        "ssm_out": "linear_attn.out_proj",
    }
    gguf_keys = Decoder.gguf_keys | {
        "ssm.conv_kernel": "linear_conv_kernel_dim",
        "ssm.state_size": "linear_key_head_dim",
        "ssm.group_count": "linear_num_key_heads",
        "ssm.time_step_rank": "linear_num_value_heads",
        "rope.dimension_sections": None,
        **{key: key for key in ("full_attention_interval", "attention.recurrent_layers")},
        **{key: key for key in ("ssm.inner_size", "rope.dimension_count", "nextn_predict_layers")},
    }
    tokenizer_class = "Qwen3_5Tokenizer"
    overrules_tokenizer_class = True
    norm_offset = 1

    def __init__(self, stated: Settings, is_gguf: bool = False, context: int | None = None) -> None:
        super().__init__(_for_text(stated), is_gguf, context)
        count = self.config.count
        self.key_heads = count("linear_num_key_heads", 16)
        self.key_dim = count("linear_key_head_dim", 128)
        self.value_heads = count("linear_num_value_heads", 32)
        self.value_dim = count("linear_value_head_dim", 128)
        self.taps = count("linear_conv_kernel_dim", 4)
        if self.value_heads % self.key_heads:
            reason = f"does not divide {self.value_heads} value heads"
            raise self.config.refusal("linear_num_key_heads", reason)
        # The layers that predict further tokens serve only for drafting.
        first = len(self.layer_types)
        further = range(first, first + count("nextn_predict_layers", 0, least=0))
        self.harmless = (*self.harmless, r"mtp\.", *(rf"blk\.{layer}\." for layer in further))

    def known_layer_types(self) -> list[str]:
        return [FULL, LINEAR]

    def layer_type(self, layer: int) -> str:
        return LINEAR if (layer + 1) % self.config.count("full_attention_interval", 4) else FULL

    def layer(self, tensors: Checkpoint, layer: int) -> list[Residual]:
        mixer = self.delta_net if self.layer_types[layer] == LINEAR else self.attention
        feed_forward = self.feed_forward(tensors, layer)
        return [
            Residual(mixer(tensors, layer), before=self.norm(tensors, "attn_norm")),
            Residual(feed_forward, before=self.norm(tensors, "post_attention_norm")),
        ]

    def attention(self, tensors: Checkpoint, layer: int) -> Attention:
        q, kv = self.heads * self.head_dim, self.kv_heads * self.head_dim
        return GatedAttention(
            layer=layer,
            qkv=tensors.linear({"attn_q": 2 * q, "attn_k": kv, "attn_v": kv}, self.width),
            output=tensors.linear({"attn_output": self.width}, q),
            heads=self.heads,
            kv_heads=self.kv_heads,
            head_dim=self.head_dim,
            q_norm=self.norm(tensors, "attn_q_norm", self.head_dim),
            k_norm=self.norm(tensors, "attn_k_norm", self.head_dim),
            rope=self.ropes[FULL],
            causal=True,
        )

    def delta_net(self, tensors: Checkpoint, layer: int) -> Block:
        heads, values = self.value_heads, self.value_heads * self.value_dim
        channels = 2 * self.key_heads * self.key_dim + values
        rows: dict[str, int] = {}
        for joined, parts in [
            ("attn_qkv_gate", {"attn_qkv": channels, "attn_gate": values}),
            ("ssm_beta_alpha", {"ssm_beta": heads, "ssm_alpha": heads}),
        ]:
            rows |= {joined: sum(parts.values())} if tensors.has(joined) else parts
        shape = (channels, self.taps) if self.is_gguf else (channels, 1, self.taps)
        by_tap = tensors.floats("ssm_conv1d", shape).reshape(channels, -1).T.copy()
        rates = tensors.vector("ssm_a", heads, "")
        return GatedDeltaNet(
            layer=layer,
            inputs=tensors.linear(rows, self.width),
            output=tensors.linear({"ssm_out": self.width}, values),
            taps=by_tap.freeze().T,
            unit_length=self._unit_length(tensors.device),
            norm=RmsNorm(tensors.vector("ssm_norm", self.value_dim), self.eps),
            rates=rates if self.is_gguf else (-nd.exp(rates)).freeze(),
            rate_biases=tensors.vector("ssm_dt.bias", heads, ""),
            key_heads=self.key_heads,
            key_dim=self.key_dim,
            value_dim=self.value_dim,
            is_tiled=self.is_gguf,
        )

    def _unit_length(self, device: str) -> RmsNorm:
        """Gives each head of k a length of 1, and each of q one of 1 / sqrt(key_dim)."""
        scales = nd.full((2 * self.key_heads, self.key_dim), self.key_dim**-0.5, device=device)
        scales[: self.key_heads] = 1 / self.key_dim
        return RmsNorm(scales.freeze(), _UNIT_EPS / self.key_dim)

    @classmethod
    def gguf_extras(cls, config: Settings) -> Json:
        further = config.count("nextn_predict_layers", 0, least=0)
        layers = config.count("num_hidden_layers") - further
        recurs = config.get("attention.recurrent_layers", list, [])[:layers]
        value_dim = config.count("ssm.inner_size") // config.count("linear_num_value_heads")
        return {
            "num_hidden_layers": layers,
            "layer_types": [LINEAR if each else FULL for each in recurs],
            "linear_value_head_dim": value_dim,
            "partial_rotary_factor": config.count("rope.dimension_count")
            / config.count("head_dim"),
        }


class Qwen35Moe(Qwen35, SparseDecoder, model_types=["qwen3_5_moe_text"], gguf="qwen35moe"):
    defaults = Qwen35.defaults | {
        "num_key_value_heads": 2,
        "num_local_experts": 256,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 512,
    }
    implemented = omitting(Qwen35.implemented, "num_experts", "num_local_experts")
    names = SparseDecoder.names | Qwen35.names
    names |= {f"ffn_{x}_shexp": f"mlp.shared_expert.{x}_proj" for x in ("gate", "up", "down")}
    names |= {"ffn_gate_inp_shexp": "mlp.shared_expert_gate"}
    gguf_keys = SparseDecoder.gguf_keys | Qwen35.gguf_keys
    gguf_keys |= {"expert_shared_feed_forward_length": "shared_expert_intermediate_size"}

    def feed_forward(self, tensors: Checkpoint, layer: int) -> Block:
        width, inner = self.width, self.config.count("shared_expert_intermediate_size", 512)
        gate_up = tensors.linear({"ffn_gate_shexp": inner, "ffn_up_shexp": inner}, width)
        down = tensors.linear({"ffn_down_shexp": width}, inner)
        gate = tensors.row("ffn_gate_inp_shexp", width)
        shared = GatedFeedForward(gate_up, self.activation, down)
        return WithSharedExpert(self.experts(tensors), shared, gate)


def _for_text(config: Settings) -> Settings:
    """A token of text has one position on all of M-RoPE's axes, which makes it plain RoPE."""
    plain = {
        key: omitting(config.get(key, dict, {}), "mrope_section", "mrope_interleaved")
        for key in ("rope_parameters", "rope_scaling")
        if key in config
    }
    return Settings(config.source, config.values | plain)
