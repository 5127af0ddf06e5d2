"""Choosing a token from logits."""

import numpy as np
import pytest

import ndview as nd
from ndview.models._generation.options import Settings
from ndview.models._generation.sampling import Sampler

LOGITS = np.random.default_rng(0).standard_normal(700, np.float32) * 3


def draws(logits, count, prompt=(), **options):
    sampler = Sampler(Settings.checked({"seed": 0} | options), prompt)
    return [sampler.choose(np.array(logits, np.float32)) for _ in range(count)]


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 1.5},
        {"temperature": 2.0, "top_k": 5},
        {"temperature": 0.7, "top_p": 0.6},
        {"temperature": 1.0, "min_p": 0.2},
        {"temperature": 3.0, "top_k": 30, "top_p": 0.5, "min_p": 0.4},
    ],
    ids=str,
)
def test_tokens_are_drawn_with_the_probabilities_of_transformers(options):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    scores = torch.tensor(LOGITS[None])
    for name, value in options.items():
        warper = getattr(transformers, name.title().replace("_", "") + "LogitsWarper")
        scores = warper(value)(None, scores)
    expected, count = scores.softmax(-1)[0].numpy(), 2000
    counts = np.bincount(draws(LOGITS, count, **options), minlength=len(LOGITS))
    assert not counts[expected == 0].any()
    assert (abs(counts - count * expected) <= 4 * np.sqrt(count * expected) + 2).all()


@pytest.mark.parametrize(
    "options",
    [{"top_p": 0}, {"top_p": 1e-30}, {"top_k": 1}, {"min_p": 1}, {"temperature": 1e-9}],
    ids=str,
)
def test_the_narrowest_settings_are_greedy(options):
    assert set(draws(LOGITS, 20, **{"temperature": 5.0} | options)) == {LOGITS.argmax()}


def test_a_repeated_token_is_penalised_once_whatever_its_sign():
    assert draws([4.0, 1.5, 0.0], 1, [0, 0, 0], repetition_penalty=2) == [0]
    assert draws([-1.0, -2.5, -9.0], 1, [0, 0, 0], repetition_penalty=2) == [0]
    assert draws([-1.0, -1.5, -9.0], 1, [0], repetition_penalty=2) == [1]
    assert draws([4.0, 3.0, 2.5], 4, repetition_penalty=2) == [0, 1, 2, 0]


def test_a_seed_fixes_the_draws():
    first, again, other, unseeded = (
        draws(LOGITS, 20, temperature=2.0, seed=seed) for seed in (7, np.int64(7), 8, None)
    )
    assert first == again and other != first != unseeded


def test_a_nan_is_an_error_and_not_a_token():
    with pytest.raises(nd.Error, match="a logit of nan"):
        draws([1.0, np.nan], 1)
