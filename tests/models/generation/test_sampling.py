"""Choosing a token from logits."""

import numpy as np
import pytest

import ndview as nd
from ndview.models._generation.options import Controls
from ndview.models._generation.sampling import CountPenalty, LogitBias, Sampler, likely, weigh

LOGITS = np.random.default_rng(0).standard_normal(700, np.float32) * 3


def draws(logits, count, prompt=(), **options):
    sampler = Sampler(Controls.checked({"seed": 0} | options), prompt)

    def draw():
        rows = np.array([logits], np.float32)
        sampler.edit(rows[0])
        return sampler.choose(*weigh(rows, [sampler.temperature]))

    return [draw() for _ in range(count)]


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


def test_top_p_keeps_no_more_of_equal_tokens_than_it_needs():
    assert likely(np.float32([0.2, 0.4, 0.2, 0.2]), top_p=0.5, min_p=0).tolist() == [0, 1]
    assert set(draws(np.log([0.4, 0.2, 0.2, 0.2]), 100, temperature=1, top_p=0.5)) == {0, 1}


def test_a_bias_and_openai_s_penalties_follow_their_formulas():
    logits, penalty = np.zeros(4, np.float32), CountPenalty(presence=0.5, frequency=0.25)
    for token in [1, 2, 2, 2]:
        penalty.observe(token)
    penalty(logits)
    LogitBias({0: -3, 2: 1})(logits)
    assert logits.tolist() == [-3, -0.75, -0.25, 0]
    assert draws([1.0, 0.5, 0.0], 3, [0, 1], presence_penalty=2) == [0, 1, 2]  # not the prompt's
    assert draws([1.0, 0.5], 1, logit_bias={"1": 1}) == [1]


def test_a_row_is_weighed_as_it_would_be_alone():
    rows = np.random.default_rng(1).standard_normal((3, 700), np.float32)
    for row, temperature, together in zip(rows, [0.5, 0, 2], weigh(rows, [0.5, 0, 2]), strict=True):
        (alone,) = weigh(row[None], [temperature])
        assert alone.best == together.best == row.argmax()
        assert not temperature or np.array_equal(alone.odds, together.odds)
