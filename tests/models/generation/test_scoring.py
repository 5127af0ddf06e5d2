"""Log-probabilities, against float64 from the same logits."""

import numpy as np
import pytest

import ndview as nd
from ndview.models import Generator
from ndview.models._generation import runner

from ...support import assert_same_bits
from .tiny import config_of, random_tokens, write_folder
from .vocabularies import tokenizer_json


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder, config = tmp_path_factory.mktemp("model"), config_of("llama")
    return Generator(write_folder(folder, config, tokenizer=tokenizer_json("sentencepiece")))


@pytest.fixture
def chunks(monkeypatch):
    seen, run = [], runner.Runner.run
    monkeypatch.setattr(runner.Runner, "run", lambda self, x: seen.extend(x) or run(self, x))
    return seen


def exact(model, tokens):
    logits = model.logits(tokens).astype(np.float64)
    return logits - np.log(np.exp(logits).sum(1, keepdims=True))


def chosen(model, tokens):
    return exact(model, tokens)[np.arange(len(tokens) - 1), tokens[1:]]


@pytest.mark.parametrize("length", [0, 1, 2, 300])
def test_each_token_of_a_prompt(model, chunks, length):
    found = model.logprobs(tokens := random_tokens(length))
    assert found.dtype == np.float32 and all(chunk.outputs <= 64 for chunk in chunks)
    np.testing.assert_allclose(found, chosen(model, tokens) if length else [], rtol=0, atol=2e-6)


def test_continuations_share_one_reading_of_the_prompt(model, chunks):
    prompt, sequels = random_tokens(200, seed=1), [[5], [6, 7, 8], [], [7], [6, 7, 9], [*range(90)]]
    found = model.score(prompt, sequels)
    assert sum(len(chunk.tokens) for chunk in chunks) == 200 + (8 + 2) + (8 + 89)
    expected = [chosen(model, prompt + sequel)[199:].sum() for sequel in sequels]
    np.testing.assert_allclose(found, np.float32(expected), rtol=1e-6, strict=True)
    chunks.clear()
    assert_same_bits(model.score(prompt, sequels[:1]), found[:1])
    assert [len(chunk.tokens) for chunk in chunks] == [8]


def test_a_text_continues_the_prompt_with_no_space_of_its_own(model):
    prompt = model.tokenize("one")
    sequels = [model.tokenize(f"one{text}")[len(prompt) :] for text in ("?", " ?")]
    assert_same_bits(model.score("one", ["?", " ?"]), model.score(prompt, sequels))


def test_a_reply_s_are_the_model_s_own_and_have_the_bits_of_the_prompt_s(model):
    prompt, options = random_tokens(9), {"temperature": 2, "seed": 0, "repetition_penalty": 3}
    options |= {"max_tokens": 20, "logit_bias": {9: 4}, "ignore_eos": True}
    reply = model.generate(prompt, logprobs=3, **options)
    assert [each.token for each in reply.logprobs] == model.generate(prompt, **options).tokens
    assert [x.logprob for x in reply.logprobs] == model.logprobs(prompt + reply.tokens)[8:].tolist()
    for each, row in zip(reply.logprobs, exact(model, prompt + reply.tokens)[8:], strict=False):
        best = np.argsort(-row)[:3]
        np.testing.assert_allclose(each.top, np.c_[best, row[best]], rtol=0, atol=2e-6)
    assert model.generate(prompt, max_tokens=1).logprobs is None
    assert model.generate(prompt, max_tokens=1, logprobs=0).logprobs[0].top == []


def test_bad_arguments(model):
    for prompt, sequels, options, cause in [
        ([], [[5]], {}, "the prompt is empty"),
        ([5], "text", {}, "continuations are a list, not str"),
        ([5], [[5], random_tokens(320)], {}, r"321 tokens with continuations\[1\]"),
        ([5], [[5]], {"temperature": 1}, "temperature is not one of the options"),
    ]:
        with pytest.raises(nd.Error, match=cause):
            model.score(prompt, sequels, **options)
