"""What the scheduler runs: a sequence of tokens, and what becomes of its logits."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import ndview as nd

from .._requests import Request
from .chunks import Chunk
from .leases import Lease
from .sampling import Floats

#: The most rows of logits that a step makes for one job. Each may take a megabyte.
_MOST_OUTPUTS = 64


class Job(Request):
    """Logits are wanted from the token at `first_output` on, so only those before can be reused."""

    def __init__(self, tokens: list[int], first_output: int, salt: str | None) -> None:
        super().__init__()
        self.tokens, self.first_output = tokens, first_output
        self.lease = Lease(tokens, salt or "")
        self.arrival = 0  # its number among all of the scheduler's
        self.cached_tokens: int | None = None  # that were reused when it first started

    @property
    def backlog(self) -> int:
        return len(self.tokens) - self.lease.computed

    def next_chunk(self, most: int) -> Chunk:
        start = self.lease.computed
        end = min(start + most, len(self.tokens), self.first_output + _MOST_OUTPUTS)
        outputs = max(end - self.first_output, 0)
        return Chunk(self.tokens[start:end], start, self.lease, outputs)


class Reading(Job):
    """A job that adds no tokens. Its outcome is `result`, once `store` has had every row."""

    def __init__(
        self, tokens: list[int], first_output: int, salt: str | None, result: Floats
    ) -> None:
        super().__init__(tokens, first_output, salt)
        self.result, self._start = result, first_output
        if not tokens:
            self.finish(result)

    def accept(self, logits: Floats) -> None:
        self.store(self.first_output - self._start, logits)
        self.first_output += len(logits)
        if self.first_output == len(self.tokens):
            self.finish(self.result)

    def store(self, row: int, logits: Floats) -> None:
        self.result[row : row + len(logits)] = logits


class Scoring(Reading):
    """The log-probabilities of continuations that differ only in their last token.

    That token is never computed, so all of them are one sequence. The result has a row for each.
    """

    def __init__(self, prompt: list[int], alike: Sequence[list[int]], salt: str | None) -> None:
        self._targets = np.array(alike, np.intp)
        result = np.empty(self._targets.shape, np.float32)
        super().__init__(prompt + alike[0][:-1], len(prompt) - 1, salt, result)

    def store(self, row: int, logits: Floats) -> None:
        places = slice(row, row + len(logits))
        chosen = logits[np.arange(len(logits)), self._targets[:, places]]
        self.result[:, places] = chosen - nd.logsumexp(logits, 1)
