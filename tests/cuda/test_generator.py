"""A Generator on a GPU."""

import numpy as np
import pytest

from ndview.models import Generator
from ndview.models._generation import runner

from ..models.generation.tiny import config_of, random_tokens, write_folder

SMALL = {"num_hidden_layers": 2, "hidden_size": 32, "intermediate_size": 32, "vocab_size": 64}


@pytest.mark.parametrize(
    ("family", "changes", "format", "tolerance"),
    [
        ("gemma3_text", {"sliding_window": 5, "sliding_window_pattern": 2}, None, 1e-5),
        ("qwen2", {}, "q8_0", 0.02),  # a last bit of attention can round an activation another way
    ],
)
def test_it_agrees_with_the_cpu(tmp_path, monkeypatch, family, changes, format, tolerance):
    monkeypatch.setattr(runner, "_FIRST_GPU_BYTES", 0)  # so that the cache has to grow
    write_folder(tmp_path, config_of(family, **SMALL, **changes))
    prompts = [[token % 64 for token in random_tokens(length)] for length in (15, 2)]
    with Generator(tmp_path, format=format, device="cuda") as gpu:
        replies = gpu.generate_many(prompts, max_tokens=3, ignore_eos=True)
        logits = gpu.logits(prompts[0][:4])
    cpu = Generator(tmp_path, format=format)
    assert replies == cpu.generate_many(prompts, max_tokens=3, ignore_eos=True)
    expected = cpu.logits(prompts[0][:4])
    assert np.linalg.norm(logits - expected) <= tolerance * np.linalg.norm(expected)
