"""The sizes and options that an encoder's config.json gives."""

from __future__ import annotations

from typing import NamedTuple

from .._settings import ACTIVATIONS, Activation, Settings
from .architectures import ARCHITECTURES, Architecture

#: Keys that change the arithmetic, and the one value of each that the encoder implements.
_IMPLEMENTED = {
    "add_cross_attention": None,
    "auto_map": None,  # the model brings code of its own
    "is_causal": None,
    "is_decoder": None,
    "position_embedding_type": "absolute",
    "pruned_heads": None,
    "quantization_config": None,
    "relative_attention_num_buckets": 32,
}


class EncoderConfig(NamedTuple):
    architecture: Architecture
    vocabulary: int
    width: int
    inner_width: int
    layers: int
    heads: int
    #: The rows of the tables of positions and of token types. Some families have no types.
    positions: int
    token_types: int
    #: The padding token, for the families whose positions start after its id.
    pad_id: int | None
    eps: float
    activation: Activation

    @property
    def first_position(self) -> int:
        return 0 if self.pad_id is None else self.pad_id + 1

    @property
    def max_tokens(self) -> int:
        return self.positions - self.first_position


def read_config(settings: Settings) -> EncoderConfig:
    """Each default is the one that transformers has for all five families."""
    architecture = settings.choice("model_type", ARCHITECTURES)
    settings.require(_IMPLEMENTED)

    def key(name: str) -> str:
        return architecture.config_keys.get(name, name)

    config = EncoderConfig(
        architecture,
        vocabulary=settings.count("vocab_size"),
        width=settings.count(key("hidden_size"), 768),
        inner_width=settings.count(key("intermediate_size"), 3072),
        layers=settings.count(key("num_hidden_layers")),
        heads=settings.count(key("num_attention_heads"), 12),
        positions=settings.count("max_position_embeddings", 512),
        token_types=settings.count("type_vocab_size", 2) if architecture.has_token_types else 0,
        pad_id=settings.count("pad_token_id", 1, least=0) if architecture.counts_from_pad else None,
        eps=settings.number("layer_norm_eps", 1e-12),
        activation=settings.choice(key("hidden_act"), ACTIVATIONS, "gelu"),
    )
    if config.width % config.heads:
        reason = f"does not divide {key('hidden_size')} {config.width}"
        raise settings.refusal(key("num_attention_heads"), reason)
    return config
