"""The encoder families. They share BERT's arithmetic, and differ mostly in their tensors' names."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Architecture:
    """The defaults are BERT's. A tensor's name lacks its ".weight" or ".bias"."""

    #: A checkpoint that has a head, such as a classifier, puts this before the encoder's tensors.
    prefix: str = "bert."
    #: Layer i's tensors start with this, then i, then one of the names below.
    layers: str = "encoder.layer."
    query: str = "attention.self.query"
    key: str = "attention.self.key"
    value: str = "attention.self.value"
    attention_output: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    up: str = "intermediate.dense"
    down: str = "output.dense"
    output_norm: str = "output.LayerNorm"
    #: A reranker's head: a dense layer on the first token, an activation, and the classifier.
    head: tuple[str, str, str] = ("pooler.dense", "tanh", "classifier")

    #: The keys of config.json that are not BERT's, as {BERT's key: this family's}.
    config_keys: Mapping[str, str] = field(default_factory=dict)
    has_token_types: bool = True
    #: Whether positions start just after the padding token's id, and not at 0.
    counts_from_pad: bool = False
    #: A table of biases for attention, by the distance from query to key.
    relative_bias: str | None = None


_ROBERTA = Architecture(
    prefix="roberta.",
    head=("classifier.dense", "tanh", "classifier.out_proj"),
    counts_from_pad=True,
)

#: By config.json's model_type.
ARCHITECTURES = {
    "bert": Architecture(),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "mpnet": replace(
        _ROBERTA,
        prefix="mpnet.",
        query="attention.attn.q",
        key="attention.attn.k",
        value="attention.attn.v",
        attention_output="attention.attn.o",
        attention_norm="attention.LayerNorm",
        has_token_types=False,
        relative_bias="encoder.relative_attention_bias",
    ),
    "distilbert": Architecture(
        prefix="distilbert.",
        layers="transformer.layer.",
        query="attention.q_lin",
        key="attention.k_lin",
        value="attention.v_lin",
        attention_output="attention.out_lin",
        attention_norm="sa_layer_norm",
        up="ffn.lin1",
        down="ffn.lin2",
        output_norm="output_layer_norm",
        head=("pre_classifier", "relu", "classifier"),
        config_keys={
            "hidden_size": "dim",
            "intermediate_size": "hidden_dim",
            "num_hidden_layers": "n_layers",
            "num_attention_heads": "n_heads",
            "hidden_act": "activation",
        },
        has_token_types=False,
    ),
}
