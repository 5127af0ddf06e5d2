"""Which pages of the key-value cache each sequence holds, and which can be used again.

The cache is cut into pages of `PAGE` tokens. A full page is known by a digest of a salt and of all
the tokens up to its end, so sequences that begin alike share it. A page that nobody holds keeps its
contents until its room is needed. This module keeps the books, and touches no tensor.
"""

from __future__ import annotations

import array
import bisect
import hashlib
from collections import Counter, OrderedDict
from collections.abc import Callable

from .._blocks.batch import PAGE


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


class Lease:
    """One sequence's place in the cache. `tokens` is the sequence's own list, which only grows.

    A drafted token is not in that list, so no digest covers it until it has been accepted.
    """

    def __init__(self, tokens: list[int], salt: str = "") -> None:
        self.tokens, self.salt = tokens, salt
        self.pages: list[int] = []
        self.computed = 0  # the tokens whose keys and values are in those pages
        self._digests = [_digest(salt.encode(errors="surrogatepass"))]

    def digest(self, place: int) -> bytes:
        """Of one of its full pages."""
        for start in range((len(self._digests) - 1) * PAGE, (place + 1) * PAGE, PAGE):
            page = array.array("i", self.tokens[start : start + PAGE]).tobytes()
            self._digests.append(_digest(self._digests[-1] + page, b"page"))
        return self._digests[place + 1]


def _digest(data: bytes, kind: bytes = b"salt") -> bytes:
    return hashlib.blake2b(data, digest_size=32, person=kind).digest()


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

    def reuse(self, lease: Lease, tokens: int) -> None:
        """Starts a lease on the longest run of cached pages within its first `tokens`."""
        for place in range(tokens // PAGE):
            if (page := self._page_of.get(lease.digest(place))) is None:
                break
            self._idle.pop(page, None)
            self._holders[page] += 1
            lease.pages.append(page)
        lease.computed = len(lease.pages) * PAGE

    def estimate_reuse(self, lease: Lease, tokens: int) -> int:
        """About how many tokens `reuse` would find, in far less time."""
        places = range(tokens // PAGE)
        return PAGE * bisect.bisect(places, 0, key=lambda x: lease.digest(x) not in self._page_of)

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

    def try_extend(self, lease: Lease, tokens: int) -> bool:
        """As `extend`, for tokens that can be done without."""
        try:
            return self.extend(lease, tokens)
        except MemoryError:
            return False

    def commit(self, lease: Lease, computed: int) -> None:
        """Counts that many tokens as computed, and offers for reuse the pages that they fill."""
        for place in range(lease.computed // PAGE, computed // PAGE):
            page, digest = lease.pages[place], lease.digest(place)
            if digest not in self._page_of:  # another sequence may have the same page
                self._page_of[digest], self._digest_of[page] = page, digest
        lease.computed = computed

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
        lease.pages, lease.computed = [], 0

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
