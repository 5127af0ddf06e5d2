"""Reads the RoPE settings of a Hugging Face config.json, as transformers 4 or 5 spells them."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from .._errors import ArgumentError
from . import model_types as models
from .frequencies import positive_number, scaling_kind
from .parameters import (
    OP,
    Settings,
    default_theta,
    layer_overrides,
    layer_parameters,
    require_uniform_layers,
    stated,
)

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
            f"{OP}: a {model} model's embedding has a form that its config does not describe; "
            "call Rope with its sections, scheme or freqs"
        )
    if pairing is None and model not in models.PAIRINGS:
        raise ArgumentError(
            f"{OP}: the pairing of model type {model!r} is not known; pass pairing='half' or "
            "'adjacent'"
        )
    settings |= layer_overrides(model, settings, layer_type)

    # A key that the model's code ignores is ambiguous, if reading it would change the result.
    ignored = [key for key in _ignored_keys(model) if key in settings]
    read = {key: value for key, value in settings.items() if key not in ignored}
    arguments = _arguments(model, read, layer_type)
    for key in ignored:
        if not _turn_alike(arguments, _arguments(model, read | {key: settings[key]}, layer_type)):
            raise _ignored_error(model, key)
    require_uniform_layers(settings, arguments)
    return arguments | {"pairing": pairing or models.PAIRINGS[model]}


def _turn_alike(first: Settings, second: Settings) -> bool:
    """Whether two sets of arguments give one `Rope`. A scaling of the default kind does nothing."""
    if scaling_kind(first["scaling"]) == scaling_kind(second["scaling"]) == "default":
        return first | {"scaling": None} == second | {"scaling": None}
    return first == second


def _ignored_error(model: str, key: str) -> ArgumentError:
    return ArgumentError(
        f"{OP}: the config states {key}, which transformers' {model} model ignores; remove that "
        "key to do as transformers does, or remove model_type to apply it"
    )


def _text_model(config: Mapping[str, Any]) -> tuple[str, Settings]:
    """The type and the settings of the language model, which a multimodal config nests."""
    model = _as_dict(config).get("model_type")
    for part in ("thinker_config", "text_config"):
        config = _as_dict(config.get(part) or config)
        model = config.get("model_type") or model
    # Older configs name only the whole model, so "qwen2_vl" also stands for "qwen2_vl_text".
    text_model = f"{str(model).removesuffix('_thinker')}_text"
    model = (
        text_model if str(model) not in models.KNOWN and text_model in models.KNOWN else str(model)
    )

    settings = stated(config)
    head_key = models.HEAD_SIZE_KEYS.get(model, _HEAD)
    is_null = None in (config.get(_HEAD, 0), config.get(head_key, 0))
    if is_null and model in models.KNOWN - models.LATENT:
        # A null, unlike a missing key, does not stand for the model's default.
        settings[_HEAD] = _size(settings, "hidden_size") // _size(settings, "num_attention_heads")
    return model, settings


def _as_dict(config: object) -> Mapping[str, Any]:
    if not isinstance(config, Mapping):
        raise ArgumentError(f"{OP}: takes config.json as a dict, not {type(config).__name__}")
    return config


def _size(settings: Settings, key: str, default: int | None = None) -> int:
    return int(positive_number(OP, key, settings.get(key, default)))


def _ignored_keys(model: str) -> list[str]:
    """The top-level keys that other models read, and this one does not."""
    if model not in models.KNOWN:
        return []
    keys = [key for key, names in models.IGNORED_BY.items() if model in names]
    keys += [] if model in models.NEOX else _OTHER_SPELLINGS
    keys += [] if model in models.READS_ROTARY_DIM else ["rotary_dim"]
    return keys + ([] if model in models.LATENT else [_LATENT_HEAD])


def _arguments(model: str, top_level: Settings, layer_type: str | None) -> Settings:
    """Every argument of `Rope` but the pairing."""
    parameters = layer_parameters(model, top_level, layer_type)
    top_level = top_level | {
        new: top_level[old] for old, new in _OTHER_SPELLINGS.items() if old in top_level
    }
    settings = top_level | parameters | {"rope_parameters": parameters}
    for key, names in models.MUST_STATE.items():
        if model in names and not settings.get(key):
            raise ArgumentError(f"{OP}: a {model} config must state {key}")
    if model in models.PARTIAL_FACTORS:
        settings.setdefault(_PARTIAL, models.PARTIAL_FACTORS[model])

    scaling = _scaling(model, top_level, parameters)
    head_dim, rotary_dim = _channels(model, settings, scaling_kind(scaling))
    if scaling_kind(scaling) == "proportional":
        scaling[_PARTIAL] = settings.get(_PARTIAL, 1)
    return {
        "head_dim": head_dim,
        "rotary_dim": rotary_dim,
        "theta": settings.get(_THETA, default_theta(model)),
        "sections": scaling.get("mrope_section"),
        "scheme": _scheme(model, scaling),
        "scaling": scaling,
    }


def _scaling(model: str, top_level: Settings, parameters: Settings) -> Settings:
    """The `scaling` argument, with the lengths that it needs from the top level."""
    scaling = {key: value for key, value in parameters.items() if key != _PARTIAL}
    if model in models.NEEDS_ROPE_TYPE and "type" in scaling and "rope_type" not in scaling:
        raise ArgumentError(f"{OP}: a {model} config's scaling must spell its type as rope_type")
    length = top_level.get(models.LENGTH_KEYS.get(model, _LENGTH), top_level.get(_LENGTH))
    if length is not None:
        scaling[_LENGTH] = length
    elif model in models.KNOWN and scaling_kind(scaling) == "dynamic":
        raise ArgumentError(f"{OP}: a {model} config with dynamic scaling must state {_LENGTH}")
    if model in models.PHI3:
        scaling[_TRAINED_LENGTH] = top_level.get(_TRAINED_LENGTH, 4096)
        if scaling_kind(scaling) == "yarn":
            scaling["rope_type"] = "longrope"
    return scaling


def _channels(model: str, settings: Settings, kind: str) -> tuple[int, int]:
    """The channels of a head, and how many of them turn."""
    size = functools.partial(_size, settings)
    share = positive_number(OP, _PARTIAL, settings.get(_PARTIAL, 1))
    key = _HEAD if _HEAD in settings else models.HEAD_SIZE_KEYS.get(model, _HEAD)
    default = models.HEAD_SIZES.get(model)
    if model in models.LATENT or _LATENT_HEAD in settings:
        # The factor only restates this size, as a share of the whole head.
        turning = size(key if model in models.HEAD_SIZE_KEYS else _LATENT_HEAD, default)
        is_stated = share != 1 or (_PARTIAL in settings and model in models.LATENT)
        if is_stated and int(size(_HEAD, turning) * share) != turning:
            raise ArgumentError(
                f"{OP}: {_PARTIAL} {share} of {_HEAD} disagrees with {_LATENT_HEAD} {turning}"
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
            f"{OP}: no scheme lays out a {model} model's mrope_section; remove that key to turn "
            "by the positions of text alone"
        )
    return models.SCHEMES[model]
