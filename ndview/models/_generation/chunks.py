"""The integers that place a step's tokens, in their sequences and in the cache.

They travel as one array, since each argument of a compiled call takes time, and on a GPU an upload.
Say that a step of size 4 holds tokens 7 and 8 at the start of a sequence that has page 5, and token
9 at position 16 of one that has pages 2 and 3:

    tokens        7  8  9  0      cu_seqlens_q   0  2  3  3  3
    positions     0  1 16  0      kv_len         2 17  0  0
    pages         5  5  3 -1      block_table    [5, ...], [2, 3, ...], ...
    slots         0  1  0  0

The fourth token is padding, and the third and fourth sequences are empty.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import ndview as nd

from .._blocks.batch import PAGE, Batch, Cache

MOST_SEQUENCES = 64

_SPARE_PAGE = -1  # the cache's last, which takes the keys and values of the padding


class Chunk(NamedTuple):
    """The next tokens of one sequence."""

    tokens: Sequence[int]
    start: int  # the position of the first
    pages: Sequence[int]  # all of the sequence's
    outputs: int  # how many of the last tokens need logits


def pack_batch(chunks: Sequence[Chunk], size: int, table_width: int) -> NDArray[np.int32]:
    """Four numbers for each of `size` tokens, then `cu_seqlens_q`, `kv_len` and `block_table`."""
    numbers: list[int] = []
    ends, lengths = [0], []
    for tokens, start, pages, _ in chunks:
        for position, token in enumerate(tokens, start):
            numbers += token, position, pages[position // PAGE], position % PAGE
        ends.append(ends[-1] + len(tokens))
        lengths.append(start + len(tokens))
    sequences = min(size, MOST_SEQUENCES)
    empty = sequences - len(chunks)
    numbers += [0, 0, _SPARE_PAGE, 0] * (size - ends[-1])
    numbers += ends + ends[-1:] * empty + lengths + [0] * empty

    packed = np.zeros(len(numbers) + sequences * table_width, np.int32)
    packed[: len(numbers)] = numbers
    for place, chunk in enumerate(chunks):
        row = len(numbers) + place * table_width
        packed[row : row + len(chunk.pages)] = chunk.pages
    return packed


def unpack_batch(packed: nd.View, size: int, layers: Mapping[int, nd.View]) -> Batch:
    sequences = min(size, MOST_SEQUENCES)
    tokens, positions, pages, slots = packed[: 4 * size].reshape(size, 4).T
    rest = packed[4 * size :]
    cu_seqlens_q, kv_len = rest[: sequences + 1], rest[sequences + 1 : 2 * sequences + 1]
    block_table = rest[2 * sequences + 1 :].reshape(sequences, -1)
    return Batch(tokens, positions, cu_seqlens_q, Cache(layers, pages, slots, kv_len, block_table))
