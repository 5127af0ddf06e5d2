"""Packs texts end to end, and the texts of several callers into one step."""

from __future__ import annotations

import heapq
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import TypeAlias

import numpy as np

import ndview as nd

from .._requests import Request
from .._text.tokenizer import Tokens
from .encoder import MOST_TOKENS, Encoder

#: Gives a row for each text, from hidden states of which text i has rows edges[i] to edges[i + 1].
Head: TypeAlias = Callable[[nd.View, list[int]], nd.View]

#: After a step, its callers may take this share of its time to come back, and at most so long.
_LINGER_SHARE, _LONGEST_LINGER, _NAP_SECONDS = 0.25, 0.005, 1e-4


class Texts(Request):
    """Some of one caller's texts. Its outcome is what `head` gives for them."""

    def __init__(self, texts: Sequence[Tokens], head: Head, pad_id: int | None) -> None:
        super().__init__()
        self.head = head
        self.lengths = [len(text.ids) for text in texts]
        self.tokens = sum(self.lengths)
        columns: tuple[list[int], ...] = [], [], []
        for ids, types in texts:
            for column, part in zip(columns, (ids, types, _positions(ids, pad_id)), strict=True):
                column.extend(part)
        self.indices = np.array(columns, np.int32)


def _positions(ids: list[int], pad_id: int | None) -> Iterable[int]:
    """RoBERTa counts from pad_id + 1, and skips any padding token that the text itself spells."""
    if pad_id is None:
        return range(len(ids))
    counter = itertools.count(pad_id + 1)
    return [pad_id if id == pad_id else next(counter) for id in ids]


def batches(texts: Iterable[Tokens]) -> Iterator[list[Tokens]]:
    """Keeps the texts' order. There is no padding, so sorting them by length would gain nothing."""
    batch: list[Tokens] = []
    tokens = 0
    for text in texts:
        if batch and tokens + len(text.ids) > MOST_TOKENS:
            yield batch
            batch, tokens = [], 0
        batch.append(text)
        tokens += len(text.ids)
    if batch:
        yield batch


class Batcher:
    """Schedules by fair queueing: a request is due when it would have ended, had it run at once.

    So a query passes the long batches of others, and those still get their turn.

    Callers in a loop come back just after their step. The next one lingers for them, since they
    would otherwise split into two half batches, each of whose Python disturbs the other's kernels.
    """

    def __init__(self, encoder: Encoder, calls: Sized) -> None:
        """`calls` are those that are under way."""
        self._encoder, self._calls = encoder, calls
        self._clock = 0  # in tokens computed
        self._arrivals = itertools.count()
        self._waiting: list[tuple[int, int, Texts]] = []
        self._callers, self._deadline = 0, 0.0  # that the next step expects, and until when

    @property
    def is_idle(self) -> bool:
        return not self._waiting

    def add(self, request: Texts) -> None:
        heapq.heappush(self._waiting, (self._clock + request.tokens, next(self._arrivals), request))

    def review(self) -> None:
        self._waiting = sorted(entry for entry in self._waiting if not entry[-1].is_cancelled)

    def step(self) -> None:
        waiting, start = self._waiting, time.perf_counter()
        is_early = len(waiting) < self._callers and start < self._deadline
        if is_early and sum(request.tokens for *_, request in waiting) < MOST_TOKENS:
            time.sleep(_NAP_SECONDS)
            return
        chosen = [heapq.heappop(waiting)[-1]]
        tokens = chosen[0].tokens
        while waiting and tokens + waiting[0][-1].tokens <= MOST_TOKENS:
            chosen.append(heapq.heappop(waiting)[-1])
            tokens += chosen[-1].tokens
        self._clock += tokens
        outcomes = self._outcomes(chosen)
        self._callers = len(self._calls)
        for request, outcome in zip(chosen, outcomes, strict=True):
            request.finish(outcome)
        end = time.perf_counter()
        self._deadline = end + min(_LINGER_SHARE * (end - start), _LONGEST_LINGER)

    def close(self, error: BaseException) -> None:
        while self._waiting:
            self._waiting.pop()[-1].finish(error)

    def _outcomes(self, requests: list[Texts]) -> list[object]:
        """After an error each is tried alone, so that only the one at fault fails."""
        try:
            return [*self._encode(requests)]
        except Exception as error:
            return [error] if len(requests) == 1 else [self._outcomes([x])[0] for x in requests]

    def _encode(self, requests: list[Texts]) -> Iterator[object]:
        """Neighbours that have the same head share one call of it."""
        edges = [0, *itertools.accumulate(n for request in requests for n in request.lengths)]
        hidden = self._encoder([request.indices for request in requests], edges)
        for head, neighbours in itertools.groupby(requests, lambda request: request.head):
            ends = [0, *itertools.accumulate(len(request.lengths) for request in neighbours)]
            rows = head(hidden, edges[: ends[-1] + 1]).to("cpu").numpy()
            yield from (rows[start:end] for start, end in itertools.pairwise(ends))
            edges = edges[ends[-1] :]
