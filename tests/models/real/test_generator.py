"""SmolLM2 beside transformers and llama.cpp, and tiny models of every family beside llama.cpp."""

import numpy as np
import pytest
import torch
import transformers

import ndview as nd
from ndview.models import Generator

from ...benchmarks.gguf_files import SMOLLM2, gguf_file
from ...support import ROOT, python_output
from ..generation import stress, tiny, vocabularies
from .llama_cpp_peer import LlamaCpp

pytestmark = pytest.mark.filterwarnings("ignore")

MESSAGES = [{"role": "user", "content": "Explain how a rainbow forms."}]
PROSE = """The town lay at the bottom of a long valley, where two rivers met before running on to \
the sea. For most of the year little happened there. The baker opened at six, the school bell rang \
at nine, and in the evening the old men sat outside the post office and argued about the weather.

In spring, however, the snow melted on the hills, and everyone began to watch the water. It had \
come over the bridge three times in living memory. After the last flood the council had built a \
wall along the bank, but nobody knew whether it was high enough, because it had never been tested. \
The engineer who designed it had since moved away, and her drawings had been lost in a fire.

So when it rained for nine days in April, the mayor called a meeting. Some people wanted to leave \
at once. Others said that they would rather fill sandbags than spend a week on the floor of a \
sports hall. In the end they did both, and the river stopped a few inches below the top."""


def smollm2_file(file_type):
    return gguf_file(ROOT / "build/models", f"smollm2-{file_type}")


def mean_kl_divergence(exact, approximate):
    p, q = (nd.log_softmax(x.astype(np.float64)) for x in (exact, approximate))
    return (np.exp(p) * (p - q)).sum(1).mean()


@pytest.fixture(scope="module")
def model():
    with Generator(SMOLLM2) as model:
        yield model


@pytest.fixture(scope="module")
def exact(model):
    return model.logits(PROSE)


def test_the_tokens_logits_and_reply_are_those_of_transformers(model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    reference = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype="float32")
    prompt = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    assert model.tokenize(MESSAGES) == prompt
    reply = model.generate(MESSAGES, max_tokens=24, repetition_penalty=1.2)
    whole = reference.generate(torch.tensor([prompt]), max_new_tokens=24, repetition_penalty=1.2)
    assert prompt + reply.tokens == whole[0].tolist()
    assert reply.text == tokenizer.decode(reply.tokens, skip_special_tokens=True)
    with torch.no_grad():
        expected = reference(whole).logits[0].numpy()
    np.testing.assert_allclose(model.logits(prompt + reply.tokens), expected, rtol=0, atol=1e-3)


def test_q8_0_stays_close_to_float32(exact):
    assert mean_kl_divergence(exact, Generator(SMOLLM2, format="q8_0").logits(PROSE)) < 0.006


@pytest.mark.parametrize("file_type", ["f16", "q8_0", "q4_0", "q4_k_m"])
def test_a_gguf_file_is_as_accurate_as_in_llama_cpp(model, exact, file_type):
    ours, theirs = Generator(smollm2_file(file_type)), LlamaCpp(smollm2_file(file_type))
    for text in [*vocabularies.TEXTS, PROSE]:
        assert ours.tokenize(text) == model.tokenize(text)
    assert ours.tokenize(MESSAGES) == model.tokenize(MESSAGES)
    tokens = theirs.tokenize(PROSE)
    our_loss, their_loss = (mean_kl_divergence(exact, x.logits(tokens)) for x in (ours, theirs))
    assert our_loss < 1.2 * their_loss
    reply = ours.generate([{"role": "user", "content": "What is the capital of France?"}])
    assert "Paris" in reply.text and reply.finish_reason == "stop"


@pytest.mark.parametrize("family", [x for x in tiny.FAMILIES if x != "mistral"])
def test_llama_cpp_reads_each_family_s_file_as_we_do(tmp_path, family):
    """Mistral's file is Llama's, but for a window that llama.cpp does not apply."""
    keys = vocabularies.gguf_keys("gpt-2", tiny.VOCABULARY)
    if family == "gpt_oss":  # llama.cpp always truncates YaRN's range, which the model does not
        keys = keys | {"gpt-oss.rope.scaling.yarn_truncate": True}
    path = tiny.write_gguf(tmp_path / "x.gguf", tiny.config_of(family), keys)
    tokens = tiny.random_tokens(60)
    expected = LlamaCpp(path).logits(tokens)  # from keys and values in float16
    error = Generator(path).logits(tokens) - expected
    assert np.linalg.norm(error) < 0.005 * np.linalg.norm(expected)


@pytest.mark.parametrize("kind", vocabularies.KINDS)
def test_llama_cpp_tokenizes_as_we_do(tmp_path, kind):
    keys = vocabularies.gguf_keys(kind, tiny.VOCABULARY)
    path = tiny.write_gguf(tmp_path / "x.gguf", tiny.config_of("llama"), keys)
    ours, theirs = Generator(path), LlamaCpp(path)
    for text in vocabularies.TEXTS:
        if kind != "qwen2" or text.isascii():  # llama.cpp leaves out Qwen's Unicode normalisation
            assert ours.tokenize(text) == theirs.tokenize(text)


def test_sixteen_threads_ctrl_c_and_fork_change_no_reply():
    jobs = stress.random_jobs(48, 49152, longest=120, most_tokens=12)
    lone = Generator(smollm2_file("q4_k_m"), context=160, cache_bytes=4 << 20)
    expected = [stress.alone(lone, job) for job in jobs]
    shared = Generator(smollm2_file("q4_k_m"), cache_bytes=16 << 20)  # too small for all at once
    stress.assert_threads_agree(shared, jobs, expected, threads=16)
    stress.assert_interrupts_are_harmless(shared, jobs, expected, count=100, within=0.1)
    stress.assert_forks_agree(shared, jobs[0], expected[0], count=10, within=0.1)


def test_a_process_needs_little_more_memory_than_its_file():
    path = smollm2_file("q4_0")
    peak = python_output(f"""
        import re
        from ndview.models import Generator
        Generator({str(path)!r}).generate({PROSE * 2!r}, max_tokens=20)
        print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    """)
    cache = 512 * 30 * 6 * 64 * 2  # tokens, layers, heads of keys and values, head_dim, float16
    assert int(peak) * 1024 < 1.25 * path.stat().st_size + cache + 150e6


def test_memory_stays_flat_over_thousands_of_requests(tmp_path):
    folder = tiny.write_folder(tmp_path, tiny.config_of("llama"))
    sizes = python_output(f"""
        import sys
        sys.path.insert(0, {str(ROOT)!r})
        from ndview.models import Generator
        from tests.models.generation import stress
        model = Generator({str(folder)!r})
        for seed in range(8):
            jobs = stress.random_jobs(400, 400, longest=280, most_tokens=8, seed=seed)
            expected = [stress.alone(model, job) for job in jobs]
            stress.assert_threads_agree(model, jobs, expected, threads=16)
            print(int(open("/proc/self/statm").read().split()[1]) * 4096)
    """)
    resident = [int(size) for size in sizes.split()]
    assert max(resident[3:]) - resident[2] < 8e6, resident
