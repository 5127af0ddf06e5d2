"""A Generator on a GPU."""

import numpy as np
import pytest

import ndview as nd
from ndview.models import Generator
from ndview.models._generation import stores

from ..models.generation.tiny import config_of, random_tokens, write_folder
from .support import journal, needs_emulator

SMALL = {"num_hidden_layers": 2, "hidden_size": 32, "intermediate_size": 32, "vocab_size": 64}


@pytest.mark.parametrize(
    ("family", "changes", "format", "tolerance"),
    [
        ("gemma3_text", {"sliding_window": 5, "sliding_window_pattern": 2}, None, 1e-5),
        ("mistral", {}, "bfloat16", 1e-5),
        ("qwen2", {}, "q8_0", 0.02),  # a last bit of attention can round an activation another way
        ("qwen3", {}, "q4_0", 0.02),
    ],
)
def test_it_agrees_with_the_cpu(tmp_path, monkeypatch, family, changes, format, tolerance):
    monkeypatch.setattr(stores, "_FIRST_GPU_BYTES", 0)  # so that the cache has to grow
    write_folder(tmp_path, config_of(family, **SMALL, **changes))
    prompts = [[token % 64 for token in random_tokens(length)] for length in (15, 2)]
    with Generator(tmp_path, format=format, device="cuda") as gpu:
        replies = gpu.generate_many(prompts, max_tokens=3, ignore_eos=True)
        replies.append(gpu.generate([9], max_tokens=3, ignore_eos=True))
        logits = gpu.logits(prompts[0][:4])
    cpu = Generator(tmp_path, format=format)
    assert replies == cpu.generate_many([*prompts, [9]], max_tokens=3, ignore_eos=True)
    expected = cpu.logits(prompts[0][:4])
    assert np.linalg.norm(logits - expected) <= tolerance * np.linalg.norm(expected)


@needs_emulator
@pytest.mark.parametrize(("format", "for_each_layer"), [(None, 9), ("q4_0", 10)])
def test_the_uploads_downloads_and_launches_of_a_token(tmp_path, format, for_each_layer):
    write_folder(tmp_path, config_of("llama", **SMALL, head_dim=8))
    with Generator(tmp_path, format=format, device="cuda", speculate=False) as gpu:
        gpu.generate([5], max_tokens=1)
        nd.cuda.empty_cache()  # which forgets graphs
        with journal() as entries:
            gpu.generate([6], max_tokens=8, ignore_eos=True)
    first, last = entries[: entries.index("download")], entries[-4:]
    assert len(first) == 1 + for_each_layer * SMALL["num_hidden_layers"] + 4, entries
    assert (last[0], *last[2:]) == ("upload", "graph", "download"), entries
