"""Chooses the drafts of a step, so that it gives the most tokens a second.

Decoding waits on memory, so a few more rows cost little. Each drafted token takes a row, and is
worth its chance of being accepted. No choice made here can change a reply.
"""

from __future__ import annotations

import itertools
import weakref
from collections import defaultdict
from collections.abc import Sequence

from .costs import SIZES, StepCosts, rounded_up
from .drafter import Drafter
from .ngrams import Guess, NGrams
from .replies import Reply

_LONGEST_DRAFT = 31
#: A row is never quite free, and estimates are noisy. So a token needs this chance to be drafted,
#: and a wider step must promise this gain.
_LEAST_CHANCE, _LEAST_GAIN = 0.04, 1.04
#: If twice the rows take this much longer, arithmetic is the limit, and no draft can pay.
_SATURATED = 1.8
#: With so many tokens expected from a free guess, the small model is not asked.
_GOOD_GUESS = 2
#: The share of a trace's time that must have been lost for want of it.
_IMPATIENCE = 0.25


class Speculator:
    def __init__(self, costs: StepCosts, drafter: Drafter | None) -> None:
        self._costs, self._drafter = costs, drafter
        self._ngrams: weakref.WeakKeyDictionary[Reply, NGrams] = weakref.WeakKeyDictionary()
        self._losses: defaultdict[int, float] = defaultdict(float)  # seconds, by size

    def draft(self, replies: Sequence[Reply]) -> None:
        """Sets the draft of each."""
        count, seconds = len(replies), self._costs.seconds
        if seconds(2 * count) > _SATURATED * seconds(count):
            return
        most = {x: min(x.room - 1, _LONGEST_DRAFT) for x in replies if x.room > 1}
        guesses = {reply: self._free_guess(reply, most[reply]) for reply in most}
        if self._drafter:
            unsure = {
                x: most[x] for x, guess in guesses.items() if sum(guess.chances) < _GOOD_GUESS
            }
            for reply, guess in self._drafter.guess(unsure, count).items():
                guesses[reply] = max(guesses[reply], _valid(reply, guess), key=lambda x: sum(x[1]))
        offers = [(x, reply) for reply, guess in guesses.items() for x in guess.chances]
        if not offers:
            return
        offers.sort(key=lambda offer: -offer[0])
        for _, reply in offers[: self._best_count(count, [chance for chance, _ in offers])]:
            reply.draft.append(guesses[reply].tokens[len(reply.draft)])

    def release(self, job: object) -> None:
        if self._drafter:
            self._drafter.release(job)

    def close(self) -> None:
        if self._drafter:
            self._drafter.close()

    def _free_guess(self, reply: Reply, most: int) -> Guess:
        if reply.constraint and (forced := reply.constraint.forced()[:most]):
            return Guess(forced, [1.0] * len(forced))
        if reply not in self._ngrams:
            self._ngrams[reply] = NGrams(reply.tokens)
        return _valid(reply, self._ngrams[reply].guess(most, _LEAST_CHANCE))

    def _best_count(self, replies: int, chances: list[float]) -> int:
        """How many of the best offers to take. A step's padding is there to be filled.

        A new size takes many steps' time to trace. So it is used only once the steps that did
        without it have lost a good part of that.
        """
        costs, plain = self._costs, rounded_up(replies)
        expected = [*itertools.accumulate(chances, initial=float(replies))]
        speeds: dict[int, float] = {}
        for size in SIZES[SIZES.index(plain) :]:
            count = min(size - replies, len(chances))
            speeds[size] = expected[count] / costs.seconds(size) / (_LEAST_GAIN if speeds else 1)
            if count == len(chances):
                break
        best = max(speeds, key=speeds.__getitem__)
        ready = max(speeds.keys() & {plain, *costs.traced}, key=speeds.__getitem__)
        if best != ready and costs.is_measured:
            self._losses[best] += (1 - speeds[ready] / speeds[best]) * costs.seconds(ready)
        is_due = self._losses[best] > _IMPATIENCE * costs.trace_seconds
        return (best if is_due else ready) - replies


def _valid(reply: Reply, guess: Guess) -> Guess:
    if not (reply.constraint and guess.tokens):
        return guess
    count = reply.constraint.count_valid(guess.tokens)
    return Guess(guess.tokens[:count], guess.chances[:count])
