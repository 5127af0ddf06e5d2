"""The thread that runs a model's steps for all of its callers.

The scheduler and the cache are that thread's own. A caller only puts a request in a queue and waits
for the answer, so Ctrl-C, which Python raises in the main thread at any point, can leave nothing
half updated. The thread never waits for a caller either: a reply goes from token to token with no
hand-off, and a stream that is read slowly holds nobody up.
"""

from __future__ import annotations

import atexit
import os
import queue
import threading
import weakref
from collections.abc import Callable

from .._errors import ClosedError
from .requests import Request
from .scheduler import Scheduler

_THREAD_NAME = "ndview-generator"
_CLOSED = "the Generator is closed"


class Worker:
    def __init__(self, make_scheduler: Callable[[], Scheduler]) -> None:
        self._make_scheduler: Callable[[], Scheduler] | None = make_scheduler  # holds the weights
        self._is_stopped = False
        self._reset()
        _workers.add(self)

    def _reset(self) -> None:
        self._inbox: queue.SimpleQueue[Request | None] = queue.SimpleQueue()
        self._serving = threading.Lock()  # held by the thread for as long as it runs

    def submit(self, request: Request) -> None:
        if not request.is_finished:
            self._inbox.put(request)
        if self._is_stopped:  # tested second, so that `close` either sees it or is seen
            raise ClosedError(_CLOSED)
        if not self._serving.locked():  # if two callers get here, one of their threads just ends
            threading.Thread(target=self._serve, name=_THREAD_NAME, daemon=True).start()

    def stop(self) -> None:
        """Tells the thread to end after its step. A finalizer may call this, as it never blocks."""
        self._is_stopped, self._make_scheduler = True, None
        self._inbox.put(None)

    def close(self) -> None:
        """Stops the thread, and waits until it has."""
        self.stop()
        # The garbage collector may run a user's finalizer, and so this, in the thread itself.
        if threading.current_thread().name != _THREAD_NAME:
            with self._serving:
                self._fail_inbox(ClosedError(_CLOSED))

    def _serve(self) -> None:
        if not self._serving.acquire(blocking=False):
            return
        scheduler = None
        try:
            if make_scheduler := self._make_scheduler:
                scheduler = make_scheduler()
                self._step_until_stopped(scheduler)
            failure: BaseException = ClosedError(_CLOSED)
        except BaseException as error:  # callers must hear of it, or they would wait for ever
            failure = error
        if scheduler:
            scheduler.close(failure)
        scheduler = make_scheduler = None  # frees the model before `close` returns
        self._serving.release()
        self._fail_inbox(failure)

    def _step_until_stopped(self, scheduler: Scheduler) -> None:
        while not self._is_stopped:
            self._collect(scheduler)
            scheduler.step()

    def _collect(self, scheduler: Scheduler) -> None:
        """Passes on the new requests. With nothing else to do, it sleeps until there is one."""
        while scheduler.is_idle or not self._inbox.empty():
            if (request := self._inbox.get()) is None:
                return
            scheduler.add(request)

    def _fail_inbox(self, error: BaseException) -> None:
        while True:
            try:
                request = self._inbox.get_nowait()
            except queue.Empty:
                break
            if request:
                request.finish(error)
        if self._is_stopped:  # a newer thread may be asleep, and need the None that this took
            self._inbox.put(None)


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
