"""Measures the rotation of every rotary model type in transformers, under many configs."""

import copy
import importlib
import inspect
import re
from pathlib import Path

import numpy as np
import torch
import transformers
from transformers.models.auto.configuration_auto import CONFIG_MAPPING, model_type_to_module_name

from .measured import LENGTH, Rotation

SHORT = {"original_max_position_embeddings": 512}
SCALINGS = {
    "linear": {"type": "linear", "factor": 4.0},
    "dynamic": {"rope_type": "dynamic", "factor": 2.0, **SHORT},
    "yarn": {"rope_type": "yarn", "factor": 8.0, **SHORT},
    "yarn with no original length": {"rope_type": "yarn", "factor": 8.0},
    "llama3": {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        **SHORT,
    },
    "proportional": {"rope_type": "proportional", "partial_rotary_factor": 0.5, "factor": 2.0},
}
#: These models' default settings do not fit together.
REPAIRS = {
    **{
        name: {"rope_parameters": {"partial_rotary_factor": 0.5, "mrope_section": [8, 12, 12]}}
        for name in ("glm4v_text", "glm_image_text")
    },
    **{name: {"num_attention_heads": 32} for name in ("glm4_moe", "glm4v_moe_text")},
    "qwen3_omni_moe_text": {"num_attention_heads": 16},
    "hunyuan_vl_text": {"rope_parameters": {"mrope_section": [16, 16, 16, 16]}},
    "cohere_compass_text": {"rope_parameters": {"full_attention": {"rope_theta": 5e4}}},
}
#: These keep RoPE in older code, which has tests of its own.
OLDER_FORM = {"codegen", "gptj", "seamless_m4t", "wav2vec2-bert", "wav2vec2-conformer"}
OPTIONAL_KEYS = re.compile("rope|rotary|head_dim|kv_channels|per_layer_config|max_position_emb")


def _modeling_files(model_type):
    folder = Path(transformers.__file__).parent / "models" / model_type_to_module_name(model_type)
    return sorted(folder.glob("modeling_*.py"))


def rotary_model_types():
    """The model types whose folder defines a rotary embedding, and whose config has settings."""
    defines_one = re.compile(r"^class \w*(Rotary|Rope)\w*Embedding", re.MULTILINE)
    return [
        model_type
        for model_type in CONFIG_MAPPING
        if model_type.islower()
        and model_type not in OLDER_FORM
        and any(defines_one.search(file.read_text()) for file in _modeling_files(model_type))
        and any(
            re.search("rope_|rotary_", key)
            for key in CONFIG_MAPPING[model_type].__dataclass_fields__
        )
    ]


def _embedding_class(config_class):
    """The module of a config's model, and its class for RoPE, or None if that has another form."""
    module = importlib.import_module(
        config_class.__module__.replace(".configuration_", ".modeling_")
    )
    classes = [c for c in vars(module).values() if hasattr(c, "compute_default_rope_parameters")]
    classes = [c for c in classes if inspect.isclass(c)]
    if config_class.model_type == "llama4_vision_model":  # its class has no frequencies to ask for
        classes = []
    if not classes or getattr(config_class, "default_rope_type", None) == "axial":
        return module, None

    def likeness(embedding):
        takes = inspect.signature(embedding.__init__).parameters["config"].annotation
        is_vision = "Vision" in embedding.__name__
        return takes is config_class, is_vision == ("Vision" in config_class.__name__)

    return module, max(classes, key=likeness)


def _layer_types(config):
    parameters = getattr(config, "rope_parameters", None) or {}
    return [name for name, value in parameters.items() if isinstance(value, dict)] or [None]


def _one_per_pair(table):
    """Models hold each pair's value once, or twice: in two halves, or side by side."""
    for first, second in [np.array_split(table, 2, -1), (table[..., ::2], table[..., 1::2])]:
        if np.array_equal(first, second):
            return first
    return table


def _measure(module, embedding_class, config, layer_type):
    embedding = embedding_class(config)
    sections = getattr(embedding, "mrope_section", None)
    sections = sections[layer_type] if isinstance(sections, dict) else sections
    axes = len(sections) if sections else 1
    # Token i is one step along axis i. The last tells dynamic scalings the sequence's length.
    ids = torch.cat([torch.eye(axes), torch.full((axes, 1), LENGTH - 1)], 1).long()
    tables = embedding(
        torch.zeros(1), ids[:, None] if sections else ids, *filter(None, [layer_type])
    )
    turns = tables if torch.is_tensor(tables) else torch.complex(*tables)
    turns = _one_per_pair(turns.reshape(axes + 1, -1).numpy()[:axes])
    is_latent = "qk_rope_head_dim" in config.__dataclass_fields__
    sizes = config.per_layer_config[layer_type] if config.is_heterogeneous else config
    if is_latent and sizes.qk_rope_head_dim != 2 * turns.shape[1]:
        raise ValueError("the model's attention would fail on tables of this width")
    if hasattr(module, "rotate_half") and module.rotate_half(torch.ones(2))[0] > 0:
        turns = turns.conj()  # it turns the other way
    return Rotation(np.angle(turns), float(np.abs(turns).max()))


def _alterations(saved):
    """config.json files as transformers 4 wrote them, with settings left out or changed."""
    bare = {key: value for key, value in saved.items() if not OPTIONAL_KEYS.search(key)}
    bare["max_position_embeddings"] = 2048
    sized = {
        key: value
        for key, value in saved.items()
        if not re.match("(layer_)?rope_|partial_|model_max_length", key)
    }
    sized |= {"max_position_embeddings": 2048, "rope_theta": 5000.0}
    stated = sized | {"partial_rotary_factor": 1.0}

    yield "bare", bare
    parameters = saved.get("rope_parameters") or {}
    if "rope_theta" in parameters:
        other_theta = saved | {"rope_parameters": parameters | {"rope_theta": 3000.0}}
        yield "another theta", other_theta
        yield "another theta, rope_scaling", other_theta | {"rope_scaling": SCALINGS["linear"]}
    for key in filter(OPTIONAL_KEYS.search, saved):
        yield f"no {key}", {name: value for name, value in saved.items() if name != key}
    for name, config in [("saved", saved), ("old", sized)]:
        yield name, config
        headless = {
            key: value
            for key, value in config.items()
            if not re.search("head_dim|kv_channels", key)
        }
        yield f"{name}, wider", headless | {"hidden_size": 3 * saved.get("hidden_size", 0)}
        yield f"{name}, null head_dim", config | {"head_dim": None}
        for key, value in [
            ("rope_theta", 7000.0),
            ("partial_rotary_factor", 0.5),
            ("head_dim", 48),
            ("rotary_dim", 16),
            ("rotary_pct", 0.75),
            ("rotary_emb_base", 3000),
            ("qk_rope_head_dim", 24),
            ("rope_local_base_freq", 2000.0),
            ("rope_scaling", SCALINGS["linear"]),
        ]:
            yield f"{name}, {key}", config | {key: value}
    yield "no theta", {key: value for key, value in stated.items() if key != "rope_theta"}
    yield "scaled, no theta", bare | {"rope_scaling": SCALINGS["linear"]}
    for name, scaling in SCALINGS.items():
        yield name, stated | {"rope_scaling": scaling}
    yield (
        "two original lengths",
        stated | {"rope_scaling": SCALINGS["yarn"], "original_max_position_embeddings": 256},
    )
    del stated["max_position_embeddings"]
    yield "dynamic with no length", stated | {"rope_scaling": SCALINGS["dynamic"]}


def _alterations_by_pair(config, pairs):
    """Those whose lists must fit the number of pairs."""
    factors = {"short_factor": [1.5] * pairs, "long_factor": [2.0 + i for i in range(pairs)]}
    config = {
        key: value for key, value in config.items() if key != "original_max_position_embeddings"
    }
    parameters = config.pop("rope_parameters", None) or {}
    config |= {
        key: parameters[key] for key in ("rope_theta", "partial_rotary_factor") if key in parameters
    }
    quarter = pairs // 4
    sections = {"mrope_section": [pairs - 2 * quarter, quarter, quarter]}
    for name, scaling in {
        "longrope": {"type": "longrope", **factors, **SHORT},
        "longrope with no original length": {"type": "longrope", **factors},
        "yarn with longrope's lists": {"type": "yarn", "factor": 4.0, **factors, **SHORT},
        "sections": {"rope_type": "default", **sections},
        "equal first sections": {
            "rope_type": "default",
            "mrope_section": sections["mrope_section"][::-1],
        },
        "interleaved sections": {"rope_type": "default", "mrope_interleaved": True, **sections},
    }.items():
        yield name, config | {"rope_scaling": scaling}
    yield (
        "longrope, original length outside",
        config | SHORT | {"rope_scaling": {"type": "longrope", **factors}},
    )


def cases(model_type):
    """Yields (name, config.json, layer type, rotation) for each config that transformers runs.

    The rotation is None for an embedding of another form, such as an image tower's.
    """
    config_class = CONFIG_MAPPING[model_type]
    module, embedding_class = _embedding_class(config_class)
    saved = config_class(**copy.deepcopy(REPAIRS.get(model_type, {}))).to_dict()
    if embedding_class is None:
        yield from ((name, config, None, None) for name, config in _alterations(saved))
        return

    def measured(name, as_json):
        try:
            config = config_class.from_dict(copy.deepcopy(as_json))
        except Exception:  # transformers refuses it, so there is nothing to agree with
            return
        for layer_type in _layer_types(config):
            try:
                rotation = _measure(module, embedding_class, config, layer_type)
            except Exception:
                continue
            yield name, as_json, layer_type, rotation
            yield f"{name}, saved again", config.to_dict(), layer_type, rotation

    pairs = set()
    for name, as_json in _alterations(saved):
        for case in measured(name, as_json):
            if name == "saved":
                pairs.add(case[-1].angles.shape[1])
            yield case
    if not pairs and "text_config" not in saved:  # it does not take a position for each token
        yield "saved", saved, None, None
    for count in sorted(pairs):
        for name, as_json in _alterations_by_pair(saved, count):
            yield from measured(name, as_json)
