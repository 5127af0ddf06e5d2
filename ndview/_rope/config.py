"""Reads the RoPE settings of a Hugging Face config.json, as transformers 4 or 5 spells them.

transformers 4 keeps rope_theta and partial_rotary_factor at the top level, beside a rope_scaling
dict. transformers 5 gathers all three in rope_parameters, which for a model whose layers differ
holds one dict for each type of layer. Here "parameters" is one such dict.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from .._errors import ArgumentError
from . import model_types as models
from .frequencies import positive_number, scaling_kind

Settings = dict[str, Any]

_OP = "Rope.from_config"
_THETA, _HEAD, _PARTIAL = "rope_theta", "head_dim", "partial_rotary_factor"
_LATENT_HEAD = "qk_rope_head_dim"
_LENGTH, _TRAINED_LENGTH = "max_position_embeddings", "original_max_position_embeddings"
_OTHER_SPELLINGS = {
    "rotary_emb_base": _THETA,
    "rotary_embedding_base": _THETA,
    "rotary_pct": _PARTIAL,
}


def read_config(config: Mapping[str, Any], pairing: str | None, layer_type: str | None) -> Settings:
    """The arguments of `Rope`."""
    model, settings = _text_model(config)
    if model in models.OTHER_FORM:
        raise ArgumentError(
            f"{_OP}: a {model} model's embedding has a form that its config does not describe; "
            "call Rope with its sections, scheme or freqs"
        )
    if pairing is None and model not in models.PAIRINGS:
        raise ArgumentError(
            f"{_OP}: the pairing of model type {model!r} is not known; pass pairing='half' or "
            "'adjacent'"
        )
    settings |= _layer_overrides(model, settings, layer_type)

    # A key that the model's code ignores is ambiguous, if reading it would change the result.
    ignored = [key for key in _ignored_keys(model) if key in settings]
    read = {key: value for key, value in settings.items() if key not in ignored}
    arguments = _arguments(model, read, layer_type)
    for key in ignored:
        if not _turn_alike(arguments, _arguments(model, read | {key: settings[key]}, layer_type)):
            raise _ignored_error(model, key)
    _require_uniform_layers(settings, arguments)
    return arguments | {"pairing": pairing or models.PAIRINGS[model]}


def _turn_alike(first: Settings, second: Settings) -> bool:
    if scaling_kind(first["scaling"]) == scaling_kind(second["scaling"]) == "default":
        return first | {"scaling": None} == second | {"scaling": None}
    return first == second


def _ignored_error(model: str, key: str) -> ArgumentError:
    return ArgumentError(
        f"{_OP}: the config states {key}, which transformers' {model} model ignores; remove that "
        "key to do as transformers does, or remove model_type to apply it"
    )


def _stated(settings: Mapping[str, Any]) -> Settings:
    return {key: value for key, value in settings.items() if value is not None}


def _text_model(config: Mapping[str, Any]) -> tuple[str, Settings]:
    """The type and the settings of the language model, which a multimodal config nests."""
    model = None
    for part in ("thinker_config", "text_config", None):
        if not isinstance(config, Mapping):
            raise ArgumentError(f"{_OP}: takes config.json as a dict, not {type(config).__name__}")
        model = config.get("model_type") or model
        config = (part and config.get(part)) or config
    # Older multimodal configs are flat, so that "qwen2_vl" stands for "qwen2_vl_text".
    text_model = f"{str(model).removesuffix('_thinker')}_text"
    is_flat = model not in models.KNOWN and text_model in models.KNOWN
    model = text_model if is_flat else str(model)
    settings = _stated(config)
    head_key = models.HEAD_SIZE_KEYS.get(model, _HEAD)
    is_null = None in (config.get(_HEAD, 0), config.get(head_key, 0))
    if is_null and model in models.KNOWN - models.LATENT:
        # A null, unlike a missing key, does not stand for the model's default.
        settings[_HEAD] = _size(settings, "hidden_size") // _size(settings, "num_attention_heads")
    return model, settings


def _size(settings: Settings, key: str, default: int | None = None) -> int:
    return int(positive_number(_OP, key, settings.get(key, default)))


def _ignored_keys(model: str) -> list[str]:
    """The top-level keys that other models read, and this one does not."""
    if model not in models.KNOWN:
        return []
    keys = [key for key, names in models.IGNORED_BY.items() if model in names]
    keys += [] if model in models.NEOX else _OTHER_SPELLINGS
    keys += [] if model in models.READS_ROTARY_DIM else ["rotary_dim"]
    return keys + ([] if model in models.LATENT else [_LATENT_HEAD])


def _parameters(model: str, settings: Settings, layer_type: str | None) -> Settings:
    """The parameters of one type of layer. No type need be named if all have the same."""
    scaling, listed = (settings.get(key) or {} for key in ("rope_scaling", "rope_parameters"))
    for given in (scaling, listed):
        if not isinstance(given, Mapping):
            raise ArgumentError(f"{_OP}: the RoPE parameters must be a dict, not {given!r:.60}")
    parameters = _stated(scaling or listed)
    by_layer = {name: _stated(x) for name, x in parameters.items() if isinstance(x, Mapping)}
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
        if model in models.KNOWN and listed[_THETA] != _default_theta(model):
            raise ArgumentError(
                f"{_OP}: rope_scaling replaces rope_parameters, so it too must state {_THETA}"
            )
        parameters[_THETA] = listed[_THETA]
    if _TRAINED_LENGTH in settings:  # Phi-3 keeps it at the top level, which then has priority
        parameters[_TRAINED_LENGTH] = settings[_TRAINED_LENGTH]
    return parameters


def _default_theta(model: str) -> float:
    return models.THETAS.get(model, 10000.0)


def _chosen(layers: Mapping[str, Any], layer_type: str | None) -> str:
    if layer_type is None or layer_type not in layers:
        raise ArgumentError(
            f"{_OP}: layer_type must be one of {sorted(layers)}, not {layer_type!r}"
        )
    return layer_type


def _unlisted_error(model: str) -> ArgumentError:
    return ArgumentError(f"{_OP}: a {model} config must state rope_parameters for each layer_type")


def _unlisted_layer(
    model: str, layers: Mapping[str, models.Layer | None], settings: Settings, name: str | None
) -> Settings:
    """A layer's parameters, gathered from the top-level keys that transformers 4 wrote."""
    scaling = _stated(settings.get("rope_scaling") or settings.get("rope_parameters") or {})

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


def _layer_overrides(model: str, settings: Settings, layer_type: str | None) -> Settings:
    """The top-level settings, such as head_dim, that one type of layer replaces."""
    if "per_layer_config" not in settings:
        is_wide = model in models.WIDE_GLOBAL_HEADS and layer_type == "full_attention"
        return {_HEAD: settings.get("global_head_dim", 512)} if is_wide else {}
    types, by_index = settings.get("layer_types") or [], settings["per_layer_config"]
    if layer_type not in types:
        return {}
    first = str(types.index(layer_type))
    matches = (x for index, x in by_index.items() if (str(index).lstrip("0") or "0") == first)
    return _stated(next(matches, {}))


def _arguments(model: str, top_level: Settings, layer_type: str | None) -> Settings:
    """Every argument of `Rope` but the pairing."""
    parameters = _parameters(model, top_level, layer_type)
    top_level = top_level | {
        new: top_level[old] for old, new in _OTHER_SPELLINGS.items() if old in top_level
    }
    settings = top_level | parameters | {"rope_parameters": parameters}
    for key, names in models.MUST_STATE.items():
        if model in names and not settings.get(key):
            raise ArgumentError(f"{_OP}: a {model} config must state {key}")
    if model in models.PARTIAL_FACTORS:
        settings.setdefault(_PARTIAL, models.PARTIAL_FACTORS[model])

    scaling = _scaling(model, top_level, parameters)
    head_dim, rotary_dim = _channels(model, settings, scaling_kind(scaling))
    if scaling_kind(scaling) == "proportional":
        scaling[_PARTIAL] = settings.get(_PARTIAL, 1)
    return {
        "head_dim": head_dim,
        "rotary_dim": rotary_dim,
        "theta": settings.get(_THETA, _default_theta(model)),
        "sections": scaling.get("mrope_section"),
        "scheme": _scheme(model, scaling),
        "scaling": scaling,
    }


def _scaling(model: str, top_level: Settings, parameters: Settings) -> Settings:
    """The `scaling` argument, with the lengths that it needs from the top level."""
    scaling = {key: value for key, value in parameters.items() if key != _PARTIAL}
    if model in models.NEEDS_ROPE_TYPE and "type" in scaling and "rope_type" not in scaling:
        raise ArgumentError(f"{_OP}: a {model} config's scaling must spell its type as rope_type")
    length = top_level.get(models.LENGTH_KEYS.get(model, _LENGTH), top_level.get(_LENGTH))
    if length is not None:
        scaling[_LENGTH] = length
    elif model in models.KNOWN and scaling_kind(scaling) == "dynamic":
        raise ArgumentError(f"{_OP}: a {model} config with dynamic scaling must state {_LENGTH}")
    if model in models.PHI3:
        scaling[_TRAINED_LENGTH] = top_level.get(_TRAINED_LENGTH, 4096)
        if scaling_kind(scaling) == "yarn":
            scaling["rope_type"] = "longrope"
    return scaling


def _channels(model: str, settings: Settings, kind: str) -> tuple[int, int]:
    """The channels of a head, and how many of them turn."""
    size = functools.partial(_size, settings)
    share = positive_number(_OP, _PARTIAL, settings.get(_PARTIAL, 1))
    key = _HEAD if _HEAD in settings else models.HEAD_SIZE_KEYS.get(model, _HEAD)
    default = models.HEAD_SIZES.get(model)
    if model in models.LATENT or _LATENT_HEAD in settings:
        # The factor only restates this size, as a share of the whole head.
        turning = size(key if model in models.HEAD_SIZE_KEYS else _LATENT_HEAD, default)
        is_stated = share != 1 or (_PARTIAL in settings and model in models.LATENT)
        if is_stated and int(size(_HEAD, turning) * share) != turning:
            raise ArgumentError(
                f"{_OP}: {_PARTIAL} {share} of {_HEAD} disagrees with {_LATENT_HEAD} {turning}"
            )
        return turning, turning

    if key in settings or key != _HEAD or default:
        head_dim = size(key, default)
    else:
        head_dim = size("hidden_size") // size("num_attention_heads")
    if kind == "proportional":  # every pair turns, though some at a frequency of zero
        return head_dim, head_dim
    if share != 1 and kind == "default" and model in models.WHOLE_HEAD:
        raise _ignored_error(model, _PARTIAL)
    return head_dim, settings.get("rotary_dim", int(head_dim * share))


def _scheme(model: str, scaling: Settings) -> str | None:
    if "mrope_section" not in scaling:
        return None
    if model not in models.KNOWN:
        return "mrope_interleaved" if scaling.get("mrope_interleaved") else "mrope"
    if model not in models.SCHEMES:
        raise ArgumentError(
            f"{_OP}: no scheme lays out a {model} model's mrope_section; remove that key to turn "
            "by the positions of text alone"
        )
    return models.SCHEMES[model]


def _require_uniform_layers(settings: Settings, arguments: Settings) -> None:
    """A few models choose by a layer's index, which `layer_type` cannot express."""
    thetas = set(settings.get("layer_rope_theta", ())) - {0}  # 0 marks a layer with no RoPE
    if thetas - {arguments["theta"]}:
        raise ArgumentError(
            f"{_OP}: layer_rope_theta gives layers a theta of their own; for each, replace that "
            "key with its rope_theta"
        )
    scaled = settings.get("rope_scaling_layers")
    is_scaled = scaling_kind(arguments["scaling"]) != "default"
    if is_scaled and scaled is not None and len(scaled) != settings.get("num_hidden_layers"):
        raise ArgumentError(
            f"{_OP}: rope_scaling_layers scales only some layers; remove that key for those, and "
            "the scaling for the others"
        )
