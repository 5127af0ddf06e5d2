"""The sizes that a step may have, and how long each takes on this machine just now."""

from __future__ import annotations

import bisect
import itertools
import math

#: A step is rounded up to one of these numbers of tokens, since each size is traced once.
SIZES = (1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 160, 192, 224, 256)
MOST_TOKENS = SIZES[-1]

#: At about this many rows, a step's arithmetic usually takes as long as reading its weights.
_KNEE = 8
#: The logarithm of each size's cost over that of the one before: as is usual, and at most.
_USUAL = [
    math.log(math.hypot(_KNEE, b) / math.hypot(_KNEE, a)) for a, b in itertools.pairwise(SIZES)
]
_MOST = [math.log(b / a) for a, b in itertools.pairwise(SIZES)]

#: The share of a surprise that is believed, and the largest that is not taken for noise.
_LEARNING, _MOST_SURPRISE = 0.2, 0.3
#: How far each ratio drifts back to the usual with each timing, so that any size is tried again.
_FORGETTING = 0.002


def rounded_up(count: int) -> int:
    return SIZES[bisect.bisect_left(SIZES, count)]


class StepCosts:
    """A shared machine's pace can halve from one second to the next.

    So the ratio of two sizes is learned only from a step of one that follows a step of the other.
    """

    def __init__(self) -> None:
        self._rises = list(_USUAL)
        self._levels = [*itertools.accumulate(self._rises, initial=0.0)]
        self._last: tuple[int, float] | None = None  # the last step's place in SIZES, and log time
        self._pace = 0.0  # the logarithm of the seconds for one row
        #: The sizes that have been traced, and how long the last trace took.
        self.traced: set[int] = set()
        self.trace_seconds = 0.0

    @property
    def is_measured(self) -> bool:
        return self._last is not None

    def seconds(self, count: int) -> float:
        """Until a step has been timed, only the ratios mean anything."""
        place = bisect.bisect_left(SIZES, min(count, MOST_TOKENS))
        return math.exp(self._pace + self._levels[place])

    def record(self, size: int, seconds: float) -> None:
        step = place, taken = SIZES.index(size), math.log(max(seconds, 1e-9))
        trust = _LEARNING if self._last else 1
        if self._last:
            self._learn(*sorted([self._last, step]))
        self._pace += trust * (taken - self._levels[place] - self._pace)
        self._last = step

    def record_trace(self, size: int, seconds: float) -> None:
        self.traced.add(size)
        self.trace_seconds = seconds

    def _learn(self, smaller: tuple[int, float], larger: tuple[int, float]) -> None:
        between = range(smaller[0], larger[0])
        surprise = larger[1] - smaller[1] - sum(self._rises[x] for x in between)
        lesson = _LEARNING * min(max(surprise, -_MOST_SURPRISE), _MOST_SURPRISE)
        rises = [
            x + _FORGETTING * (usual - x) for x, usual in zip(self._rises, _USUAL, strict=True)
        ]
        for place in between:
            rises[place] = min(max(rises[place] + lesson / len(between), 0), _MOST[place])
        self._rises, self._levels = rises, [*itertools.accumulate(rises, initial=0.0)]
