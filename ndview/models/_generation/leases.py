"""One sequence's place in the cache.

The cache is cut into pages of `PAGE` tokens. A full page is known by a digest of a salt and of all
the tokens up to its end, so sequences that begin alike share it.
"""

from __future__ import annotations

import array
import hashlib

from .._blocks.batch import PAGE

NO_SLOT = -1


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


class Lease:
    """`tokens` is the sequence's own list, which only grows.

    A drafted token is not in that list, so no digest covers it until it has been accepted.
    """

    def __init__(self, tokens: list[int], salt: str = "") -> None:
        self.tokens, self.salt = tokens, salt
        self.pages: list[int] = []
        self.computed = 0  # the tokens whose keys and values are in those pages
        self.prompt = 0  # the tokens that could have been reused when it first started
        self._digests = [_digest(salt.encode(errors="surrogatepass"))]

        # For sliding layers. The first `passed` entries name pages that it no longer holds.
        self.sliding_pages: list[int] = []
        self.passed = 0

        # For recurrent layers.
        self.states: dict[int, int] = {}  # slots, by the number of tokens that each has read
        self.start_slot = NO_SLOT  # of the chunk that is being computed
        self.spare_slot: int | None = None
        self.landmarks: set[int] = set()  # the lengths at which a snapshot should last
        self.latest_snapshot: bytes | None = None  # unless that is at a landmark

    def digest(self, place: int) -> bytes:
        """Of one of its full pages."""
        for start in range((len(self._digests) - 1) * PAGE, (place + 1) * PAGE, PAGE):
            page = array.array("i", self.tokens[start : start + PAGE]).tobytes()
            self._digests.append(_digest(self._digests[-1] + page, b"page"))
        return self._digests[place + 1]


def _digest(data: bytes, kind: bytes = b"salt") -> bytes:
    return hashlib.blake2b(data, digest_size=32, person=kind).digest()
