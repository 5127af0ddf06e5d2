"""Guesses that a sequence goes on as it did the last time that it ended this way."""

from __future__ import annotations

import bisect
import sys
from typing import NamedTuple

#: Matches are told apart by these lengths, each with how often such a match usually goes on.
_PRIORS = {1: 0.15, 2: 0.3, 3: 0.4, 4: 0.5, 6: 0.65, 10: 0.8, 20: 0.92}
_LENGTHS = list(_PRIORS)

_PRIOR_TRIALS = 6
_DECAY = 0.98

#: A match of this length is a quotation. After an edit, it may resume within so many tokens.
_QUOTATION, _LONGEST_EDIT = 8, 40


class Guess(NamedTuple):
    """Tokens that may come next, and for each the chance that it and those before it are right."""

    tokens: list[int]
    chances: list[float]

    def add(self, token: int, chance: float) -> None:
        self.tokens.append(token)
        self.chances.append(self.reach * chance)

    @property
    def reach(self) -> float:
        return self.chances[-1] if self.chances else 1


class Rate:
    """How often one kind of guess has been right of late."""

    def __init__(self, prior: float, trials: float = _PRIOR_TRIALS) -> None:
        self.value, self._trials = prior, trials

    def count(self, is_right: bool) -> None:
        self._trials = self._trials * _DECAY + 1
        self.value += (is_right - self.value) / self._trials


class NGrams:
    """`tokens` is the sequence's own list. Every guess is marked, whether it was drafted or not.

    The tokens are kept as the characters of a `str`, whose search is quick enough to need no index.
    """

    def __init__(self, tokens: list[int]) -> None:
        self._tokens, self._text = tokens, ""
        self._source = self._length = 0  # the last `_length` tokens also came just before `_source`
        self._quoted = 0  # where the last quotation's source had got to
        self._rates = [Rate(prior) for prior in _PRIORS.values()]

    def guess(self, most: int, least_chance: float) -> Guess:
        self._catch_up()
        tokens, guess = self._tokens, Guess([], [])
        for ahead in range(most if self._length else 0):
            chance = self._rate(self._length + ahead).value
            if guess.reach * chance < least_chance:
                break
            source = self._source + ahead  # which may run on into the guess itself
            guess.add(
                tokens[source] if source < len(tokens) else guess.tokens[source - len(tokens)],
                chance,
            )
        return guess

    def _catch_up(self) -> None:
        new = self._tokens[len(self._text) :]
        self._text += "".join([chr(token % sys.maxunicode) for token in new])
        for token in new if self._length else ():
            is_right = token == self._tokens[self._source]
            self._rate(self._length).count(is_right)
            if not is_right:
                self._length = 0
                break
            self._source, self._length = self._source + 1, self._length + 1
            if self._length >= _QUOTATION:
                self._quoted = self._source
        if not self._length:
            self._search()

    def _search(self) -> None:
        """Finds the longest match: the one that resumes the last quotation, or else the latest."""
        text, quoted = self._text, self._quoted
        for length in _LENGTHS:
            ending, last = text[-length:], len(text) - 1
            near = max(quoted - length, 0), min(quoted + _LONGEST_EDIT, last)
            start = text.find(ending, *near) if quoted else -1
            if start < 0 and (start := text.rfind(ending, 0, last)) < 0:
                break
            self._source, self._length = start + length, length

    def _rate(self, length: int) -> Rate:
        return self._rates[bisect.bisect(_LENGTHS, length) - 1]
