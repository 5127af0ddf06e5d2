"""Continuous batching: chooses what each step computes, first come first served."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

from .batch import MOST_SEQUENCES, Chunk
from .cache import CachePlan
from .pages import PAGE, Lease, PageTable
from .requests import Request
from .runner import MOST_TOKENS, Runner


@dataclass
class _Sequence:
    """A request that has a place in the cache."""

    request: Request
    lease: Lease
    computed: int  # the tokens whose keys and values are there

    def next_chunk(self, most: int) -> Chunk:
        request = self.request
        tokens = request.tokens[self.computed : self.computed + most]
        is_last = self.computed + len(tokens) == len(request.tokens)
        outputs = len(tokens) if request.needs_every_row else int(is_last)
        return Chunk(tokens, self.computed, self.lease.pages, outputs)


class Scheduler:
    """Only the worker thread uses it, so it needs no lock."""

    def __init__(self, runner: Runner, plan: CachePlan) -> None:
        self._runner, self._table = runner, PageTable(plan.limit, plan.keep, runner.reserve)
        self._waiting: deque[Request] = deque()
        self._running: list[_Sequence] = []  # oldest first

    @property
    def is_idle(self) -> bool:
        return not (self._running or self._waiting)

    def add(self, request: Request) -> None:
        self._waiting.append(request)

    def step(self) -> None:
        """Takes each reply one token further, and fills the rest of the step with prompts."""
        self._make_room()
        if chunks := self._choose_chunks():
            try:
                self._run(chunks)
            except Exception as error:  # such as running out of memory; the waiting may yet succeed
                self._fail_running(error)
        self._retire()

    def close(self, error: BaseException) -> None:
        """Ends every request with an error."""
        self._runner.close()
        self._fail_running(error)
        while self._waiting:
            self._waiting.popleft().finish(error)

    def _make_room(self) -> None:
        """Gives each reply room for its next token. If there is none, the youngest steps back.

        It is computed again when there is room, from what is left of its pages, to the same bits.
        """
        served = 0
        while served < len(self._running):
            sequence = self._running[served]
            if self._extend(sequence.lease, sequence.request):
                served += 1
            else:
                youngest = self._running.pop()
                self._table.release(youngest.lease)
                self._waiting.appendleft(youngest.request)

    def _extend(self, lease: Lease, request: Request) -> bool:
        """Whether there is room for a request's tokens.

        Running out of memory is like finding the cache full, unless no reply is left to free any.
        """
        try:
            return self._table.extend(lease, len(request.tokens))
        except MemoryError as error:
            if not self._running:
                self._waiting.remove(request)
                request.finish(error)
            return False

    def _choose_chunks(self) -> list[Chunk]:
        """One for each running sequence.

        A request starts only in a step that has tokens to spare. So only the youngest can be part
        of the way through its prompt, and it never keeps the replies before it waiting.
        """
        chunks: list[Chunk] = []
        spare = MOST_TOKENS
        while spare and (len(chunks) < len(self._running) or self._start_next()):
            chunks.append(self._running[len(chunks)].next_chunk(spare))
            spare -= len(chunks[-1].tokens)
        return chunks

    def _start_next(self) -> bool:
        """Starts the oldest waiting request, if the batch and the cache have room for it."""
        while self._waiting and self._waiting[0].is_cancelled:
            self._waiting.popleft().finish(None)
        if not self._waiting or len(self._running) == MOST_SEQUENCES:
            return False
        request = self._waiting[0]
        # A token must be computed to give logits, even if its key and value are cached.
        lease = self._table.reuse([] if request.needs_every_row else request.tokens[:-1])
        cached = len(lease.pages) * PAGE
        if not self._extend(lease, request):
            self._table.release(lease)
            return False
        if request.cached_tokens is None:  # or it has stepped back, and this is its second start
            request.cached_tokens = cached
        self._running.append(_Sequence(self._waiting.popleft(), lease, cached))
        return True

    def _run(self, chunks: list[Chunk]) -> None:
        logits, row = self._runner.run(chunks), 0
        for sequence, chunk in zip(self._running, chunks, strict=True):
            request = sequence.request
            sequence.computed += len(chunk.tokens)
            self._table.publish(sequence.lease, request.tokens, sequence.computed)
            if chunk.outputs:
                try:
                    request.accept(logits[row : row + chunk.outputs], sequence.computed)
                except Exception as error:
                    request.finish(error)
                row += chunk.outputs

    def _fail_running(self, error: BaseException) -> None:
        for sequence in self._running:
            if not sequence.request.is_finished:
                sequence.request.finish(error)

    def _retire(self) -> None:
        for sequence in self._running:
            if sequence.request.is_cancelled and not sequence.request.is_finished:
                sequence.request.finish(None)
            if sequence.request.is_finished:
                self._table.release(sequence.lease)
        self._running = [each for each in self._running if not each.request.is_finished]
