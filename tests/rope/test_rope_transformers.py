"""RoPE agrees with transformers' own model code. These need the `peers` extra."""

import copy
import importlib

import numpy as np
import pytest

import ndview as nd
from ndview._rope.config import MODELS

from ..support import f32, random_values

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore")

SCALINGS = [
    {"rope_type": "linear", "factor": 4.0},
    {"rope_type": "dynamic", "factor": 2.0},
    {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 16},
    {
        "rope_type": "yarn",
        "factor": 8.0,
        "original_max_position_embeddings": 16,
        "truncate": False,
        "mscale": 1.0,
        "mscale_all_dim": 0.7,
    },
    {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    },
    {
        "rope_type": "longrope",
        "original_max_position_embeddings": 16,
        "short_factor": [1.5] * 16,
        "long_factor": [2.0 + i for i in range(16)],
    },
]


def modeling(config):
    return importlib.import_module(type(config).__module__.replace(".configuration_", ".modeling_"))


def assert_matches_model(config, as_json, layer_type=None):
    module, rng = modeling(config), np.random.default_rng(0)
    name = next(n for n in vars(module) if n.endswith("RotaryEmbedding") and "Vision" not in n)
    multimodal = "_vl" in config.model_type
    pos = rng.integers(0, 200, (2, 9, 3) if multimodal else (2, 9))
    head_dim = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    x = random_values(rng, (2, 3, 9, head_dim), f32)

    q, ids = torch.from_numpy(x), torch.from_numpy(np.moveaxis(pos, -1, 0) if multimodal else pos)
    cos, sin = getattr(module, name)(config)(q, ids, *[layer_type] * bool(layer_type))
    turned = q[..., : cos.shape[-1]]
    if hasattr(module, "apply_multimodal_rotary_pos_emb"):
        sections = config.rope_parameters["mrope_section"]
        turned, _ = module.apply_multimodal_rotary_pos_emb(turned, turned, cos, sin, sections)
    else:
        turned, _ = module.apply_rotary_pos_emb(turned, turned, cos, sin)
    expected = np.concatenate([turned.numpy(), x[..., cos.shape[-1] :]], -1)

    rope = nd.Rope.from_config(as_json, layer_type=layer_type, length=int(pos.max()) + 1)
    np.testing.assert_allclose(rope(x, pos), expected, atol=1e-4)  # their angles are float32


@pytest.mark.parametrize("model_type", MODELS)
def test_every_listed_model_in_both_spellings(model_type):
    """The old spelling states only what ndview requires, so this checks its defaults too."""
    stated = {"rope_theta": 5000.0, "head_dim": 64, "partial_rotary_factor": 0.5}
    old = {name: stated[name] for name in MODELS[model_type].needs if name in stated}
    old |= {"hidden_size": 128, "num_attention_heads": 4, "num_key_value_heads": 4}
    if model_type == "gpt_neox":
        old["rotary_pct"] = old.pop("partial_rotary_factor")
    if "_vl" in model_type:
        sections = [12, 10, 10] if "qwen3" in model_type else [4, 6, 6]
        old["rope_scaling"] = {"rope_type": "default", "mrope_section": sections}
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(old))
    for layer_type in ["full_attention", "sliding_attention"] if "gemma3" in model_type else [None]:
        for as_json in (old | {"model_type": model_type}, config.to_dict()):
            assert_matches_model(config.get_text_config(), as_json, layer_type)


@pytest.mark.parametrize("scaling", SCALINGS, ids=lambda scaling: scaling["rope_type"])
def test_llama_scalings(scaling):
    old = {
        "hidden_size": 128,
        "num_attention_heads": 4,
        "max_position_embeddings": 128,
        "rope_theta": 900.0,
        "rope_scaling": scaling,
    }
    config = transformers.LlamaConfig(**copy.deepcopy(old))
    for as_json in (old | {"model_type": "llama"}, config.to_dict()):
        assert_matches_model(config, as_json)


def test_qwen2_vl_vision():
    config = transformers.Qwen2VLConfig().vision_config
    config.depth, config.embed_dim, config.num_heads, config.hidden_size = 1, 160, 2, 8
    module, seen = modeling(config), {}
    tower = module.Qwen2VisionTransformerPretrainedModel(config)
    tower.blocks[0].register_forward_pre_hook(
        lambda _, __, named: seen.update(named), with_kwargs=True
    )
    tower(torch.zeros(6 * 10, 3 * 2 * 14 * 14), torch.tensor([[1, 6, 10]]))

    x = random_values(np.random.default_rng(0), (2, 60, 80), f32)
    q = torch.from_numpy(x).transpose(0, 1)
    expected = module.apply_rotary_pos_emb_vision(q, q, *seen["position_embeddings"])[0].transpose(
        0, 1
    )
    pos = nd.pos_2d_qwen2vl_vit((6 * 14, 10 * 14), 14)
    rope = nd.Rope(80, pairing="half", sections=(20, 20), scheme="max_section")
    np.testing.assert_allclose(rope(x, pos), expected, atol=1e-5)
    np.testing.assert_allclose(
        nd.rope_m(x, pos, *nd.sin_cos_nd(x.shape, (6, 10))), expected, atol=1e-5
    )
