"""The thread that runs a model's steps for all of its callers.

The scheduler and any cache are that thread's own. A caller only puts a request in a queue and waits
for its events, so Ctrl-C, which Python raises in the main thread at any point, can leave nothing
half updated. The thread never waits for a caller either: a reply goes from token to token with no
hand-off, and a stream that is read slowly holds nobody up.
"""

from __future__ import annotations

import atexit
import os
import queue
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from ._errors import ClosedError
from ._requests import Request

_THREAD_NAME = "ndview-model"


class Scheduler(Protocol):
    """Chooses what each step computes."""

    @property
    def is_idle(self) -> bool: ...

    def add(self, request: Any) -> None: ...

    def review(self) -> None:
        """Some request has been cancelled, or can go on."""

    def step(self) -> None: ...

    def close(self, error: BaseException) -> None:
        """Ends every request with an error."""


class Worker:
    """`make_scheduler` holds the model's weights. `kind` names the model in errors."""

    def __init__(self, kind: str, make_scheduler: Callable[[], Scheduler]) -> None:
        self._closed = f"the {kind} is closed"
        self._make_scheduler: Callable[[], Scheduler] | None = make_scheduler
        self.is_stopped = False
        self._reset()
        _workers.add(self)

    def _reset(self) -> None:
        self._inbox: queue.SimpleQueue[object] = queue.SimpleQueue()  # requests, and nudges
        self._serving = threading.Lock()  # held by the thread for as long as it runs

    def submit(self, request: Request, owner: object = None) -> None:
        if not request.is_finished:
            request.attach(self._inbox.put, owner)
            self._inbox.put(request)
        if self.is_stopped:  # tested second, so that `close` either sees it or is seen
            raise ClosedError(self._closed)
        if not self._serving.locked():  # if two callers get here, one of their threads just ends
            threading.Thread(target=self._serve, name=_THREAD_NAME, daemon=True).start()

    def run(self, requests: Sequence[Request]) -> list[Any]:
        """The outcome of each."""
        with self._submitted(requests):
            return [request.receive() for request in requests]

    async def arun(self, requests: Sequence[Request]) -> list[Any]:
        with self._submitted(requests):
            return [await request.areceive() for request in requests]

    def run_here(self, request: Request) -> Any:
        """In the caller's thread, which saves two hand-offs. It suits a model with no cache."""
        if not (make_scheduler := self._make_scheduler):
            raise ClosedError(self._closed)
        scheduler = make_scheduler()
        scheduler.add(request)
        while not scheduler.is_idle:
            scheduler.step()
        return request.receive()

    def stop(self) -> None:
        """Tells the thread to end after its step. A finalizer may call this, as it never blocks."""
        self.is_stopped, self._make_scheduler = True, None
        self._inbox.put(None)

    def close(self) -> None:
        """Stops the thread, and waits until it has."""
        self.stop()
        # The garbage collector may run a user's finalizer, and so this, in the thread itself.
        if threading.current_thread().name != _THREAD_NAME:
            with self._serving:
                self._fail_inbox(ClosedError(self._closed))

    @contextmanager
    def _submitted(self, requests: Sequence[Request]) -> Iterator[None]:
        try:
            for request in requests:
                self.submit(request)
            yield
        finally:  # after an error, Ctrl-C or a task's cancelling, nobody is left to want the rest
            for request in requests:
                request.cancel()

    def _serve(self) -> None:
        if not self._serving.acquire(blocking=False):
            return
        scheduler = None
        try:
            if make_scheduler := self._make_scheduler:
                self._step_until_stopped(scheduler := make_scheduler())
            failure: BaseException = ClosedError(self._closed)
        except BaseException as error:  # callers must hear of it, or they would wait for ever
            failure = error
        if scheduler:
            scheduler.close(failure)
        scheduler = make_scheduler = None  # frees the model before `close` returns
        self._serving.release()
        self._fail_inbox(failure)

    def _step_until_stopped(self, scheduler: Scheduler) -> None:
        """With nothing to compute, it sleeps until something comes."""
        while not self.is_stopped:
            self._admit(scheduler, waits=scheduler.is_idle)
            if not (scheduler.is_idle or self.is_stopped):
                scheduler.step()

    def _admit(self, scheduler: Scheduler, waits: bool) -> None:
        items = [self._inbox.get()] if waits else []
        items += self._take_inbox()
        requests = [item for item in items if isinstance(item, Request)]
        for request in requests:
            scheduler.add(request)
        if len(requests) < len(items):
            scheduler.review()

    def _fail_inbox(self, error: BaseException) -> None:
        for item in self._take_inbox():
            if isinstance(item, Request):
                item.finish(error)
        self._inbox.put(None)  # a newer thread may be asleep, and need a nudge that this took

    def _take_inbox(self) -> list[object]:
        items = []
        with suppress(queue.Empty):  # a thread that is ending may be emptying it too
            for _ in range(self._inbox.qsize()):
                items.append(self._inbox.get_nowait())
        return items


_workers: weakref.WeakSet[Worker] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """The interpreter must not free memory under a running kernel."""
    for worker in list(_workers):
        worker.close()


def _reset_all() -> None:
    """A forked child has no worker threads. It starts its own, each with an empty cache."""
    for worker in _workers:
        worker._reset()


os.register_at_fork(after_in_child=_reset_all)
