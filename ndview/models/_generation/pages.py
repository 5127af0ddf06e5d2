"""The cache's books: what each sequence holds, and from where a new one can resume.

Every sequence has pages for all its tokens, which hold the layers of full attention. Sliding and
recurrent layers have pools of their own, and a prefix is reused only as far as all can resume.
"""

from __future__ import annotations

import bisect
import contextlib

from .._blocks.batch import PAGE
from .leases import Lease, pages_for
from .pool import Pool
from .sliding import SlidingPages
from .states import States


class PageTable:
    def __init__(
        self, pages: Pool, sliding: SlidingPages | None = None, states: States | None = None
    ) -> None:
        self._pages, self._states = pages, states
        self._others = [each for each in (states, sliding) if each]

    def reuse(self, lease: Lease, tokens: int) -> None:
        """Starts a lease on the longest cached prefix within its first `tokens`."""
        found, lease.prompt = 0, lease.prompt or tokens
        while found < tokens // PAGE and lease.digest(found) in self._pages:
            found += 1
        lease.landmarks.add(found * PAGE)
        while not all(other.can_resume(lease, found) for other in self._others):
            found -= 1
        lease.pages = [self._pages.share(lease.digest(place)) for place in range(found)]
        lease.computed = found * PAGE
        for other in self._others:
            other.resume(lease)

    def estimate_reuse(self, lease: Lease, tokens: int) -> int:
        """About how many tokens `reuse` would find, in far less time."""
        places = range(tokens // PAGE)
        return PAGE * bisect.bisect(places, 0, key=lambda x: lease.digest(x) not in self._pages)

    def extend(self, lease: Lease, tokens: int) -> bool:
        """Whether a lease now has pages for that many tokens, and all else for its next chunk.

        If not, or after a `MemoryError`, the lease is sound but too short.
        """
        needed = pages_for(tokens) - len(lease.pages)
        if needed > self._pages.room or not all(x.extend(lease, tokens) for x in self._others):
            return False
        for _ in range(needed):
            lease.pages.append(self._pages.take())
        return True

    def try_extend(self, lease: Lease, tokens: int) -> bool:
        """As `extend`, for tokens that can be done without."""
        try:
            return self.extend(lease, tokens)
        except MemoryError:
            return False

    def reserve_guesses(self, lease: Lease, count: int) -> int:
        """Makes room for up to `count` drafted tokens after the known ones, and says how many."""
        with contextlib.suppress(MemoryError):
            if self.extend(lease, len(lease.tokens) + count):
                return self._states.reserve_guesses(lease, count) if self._states else count
        return 0

    def prepare(self, lease: Lease, start: int, end: int) -> None:
        """Just before those tokens are computed."""
        if self._states:
            self._states.prepare(lease, start, end)

    def commit(self, lease: Lease, computed: int) -> None:
        """Counts that many tokens as computed, and offers for reuse the pages that they fill."""
        for place in range(lease.computed // PAGE, computed // PAGE):
            self._pages.offer(lease.pages[place], lease.digest(place))
        for other in self._others:
            other.commit(lease, computed)
        lease.computed = computed

    def release(self, lease: Lease) -> None:
        # The last page goes idle first, and so is overwritten first: it is no use without the rest.
        for page in reversed(lease.pages):
            self._pages.drop(page)
        for other in self._others:
            other.release(lease)
        lease.pages, lease.computed = [], 0
