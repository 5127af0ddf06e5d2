"""`Rope.from_config`, with the values that transformers gives written out."""

import numpy as np
import pytest

import ndview as nd

YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}
SIZES = {"hidden_size": 64, "num_attention_heads": 4}


def series(theta, pairs):
    return theta ** (-np.arange(pairs) / pairs)


def test_both_spellings_at_any_depth():
    base = {"model_type": "llama"} | SIZES
    old = base | {"rope_theta": 500.0, "rope_scaling": {"type": "linear", "factor": 2.0}}
    new = base | {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 500.0}}
    for config in (old, new, {"text_config": new}, {"thinker_config": {"text_config": old}}):
        assert nd.Rope.from_config(config).freqs == pytest.approx(series(500, 8) / 2)


GEMMA3 = {
    "model_type": "gemma3",
    "text_config": {"hidden_size": 2560, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
}
OLMO3 = {"model_type": "olmo3", "rope_theta": 5e5, "rope_scaling": YARN} | SIZES
LATENT = {"head_dim": 128, "qk_rope_head_dim": 64, "partial_rotary_factor": 0.5}
PROPORTIONAL = {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}
GEMMA4 = {"model_type": "gemma4_text", "rope_parameters": {"full_attention": PROPORTIONAL}}


@pytest.mark.parametrize(
    ("config", "layer_type", "expected"),
    [
        (GEMMA3, "full_attention", series(1e6, 128) / 8),
        (GEMMA3, "sliding_attention", series(1e4, 128)),
        (OLMO3, "sliding_attention", series(5e5, 8)),
        (OLMO3 | {"rope_scaling": None}, None, series(5e5, 8)),
        ({"model_type": "jetmoe", "kv_channels": 32} | SIZES, None, series(1e4, 16)),
        ({"model_type": "mixtral"} | SIZES, None, series(1e6, 8)),
        ({"model_type": "mistral4", "rope_parameters": LATENT} | LATENT, None, series(1e4, 32)),
        (LATENT, None, series(1e4, 32)),
        (GEMMA4, "full_attention", series(1e6, 256) * (np.arange(256) < 64)),
        ({"model_type": "novel", "rotary_pct": 0.5} | SIZES, None, series(1e4, 4)),
    ],
)
def test_what_a_model_type_implies(config, layer_type, expected):
    rope = nd.Rope.from_config(config, pairing="half", layer_type=layer_type)
    assert rope.freqs == pytest.approx(expected, rel=1e-12)
    assert rope.attention_factor == 1


@pytest.mark.parametrize(("length", "factor"), [(4096, 2), (4097, 4)])
def test_phi3_takes_yarn_for_longrope_and_was_trained_on_4096_tokens(length, factor):
    scaling = {"type": "yarn", "short_factor": [2] * 8, "long_factor": [4] * 8}
    config = {"model_type": "phi3", "max_position_embeddings": 2**17, "rope_scaling": scaling}
    rope = nd.Rope.from_config(config | SIZES, length=length)
    assert rope.freqs == pytest.approx(series(1e4, 8) / factor)
    assert rope.attention_factor == pytest.approx((1 + 5 / 12) ** 0.5)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "novel"}, "pass pairing"),
        ({"model_type": "llama", "hidden_size": None}, "hidden_size"),
        ({"model_type": "llama", "partial_rotary_factor": 0.5}, "states partial_rotary_factor"),
        ({"model_type": "llama", "rotary_dim": 8}, "states rotary_dim"),
        ({"model_type": "llama", "rope_scaling": [2]}, "must be a dict"),
        ({"model_type": "llama", "layer_rope_theta": [1e4, 0, 5e5]}, "layer_rope_theta"),
        ({"model_type": "llama", "rope_scaling": YARN, "rope_scaling_layers": [0]}, "some layers"),
        ({"model_type": "gpt_neox", "rope_theta": 5e5}, "states rope_theta"),
        ({"model_type": "qwen2_vl"}, "must state mrope_section"),
        ({"model_type": "pixtral"}, "pixtral"),
        ({"model_type": "gemma3_text"}, "layer_type"),
        (OLMO3, "layer_type"),
        ({"model_type": "llama", "per_layer_config": {"01": {"head_dim": 8}}}, "per_layer_config"),
        ({"text_config": "llama"}, "as a dict"),
    ],
)
def test_a_config_is_never_guessed_at(config, message):
    with pytest.raises(ValueError, match=message) as caught:
        nd.Rope.from_config(SIZES | config)
    assert isinstance(caught.value, nd.Error)
