"""The forms that a mixture's tensors come in. test_families.py holds the usual ones to a peer."""

import json

import numpy as np
import pytest

import ndview as nd
from ndview.models import Generator

from ...support import assert_same_bits
from . import experts
from .tiny import config_of, random_tokens, tensors_of, write_folder, write_gguf

TOKENS = random_tokens(20)
FP4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)


def test_stacks_give_the_bits_of_separate_experts(tmp_path):
    config = config_of("qwen3_moe")
    expected = Generator(write_folder(tmp_path / "separate", config)).logits(TOKENS)
    tensors = experts.as_in_gguf(tensors_of(config))
    for start in ("model.layers.0.mlp.experts", "model.layers.1.mlp.experts"):
        gate, up, down = (tensors.pop(f"{start}.{x}_proj.weight") for x in ("gate", "up", "down"))
        tensors |= {f"{start}.gate_up_proj": np.hstack([gate, up]), f"{start}.down_proj": down}
    config["num_local_experts"] = config.pop("num_experts")
    assert_same_bits(Generator(write_folder(tmp_path, config, tensors)).logits(TOKENS), expected)


def test_the_gates_may_have_another_format_than_the_rest(tmp_path):
    config = config_of("qwen3_moe")
    path = write_gguf(
        tmp_path / "x.gguf", config, type_of=lambda x: "F16" if "gate" in x else "F32"
    )
    expected = Generator(write_folder(tmp_path, config)).logits(TOKENS)
    np.testing.assert_allclose(Generator(path).logits(TOKENS), expected, rtol=0, atol=2e-3)


def test_a_folder_in_mxfp4_gives_the_bits_of_its_values(tmp_path):
    config, rng = config_of("gpt_oss"), np.random.default_rng(0)
    plain, packed = tensors_of(config), tensors_of(config)
    for name in [x for x in plain if x.endswith("_proj")]:
        count, width, rows = packed.pop(name).shape
        codes = rng.integers(0, 16, (count, rows, width // 32, 32), np.uint8)
        scales = rng.integers(121, 125, codes.shape[:3], np.uint8)
        packed[f"{name}_blocks"] = codes[..., ::2] | codes[..., 1::2] << 4
        packed[f"{name}_scales"] = scales
        values = np.ldexp(FP4[codes], scales[..., None].astype(int) - 127)
        plain[name] = values.reshape(count, rows, width).swapaxes(1, 2)
    expected = Generator(write_folder(tmp_path / "plain", config, plain)).logits(TOKENS)
    write_folder(tmp_path, config | {"quantization_config": {"quant_method": "mxfp4"}}, packed)
    assert_same_bits(Generator(tmp_path, format="float32").logits(TOKENS), expected)
    errors = np.linalg.norm(Generator(tmp_path).logits(TOKENS) - expected, axis=1)
    assert 0 < np.median(errors / np.linalg.norm(expected, axis=1)) < 0.03  # x is rounded


@pytest.mark.parametrize(
    ("family", "change"),
    [
        ("granitemoe", {"num_experts_per_tok": 6}),
        ("granitemoe", {"logits_scaling": 0}),
        ("granite", {"num_local_experts": 4}),
        ("gpt_oss", {"quantization_config": {"quant_method": "awq"}}),
    ],
    ids=str,
)
def test_a_config_is_refused_by_its_key(tmp_path, family, change):
    (tmp_path / "config.json").write_text(json.dumps(config_of(family) | change))
    with pytest.raises(nd.Error, match=next(iter(change))):
        Generator(tmp_path)
