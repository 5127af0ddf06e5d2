"""Qwen3 with a mixture of experts."""

from dataclasses import replace

from .._blocks.experts import Router
from .._blocks.network import Block
from .._checkpoint import Checkpoint
from .._settings import Json, Settings
from .decoder import Decoder
from .qwen import Qwen3
from .sparse import SparseDecoder


class Qwen3Moe(Qwen3, SparseDecoder, model_types=["qwen3_moe"], gguf="qwen3moe"):
    defaults = Qwen3.defaults | {
        "head_dim": None,
        "num_key_value_heads": 4,
        "num_local_experts": 128,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 768,
    }
    implemented = SparseDecoder.implemented | {"layer_types": None}
    names = SparseDecoder.names | Qwen3.names

    def layer_type(self, layer: int) -> str:
        """If any layer slides, all do."""
        return Decoder.layer_type(self, layer)

    def feed_forward(self, tensors: Checkpoint, layer: int) -> Block:
        step, dense = (
            self.config.count("decoder_sparse_step", 1),
            self.config.ids("mlp_only_layers"),
        )
        if layer in dense or (layer + 1) % step:
            return Decoder.feed_forward(self, tensors, layer)
        return self.experts(tensors)

    def router(self, tensors: Checkpoint) -> Router:
        normalises = self.config.get("norm_topk_prob", bool, False)
        return replace(super().router(tensors), normalises=normalises)

    @classmethod
    def gguf_extras(cls, config: Settings) -> Json:
        """No key says so, but llama.cpp always normalises."""
        return {"norm_topk_prob": True}
