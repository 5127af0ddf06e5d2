"""The integers that place a step's tokens, in their sequences and in the cache.

They travel as one array, since each argument of a compiled call takes time, and on a GPU an upload.
Say that a step of size 4 holds tokens 7 and 8 at the start of a sequence that has page 5, and token
9 at position 16 of one that has pages 2 and 3:

    tokens        7  8  9  0      cu_seqlens_q   0  2  3  3  3
    positions     0  1 16  0      kv_len         2 17  0  0
    places        0  1  0  0      block_table    [5, ...], [2, 3, ...], ...
    pages         5  5  3 -1

The fourth token is padding, and the third and fourth sequences are empty. Sliding layers have
pages and a table of their own, and recurrent ones a slot for each token and each sequence.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import ndview as nd

from .._blocks.batch import PAGE, Batch, Cache, Paging
from .leases import NO_SLOT, Lease

MOST_SEQUENCES = 64

_SPARE_PAGE = -1  # the cache's last, which takes the keys and values of the padding
_PADDING = [0, 0, 0, _SPARE_PAGE, _SPARE_PAGE, NO_SLOT]


class Chunk(NamedTuple):
    """The next tokens of one sequence."""

    tokens: Sequence[int]
    start: int  # the position of the first
    lease: Lease
    outputs: int  # how many of the last tokens need logits

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)

    def of_outputs(self) -> Chunk:
        return self._replace(tokens=self.tokens[-self.outputs :], start=self.end - self.outputs)


def pack_batch(chunks: Sequence[Chunk], size: int, table_width: int) -> NDArray[np.int32]:
    """Six numbers for each of `size` tokens, three for each sequence, and then the block tables."""
    numbers: list[int] = []
    ends = [0]
    for tokens, start, lease, _ in chunks:
        full, sliding, states = lease.pages, lease.sliding_pages or lease.pages, lease.states
        for position, token in enumerate(tokens, start):
            page, place = divmod(position, PAGE)
            slot = states.get(position + 1, NO_SLOT)
            numbers += token, position, place, full[page], sliding[page], slot
        ends.append(ends[-1] + len(tokens))
    sequences = min(size, MOST_SEQUENCES)
    empty = sequences - len(chunks)
    numbers += _PADDING * (size - ends[-1]) + ends + ends[-1:] * empty
    numbers += [chunk.end for chunk in chunks] + [0] * empty
    numbers += [chunk.lease.start_slot for chunk in chunks] + [NO_SLOT] * empty

    tables = 2 if chunks[0].lease.sliding_pages else 1
    packed = np.zeros(len(numbers) + sequences * tables * table_width, np.int32)
    packed[: len(numbers)] = numbers
    rows = packed[len(numbers) :].reshape(sequences, tables, table_width)
    for row, (_, _, lease, _) in enumerate(chunks):
        for table, pages in enumerate([lease.pages, lease.sliding_pages[:table_width]][:tables]):
            rows[row, table, : len(pages)] = pages
    return packed


def unpack_batch(
    packed: nd.View, size: int, table_width: int, layers: Mapping[Hashable, nd.View]
) -> Batch:
    sequences, columns = min(size, MOST_SEQUENCES), len(_PADDING)
    by_token, rest = packed[: columns * size].reshape(size, columns), packed[columns * size :]
    tokens, positions, places, pages, sliding_pages, save_slots = by_token.T
    cu_seqlens_q, rest = rest[: sequences + 1], rest[sequences + 1 :]
    kv_len, start_slots = rest[: 2 * sequences].reshape(2, sequences)
    tables = rest[2 * sequences :].reshape(sequences, -1, table_width)
    full, sliding = Paging(pages, tables[:, 0]), Paging(sliding_pages, tables[:, -1])
    cache = Cache(layers, places, kv_len, full, sliding, start_slots, save_slots)
    return Batch(tokens, positions, cu_seqlens_q, cache)
