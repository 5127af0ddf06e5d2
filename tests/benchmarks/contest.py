"""One row of the benchmark."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ndview import asarray, empty, float64

from .timing import TURN_SECONDS, Array, Call, SelfTimed, race

# Of the largest expected value: a few roundings of a half type, or a long sum's of the others.
_TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-5, "float64": 1e-13}


@dataclass(frozen=True)
class Contest:
    ours: Call
    peers: Mapping[str, Call | SelfTimed]
    expected: Array
    flops: float = 0  # in float32 terms, so a float64 operation counts twice
    bytes_moved: float = 0
    note: str = ""  # for the reader of the table

    def verify(self) -> None:
        result = asarray(self.ours())
        error = np.abs(result.astype(float64).numpy() - self.expected).max()
        if not error <= _TOLERANCES.get(result.dtype.name, 0) * np.abs(self.expected).max():
            raise AssertionError(f"the result is off by {error}")


@dataclass(frozen=True)
class Suite:
    """Contests that share a row, which gives their geometric mean."""

    contests: dict[str, Contest]
    bytes_moved, note = 0, ""

    @property
    def flops(self) -> float:
        return statistics.geometric_mean(each.flops for each in self.contests.values())

    def verify(self) -> None:
        for each in self.contests.values():
            each.verify()


@dataclass(frozen=True)
class Row:
    name: str
    target: float | None  # the fastest peer's time over ours
    prepare: Callable[[], Contest | Suite]


def score(contest: Contest, rounds: int, turn: float = TURN_SECONDS) -> dict[str, Any]:
    seconds = race({"ndview": contest.ours, **contest.peers}, rounds, turn)
    peer = min(contest.peers, key=seconds.__getitem__)
    return {"seconds": seconds, "fastest_peer": peer, "ratio": seconds[peer] / seconds["ndview"]}


def score_suite(suite: Suite, rounds: int) -> dict[str, Any]:
    """Each contest counts its own fastest peer. Turns are short, as there are many."""
    parts = {name: score(each, rounds, TURN_SECONDS / 4) for name, each in suite.contests.items()}
    ours = statistics.geometric_mean(part["seconds"]["ndview"] for part in parts.values())
    ratio = statistics.geometric_mean(part["ratio"] for part in parts.values())
    peer = "best of each"
    seconds = {"ndview": ours, peer: ours * ratio}
    return {"seconds": seconds, "fastest_peer": peer, "ratio": ratio, "parts": parts}


def random(shape: tuple[int, ...], dtype: str = "float32", seed: int = 0) -> Array:
    generator = np.random.default_rng(seed)
    kind = empty(0, dtype).numpy().dtype
    if kind.kind == "i":
        return generator.integers(-100, 100, shape).astype(kind)
    return generator.standard_normal(shape, np.float32).astype(kind, copy=False)
