"""The size and the dtype of the key-value cache."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import ndview as nd

from .._blocks.batch import PAGE
from .._errors import ArgumentError
from .decoder import Decoder
from .pages import pages_for

# Unless the caller gives a size, the cache keeps the smaller of these for reuse.
_KEPT_CONTEXTS = 16
_KEPT_BYTES = 1 << 30


class CachePlan(NamedTuple):
    dtype: Any
    page_bytes: int
    limit: int  # the most pages
    keep: int  # the most that it grows to merely to remember old prompts


def check_cache_dtype(dtype: Any) -> Any:
    if dtype is not None:
        dtype = nd.empty(0, dtype).dtype
        if dtype not in (nd.float32, nd.float16, nd.bfloat16):
            raise ArgumentError(f"cache_dtype must be float32, float16 or bfloat16, not {dtype}")
    return dtype


def plan_cache(decoder: Decoder, context: int, dtype: Any, nbytes: int | None) -> CachePlan:
    if dtype is None:
        dtype = nd.float16 if decoder.is_quantised else nd.float32
    page_bytes = sum(map(math.prod, decoder.network.page_shapes().values())) * dtype.itemsize
    if nbytes is None:
        keep = min(_KEPT_CONTEXTS * pages_for(context), _KEPT_BYTES // page_bytes)
        return CachePlan(dtype, page_bytes, max(keep, pages_for(context)), keep)
    if nbytes < page_bytes:
        raise ArgumentError(f"cache_bytes is {nbytes}, but {PAGE} tokens already take {page_bytes}")
    return CachePlan(dtype, page_bytes, nbytes // page_bytes, nbytes // page_bytes)
