"""Packs tokenized texts end to end, in batches of a bounded number of tokens."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

#: Enough rows for the products to run at full speed, and few enough that the activations take
#: only tens of megabytes. A longer text makes a batch by itself.
MOST_TOKENS = 2048


class Tokens(NamedTuple):
    """One text, or one pair of texts, with its special tokens."""

    ids: list[int]
    types: list[int]


class Batch:
    def __init__(self) -> None:
        self._ids: list[int] = []
        self._types: list[int] = []
        #: Text i is tokens edges[i] to edges[i + 1].
        self.edges = [0]

    @property
    def tokens(self) -> int:
        return self.edges[-1]

    def add(self, text: Tokens) -> None:
        self._ids += text.ids
        self._types += text.types
        self.edges.append(len(self._ids))

    def arrays(self, pad_id: int | None, size: int | None) -> tuple[NDArray[Any], NDArray[Any]]:
        """The (3, tokens) array of each token's id, type and position, and the edges.

        With `size`, their shapes depend on that alone: the first gains columns that belong to no
        text, and the second gains empty texts. Texts of 3 and 2 tokens at a size of 8 have
        positions [0, 1, 2, 0, 1, 0, 0, 0] and edges [0, 3, 5, 5, 5, 5, 5, 5, 5].
        """
        positions: list[int] = []
        for start, end in itertools.pairwise(self.edges):
            positions += _positions(self._ids[start:end], pad_id)
        indices = np.zeros((3, size or self.tokens), np.int32)
        indices[:, : self.tokens] = self._ids, self._types, positions
        empty_texts = [self.tokens] * (size + 1 - len(self.edges)) if size else []
        return indices, np.array(self.edges + empty_texts, np.int32)


def _positions(ids: list[int], pad_id: int | None) -> Iterable[int]:
    """RoBERTa counts from pad_id + 1, and skips any padding token that the text itself spells."""
    if pad_id is None:
        return range(len(ids))
    counter = itertools.count(pad_id + 1)
    return [pad_id if id == pad_id else next(counter) for id in ids]


def batches(texts: Iterable[Tokens]) -> Iterator[Batch]:
    """Keeps the texts' order. There is no padding, so sorting them by length would gain nothing."""
    batch = Batch()
    for text in texts:
        if batch.tokens and batch.tokens + len(text.ids) > MOST_TOKENS:
            yield batch
            batch = Batch()
        batch.add(text)
    if batch.tokens:
        yield batch
