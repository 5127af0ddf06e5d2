"""The dtype of the cache, and the sizes of its pools."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import ndview as nd

from .._blocks.batch import PAGE
from .._errors import ArgumentError
from .decoder import Decoder
from .leases import pages_for
from .sliding import most_held

# Unless the caller gives a size, each pool keeps the smaller of these for reuse.
_KEPT_CONTEXTS, _KEPT_WINDOWS, _KEPT_STATES = 16, 8, 256
_KEPT_BYTES = 1 << 30
_FEWEST_STATES = 16

# A given size is shared among the pools as sequences of this length would use it.
_USUAL_PAGES, _USUAL_WINDOWS, _USUAL_STATES = pages_for(4096), 4, 3


class PoolPlan(NamedTuple):
    shapes: Mapping[Hashable, tuple[int, ...]]  # of each layer's part of a unit
    dtype: Any
    limit: int = 0  # the most units
    keep: int = 0  # the most that it grows to merely to remember old prompts

    @property
    def unit_bytes(self) -> int:
        size: int = sum(map(math.prod, self.shapes.values())) * self.dtype.itemsize
        return size

    def of(self, keep: int, least: int = 0) -> PoolPlan:
        return self._replace(limit=max(keep, least), keep=keep)


class CachePlan(NamedTuple):
    """A pool that no layer uses has no shapes."""

    full: PoolPlan
    sliding: PoolPlan
    states: PoolPlan
    window: int  # the widest

    def for_at_most(self, other: CachePlan) -> CachePlan:
        """With no more tokens than another has room for."""
        limit, keep = min(self.full.limit, other.full.limit), min(self.full.keep, other.full.keep)
        return self._replace(full=self.full.of(keep, limit))


def check_cache_dtype(dtype: Any) -> Any:
    if dtype is not None:
        dtype = nd.empty(0, dtype).dtype
        if dtype not in (nd.float32, nd.float16, nd.bfloat16):
            raise ArgumentError(f"cache_dtype must be float32, float16 or bfloat16, not {dtype}")
    return dtype


def plan_cache(decoder: Decoder, context: int, dtype: Any, nbytes: int | None) -> CachePlan:
    if dtype is None:
        dtype = nd.float16 if decoder.is_quantised else nd.float32
    kept = decoder.network.kept().items()
    plan = CachePlan(
        PoolPlan({key: x.shape for key, x in kept if not (x.window or x.is_state)}, dtype),
        PoolPlan({key: x.shape for key, x in kept if x.window}, dtype),
        PoolPlan({key: x.shape for key, x in kept if x.is_state}, nd.empty(0).dtype),
        max(x.window or 0 for _, x in kept),
    )
    pages = pages_for(context)
    return _by_default(plan, pages) if nbytes is None else _within(plan, pages, nbytes)


def _by_default(plan: CachePlan, pages: int) -> CachePlan:
    def kept(pool: PoolPlan, most: int) -> int:
        return min(most, _KEPT_BYTES // max(pool.unit_bytes, 1))

    full, sliding, states, window = plan
    return CachePlan(
        full.of(kept(full, _KEPT_CONTEXTS * pages), pages),
        sliding.of(
            kept(sliding, _KEPT_WINDOWS * most_held(window)),
            max(pages, kept(sliding, _KEPT_CONTEXTS * pages)),
        ),
        states.of(max(kept(states, _KEPT_STATES), _FEWEST_STATES)),
        window,
    )


def _within(plan: CachePlan, pages: int, nbytes: int) -> CachePlan:
    full, sliding, states, window = plan
    page, sliding_page, state = (pool.unit_bytes for pool in plan[:3])
    if nbytes < (least := page + sliding_page + state):
        raise ArgumentError(f"cache_bytes is {nbytes}, but {PAGE} tokens already take {least}")
    held = min(most_held(window), pages)
    usual = min(pages, max(_USUAL_PAGES, _USUAL_WINDOWS * held))
    sequences = nbytes / (usual * page + held * sliding_page + _USUAL_STATES * state)

    slots = max(int(_USUAL_STATES * sequences), 1)
    slots = min(slots, (nbytes - page - sliding_page) // max(state, 1))
    nbytes -= slots * state
    equal = nbytes // (page + sliding_page) if page + sliding_page else pages
    windows = min(equal, int(held * max(sequences, 1)))
    if windows < held:  # so the context must fit in these
        return CachePlan(full.of(equal), sliding.of(equal), states.of(slots), window)
    tokens = (nbytes - windows * sliding_page) // page if page else _KEPT_CONTEXTS * pages
    return CachePlan(full.of(tokens), sliding.of(windows), states.of(slots), window)
