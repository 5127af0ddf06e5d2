"""Which units of a cache are held, and which can be used again. It touches no tensor."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable


class Pool:
    """Hands out up to `limit` numbered units, which are pages or the slots of recurrent states.

    A unit that is offered under a digest keeps its contents when nobody holds it, until its room is
    needed. From `keep` units on, the pool overwrites such idle ones before it grows. `reserve(n)`
    makes the cache hold at least n units, or raises a `MemoryError`.
    """

    def __init__(self, limit: int, keep: int, reserve: Callable[[int], None]) -> None:
        self.limit, self._keep, self._reserve = limit, keep, reserve
        self.size = 0  # units from this number on have never been used
        self._holders: Counter[int] = Counter()
        self._blank: list[int] = []  # not held, and with nothing worth keeping
        self._idle: OrderedDict[int, None] = OrderedDict()  # not held but reusable, oldest first
        self._unit_of: dict[bytes, int] = {}
        self._digest_of: dict[int, bytes] = {}

    @property
    def room(self) -> int:
        return self.limit - len(self._holders)

    def __contains__(self, digest: bytes) -> bool:
        return digest in self._unit_of

    def share(self, digest: bytes) -> int:
        """Holds the unit that was offered under a digest."""
        unit = self._unit_of[digest]
        self._idle.pop(unit, None)
        self._holders[unit] += 1
        return unit

    def take(self) -> int:
        """Holds a unit to write to. There must be room."""
        if not self._blank and (self.size < self._keep or not self._idle):
            self._grow()
        if not self._blank:
            self.forget(self._digest_of[next(iter(self._idle))])
        unit = self._blank.pop()
        self._holders[unit] = 1
        return unit

    def offer(self, unit: int, digest: bytes) -> None:
        """Another unit may have the same contents. If it is idle, this newer one replaces it."""
        if self._unit_of.get(digest) in self._idle:
            self.forget(digest)
        if digest not in self._unit_of:
            self._unit_of[digest], self._digest_of[unit] = unit, digest

    def forget(self, digest: bytes) -> None:
        """Takes back an offer, if it still stands."""
        if (unit := self._unit_of.pop(digest, None)) is not None:
            del self._digest_of[unit]
            if unit in self._idle:
                del self._idle[unit]
                self._blank.append(unit)

    def drop(self, unit: int) -> None:
        self._holders[unit] -= 1
        if not self._holders[unit]:
            del self._holders[unit]
            if unit in self._digest_of:
                self._idle[unit] = None
            else:
                self._blank.append(unit)

    def is_shared(self, unit: int) -> bool:
        return self._holders[unit] > 1

    def is_private(self, unit: int) -> bool:
        """Whether its holder may overwrite it."""
        return not (self.is_shared(unit) or unit in self._digest_of)

    def _grow(self) -> None:
        """Adds a blank unit. If memory runs out, the idle ones must serve from then on."""
        try:
            self._reserve(self.size + 1)
        except MemoryError:
            if not self._idle:
                raise
            self._keep = self.size
        else:
            self._blank.append(self.size)
            self.size += 1
