"""Which pages of the key-value cache each sequence holds, and which can be used again.

The cache is cut into pages of `PAGE` tokens. A full page is known by a digest of all the tokens up
to its end, so sequences that begin alike share it. A page that nobody holds keeps its contents
until its room is needed. This module keeps the books, and touches no tensor.
"""

from __future__ import annotations

import array
import hashlib
from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

PAGE = 16


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


@dataclass
class Lease:
    """One sequence's pages in order, and the digests of those that are full."""

    pages: list[int] = field(default_factory=list)
    digests: list[bytes] = field(default_factory=list)

    def next_digest(self, tokens: Sequence[int]) -> bytes:
        start = len(self.digests) * PAGE
        earlier = self.digests[-1] if self.digests else b""
        page = array.array("i", tokens[start : start + PAGE]).tobytes()
        return hashlib.blake2b(earlier + page, digest_size=32).digest()


class PageTable:
    """Hands out up to `limit` pages. From `keep` on, it overwrites idle ones before it grows.

    `reserve(n)` makes the cache hold at least n pages, or raises a `MemoryError`.
    """

    def __init__(self, limit: int, keep: int, reserve: Callable[[int], None]) -> None:
        self._limit, self._keep, self._reserve = limit, keep, reserve
        self.size = 0  # pages from this number on have never been used
        self._holders: Counter[int] = Counter()
        self._blank: list[int] = []  # not held, and with nothing worth keeping
        self._idle: OrderedDict[int, None] = OrderedDict()  # not held but reusable, oldest first
        self._page_of: dict[bytes, int] = {}
        self._digest_of: dict[int, bytes] = {}

    def reuse(self, tokens: Sequence[int]) -> Lease:
        """A lease on the longest run of cached pages that `tokens` begin with."""
        lease = Lease()
        for _ in range(len(tokens) // PAGE):
            digest = lease.next_digest(tokens)
            if (page := self._page_of.get(digest)) is None:
                break
            self._idle.pop(page, None)
            self._holders[page] += 1
            lease.pages.append(page)
            lease.digests.append(digest)
        return lease

    def extend(self, lease: Lease, tokens: int) -> bool:
        """Makes a lease long enough for that many tokens, or if there is no room does nothing.

        After a `MemoryError` the lease is sound, but too short.
        """
        needed = pages_for(tokens) - len(lease.pages)
        if needed > self._limit - len(self._holders):
            return False
        for _ in range(needed):
            lease.pages.append(self._take())
        return True

    def publish(self, lease: Lease, tokens: Sequence[int], computed: int) -> None:
        """Offers for reuse the pages that the first `computed` tokens have filled."""
        for page in lease.pages[len(lease.digests) : computed // PAGE]:
            lease.digests.append(digest := lease.next_digest(tokens))
            if digest not in self._page_of:  # another sequence may have the same page
                self._page_of[digest], self._digest_of[page] = page, digest

    def release(self, lease: Lease) -> None:
        # The last page goes idle first, and so is overwritten first: it is no use without the rest.
        for page in reversed(lease.pages):
            self._holders[page] -= 1
            if not self._holders[page]:
                del self._holders[page]
                if page in self._digest_of:
                    self._idle[page] = None
                else:
                    self._blank.append(page)
        lease.pages, lease.digests = [], []

    def _take(self) -> int:
        if not self._blank and (self.size < self._keep or not self._idle):
            self._grow()
        if self._blank:
            page = self._blank.pop()
        else:
            page, _ = self._idle.popitem(last=False)
            del self._page_of[self._digest_of.pop(page)]
        self._holders[page] = 1
        return page

    def _grow(self) -> None:
        """Adds a blank page. If memory runs out, the idle pages must serve from then on."""
        try:
            self._reserve(self.size + 1)
        except MemoryError:
            if not self._idle:
                raise
            self._keep = self.size
        else:
            self._blank.append(self.size)
            self.size += 1
