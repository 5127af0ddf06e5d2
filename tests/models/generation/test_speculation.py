"""Speculation changes no reply, and drafts only what should pay."""

import dataclasses
import random

import numpy as np
import pytest

import ndview as nd
from ndview.models import Generator
from ndview.models._generation import costs, drafter, replies, speculation
from ndview.models._generation.ngrams import NGrams
from ndview.models._generation.options import Controls

from .tiny import config_of, tensors_of, write_folder
from .vocabularies import tokenizer_json

pytest.importorskip("llguidance")

CONFIG = config_of("mistral", vocab_size=352)
PAGE_BYTES = 2 * 4 * 16 * 8 * 4
SCHEMA = {"properties": {"one two": {"enum": ["good morning", "é"]}, "three": {"maxLength": 4}}}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """The second is the first with noise and a larger vocabulary, so it is often right."""
    rng, files = np.random.default_rng(0), {"tokenizer": tokenizer_json("gpt-2")}
    tensors = tensors_of(CONFIG)
    noisy = {name: x + np.float32(rng.normal(0, 0.005, x.shape)) for name, x in tensors.items()}
    for name in "model.embed_tokens.weight", "lm_head.weight":
        noisy[name] = np.concatenate([noisy[name], 9 * noisy[name][:8]])
    large = write_folder(tmp_path_factory.mktemp("large"), CONFIG, tensors, **files)
    small = tmp_path_factory.mktemp("small")
    return large, write_folder(small, CONFIG | {"vocab_size": 360}, noisy, **files)


@pytest.fixture
def eager(monkeypatch):
    """Rows and the small model seem nearly free, so that drafts are long whatever the timings."""
    monkeypatch.setattr(costs.StepCosts, "seconds", lambda self, count: 1 + count / 1000)
    monkeypatch.setattr(drafter.Drafter, "_seconds", lambda self, rows: 1e-3)
    monkeypatch.setattr(speculation, "_IMPATIENCE", 0)


def random_request(rng):
    stem = rng.choices(range(6, 300), k=rng.randint(1, 9))
    options = {"max_tokens": rng.randint(1, 60), "seed": rng.randrange(99)}
    options |= rng.choice([{}, {}, {"temperature": 0.1}, {"temperature": 1.0, "top_p": 0.3}])
    options |= rng.choice([{}, {"logit_bias": dict.fromkeys(stem[:3], 9)}])
    options |= rng.choice([{}, {}, {"repetition_penalty": 1.1}, {"frequency_penalty": 0.2}])
    options |= rng.choice([{}, {"logprobs": 2}])
    endings = [{"ignore_eos": True}, {"stop": ["e", "oo"]}, {"stop_tokens": stem[:1]}]
    options |= rng.choice([*endings, {"json_schema": SCHEMA}, {"regex": "(one two ){2,9}"}])
    return stem * rng.randint(1, 4), options


def outcomes(model, requests, together):
    """The deltas and the completion of each. Streams are read in turn, so that some pause."""
    found = []
    for start in range(0, len(requests), together):
        streams = [model.stream(x, **options) for x, options in requests[start : start + together]]
        found += [([*stream.deltas()], stream.completion) for stream in streams]
    return [(deltas, dataclasses.replace(reply, cached_tokens=0)) for deltas, reply in found]


@pytest.mark.parametrize("seed", range(4))
def test_replies_are_exactly_those_of_plain_decoding(folders, eager, monkeypatch, seed):
    rng, (large, small) = random.Random(seed), folders
    requests = [random_request(rng) for _ in range(12)] * 2  # the second reuses the first's pages
    opening = {"format": [None, "q8_0"][seed % 2], "context": 80}
    expected = outcomes(Generator(large, speculate=False, **opening), requests, together=1)
    assert not any(reply.drafted_tokens for _, reply in expected)
    monkeypatch.setattr(replies, "MOST_UNREAD", 8)
    for draft in None, small:
        for together, pages in [(1, 99), (rng.randint(2, 24), rng.randint(5, 12))]:
            model = Generator(large, draft=draft, cache_bytes=pages * PAGE_BYTES, **opening)
            found = outcomes(model, requests, together)
            assert found == expected
            drafted, accepted = np.sum([(x.drafted_tokens, x.accepted_tokens) for _, x in found], 0)
            assert drafted > accepted > 20


def test_a_draft_model_that_is_right_saves_most_steps(folders, eager):
    model = Generator(folders[0], draft=folders[0])
    reply = model.generate([9, 7], max_tokens=100, ignore_eos=True)
    assert reply.accepted_tokens > 70


def test_tokens_that_a_constraint_forces_are_drafted(folders, eager):
    reply = Generator(folders[0]).generate([9], choices=["Zyxwvutsrq", "Qrstuvwxyz"])
    assert reply.accepted_tokens == reply.drafted_tokens >= 7


def test_a_draft_model_must_have_the_same_tokens(folders, tmp_path):
    write_folder(tmp_path, config_of("llama"), tokenizer=tokenizer_json("gemma"))
    with pytest.raises(nd.Error, match="has another vocabulary: its token 6"):
        Generator(folders[0], draft=tmp_path)
    with pytest.raises(nd.Error, match="speculate=False"):
        Generator(folders[0], draft=folders[1], speculate=False)


def test_n_grams_follow_the_longest_and_latest_match():
    def guess(*tokens):
        return NGrams(list(tokens)).guess(4, least_chance=0).tokens

    assert guess(1, 2, 3) == []
    assert guess(1, 2, 3, 9, 2, 4, 1, 2) == [3, 9, 2, 4]
    assert guess(1, 5, 1, 6, 1) == [6, 1, 6, 1]


def test_n_grams_go_back_to_a_quotation_after_an_edit():
    tokens = [*range(20), 99, 13, 98, *range(9)]
    ngrams = NGrams(tokens)
    for token in 9, 10, 11, 77, 13:
        ngrams.guess(1, least_chance=0)
        tokens.append(token)
    assert ngrams.guess(2, least_chance=0).tokens == [14, 15]


@pytest.mark.parametrize(
    "true_cost", [lambda size: size, lambda size: 1, lambda size: max(size, 4)]
)
def test_the_costs_of_steps_are_learned_though_the_machine_s_pace_changes(true_cost):
    timings, rng = costs.StepCosts(), random.Random(0)
    for step in range(400):
        size, pace = rng.choice([1, 2, 4, 8]), 1 + step // 50 % 2
        timings.record(size, true_cost(size) * pace * rng.uniform(1, 1.1))
    found = [timings.seconds(size) / 2 for size in (1, 2, 4, 8)]
    np.testing.assert_allclose(found, [*map(true_cost, (1, 2, 4, 8))], rtol=0.15)


def drafts(model, prompts, step_seconds, written=()):
    """The length of each reply's draft, after it has written some tokens, at these costs."""
    timings = costs.StepCosts()
    timings.traced.update(costs.SIZES)
    timings.seconds = lambda count: step_seconds(costs.rounded_up(count))
    speculator = speculation.Speculator(timings, None)
    batch = [model._composer.reply(prompt, Controls(max_tokens=None)) for prompt in prompts]
    for token in [*written, None]:
        for reply in batch:
            reply.draft = []
        speculator.draft(batch)
        for reply in batch * (token is not None):
            reply.tokens.append(token)
    return [len(reply.draft) for reply in batch]


def test_a_draft_s_length_follows_the_acceptance_and_the_load(folders):
    def usual(size):
        return max(size, 8)

    model, quoting = Generator(folders[0]), [*range(100), *range(30)]
    assert drafts(model, [quoting], usual) == [7]
    assert drafts(model, [quoting], lambda size: 1 + size / 100)[0] > 7
    assert drafts(model, [quoting], lambda size: size) == [0]
    assert drafts(model, [quoting, [5]], usual) == [6, 0]
    assert drafts(model, [quoting] * 16, usual) == [0] * 16
    assert drafts(model, [[5, 6]], usual, [5]) > [0]
    misleading = [token for other in range(10, 110) for token in (5, other)]
    assert drafts(model, [[6]], usual, [*misleading, 5]) == [0]
