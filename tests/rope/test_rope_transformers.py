"""RoPE agrees with transformers' own model code. These need the `peers` extra."""

import copy
import importlib
import os

import numpy as np
import pytest

import ndview as nd
from ndview._rope.model_types import LAYERS, PAIRINGS, SCHEMES

from ..support import f32, random_values
from .measured import LENGTH, rotation_of

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from .transformers_ropes import cases, rotary_model_types  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

#: `make test-ropes` sweeps every rotary model type. Otherwise a sample of each quirk is swept.
SWEEP_ALL = bool(os.environ.get("NDVIEW_SWEEP_ROPES"))
SAMPLE = [
    "deepseek_v3", "gemma3_text", "gemma4_text", "gpt_neox", "jetmoe", "llama", "mistral4", "olmo3",
    "phi3", "pixtral", "qwen3_vl_text",
]  # fmt: skip
#: Refusing everything would never disagree, so every other type's default config must be accepted.
REFUSED_AS_SAVED = {
    "dbrx", "hunyuan_vl_text", "minimax_m3_vl_text", "moonshine", "nanochat", "qwen2_5_vl_text",
    "qwen2_vl_text", "qwen3_vl_text",
}  # fmt: skip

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
    multimodal = config.model_type in SCHEMES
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


@pytest.mark.parametrize("model_type", sorted(PAIRINGS))
def test_every_known_pairing_in_both_spellings(model_type):
    old = {"hidden_size": 512, "num_attention_heads": 4, "num_key_value_heads": 4}
    if model_type in SCHEMES:
        old["rope_scaling"] = {"rope_type": "default", "mrope_section": [24, 20, 20]}
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(old))
    for layer_type in LAYERS.get(model_type, [None]):
        for as_json in (old | {"model_type": model_type}, config.to_dict()):
            assert_matches_model(config, as_json, layer_type)


@pytest.mark.parametrize("model_type", rotary_model_types() if SWEEP_ALL else SAMPLE)
def test_a_config_agrees_or_is_refused(model_type):
    wrong, refused = [], []
    for name, as_json, layer_type, expected in cases(model_type):
        try:
            rope = nd.Rope.from_config(
                as_json, pairing="adjacent", layer_type=layer_type, length=LENGTH
            )
        except nd.Error:
            refused += [name] if expected else []
        else:
            wrong += (
                [] if expected and rotation_of(rope).matches(expected) else [(name, layer_type)]
            )
    assert not wrong
    assert ("saved" in refused) == (model_type in REFUSED_AS_SAVED)


@pytest.mark.parametrize("model_type", ["qwen2_5_omni", "qwen3_omni_moe", "gemma3"])
def test_a_multimodal_config_gives_its_language_model(model_type):
    whole = transformers.AutoConfig.for_model(model_type)
    text = getattr(whole, "thinker_config", whole).text_config
    text.head_dim = 128
    nested, alone = (
        nd.Rope.from_config(config.to_dict(), layer_type="full_attention")
        for config in (whole, text)
    )
    assert nested.freqs == alone.freqs


@pytest.mark.parametrize("model_type", ["gptj", "codegen"])
def test_gptj_and_codegen_once_the_head_size_is_stated(model_type):
    config = transformers.AutoConfig.for_model(model_type)
    with pytest.raises(ValueError, match="hidden_size"):
        nd.Rope.from_config(config.to_dict(), pairing="adjacent")
    rope = nd.Rope.from_config(config.to_dict() | {"head_dim": 256}, pairing="adjacent")
    sines = modeling(config).create_sinusoidal_positions(2, config.rotary_dim)[1].chunk(2)[0]
    np.testing.assert_allclose(np.sin(rope.freqs), sines, rtol=1e-5)


@pytest.mark.parametrize("model_type", ["wav2vec2-bert", "wav2vec2-conformer"])
def test_speech_encoders_with_a_base_of_their_own(model_type):
    config = transformers.AutoConfig.for_model(model_type, rotary_embedding_base=500)
    classes = vars(modeling(config))
    embedding = next(c for name, c in classes.items() if name.endswith("RotaryEmbedding"))(config)
    rope = nd.Rope.from_config(config.to_dict(), pairing="half")
    np.testing.assert_allclose(rope.freqs, embedding.inv_freq, rtol=1e-5)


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
