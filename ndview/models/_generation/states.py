"""The states of recurrent layers, and snapshots of them.

A state cannot be cut back, so a sequence can resume only where one was saved. Saving needs no copy:
a step writes the state after any token to any slot. A snapshot is a state at the end of a page,
offered under that page's digest. A sequence leaves one

- at the last page that it has filled, for the next turn, and for resuming if it is preempted;
- shortly before its prompt's end, since a template may rewrite the reply or its opening;
- where it parted from a cached prefix, such as a system prompt, as others are then likely to.

Each drafted token's state gets a slot too, so that going back to it is free.
"""

from __future__ import annotations

import contextlib

from .._blocks.batch import PAGE
from .leases import NO_SLOT, Lease
from .pool import Pool

#: How far before a prompt's end its snapshots are: past a reply's opening, and past a question.
_STEPS_BACK = 8, 256
#: Each guess writes a whole state, and may overwrite a snapshot.
_MOST_GUESSES = 7


class States:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def can_resume(self, lease: Lease, pages: int) -> bool:
        return pages == 0 or lease.digest(pages - 1) in self._pool

    def resume(self, lease: Lease) -> None:
        if lease.computed:
            digest = lease.digest(lease.computed // PAGE - 1)
            lease.states[lease.computed] = self._pool.share(digest)
        lease.landmarks |= {(lease.prompt - back) // PAGE * PAGE for back in _STEPS_BACK}

    def extend(self, lease: Lease, tokens: int) -> bool:
        """Finds a slot for the state after the next chunk. A private present one serves."""
        present = lease.states.get(lease.computed)
        if lease.spare_slot is not None or (present is not None and self._pool.is_private(present)):
            return True
        if self._pool.room:
            lease.spare_slot = self._pool.take()
        elif present is None or self._pool.is_shared(present):
            return False
        else:
            self._pool.forget(lease.digest(lease.computed // PAGE - 1))
        return True

    def reserve_guesses(self, lease: Lease, count: int) -> int:
        """For as many as it can, while half of the pool is free."""
        known, spare = len(lease.tokens), self._pool.room - self._pool.limit // 2
        count = max(min(count, spare, _MOST_GUESSES), 0)
        for length in range(known + 1, known + count + 1):
            if length not in lease.states:
                lease.states[length] = self._pool.take()
        return count

    def prepare(self, lease: Lease, start: int, end: int) -> None:
        """Chooses the slots of a chunk. Those of its guesses have been reserved."""
        lease.start_slot = lease.states[start] if start else NO_SLOT
        if start >= (end := min(end, len(lease.tokens))):
            return
        slot, lease.spare_slot = lease.spare_slot, None
        lease.states[end] = lease.states.pop(start) if slot is None else slot
        for length in sorted({*lease.landmarks, end // PAGE * PAGE}, reverse=True):
            if start < length < end and self._pool.room:
                with contextlib.suppress(MemoryError):
                    lease.states[length] = self._pool.take()

    def commit(self, lease: Lease, computed: int) -> None:
        for length, slot in sorted(lease.states.items()):
            if lease.computed < length <= computed and length % PAGE == 0:
                digest = lease.digest(length // PAGE - 1)
                if lease.latest_snapshot:
                    self._pool.forget(lease.latest_snapshot)
                self._pool.offer(slot, digest)
                lease.latest_snapshot = None if length in lease.landmarks else digest
            if length != computed:
                self._pool.drop(lease.states.pop(length))

    def release(self, lease: Lease) -> None:
        for slot in [*lease.states.values(), lease.spare_slot]:
            if slot is not None:
                self._pool.drop(slot)
        lease.states, lease.spare_slot = {}, None
