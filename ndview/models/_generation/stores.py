"""The memory of a pool, which grows as it is needed."""

from __future__ import annotations

import math
import resource
from collections.abc import Callable, Hashable

import ndview as nd

from .cache import PoolPlan
from .pool import Pool

# The first allocation, which doubles when it must. The host commits memory only as it is written,
# so a large one costs nothing there, and saves tracing again.
_FIRST_HOST_BYTES = 1 << 30
_FIRST_GPU_BYTES = 1 << 26


class Store:
    """Each unit is a row, so the memory in use is one run. A spare last one takes the padding."""

    def __init__(self, plan: PoolPlan, device: str) -> None:
        self._plan, self._device = plan, device
        self._first_units = _first_bytes(device) // plan.unit_bytes if plan.shapes else plan.limit
        self._rows = self._allocate(0)

    def __len__(self) -> int:
        return len(self._rows)

    def pool(self, on_move: Callable[[], None]) -> Pool:
        def reserve(units: int) -> None:
            if units > (held := len(self) - 1):
                wanted = max(units, 2 * held, self._first_units)
                grown = self._allocate(min(wanted, self._plan.limit))
                grown[:held] = self._rows[:held]
                self._rows = grown
                on_move()

        return Pool(self._plan.limit, self._plan.keep, reserve)

    def layers(self) -> dict[Hashable, nd.View]:
        """Each has its own columns of every row."""
        views, end = {}, 0
        for key, shape in self._plan.shapes.items():
            start, end = end, end + math.prod(shape)
            views[key] = self._rows[:, start:end].reshape(len(self), *shape, copy=False)
        return views

    def _allocate(self, units: int) -> nd.View:
        dtype = self._plan.dtype
        shape = units + 1, self._plan.unit_bytes // dtype.itemsize
        return nd.empty(shape, dtype, device=self._device)


def _first_bytes(device: str) -> int:
    if device != "cpu":
        return _FIRST_GPU_BYTES
    # Under `ulimit -v` or `-d`, even memory that is never written counts.
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min([_FIRST_HOST_BYTES, *(limit // 32 for limit in limits if limit > 0)])
