"""gpt-oss: attention sinks, every other layer sliding, and experts with a clamped gate."""

from dataclasses import dataclass, replace

import ndview as nd

from .._blocks.attention import Attention
from .._blocks.experts import Gating
from .._blocks.linear import Projection
from .._blocks.network import Residual
from .._checkpoint import Checkpoint, Members
from .._settings import Json, Settings
from .family import FULL, SLIDING, omitting
from .sparse import SparseDecoder

_MXFP4_BLOCK = 32


@dataclass(frozen=True)
class ClampedGlu:
    alpha: float
    limit: float

    def __call__(self, gate: nd.View, up: nd.View) -> nd.View:
        gate, up = nd.minimum(gate, self.limit), nd.clip(up, -self.limit, self.limit)
        gated: nd.View = (up + 1) * (gate * nd.sigmoid(gate * self.alpha))
        return gated


class GptOss(SparseDecoder, model_types=["gpt_oss"], gguf="gpt-oss"):
    defaults = SparseDecoder.defaults | {
        "vocab_size": 201088,
        "num_key_value_heads": 8,
        "head_dim": 64,
        "num_local_experts": 128,
        "num_experts_per_tok": 4,
        "max_position_embeddings": 131072,
        "sliding_window": 128,
        "rms_norm_eps": 1e-5,
        "swiglu_alpha": 1.702,
        "swiglu_limit": 7.0,
    }
    implemented = omitting(SparseDecoder.implemented, "quantization_config")
    names = SparseDecoder.names | {
        "attn_sinks": "self_attn.sinks",
        "post_attention_norm": "post_attention_layernorm",
        "ffn_gate_inp": "mlp.router",
        "ffn_down_exps": "mlp.experts.down_proj",
    }
    expert_width_key = "intermediate_size"

    def __init__(self, stated: Settings, is_gguf: bool = False, context: int | None = None) -> None:
        super().__init__(stated, is_gguf, context)
        quantised: Json = self.config.get("quantization_config", dict, {})
        if quantised and quantised.get("quant_method") != "mxfp4":
            raise self.config.refusal("quantization_config")

    def has_window(self) -> bool:
        return bool(self.config.raw("sliding_window"))

    def layer_type(self, layer: int) -> str:
        slides = self.has_window() and (layer + 1) % self.config.count("sliding_window_pattern", 2)
        return SLIDING if slides else FULL

    def layer(self, tensors: Checkpoint, layer: int) -> list[Residual]:
        return [
            Residual(self.attention(tensors, layer), before=self.norm(tensors, "attn_norm")),
            Residual(self.experts(tensors), before=self.norm(tensors, "post_attention_norm")),
        ]

    def attention(self, tensors: Checkpoint, layer: int) -> Attention:
        sinks = tensors.vector("attn_sinks", self.heads, ".weight" if self.is_gguf else "")
        return replace(super().attention(tensors, layer), sinks=sinks)

    def gating(self) -> Gating:
        return ClampedGlu(self.config.number("swiglu_alpha"), self.config.number("swiglu_limit"))

    def expert_stacks(self, tensors: Checkpoint) -> list[Projection]:
        """In a folder, the rows of the gate and of the up projection alternate."""
        if self.is_gguf:
            return super().expert_stacks(tensors)
        count, inner, width = self.expert_count, self.expert_width, self.width
        gate_up = _members(tensors, "ffn_gate_up_exps", (count, 2 * inner, width), parts=2)
        down = _members(tensors, "ffn_down_exps", (count, width, inner), parts=1)
        return [*tensors.stacks(*gate_up), *tensors.stacks(*down)]

    @classmethod
    def gguf_extras(cls, config: Settings) -> Json:
        """The published model's YaRN is not truncated, which older files have no key for."""
        scaling: Json = config.get("rope_scaling", dict, {"rope_type": "default"})
        return {"rope_scaling": {"truncate": False} | scaling}


def _members(
    tensors: Checkpoint, role: str, shape: tuple[int, int, int], parts: int
) -> list[Members]:
    """Deals a folder's rows out to `parts`. Its floats are transposed, but its MXFP4 is not."""
    count, rows, width = shape
    bias, shares = tensors.take(role, (count, rows), "_bias"), range(parts)
    if not tensors.has(role, "_blocks"):
        stack = tensors.take(role, (count, width, rows), "").swapaxes(1, 2)
        return [Members(list(stack[:, i::parts]), bias[:, i::parts]) for i in shares]
    blocks = count, rows, -(-width // _MXFP4_BLOCK)
    codes = tensors.take(role, (*blocks, _MXFP4_BLOCK // 2), "_blocks", holds="uint8").to_local()
    scales = tensors.take(role, blocks, "_scales", holds="uint8").to_local()
    return [
        Members([*map(_mxfp4, codes[:, i::parts], scales[:, i::parts])], bias[:, i::parts])
        for i in shares
    ]


def _mxfp4(codes: nd.View, scales: nd.View) -> nd.Weight:
    """A folder's byte has two neighbours. GGUF's has an element of each half of the block."""
    rows, blocks, length = codes.shape
    early, late = nd.split(codes, 2, -1)
    records = nd.empty((rows, blocks, 1 + length), codes.dtype)
    records[..., 0] = scales
    records[..., 1::2] = (early & 15) | (late << 4)
    records[..., 2::2] = (early >> 4) | (late & 240)
    return nd.Weight.from_bytes(records, (rows, blocks * _MXFP4_BLOCK), "mxfp4")
