"""The pages of sliding layers. A sequence holds only those that its next tokens can see.

A prompt's pages stay on offer when the window has passed them, as another prompt may part from it
anywhere. A reply's do not: the next turn goes on from its start or from its end.
"""

from __future__ import annotations

from .._blocks.batch import PAGE
from .costs import MOST_TOKENS
from .leases import Lease, pages_for
from .pool import Pool

#: The most tokens that are written between two commits: a step's, and then a small model's guesses.
_AHEAD = MOST_TOKENS + 2 * PAGE


def most_held(window: int) -> int:
    """By one sequence. Two pages before the window let it resume from a page's start."""
    return pages_for(window + _AHEAD) + 3


class SlidingPages:
    def __init__(self, pool: Pool, window: int) -> None:
        self._pool, self._window = pool, window

    def can_resume(self, lease: Lease, pages: int) -> bool:
        seen = range(self._first_seen(pages), pages)
        return all(lease.digest(place) in self._pool for place in reversed(seen))

    def resume(self, lease: Lease) -> None:
        pages = lease.computed // PAGE
        lease.passed = self._first_seen(pages)
        seen = [self._pool.share(lease.digest(place)) for place in range(lease.passed, pages)]
        lease.sliding_pages = [0] * lease.passed + seen

    def extend(self, lease: Lease, tokens: int) -> bool:
        needed = pages_for(min(tokens, lease.computed + _AHEAD)) - len(lease.sliding_pages)
        if needed > self._pool.room:
            return False
        for _ in range(needed):
            lease.sliding_pages.append(self._pool.take())
        return True

    def commit(self, lease: Lease, computed: int) -> None:
        for place in range(lease.computed // PAGE, computed // PAGE):
            self._pool.offer(lease.sliding_pages[place], lease.digest(place))
        for place in range(lease.passed, self._first_seen(computed // PAGE - 1)):
            self._pool.drop(lease.sliding_pages[place])
            lease.passed += 1
            if place * PAGE > lease.prompt:
                self._pool.forget(lease.digest(place))

    def release(self, lease: Lease) -> None:
        for page in lease.sliding_pages[lease.passed :]:
            self._pool.drop(page)
        lease.sliding_pages, lease.passed = [], 0

    def _first_seen(self, pages: int) -> int:
        """The first page that the token after so many pages sees."""
        return max(pages * PAGE - self._window + 1, 0) // PAGE
