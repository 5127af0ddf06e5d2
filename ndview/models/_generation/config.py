"""Reads a decoder's config.json, and refuses one that asks for arithmetic that is not here."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import ndview as nd

from .._errors import ModelError
from .._files import Json
from .architectures import ARCHITECTURES

_FULL, _SLIDING = "full_attention", "sliding_attention"
_MOST_LAYERS = 4096
_DEFAULTS = {"hidden_act": "silu", "rms_norm_eps": 1e-6}

_ACTIVATIONS: dict[str, Callable[[nd.View], Any]] = {
    "silu": nd.silu,
    "gelu": nd.gelu,
    "gelu_pytorch_tanh": functools.partial(nd.gelu, approximate="tanh"),
}

#: Keys that change the arithmetic unless they are absent, null, false or zero.
_NOT_IMPLEMENTED = (
    "quantization_config",
    "use_bidirectional_attention",
    "rope_interleaved",
    "attention_chunk_size",
    "dual_chunk_attention_config",
    "num_experts",
    "num_local_experts",
)


class Config:
    """A decoder's sizes and settings, checked. `name` is the model's, for messages."""

    def __init__(self, name: str, stated: Json) -> None:
        self._name, self._values = name, stated
        self.architecture = family = ARCHITECTURES[self._choice("model_type", ARCHITECTURES)]
        self._values = values = _DEFAULTS | dict(family.defaults) | stated
        for key in _NOT_IMPLEMENTED:
            if values.get(key):
                raise self._refusal(key, "is not implemented")
        if values.get("is_causal") is False:
            raise self._refusal("is_causal", "is not implemented")

        self.vocabulary = self._size("vocab_size")
        self.width = self._size("hidden_size")
        self.inner_width = self._size("intermediate_size")
        self.heads = self._size("num_attention_heads")
        self.kv_heads = self._size("num_key_value_heads", self.heads)
        self.head_dim = self._size("head_dim", self.width // self.heads)
        if self.heads % self.kv_heads:
            raise self._refusal("num_key_value_heads", f"does not divide {self.heads} heads")
        self.context = self._size("max_position_embeddings")
        self.windows = self._windows()  # for each layer; None is full attention

        self.activation = _ACTIVATIONS[self._choice(family.activation_key, _ACTIVATIONS)]
        self.norm_eps = self._number("rms_norm_eps")
        self.attention_scale = (self._own_number("query_pre_attn_scalar") or self.head_dim) ** -0.5
        # Gemma 3's config has an attn_logit_softcapping too, which transformers does not apply.
        self.logit_cap = self._own_number("final_logit_softcapping")
        self.ties_embeddings = bool(values.get("tie_word_embeddings"))
        self.end_tokens = values.get("eos_token_id")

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

    def _windows(self) -> list[int | None]:
        layers, values = self._size("num_hidden_layers"), self._values
        if layers > _MOST_LAYERS:
            raise self._refusal("num_hidden_layers", f"is past the limit of {_MOST_LAYERS}")
        kinds, slides = values.get("layer_types"), self.architecture.slides
        if kinds is not None and not (
            isinstance(kinds, list)
            and len(kinds) == layers
            and all(kind in (_FULL, _SLIDING) for kind in kinds)
        ):
            raise self._refusal("layer_types", f"must name {_FULL} or {_SLIDING} for each layer")
        if not (slides and values.get("sliding_window") and values.get("use_sliding_window", True)):
            if kinds and _SLIDING in kinds:
                raise self._refusal("layer_types", "needs a sliding window, and there is none")
            return [None] * layers
        window = self._size("sliding_window")
        if kinds:
            return [window if kind == _SLIDING else None for kind in kinds]
        return [window if slides(values, layer) else None for layer in range(layers)]

    def _size(self, key: str, default: int | None = None) -> int:
        value = default if self._values.get(key) is None else self._values[key]
        if type(value) is not int or value < 1:
            raise self._refusal(key, "must be a positive integer")
        return value

    def _number(self, key: str) -> float:
        value = self._values[key]
        if type(value) not in (int, float) or not 0 <= value < math.inf:
            raise self._refusal(key, "must be a number, and not negative")
        return float(value)

    def _own_number(self, key: str) -> float | None:
        """A key that only some families have. In the others transformers ignores it."""
        is_set = key in self.architecture.defaults and self._values[key] is not None
        return self._number(key) if is_set else None

    def _choice(self, key: str, choices: dict[str, Any]) -> str:
        value = self._values.get(key)
        if not isinstance(value, str) or value not in choices:
            raise self._refusal(key, f"is not one of {', '.join(choices)}")
        return value

    def _refusal(self, key: str, reason: str) -> ModelError:
        return ModelError(f"{self._name}: {key} is {self._values.get(key)!r:.200}, which {reason}")
