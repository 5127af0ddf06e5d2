"""Continuous batching: chooses what each step computes."""

from __future__ import annotations

import bisect
import itertools
import operator

from .._blocks.batch import PAGE
from .chunks import MOST_SEQUENCES, Chunk
from .costs import MOST_TOKENS
from .jobs import Job, Reading
from .replies import Reply, extend_replies
from .runner import Runner
from .speculation import Speculator

#: How many of the waiting a short prompt may pass, which bounds the time to choose.
_LOOKAHEAD = 4 * MOST_SEQUENCES

_arrival = operator.attrgetter("arrival")


class Scheduler:
    """Only the worker thread uses it, so it needs no lock. Its lists have the oldest job first."""

    def __init__(self, runner: Runner, speculator: Speculator | None) -> None:
        self._runner, self._table, self._speculator = runner, runner.table, speculator
        self._arrivals = itertools.count()
        self._running: list[Job] = []  # which hold pages
        self._waiting: list[Job] = []
        self._paused: list[Reply] = []

    @property
    def is_idle(self) -> bool:
        return not (self._running or self._waiting)

    def add(self, job: Job) -> None:
        job.arrival = next(self._arrivals)
        self._waiting.append(job)

    def review(self) -> None:
        paused, self._paused = self._paused, []
        for reply in paused:
            if reply.is_cancelled or not reply.is_ahead:
                reply.is_paused = False
                bisect.insort(self._waiting, reply, key=_arrival)
            else:
                self._paused.append(reply)
        self._waiting = [job for job in self._waiting if not job.is_cancelled]
        self._retire()

    def step(self) -> None:
        """Decodes a token of each reply, and fills the rest of the step with prefill or drafts."""
        self._make_room()
        decoding = [job for job in self._running if isinstance(job, Reply) and job.backlog == 1]
        chunks = self._choose_prefill(decoding)
        try:
            if self._speculator and decoding and not chunks:
                self._speculator.draft(decoding)
            for reply in decoding:
                chunks[reply] = self._decode_chunk(reply)
            if chunks:
                self._run(chunks)
        except Exception as error:  # such as running out of memory; the others may yet succeed
            _fail([*chunks, *decoding], error)
        self._retire()

    def close(self, error: BaseException) -> None:
        _fail([*self._running, *self._waiting, *self._paused], error)
        self._runner.close()
        if self._speculator:
            self._speculator.close()

    def _make_room(self) -> None:
        """Gives each reply room for its next token. If there is none, the youngest is preempted.

        It is computed again when there is room, from what is left of its pages, to the same bits.
        """
        served = 0
        while served < len(self._running):
            if self._extend(self._running[served]):
                served += 1
            else:
                self._release(youngest := self._running[-1])
                bisect.insort(self._waiting, youngest, key=_arrival)

    def _extend(self, job: Job) -> bool:
        """Whether there is room for a job's tokens.

        Running out of memory is like finding the cache full, unless no job is left to free any.
        """
        try:
            return self._table.extend(job.lease, len(job.tokens))
        except MemoryError as error:
            if not self._running:
                self._waiting.remove(job)
                job.finish(error)
            return False

    def _choose_prefill(self, decoding: list[Reply]) -> dict[Job, Chunk]:
        """The oldest prompt gets half of the budget, and the shortest ones share the rest.

        So a short request passes a long prompt, and no prompt waits for ever.
        """
        may_start = bool(self._waiting) and len(self._running) < MOST_SEQUENCES
        if not may_start and len(decoding) == len(self._running):
            return {}
        prompts = [job for job in self._running if job not in decoding]
        prompts += self._waiting[:_LOOKAHEAD] if may_start else []
        oldest = min(prompts, key=_arrival)
        others = sorted((job for job in prompts if job is not oldest), key=self._estimate_backlog)

        chunks: dict[Job, Chunk] = {}
        spare = MOST_TOKENS - len(decoding)
        for job in [oldest, *others]:
            if spare and not job.lease.pages and may_start and not _follows(job, chunks):
                # The oldest of all is passed only while it waits for jobs that are older still.
                may_start = self._start(job) or (job is oldest and self._has_older(job))
            if spare and job.lease.pages:
                chunks[job] = job.next_chunk(spare // 2 if job is oldest else spare)
                spare -= len(chunks[job].tokens)
        if oldest in chunks:
            chunks[oldest] = oldest.next_chunk(len(chunks[oldest].tokens) + spare)
        return chunks

    def _estimate_backlog(self, job: Job) -> int:
        cached = 0 if job.lease.pages else self._table.estimate_reuse(job.lease, job.first_output)
        return job.backlog - cached

    def _has_older(self, job: Job) -> bool:
        return bool(self._running) and self._running[0].arrival < job.arrival

    def _start(self, job: Job) -> bool:
        """Starts a waiting job, if the batch and the cache have room for it."""
        if len(self._running) == MOST_SEQUENCES:
            return False
        self._table.reuse(job.lease, job.first_output)
        if not self._extend(job):
            self._table.release(job.lease)
            return False
        if job.cached_tokens is None:
            job.cached_tokens = job.lease.computed
        self._waiting.remove(job)
        bisect.insort(self._running, job, key=_arrival)
        return True

    def _decode_chunk(self, reply: Reply) -> Chunk:
        """A draft's keys and values go past the computed tokens, where the next step's will."""
        lease = reply.lease
        if reply.draft:
            del reply.draft[self._table.reserve_guesses(lease, len(reply.draft)) :]
        reply.drafted_tokens += len(reply.draft)
        tokens = [reply.tokens[-1], *reply.draft]
        return Chunk(tokens, lease.computed, lease, len(tokens))

    def _run(self, chunks: dict[Job, Chunk]) -> None:
        logits, row, replies = self._runner.run([*chunks.values()]), 0, []
        for job, chunk in chunks.items():
            if chunk.outputs and isinstance(job, Reading):
                job.accept(logits[row : row + chunk.outputs])
            elif chunk.outputs and isinstance(job, Reply):
                replies.append((job, row))
            row += chunk.outputs
        extend_replies(replies, logits)
        for job, chunk in chunks.items():
            # A reply's `first_output` is now just past the last drafted token that it accepted.
            self._table.commit(job.lease, min(chunk.end, job.first_output))
        for reply, _ in replies:
            reply.draft = []

    def _retire(self) -> None:
        """A paused stream's pages stay in the cache for it, unless their room is needed."""
        for job in self._running.copy():
            if job.is_finished or job.is_cancelled:
                self._release(job)
            elif isinstance(job, Reply) and job.is_ahead:
                job.is_paused = True
                # Tested again, so that its reader either sees the pause or is seen.
                if job.is_ahead:
                    self._release(job)
                    self._paused.append(job)
                else:
                    job.is_paused = False

    def _release(self, job: Job) -> None:
        self._running.remove(job)
        self._table.release(job.lease)
        if self._speculator:
            self._speculator.release(job)


def _follows(job: Job, chunks: dict[Job, Chunk]) -> bool:
    """Whether another prompt is about to fill a page that this job can then reuse."""
    for other, chunk in chunks.items():
        place = chunk.start // PAGE
        is_reusable = (place + 1) * PAGE <= min(job.first_output, len(other.tokens))
        if is_reusable and job.lease.digest(place) == other.lease.digest(place):
            return True
    return False


def _fail(jobs: list[Job], error: BaseException) -> None:
    for job in jobs:
        if not job.is_finished:
            job.finish(error)
