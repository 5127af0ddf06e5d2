"""Finds the RoPE parameters of one type of layer in a Hugging Face config.

transformers 4 keeps rope_theta and partial_rotary_factor at the top level, beside a rope_scaling
dict. transformers 5 gathers all three in rope_parameters, which for a model whose layers differ
holds one dict for each type of layer. Here "parameters" is one such dict.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._errors import ArgumentError
from . import model_types as models
from .frequencies import scaling_kind

Settings = dict[str, Any]

OP = "Rope.from_config"
_THETA, _HEAD, _TRAINED_LENGTH = "rope_theta", "head_dim", "original_max_position_embeddings"


def stated(settings: Mapping[str, Any]) -> Settings:
    return {key: value for key, value in settings.items() if value is not None}


def layer_parameters(model: str, settings: Settings, layer_type: str | None) -> Settings:
    """The parameters of one type of layer. No type need be named if all have the same."""
    scaling, listed = (settings.get(key) or {} for key in ("rope_scaling", "rope_parameters"))
    for given in (scaling, listed):
        if not isinstance(given, Mapping):
            raise ArgumentError(f"{OP}: the RoPE parameters must be a dict, not {given!r:.60}")
    parameters = stated(scaling or listed)
    by_layer = {name: stated(x) for name, x in parameters.items() if isinstance(x, Mapping)}
    layers = models.LAYERS.get(model, {})
    if model not in models.KNOWN and "rope_local_base_freq" in settings:
        layers = models.GEMMA3_LAYERS

    if by_layer:
        return by_layer[_chosen(by_layer, layer_type)]
    if layers:
        return _unlisted_layer(model, layers, settings, layer_type)
    if model in models.LISTED_BY_LAYER:
        raise _unlisted_error(model)
    if listed.get(_THETA) and _THETA not in settings | parameters:
        # rope_scaling has replaced rope_parameters, and transformers loses the theta in there.
        if model in models.KNOWN and listed[_THETA] != default_theta(model):
            raise ArgumentError(
                f"{OP}: rope_scaling replaces rope_parameters, so it too must state {_THETA}"
            )
        parameters[_THETA] = listed[_THETA]
    if _TRAINED_LENGTH in settings:  # Phi-3 keeps it at the top level, which then has priority
        parameters[_TRAINED_LENGTH] = settings[_TRAINED_LENGTH]
    return parameters


def default_theta(model: str) -> float:
    return models.THETAS.get(model, 10000.0)


def _chosen(layers: Mapping[str, Any], layer_type: str | None) -> str:
    if layer_type is None or layer_type not in layers:
        raise ArgumentError(f"{OP}: layer_type must be one of {sorted(layers)}, not {layer_type!r}")
    return layer_type


def _unlisted_error(model: str) -> ArgumentError:
    return ArgumentError(f"{OP}: a {model} config must state rope_parameters for each layer_type")


def _unlisted_layer(
    model: str, layers: Mapping[str, models.Layer | None], settings: Settings, name: str | None
) -> Settings:
    """A layer's parameters, gathered from the top-level keys that transformers 4 wrote.

    Gemma 3's full-attention layers, for example, take rope_theta and rope_scaling. Its sliding ones
    take rope_local_base_freq and no scaling.
    """
    scaling = stated(settings.get("rope_scaling") or settings.get("rope_parameters") or {})

    def gathered(layer: models.Layer | None) -> Settings | None:
        if layer is None:
            return None
        theta = settings.get(layer.theta_key or "", layer.default_theta)
        return {_THETA: theta} | (scaling if layer.is_scaled else {})

    first, *others = map(gathered, layers.values())
    if name is None and first and all(other == first for other in others):
        return first
    layer = layers[_chosen(layers, name)]
    parameters = gathered(layer)
    if layer is None or parameters is None:
        raise _unlisted_error(model)
    if layer.theta_key is None and settings.get(_THETA) not in (None, layer.default_theta):
        raise _unlisted_error(model)  # versions of transformers differ on which theta it gets
    return parameters


def layer_overrides(model: str, settings: Settings, layer_type: str | None) -> Settings:
    """The top-level settings, such as head_dim, that one type of layer replaces."""
    if "per_layer_config" not in settings:
        is_wide = model in models.WIDE_GLOBAL_HEADS and layer_type == "full_attention"
        return {_HEAD: settings.get("global_head_dim", 512)} if is_wide else {}
    types, by_index = settings.get("layer_types") or [], settings["per_layer_config"]
    if layer_type in types:
        by_number = {int(index): overrides for index, overrides in by_index.items()}
        return stated(by_number.get(types.index(layer_type), {}))
    if any(_HEAD in overrides for overrides in by_index.values()):
        raise ArgumentError(
            f"{OP}: per_layer_config gives some layers their own {_HEAD}, so layer_type must be "
            f"one of layer_types, not {layer_type!r}"
        )
    return {}


def require_uniform_layers(settings: Settings, arguments: Settings) -> None:
    """A few models choose by a layer's index, which `layer_type` cannot express."""
    thetas = set(settings.get("layer_rope_theta", ())) - {0}  # 0 marks a layer with no RoPE
    if thetas - {arguments["theta"]}:
        raise ArgumentError(
            f"{OP}: layer_rope_theta gives layers a theta of their own; for each, replace that "
            "key with its rope_theta"
        )
    scaled = settings.get("rope_scaling_layers")
    is_scaled = scaling_kind(arguments["scaling"]) != "default"
    if is_scaled and scaled is not None and len(scaled) != settings.get("num_hidden_layers"):
        raise ArgumentError(
            f"{OP}: rope_scaling_layers scales only some layers; remove that key for those, and "
            "the scaling for the others"
        )
