"""Chooses the next token by a chain of small steps, in transformers' order.

First come a reply's own edits of the logits: its bias, its penalties and its constraint. `weigh`
then applies the temperatures and sums the odds, for all replies at once so that the pool shares the
work. Last, top-k, top-p and min-p narrow the choice, and a token is drawn.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

import ndview as nd

from .._errors import LogitError
from .options import Controls

Floats: TypeAlias = "NDArray[np.float32]"
Ids: TypeAlias = "NDArray[np.intp]"

_LEAST_TEMPERATURE = 1e-6  # below it, only a tie in float32 could be drawn
_BLOCK = 256


class Edit(Protocol):
    def __call__(self, logits: Floats) -> None:
        """Changes a row in place."""

    def observe(self, token: int) -> None:
        """The reply has this token next."""


class LogitBias:
    def __init__(self, biases: Mapping[int, float]) -> None:
        self._ids = np.array([*biases], np.intp)
        self._biases = np.array([*biases.values()], np.float32)

    def __call__(self, logits: Floats) -> None:
        logits[self._ids] += self._biases

    def observe(self, token: int) -> None:
        pass


class RepetitionPenalty:
    """Weakens each token of the prompt and the reply, once however often it occurs."""

    def __init__(self, penalty: float, prompt: Sequence[int]) -> None:
        self._penalty, self._seen = penalty, np.array(list(set(prompt)), np.intp)

    def __call__(self, logits: Floats) -> None:
        before, penalty = logits[self._seen], self._penalty
        logits[self._seen] = np.where(before > 0, before / penalty, before * penalty)

    def observe(self, token: int) -> None:
        if token not in self._seen:
            self._seen = np.append(self._seen, token)


class CountPenalty:
    """OpenAI's two penalties, which count the tokens of the reply alone."""

    def __init__(self, presence: float, frequency: float) -> None:
        self._presence, self._frequency = presence, frequency
        self._seen, self._counts = np.empty(0, np.intp), np.empty(0, np.float32)

    def __call__(self, logits: Floats) -> None:
        logits[self._seen] -= self._counts * self._frequency + self._presence

    def observe(self, token: int) -> None:
        if token not in self._seen:
            self._seen = np.append(self._seen, token)
            self._counts = np.append(self._counts, np.float32(0))
        self._counts += self._seen == token


class Row(NamedTuple):
    """The odds are each probability over the greatest. They are None if no reply samples."""

    logits: Floats
    best: int  # or the first NaN
    odds: Floats | None
    sums: Floats | None  # of each block of the odds


def weigh(logits: Floats, temperatures: Sequence[float]) -> list[Row]:
    """A temperature of 0 is for a greedy reply."""
    best = nd.argmax(logits, 1).tolist()
    if not any(temperatures):
        return [Row(row, x, None, None) for row, x in zip(logits, best, strict=True)]
    columns = [[row[x] for row, x in zip(logits, best, strict=True)], temperatures]
    greatest, divisors = np.array(columns, np.float32)[:, :, None]
    odds = _odds(logits, greatest, divisors)
    return [*map(Row, logits, best, odds, _block_sums(odds))]


def _block_sums(odds: Floats) -> Floats:
    """Along the last axis, whose last block may be short."""
    whole = odds.shape[-1] // _BLOCK
    blocks, rest = odds[..., : whole * _BLOCK], odds[..., whole * _BLOCK :]
    sums: Floats = nd.sum(blocks.reshape(*odds.shape[:-1], whole, _BLOCK), -1)
    return np.concatenate([sums, nd.sum(rest, -1, keepdims=True)], -1) if rest.size else sums


@nd.fuse
def _odds(logits: nd.View, greatest: nd.View, temperatures: nd.View) -> nd.View:
    """Unlike NumPy's exp, this has the same bits on any CPU."""
    return nd.exp((logits - greatest) / temperatures)


class Sampler:
    """Each reply has its own, so its random numbers do not depend on the rest of the batch."""

    def __init__(self, controls: Controls, prompt: Sequence[int], *last: Edit) -> None:
        self._controls = c = controls
        self._random = random.Random(c.seed).random  # Python keeps its sequence across versions
        is_greedy = c.temperature < _LEAST_TEMPERATURE or c.top_k == 1 or c.top_p == 0
        self.temperature = 0 if is_greedy else c.temperature
        self._edits: list[Edit] = [LogitBias(c.logit_bias)] if c.logit_bias else []
        if c.repetition_penalty != 1:
            self._edits.append(RepetitionPenalty(c.repetition_penalty, prompt))
        if c.presence_penalty or c.frequency_penalty:
            self._edits.append(CountPenalty(c.presence_penalty, c.frequency_penalty))
        self._edits += last

    def edit(self, logits: Floats) -> None:
        for edit in self._edits:
            edit(logits)

    def choose(self, row: Row) -> int:
        if not math.isfinite(greatest := float(row.logits[row.best])):
            raise LogitError(
                f"the model gave a logit of {greatest}: its weights are damaged, or its keys and "
                "values need cache_dtype=nd.float32"
            )
        token = self._sample(row) if self.temperature else row.best
        for edit in self._edits:
            edit.observe(token)
        return token

    def _sample(self, row: Row) -> int:
        controls, odds, ids = self._controls, row.odds, None
        assert odds is not None
        if controls.top_k and controls.top_k < len(odds):
            ids = nd.topk(row.logits, controls.top_k)[1]
            odds = odds[ids]
        if controls.top_p < 1 or controls.min_p:
            kept = likely(odds, controls.top_p, controls.min_p)
            odds, ids = odds[kept], kept if ids is None else ids[kept]
        if ids is None:
            return draw(odds, self._random, row.sums)
        return int(ids[draw(odds, self._random)])


def likely(odds: Floats, top_p: float, min_p: float) -> Ids:
    """The indices that both limits keep.

    Top-p keeps tokens, from the likeliest down, until they reach that share of the total. Of equal
    ones the earlier counts as the likelier.
    """
    total = float(nd.sum(odds))
    # Odds below this add up to less than the share that top-p cuts, so they need no sorting.
    negligible = (1 - top_p) * total / len(odds)
    indices = np.flatnonzero(odds >= max(negligible, min_p))
    candidates = odds[indices]
    descending = np.sort(candidates)[::-1]
    last = int(np.searchsorted(np.cumsum(descending, dtype=np.float64), top_p * total))
    if last == len(indices):
        return indices
    is_kept = candidates > descending[last]
    ties = np.flatnonzero(candidates == descending[last])
    is_kept[ties[: last + 1 - np.count_nonzero(is_kept)]] = True
    return indices.compress(is_kept)


def draw(odds: Floats, uniform: Callable[[], float], sums: Floats | None = None) -> int:
    """An index, in proportion to its odds.

    A running total over a whole vocabulary is slow, as each sum waits for the last. So this draws
    a block by its sum, and then an index within it.
    """
    if len(odds) > _BLOCK:
        start = _BLOCK * draw(_block_sums(odds) if sums is None else sums, uniform)
        return start + draw(odds[start : start + _BLOCK], uniform)
    totals = np.cumsum(odds, dtype=np.float64)
    return int(np.searchsorted(totals, (1 - uniform()) * totals[-1]))
