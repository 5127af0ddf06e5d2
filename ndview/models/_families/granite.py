"""Granite, which is Llama with four multipliers, and its mixture of experts."""

from dataclasses import replace

from .._blocks.attention import Attention
from .._blocks.embeddings import TokenEmbedding
from .._blocks.network import Residual, Times, Transform
from .._checkpoint import Checkpoint
from .._settings import Json, Settings
from .decoder import Decoder
from .llama import Llama
from .sparse import SparseDecoder

_MULTIPLIERS = {
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}
#: In GGUF, this switch turns RoPE off.
_ROPE_SWITCH = "rope.scaling.finetuned"


class Granite(Decoder, model_types=["granite"], gguf="granite"):
    defaults = Llama.defaults | dict.fromkeys(_MULTIPLIERS.values(), 1.0)
    gguf_keys = Decoder.gguf_keys | _MULTIPLIERS | {_ROPE_SWITCH: _ROPE_SWITCH}
    gguf_pairing = "adjacent"

    def __init__(self, stated: Settings, is_gguf: bool = False, context: int | None = None) -> None:
        super().__init__(stated, is_gguf, context)
        self.config.require({_ROPE_SWITCH: True})
        self.multipliers = {key: self.config.number(key) for key in _MULTIPLIERS.values()}
        if not self.multipliers["logits_scaling"]:
            raise self.config.refusal("logits_scaling", "cannot divide the logits")

    def embedding(self, checkpoint: Checkpoint) -> TokenEmbedding:
        return TokenEmbedding(self.table, self.multipliers["embedding_multiplier"])

    def layer(self, tensors: Checkpoint, layer: int) -> list[Residual]:
        scaled = Times(self.multipliers["residual_multiplier"])
        return [replace(residual, after=scaled) for residual in super().layer(tensors, layer)]

    def attention(self, tensors: Checkpoint, layer: int) -> Attention:
        scale = self.multipliers["attention_multiplier"]
        return replace(super().attention(tensors, layer), scale=scale)

    def head(self, checkpoint: Checkpoint) -> Transform:
        head, divisor = super().head(checkpoint), self.multipliers["logits_scaling"]
        return lambda hidden: head(hidden) / divisor

    @classmethod
    def gguf_extras(cls, config: Settings) -> Json:
        """With no scale of its own, llama.cpp's attention has the usual one."""
        usual = config.count("head_dim") ** -0.5
        return {"attention_multiplier": config.number("attention_multiplier", 0) or usual}


class GraniteMoe(Granite, SparseDecoder, model_types=["granitemoe"], gguf="granitemoe"):
    defaults = Granite.defaults | {"num_local_experts": 8, "num_experts_per_tok": 2}
    names = Granite.names | {
        "ffn_gate_inp": "block_sparse_moe.router.layer",
        "ffn_gate_up_exps": "block_sparse_moe.input_linear",
        "ffn_down_exps": "block_sparse_moe.output_linear",
    }
    gguf_keys = Granite.gguf_keys | SparseDecoder.gguf_keys
    expert_width_key = "intermediate_size"
