"""What a block may know of the tokens that it is given."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import ndview as nd

#: The tokens in a page of the key-value cache.
PAGE = 16


class Cache(NamedTuple):
    """Where each sequence keeps its keys and values from one step to the next."""

    #: By `Attention.layer`: (pages, 2 * kv_heads, PAGE, head_dim), with the keys' heads first.
    layers: Mapping[int, nd.View]
    pages: nd.View  # the page that each token's key and value go to
    slots: nd.View  # and the place in that page
    kv_len: nd.View  # each sequence's length, with these tokens
    block_table: nd.View  # each sequence's pages


class Batch(NamedTuple):
    """Sequences that lie end to end. The last few tokens may be padding, which belongs to none."""

    tokens: nd.View
    positions: nd.View  # of each token, in its sequence
    cu_seqlens: nd.View  # sequence i has the tokens from entry i up to entry i + 1
    cache: Cache | None = None  # with none, each sequence is here whole
    types: nd.View | None = None  # which text of a pair each token is from
