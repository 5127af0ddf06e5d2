"""Reads a decoder's config.json, and refuses one that asks for arithmetic that is not here."""

from __future__ import annotations

import ndview as nd

from .._settings import ACTIVATIONS, Json, Settings
from .architectures import ARCHITECTURES, Architecture

_FULL, _SLIDING = "full_attention", "sliding_attention"
_MOST_LAYERS = 4096
_DEFAULTS = {"hidden_act": "silu", "rms_norm_eps": 1e-6}

#: Keys that change the arithmetic, and the one value of each that the decoder implements.
_IMPLEMENTED = {
    "attention_chunk_size": None,
    "dual_chunk_attention_config": None,
    "is_causal": True,
    "num_experts": None,
    "num_local_experts": None,
    "quantization_config": None,
    "rope_interleaved": None,
    "use_bidirectional_attention": None,
}


class Config:
    """A decoder's sizes and settings, checked. `source` names the config in errors."""

    def __init__(self, source: str, stated: Json) -> None:
        self.architecture = family = Settings(source, stated).choice("model_type", ARCHITECTURES)
        # A null, such as that of sliding_window, overrides the family's default.
        self._values = _DEFAULTS | dict(family.defaults) | stated
        self.settings = settings = Settings(source, self._values)
        settings.require(_IMPLEMENTED)

        self.vocabulary = settings.count("vocab_size")
        self.width = settings.count("hidden_size")
        self.inner_width = settings.count("intermediate_size")
        self.heads = settings.count("num_attention_heads")
        self.kv_heads = settings.count("num_key_value_heads", self.heads)
        self.head_dim = settings.count("head_dim", self.width // self.heads)
        if self.heads % self.kv_heads:
            raise settings.refusal("num_key_value_heads", f"does not divide {self.heads} heads")
        self.context = settings.count("max_position_embeddings")
        self.windows = _windows(settings, family)  # for each layer; None is full attention

        def own_number(key: str) -> float:
            """A key that only some families have, or else 0. In the others it is ignored."""
            return settings.number(key, 0) if key in family.defaults else 0

        self.activation = settings.choice(family.activation_key, ACTIVATIONS)
        self.norm_eps = settings.number("rms_norm_eps")
        self.attention_scale = (own_number("query_pre_attn_scalar") or self.head_dim) ** -0.5
        # Gemma 3's config has an attn_logit_softcapping too, which transformers does not apply.
        self.logit_cap = own_number("final_logit_softcapping")
        self.ties_embeddings = bool(settings.raw("tie_word_embeddings"))

    def ropes(self, context: int, pairing: str) -> dict[int | None, nd.Rope]:
        """The rotary embedding of the layers with each window."""
        return {
            window: nd.Rope.from_config(
                self._values,
                pairing=pairing,
                layer_type=_SLIDING if window else _FULL,
                length=context,
            )
            for window in set(self.windows)
        }


def _windows(settings: Settings, family: Architecture) -> list[int | None]:
    layers = settings.count("num_hidden_layers")
    if layers > _MOST_LAYERS:
        raise settings.refusal("num_hidden_layers", f"is past the limit of {_MOST_LAYERS}")
    kinds = settings.get("layer_types", list, [])
    if kinds and (len(kinds) != layers or any(kind not in (_FULL, _SLIDING) for kind in kinds)):
        raise settings.refusal("layer_types", f"must name {_FULL} or {_SLIDING} for each layer")
    slides = family.slides
    is_off = "use_sliding_window" in family.defaults and not settings.raw("use_sliding_window")
    if is_off or not (slides and settings.raw("sliding_window")):
        if _SLIDING in kinds:
            raise settings.refusal("layer_types", "needs a sliding window, and there is none")
        return [None] * layers
    window = settings.count("sliding_window")
    if kinds:
        return [window if kind == _SLIDING else None for kind in kinds]
    return [window if slides(settings, layer) else None for layer in range(layers)]
