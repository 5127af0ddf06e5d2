"""What a block may know of the tokens that it is given, and what it keeps of earlier ones."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ndview as nd

#: The tokens in a page of the key-value cache.
PAGE = 16


class Kept(NamedTuple):
    """A block's part of each page of the cache, or of each recurrent state."""

    shape: tuple[int, ...]
    window: int | None = None  # the tokens that a sliding layer sees
    is_state: bool = False


class Paging(NamedTuple):
    pages: nd.View  # the page that each token's key and value go to
    block_table: nd.View  # each sequence's pages


class Cache(NamedTuple):
    """Where each sequence keeps its keys, values and states from one step to the next."""

    #: By the keys of `Block.kept`, with a first axis of pages or of slots.
    layers: Mapping[Hashable, nd.View]
    places: nd.View  # of each token, in its page
    kv_len: nd.View  # each sequence's length, with these tokens
    full: Paging
    sliding: Paging
    # As in `nd.gated_delta_rule`.
    start_slots: nd.View
    save_slots: nd.View


@dataclass(frozen=True)
class Batch:
    """Sequences that lie end to end. The last few tokens may be padding, which belongs to none."""

    tokens: nd.View
    positions: nd.View  # of each token, in its sequence
    cu_seqlens: nd.View  # sequence i has the tokens from entry i up to entry i + 1
    cache: Cache | None = None  # with none, each sequence is here whole
    types: nd.View | None = None  # which text of a pair each token is from
    notes: dict[Hashable, Any] = field(default_factory=dict)  # that blocks leave for later ones
