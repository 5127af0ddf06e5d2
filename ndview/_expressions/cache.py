"""The traces that one fused or compiled function keeps."""

from __future__ import annotations

import functools
import itertools
import sys
import weakref
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from .guards import Guard

T = TypeVar("T")

MOST_BYTES = 64 << 20
#: So many are kept whatever their size, or a function that alternates between two large traces
#: would be traced at every call.
ALWAYS_KEPT = 4
_MOST_FOR_A_KEY = 4
WARN_AT_TRACE = 16

_clock = itertools.count()


@dataclass(slots=True)
class _Entry(Generic[T]):
    trace: T
    guard: Guard
    nbytes: int
    own_arrays: dict[int, int]  # the bytes of each array that it is thought to have made, by `id`
    watchers: list[weakref.ref[Any]]  # whose callbacks drop this entry
    last_used: int
    others: list[tuple[Guard, T]]  # the earlier traces for this key, newest first


class TraceCache(Generic[T]):
    """Keeps the traces that were used last, within a limit on their number and on their bytes.

    A trace is also dropped when an object dies that its key refers to weakly. Any thread may use
    the cache with no lock, since each step is one operation on a dict.
    """

    def __init__(self, most_traces: int) -> None:
        self._most_traces = most_traces
        self._entries: dict[Hashable, _Entry[T]] = {}
        self._arrays_seen: dict[int, weakref.ref[Any]] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Hashable, function: object, settings: Sequence[object]) -> T | None:
        """The trace for this key, if its guard still holds."""
        entry = self._entries.get(key)
        if entry is None:
            return None
        entry.last_used = next(_clock)
        if entry.guard.holds(function, settings):
            return entry.trace
        return next((x for guard, x in entry.others if guard.holds(function, settings)), None)

    def add(
        self,
        key: Hashable,
        trace: T,
        guard: Guard,
        nbytes: int,
        arrays: Iterable[tuple[object, int]] = (),
    ) -> None:
        """`nbytes` is the trace's own size. `arrays` has each array that it holds, and its size."""
        # The callback runs no Python code, in which a Ctrl-C would be printed and then lost.
        drop = functools.partial(self._entries.pop, key)
        parts = list(_parts_of(key))
        weakly_held = [part() for part in parts if isinstance(part, weakref.ref)]
        watchers = [weakref.ref(x, drop) for x in weakly_held if x is not None]
        nbytes += sum(map(sys.getsizeof, parts))  # a setting may be a long list or string
        # A flag may switch back. But a trace must not keep alive a tensor that has been replaced.
        old = self._entries.get(key)
        earlier = [(old.guard, old.trace), *old.others][: _MOST_FOR_A_KEY - 1] if old else []
        others = [pair for pair in earlier if pair[0].tensors <= guard.tensors]
        own = self._own(arrays)
        self._entries[key] = _Entry(trace, guard, nbytes, own, watchers, next(_clock), others)

        newest_first = sorted(self._entries.copy().items(), key=lambda item: -item[1].last_used)
        total = 0
        for place, (other, entry) in enumerate(newest_first):
            total += entry.nbytes + sum(entry.own_arrays.values())
            if place >= self._most_traces or (place >= ALWAYS_KEPT and total > MOST_BYTES):
                self._entries.pop(other, None)

    def _own(self, arrays: Iterable[tuple[object, int]]) -> dict[int, int]:
        """Those of a new trace's arrays that dropping the trace might free.

        An array that the function makes, such as a mask, counts against the limit. One that it
        closes over, such as a weight, must not. That shows when a second trace meets the same one.
        """
        earlier = {key: x for key, x in self._arrays_seen.copy().items() if x() is not None}
        entries, own, new = list(self._entries.copy().values()), {}, {}
        for array, nbytes in arrays:
            if id(array) in earlier:
                for entry in entries:
                    entry.own_arrays.pop(id(array), None)
            else:
                own[id(array)], new[id(array)] = nbytes, weakref.ref(array)
        self._arrays_seen = earlier | new
        return own


def _parts_of(key: object) -> Iterator[object]:
    yield key
    if isinstance(key, tuple):
        for part in key:
            yield from _parts_of(part)
