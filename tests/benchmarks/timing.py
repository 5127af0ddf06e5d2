"""Times contenders against each other on a noisy machine."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

Array = NDArray[Any]
Call = Callable[[], object]

TURN_SECONDS = 0.06
_SLOW_CALL_SECONDS = 0.5  # beside which waking threads and filling caches do not show
_CLEAR_LEAD = 1.5  # more than a shared machine's noise


class SelfTimed(NamedTuple):
    """A contender in another process, which says how long the work took without its start-up."""

    seconds: Callable[[], float]


def _await_quiet() -> None:
    """Idle thread pools spin for a while, and would steal cores from the next contender."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.002:
            return


def _seconds_per_call(call: Call, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def _take_turn(call: Call | SelfTimed, seconds: float) -> float:
    """The median over batches of about a millisecond, after a call to wake its threads."""
    _await_quiet()
    if isinstance(call, SelfTimed):
        return call.seconds()
    if (first := _seconds_per_call(call, 1)) > _SLOW_CALL_SECONDS:
        return first
    count = max(1, int(0.001 / min(first, _seconds_per_call(call, 1))))
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while not samples or time.perf_counter() < deadline:
        samples.append(_seconds_per_call(call, count))
    return statistics.median(samples)


def race(
    contenders: Mapping[str, Call | SelfTimed],
    rounds: int,
    turn: float = TURN_SECONDS,
    hopeless: float = 10,
) -> dict[str, float]:
    """Each contender's median seconds per call. They take turns, so drift hits all alike.

    One that is `hopeless` times slower than the best gets only one turn. Other processes take long,
    so the same goes for one of those that clearly loses to another.
    """
    turns = {name: [_take_turn(call, turn)] for name, call in contenders.items()}
    programs = [name for name, call in contenders.items() if isinstance(call, SelfTimed)]
    limits = dict.fromkeys(turns, hopeless * min(min(turns.values())))
    limits |= {name: _CLEAR_LEAD * min(turns[each][0] for each in programs) for name in programs}
    for _ in range(rounds - 1):
        for name, call in contenders.items():
            if turns[name][0] < limits[name]:
                turns[name].append(_take_turn(call, turn))
    return {name: statistics.median(times) for name, times in turns.items()}
