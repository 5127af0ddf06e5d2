"""The language model of docs/examples. Tests skip without transformers, or without SmolLM2."""

import itertools
import json
import re

import numpy as np
import pytest

from ..models.generation import tiny
from ..support import ROOT, assert_same_bits, run_python
from .examples import example

pytestmark = pytest.mark.filterwarnings("ignore")
llama = example("llama")


@pytest.fixture(scope="module")
def smollm2():
    pytest.importorskip("huggingface_hub")
    pytest.importorskip("tokenizers")
    try:
        return llama.find_model(llama.DEFAULT_MODEL)
    except OSError as error:
        pytest.skip(f"cannot fetch {llama.DEFAULT_MODEL}: {error}")


@pytest.fixture(scope="module")
def prompt(smollm2):
    from tokenizers import Tokenizer

    text = "<|im_start|>user\nExplain how a rainbow forms.<|im_end|>\n<|im_start|>assistant\n"
    return Tokenizer.from_file(str(smollm2 / "tokenizer.json")).encode(text).ids


def logits_of(reference, tokens):
    import torch

    with torch.no_grad():
        return reference(torch.tensor([tokens])).logits[0].numpy()


def run_program(*arguments):
    """What the program prints, and after it the process's peak memory."""
    path = str(ROOT / "docs/examples/llama.py")
    return run_python(f"""
        import runpy, sys
        sys.argv = {[path, *map(str, arguments)]!r}
        runpy.run_path(sys.argv[0], run_name="__main__")
        print(open("/proc/self/status").read(), file=sys.stderr)
    """)


def test_smollm2_gives_the_logits_and_greedy_tokens_of_transformers(smollm2, prompt):
    transformers = pytest.importorskip("transformers")
    model = llama.Llama(smollm2, 64)
    tokens = list(itertools.islice(model.generate(prompt), 32))
    logits = [model.prefill(prompt), *map(model.decode, tokens[:-1], itertools.count(len(prompt)))]
    reference = transformers.AutoModelForCausalLM.from_pretrained(smollm2, dtype="float32")
    expected = logits_of(reference, prompt + tokens[:-1])[-32:]
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-3)
    assert tokens == expected.argmax(-1).tolist()  # so, by induction, it would write the same


def test_prefill_and_decode_give_the_same_bits(smollm2, prompt):
    model = llama.Llama(smollm2, 64)
    expected = model.prefill(prompt)
    model.cache[:, :, :, len(prompt) - 3 :] = np.nan
    for position in range(len(prompt) - 3, len(prompt)):
        logits = model.decode(prompt[position], position)
    assert_same_bits(logits, expected)


def test_biases_an_untied_head_scaled_rope_and_a_prompt_of_two_chunks(tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    config = transformers.LlamaConfig(
        vocab_size=100, hidden_size=48, intermediate_size=70, num_hidden_layers=2,
        num_attention_heads=4, num_key_value_heads=2, head_dim=20, attention_bias=True,
        mlp_bias=True, rope_scaling={"rope_type": "linear", "factor": 2.0},
    )  # fmt: skip
    torch.manual_seed(0)
    reference = transformers.LlamaForCausalLM(config)
    for parameter in reference.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    reference.save_pretrained(tmp_path, max_shard_size="100KB")
    tokens = np.random.default_rng(0).integers(100, size=llama.CHUNK + 20).tolist()
    model = llama.Llama(tmp_path, len(tokens))
    logits = [model.prefill(tokens[:-1]), model.decode(tokens[-1], len(tokens) - 1)]
    np.testing.assert_allclose(logits, logits_of(reference, tokens)[-2:], rtol=0, atol=1e-4)


def test_a_head_of_its_own_is_used_though_the_config_ties_it(tmp_path):
    transformers = pytest.importorskip("transformers")
    config, tokens = tiny.config_of("llama", hidden_act="silu"), tiny.random_tokens(9)
    tiny.write_folder(tmp_path, config | {"tie_word_embeddings": True}, tiny.tensors_of(config))
    expected = logits_of(transformers.AutoModelForCausalLM.from_pretrained(tmp_path), tokens)[-1]
    np.testing.assert_allclose(
        llama.Llama(tmp_path, 9).prefill(tokens), expected, rtol=0, atol=1e-4
    )


def test_the_program_streams_text_in_little_more_memory_than_the_checkpoint(smollm2):
    done = run_program("Rome is in Italy. " * 52 + "The capital of France is", "--tokens", 4)
    assert done.returncode == 0, done.stderr
    assert "Paris" in done.stdout
    peak = int(re.search(r"VmHWM:\s*(\d+)", done.stderr)[1]) << 10
    cache = llama.Llama(smollm2, 45 * 6).cache.nbytes
    assert peak < (smollm2 / "model.safetensors").stat().st_size + cache + 150e6


@pytest.mark.parametrize(
    "change", [{"model_type": "gpt2"}, {"hidden_act": "gelu"}, {"quantization_config": {"bits": 4}}]
)
def test_an_unsupported_architecture_is_named(tmp_path, change):
    config = {"model_type": "llama", "hidden_act": "silu"} | change
    (tmp_path / "config.json").write_text(json.dumps(config))
    ((key, value),) = change.items()
    with pytest.raises(ValueError, match=f"needs {key} .*, not {re.escape(repr(value))}"):
        llama.Llama(tmp_path, 1)
