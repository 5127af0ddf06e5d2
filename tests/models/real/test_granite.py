"""Granite's published mixture of experts, beside transformers and llama.cpp."""

import numpy as np
import pytest
import torch
import transformers

from ndview.models import Generator

from ...benchmarks.gguf_files import GRANITE, gguf_file
from ...support import ROOT, python_output
from ..generation.templates import TOOLS
from .llama_cpp_peer import LlamaCpp
from .test_generator import MESSAGES, PROSE, mean_kl_divergence

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def model():
    with Generator(GRANITE) as model:
        yield model


def test_the_tokens_and_logits_are_those_of_transformers(model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(GRANITE)
    prompt = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    assert model.tokenize(MESSAGES) == prompt
    tokens = prompt + model.generate(MESSAGES, max_tokens=16).tokens
    reference = transformers.AutoModelForCausalLM.from_pretrained(GRANITE, dtype="float32")
    with torch.no_grad():
        expected = reference(torch.tensor([tokens])).logits[0].numpy()
    np.testing.assert_allclose(model.logits(tokens), expected, rtol=0, atol=1e-3)


def test_a_forced_call(model):
    messages = [{"role": "user", "content": "Add 17 and 25."}]
    reply = model.generate(messages, tools=TOOLS, tool_choice="add", max_tokens=60)
    assert [call[:2] for call in reply.tool_calls] == [("add", {"a": 17, "b": 25})]


def test_a_quantised_file_is_as_close_to_float32_as_in_llama_cpp(model):
    path, tokens = gguf_file(ROOT / "build/models", "granite-q4_k_m"), model.tokenize(PROSE)
    exact = model.logits(tokens)
    with Generator(path) as quantised:
        assert quantised.tokenize(PROSE) == tokens
        ours = mean_kl_divergence(exact, quantised.logits(tokens))
    assert ours < 1.2 * mean_kl_divergence(exact, LlamaCpp(path).logits(tokens))


def test_the_experts_are_never_held_twice():
    """So a model opens even if it is larger than half of the memory."""
    path = gguf_file(ROOT / "build/models", "granite-q4_k_m")
    peak = python_output(f"""
        import re
        from ndview.models import Generator
        Generator({str(path)!r}).generate({PROSE * 2!r}, max_tokens=20)
        print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    """)
    cache = 600 * 24 * 16 * 64 * 2  # tokens, layers, heads of keys and values, head_dim, float16
    assert int(peak) * 1024 < 1.25 * path.stat().st_size + cache + 150e6
