"""The sizes that a step may have, and how long each takes on this machine just now."""

from __future__ import annotations

import bisect
import math
from collections import deque

#: A step is rounded up to one of these numbers of tokens, since each size is traced once.
SIZES = (1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 160, 192, 224, 256)
MOST_TOKENS = SIZES[-1]

#: At about this many rows, a step's arithmetic takes as long as reading its weights.
_USUAL_KNEE = 7
#: A size that has not run for so many steps is forgotten, as the load and the lengths change.
_MEMORY = 64


def rounded_up(count: int) -> int:
    return SIZES[bisect.bisect_left(SIZES, count)]


class StepCosts:
    """Noise only ever adds time, so a size costs the least of its last few timings."""

    def __init__(self) -> None:
        self._steps = 0
        self._timings: dict[int, deque[float]] = {}
        self._last_run: dict[int, int] = {}
        #: The sizes that have been traced, and how long the last trace took.
        self.traced: set[int] = set()
        self.trace_seconds = 0.0

    def record(self, size: int, seconds: float) -> None:
        self._steps += 1
        self._timings.setdefault(size, deque(maxlen=4)).append(seconds)
        self._last_run[size] = self._steps
        if self._steps % 8 == 0:
            for stale in [x for x, step in self._last_run.items() if step < self._steps - _MEMORY]:
                del self._timings[stale], self._last_run[stale]

    def record_trace(self, size: int, seconds: float) -> None:
        self.traced.add(size)
        self.trace_seconds = seconds

    @property
    def is_measured(self) -> bool:
        return bool(self._timings)

    def seconds(self, count: int) -> float:
        """Scaled from the nearest size that has been timed. With none, only ratios count."""
        size = rounded_up(min(count, MOST_TOKENS))
        if timings := self._timings.get(size):
            return min(timings)
        nearest = min(self._timings, key=lambda x: abs(math.log(x / size)), default=1)
        timed = min(self._timings.get(nearest, [1]))
        return timed * math.hypot(_USUAL_KNEE, size) / math.hypot(_USUAL_KNEE, nearest)
