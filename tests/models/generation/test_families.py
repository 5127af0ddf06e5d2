"""Every family gives transformers' logits, from a folder and from a GGUF file, or is refused."""

import json

import numpy as np
import pytest

import ndview as nd
from ndview.models import Generator

from ...support import assert_same_bits
from .tiny import FAMILIES, config_of, random_tokens, tensors_of, write_folder, write_gguf

pytestmark = pytest.mark.filterwarnings("ignore")

TOKENS = random_tokens(45)
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 40,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 80}
VARIANTS = [
    ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 20, "hidden_act": "gelu"}),
    ("llama", {"rope_scaling": LLAMA3, "sliding_window": 8}),  # Llama has no window
    ("mistral", {"sliding_window": None}),
    ("mistral", {"use_sliding_window": False, "hidden_act": "relu"}),  # only Qwen has that switch
    ("qwen2", {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}),
    ("qwen3", {"sliding_window": 9, "max_window_layers": 0, "rope_scaling": YARN}),
    ("gpt_oss", {"swiglu_limit": 0.5, "layer_types": ["full_attention", "sliding_attention"]}),
    ("qwen3_moe", {"norm_topk_prob": False, "mlp_only_layers": [1], "head_dim": 32}),
    ("qwen3_moe", {"decoder_sparse_step": 2, "use_sliding_window": True, "sliding_window": 9}),
    (
        "gemma3_text",
        {
            "num_hidden_layers": 2,
            "layer_types": ["full_attention", "sliding_attention"],
            "query_pre_attn_scalar": 10,
            "final_logit_softcapping": 2.0,
            "attn_logit_softcapping": 1.0,
        },
    ),
]


def reference(folder):
    transformers = pytest.importorskip("transformers")
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")


def assert_agrees_with_transformers(folder, model):
    """On a prompt, and so by induction on a greedy reply."""
    torch = pytest.importorskip("torch")
    reply = model.generate(TOKENS, max_tokens=3, ignore_eos=True).tokens
    with torch.no_grad():
        expected = reference(folder)(torch.tensor([TOKENS + reply])).logits[0].numpy()
    np.testing.assert_allclose(model.logits(TOKENS + reply), expected, rtol=0, atol=1e-4)
    assert reply == expected[-4:-1].argmax(-1).tolist()


@pytest.mark.parametrize(("family", "changes"), [*((name, {}) for name in FAMILIES), *VARIANTS])
def test_a_folder_gives_the_logits_of_transformers(tmp_path, family, changes):
    write_folder(tmp_path, config_of(family, **changes))
    assert_agrees_with_transformers(tmp_path, Generator(tmp_path))


def test_a_folder_as_transformers_saves_it_in_bfloat16_shards(tmp_path):
    model = reference(write_folder(tmp_path / "first", config_of("gemma3_text")))
    model.bfloat16().save_pretrained(tmp_path / "saved", max_shard_size="200KB")
    assert_agrees_with_transformers(tmp_path / "saved", Generator(tmp_path / "saved"))


def test_a_head_of_its_own_is_used_though_the_config_ties_it(tmp_path):
    tensors = tensors_of(config_of("llama"))
    write_folder(tmp_path, config_of("llama", tie_word_embeddings=True), tensors)
    assert_agrees_with_transformers(tmp_path, Generator(tmp_path))


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        *((name, {}) for name in FAMILIES),
        ("llama", {"rope_scaling": LLAMA3, "attention_bias": True}),
        ("qwen2", {"rope_scaling": YARN}),
    ],
)
def test_a_gguf_file_gives_the_logits_of_its_folder(tmp_path, family, changes):
    config, extra = config_of(family, **changes), {}
    if config.get("rope_scaling") is LLAMA3:
        plain, scaled = (nd.Rope.from_config(x).freqs for x in (config_of(family), config))
        extra["rope_freqs.weight"] = np.divide(plain, scaled)
    actual = Generator(write_gguf(tmp_path / "x.gguf", config, extra_tensors=extra)).logits(TOKENS)
    expected = Generator(write_folder(tmp_path, config)).logits(TOKENS)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("family", ["qwen2", "qwen3_moe"])
def test_quantising_on_loading_gives_the_bits_of_a_quantised_file(tmp_path, family):
    config = config_of(family)
    from_file = Generator(write_gguf(tmp_path / "x.gguf", config, type_of=lambda name: "Q8_0"))
    from_folder = Generator(write_folder(tmp_path, config), format="q8_0", cache_dtype=nd.float16)
    assert_same_bits(from_file.logits(TOKENS), from_folder.logits(TOKENS))


def test_a_file_may_mix_formats_among_q_k_and_v(tmp_path):
    config, types = config_of("qwen2"), {"attn_v": "F16", "ffn_up": "BF16", "attn_q": "Q8_0"}
    path = write_gguf(
        tmp_path / "x.gguf", config, type_of=lambda name: types.get(name.split(".")[-2], "F32")
    )
    expected = Generator(write_folder(tmp_path, config)).logits(TOKENS)
    error = Generator(path).logits(TOKENS) - expected
    assert np.linalg.norm(error) < 0.03 * np.linalg.norm(expected)


def test_a_matrix_that_is_not_whole_blocks_wide_stays_unquantised(tmp_path):
    write_folder(tmp_path, config_of("llama", hidden_size=48, intermediate_size=70))
    expected = Generator(tmp_path).logits(TOKENS)
    assert_same_bits(Generator(tmp_path, format="q4_0").logits(TOKENS), expected)


@pytest.mark.parametrize(
    "change",
    [
        {"model_type": "gpt2"},
        {"hidden_act": "relu2"},
        {"quantization_config": {"bits": 4}},
        {"use_bidirectional_attention": True},
        {"is_causal": False},
        {"num_local_experts": 8},
        {"layer_types": ["full_attention", "linear_attention"]},
        {"layer_types": ["full_attention", "sliding_attention"]},
        {"num_key_value_heads": 3},
        {"hidden_size": "64"},
        {"num_hidden_layers": 10**12},
        {"rms_norm_eps": None},
        {"auto_map": {"AutoModelForCausalLM": "modeling.BidirectionalLlama"}},
        {"eos_token_id": ["</s>"]},
    ],
    ids=str,
)
def test_a_config_is_refused_by_its_key_before_any_weight_is_read(tmp_path, change):
    (tmp_path / "config.json").write_text(json.dumps(config_of("llama") | change))
    ((key, value),) = change.items()
    with pytest.raises(ValueError) as caught:
        Generator(tmp_path)
    assert isinstance(caught.value, nd.Error) and f"{key} is {value!r}" in str(caught.value)


def test_tensors_that_do_not_fit_the_config_are_named(tmp_path):
    config, tensors = config_of("llama"), tensors_of(config_of("llama"))
    with pytest.raises(nd.Error, match=r"gate_proj.weight has shape \(96, 64\).* \(128, 64\)"):
        Generator(write_folder(tmp_path, config | {"intermediate_size": 128}, tensors))
    del tensors["lm_head.weight"]
    with pytest.raises(nd.Error, match=r"has no tensor lm_head\.weight"):
        Generator(write_folder(tmp_path, config, tensors))


@pytest.mark.parametrize(
    ("keys", "tensors", "cause"),
    [
        ({"llama.expert_count": 8}, {}, "llama.expert_count is 8"),
        ({"llama.rope.dimension_count": 8}, {}, "llama.rope.dimension_count is 8"),
        ({"llama.attention.causal": False}, {}, "llama.attention.causal is False"),
        ({"llama.residual_scale": 0.5}, {}, "llama.residual_scale is 0.5"),
        ({"general.architecture": "mamba"}, {}, "general.architecture is 'mamba'"),
        ({}, {"blk.0.attn_sinks.weight": [1, 2]}, "blk.0.attn_sinks.weight"),
    ],
)
def test_what_a_gguf_file_has_beyond_its_family_is_refused(tmp_path, keys, tensors, cause):
    with pytest.raises(nd.Error, match=cause):
        Generator(write_gguf(tmp_path / "x.gguf", config_of("llama"), keys, tensors))


@pytest.mark.parametrize(
    "change",
    [{"rope_theta": [1]}, {"rope_scaling": "yarn"}, {"rope_scaling": YARN | {"factor": []}}],
    ids=str,
)
def test_a_malformed_rope_is_named(tmp_path, change):
    (tmp_path / "config.json").write_text(json.dumps(config_of("llama") | change))
    with pytest.raises(nd.Error, match=next(iter(change))):
        Generator(tmp_path)


@pytest.mark.parametrize(
    ("weights", "changes", "name"),
    [
        ("llama", {"num_hidden_layers": 1}, r"layers\.1\."),
        ("qwen3", {"head_dim": 32}, r"layers\.0\.self_attn\.k_norm"),
    ],
)
def test_a_folder_s_unused_tensor_is_refused_by_name(tmp_path, weights, changes, name):
    write_folder(tmp_path, config_of("llama", **changes), tensors_of(config_of(weights)))
    with pytest.raises(nd.Error, match=f"has a tensor {name}"):
        Generator(tmp_path)


def test_what_cannot_change_the_logits_is_accepted(tmp_path):
    config = config_of("llama")
    expected = Generator(write_folder(tmp_path, config)).logits(TOKENS)
    tensors = tensors_of(config) | {"model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(8)}
    copied = {"auto_map": {"AutoModelForCausalLM": "modeling_llama.LlamaForCausalLM"}}
    assert_same_bits(
        Generator(write_folder(tmp_path, config | copied, tensors)).logits(TOKENS), expected
    )

    config = config_of("gemma3_text")
    keys = {"gemma3.vision.block_count": 27, "gemma3.mm.tokens_per_image": 256}
    keys["gemma3.rope.scaling.yarn_attn_factor"] = 0.9
    path = write_gguf(tmp_path / "x.gguf", config, keys, {"v.patch_embd.weight": [1, 2]})
    expected = Generator(write_gguf(tmp_path / "y.gguf", config)).logits(TOKENS)
    assert_same_bits(Generator(path).logits(TOKENS), expected)


@pytest.mark.parametrize("stored", ["F32", "F16", "Q8_0", "folder"])
def test_an_open_model_does_not_depend_on_its_files(tmp_path, stored):
    config = config_of("qwen2")
    if stored == "folder":
        source = write_folder(tmp_path, config)
        path = source / "model.safetensors"
    else:
        source = path = write_gguf(tmp_path / "x.gguf", config, type_of=lambda name: stored)
    model, expected = Generator(source), Generator(source).logits(TOKENS)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert_same_bits(model.logits(TOKENS), expected)
