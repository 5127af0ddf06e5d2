"""What decoders with a mixture of experts share."""

from __future__ import annotations

from typing import ClassVar

from .._blocks.experts import Experts, Gating, Glu, Router
from .._blocks.linear import Projection
from .._blocks.network import Block
from .._checkpoint import Checkpoint
from .._settings import Settings
from .decoder import Decoder
from .family import omitting

#: transformers takes either for the number of experts.
_COUNT_KEYS = ("num_local_experts", "num_experts")


class SparseDecoder(Decoder):
    """A family lists it after its dense relative, and joins the `names` of both."""

    implemented = omitting(Decoder.implemented, *_COUNT_KEYS)
    names = Decoder.names | {
        "ffn_gate_inp": "mlp.gate",
        "ffn_gate_up_exps": "mlp.experts.gate_up_proj",
        "ffn_gate_exps": "mlp.experts.{}.gate_proj",
        "ffn_up_exps": "mlp.experts.{}.up_proj",
        "ffn_down_exps": "mlp.experts.{}.down_proj",
    }
    gguf_keys = Decoder.gguf_keys | {
        "expert_count": "num_local_experts",
        "expert_used_count": "num_experts_per_tok",
        "expert_feed_forward_length": "moe_intermediate_size",
    }

    expert_width_key: ClassVar[str] = "moe_intermediate_size"

    def __init__(self, stated: Settings, is_gguf: bool = False, context: int | None = None) -> None:
        super().__init__(stated, is_gguf, context)
        count_key = "num_experts" if "num_experts" in stated else "num_local_experts"
        self.expert_count = self.config.count(count_key)
        self.expert_width = self.config.count(self.expert_width_key)
        self.chosen = self.config.count("num_experts_per_tok")
        if self.chosen > self.expert_count:
            reason = f"is more than the {self.expert_count} experts"
            raise self.config.refusal("num_experts_per_tok", reason)

    def feed_forward(self, tensors: Checkpoint, layer: int) -> Block:
        return self.experts(tensors)

    def experts(self, tensors: Checkpoint) -> Experts:
        *gate_up, down = self.expert_stacks(tensors)
        return Experts(self.router(tensors), tuple(gate_up), self.gating(), down)

    def router(self, tensors: Checkpoint) -> Router:
        """It is never quantised, as a small error could change its choice."""
        scores = tensors.unconverted().linear({"ffn_gate_inp": self.expert_count}, self.width)
        return Router(scores, self.chosen)

    def gating(self) -> Gating:
        return Glu(self.activation)

    def expert_stacks(self, tensors: Checkpoint) -> list[Projection]:
        """The gates and the up projections, as one stack or two, and then the down projections."""
        return tensors.gated_experts(self.expert_count, self.expert_width, self.width)
