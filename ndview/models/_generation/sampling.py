"""Chooses the next token, in transformers' order: penalty, temperature, top-k, top-p, min-p."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

import ndview as nd

from .._errors import ModelError
from .options import Settings

Floats: TypeAlias = "NDArray[np.float32]"

_LEAST_TEMPERATURE = 1e-6  # below it, only a tie in float32 could be drawn
_BLOCK = 256


class Sampler:
    """Each reply has its own, so its random numbers do not depend on the rest of the batch."""

    def __init__(self, settings: Settings, prompt: Sequence[int]) -> None:
        self._settings = settings
        self._random = random.Random(settings.seed)  # Python keeps its sequence across versions
        self._is_greedy = (
            settings.temperature < _LEAST_TEMPERATURE or settings.top_k == 1 or settings.top_p == 0
        )
        is_penalised = settings.repetition_penalty != 1
        self._seen = np.array(list(set(prompt)), np.intp) if is_penalised else None

    def choose(self, logits: Floats) -> int:
        """It may overwrite the logits."""
        if self._seen is not None:
            before, penalty = logits[self._seen], self._settings.repetition_penalty
            logits[self._seen] = np.where(before > 0, before / penalty, before * penalty)
        token = int(logits.argmax())  # or the first NaN
        if not math.isfinite(greatest := float(logits[token])):
            raise ModelError(
                f"the model gave a logit of {greatest}: its weights are damaged, or its keys and "
                "values need cache_dtype=nd.float32"
            )
        if not self._is_greedy:
            token = self._sample(logits, greatest)
        if self._seen is not None and token not in self._seen:
            self._seen = np.append(self._seen, token)
        return token

    def _sample(self, logits: Floats, greatest: float) -> int:
        settings, best = self._settings, None
        if settings.top_k and settings.top_k < len(logits):
            logits, best = nd.topk(logits, settings.top_k)
        odds = _odds(logits, greatest, settings.temperature, out=logits)
        if settings.top_p < 1 or settings.min_p:
            kept = _likely(odds, settings.top_p, settings.min_p)
            drawn = int(kept[_draw(odds[kept], self._random)])
        else:
            drawn = _draw(odds, self._random)
        return drawn if best is None else int(best[drawn])


@nd.fuse
def _odds(logits: nd.View, greatest: float, temperature: float) -> nd.View:
    """Each probability over the greatest. Unlike NumPy's exp, this has the same bits on any CPU."""
    return nd.exp((logits - greatest) / temperature)


def _likely(odds: Floats, top_p: float, min_p: float) -> NDArray[np.intp]:
    """The indices that both limits keep.

    Top-p keeps tokens, from the likeliest down, until they reach that share of the total.
    """
    total = float(nd.sum(odds))
    # Odds below this add up to less than the share that top-p cuts, so they need no sorting.
    negligible = (1 - top_p) * total / len(odds)
    indices = np.flatnonzero(odds >= max(negligible, min_p))
    candidates = odds[indices]
    descending = np.sort(candidates)[::-1]
    last = int(np.searchsorted(np.cumsum(descending, dtype=np.float64), top_p * total))
    return indices if last == len(indices) else indices[candidates >= descending[last]]


def _draw(odds: Floats, source: random.Random) -> int:
    """An index, in proportion to its odds.

    A running total over a whole vocabulary is slow, as each sum waits for the last. So this draws
    a block by its sum, and then an index within it.
    """
    if len(odds) > _BLOCK:
        sums = np.add.reduceat(odds, np.arange(0, len(odds), _BLOCK))
        start = _BLOCK * _draw(sums, source)
        return start + _draw(odds[start : start + _BLOCK], source)
    totals = np.cumsum(odds, dtype=np.float64)
    return int(np.searchsorted(totals, (1 - source.random()) * totals[-1]))
