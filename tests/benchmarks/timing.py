"""Times contenders against each other on a noisy machine."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Call = Callable[[], object]

TURN_SECONDS = 0.06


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


def _take_turn(call: Call, seconds: float) -> float:
    """The median over batches of about a millisecond, after a call to wake its threads."""
    _await_quiet()
    count = max(1, int(0.001 / min(_seconds_per_call(call, 1) for _ in range(2))))
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while not samples or time.perf_counter() < deadline:
        samples.append(_seconds_per_call(call, count))
    return statistics.median(samples)


def race(
    contenders: Mapping[str, Call], rounds: int, turn: float = TURN_SECONDS, hopeless: float = 10
) -> dict[str, float]:
    """Each contender's median seconds per call. They take turns, so drift hits all alike.

    One that is `hopeless` times slower than the best gets only one turn.
    """
    turns = {name: [_take_turn(call, turn)] for name, call in contenders.items()}
    best = min(times[0] for times in turns.values())
    for _ in range(rounds - 1):
        for name, call in contenders.items():
            if turns[name][0] < hopeless * best:
                turns[name].append(_take_turn(call, turn))
    return {name: statistics.median(times) for name, times in turns.items()}
