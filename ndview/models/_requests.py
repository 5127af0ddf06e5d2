"""What a caller asks of a model's thread, and how the events get back."""

from __future__ import annotations

import contextlib
import os
import queue
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ._errors import ClosedError

if TYPE_CHECKING:
    import asyncio

# A simulated Ctrl-C, as from an IDE's stop button, does not end a wait by itself.
_WAKE_SECONDS = 0.1


class Request:
    """A caller only receives events and cancels. The rest belongs to the worker.

    Events go into a queue, which is all that a thread needs. A task also leaves a callback that
    wakes it through its event loop, so it waits with no thread.
    """

    def __init__(self) -> None:
        self.is_finished = False
        self._is_cancelled = False
        self._events: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._wake_tasks: list[Callable[[], object]] = []
        self._nudge: Callable[[Any], None] = lambda _: None
        self._owner: weakref.ref[object] | None = None
        self._process = os.getpid()

    def attach(self, nudge: Callable[[Any], None], owner: object = None) -> None:
        """`nudge` makes the worker look at its requests again. Dropping `owner` cancels this one.

        It must be a C function, since Python discards a Ctrl-C that lands in a finalizer.
        """
        self._nudge = nudge
        self._owner = None if owner is None else weakref.ref(owner, nudge)

    def emit(self, event: object) -> None:
        self._events.put(event)
        for wake in self._wake_tasks.copy():
            with contextlib.suppress(RuntimeError):  # its loop has been closed
                wake()

    def finish(self, outcome: object) -> None:
        """The last event: a result, an exception to raise, or None for a cancelled request."""
        self.emit(outcome)
        self.is_finished = True

    def cancel(self) -> None:
        was_cancelled, self._is_cancelled = self._is_cancelled, True
        if not (was_cancelled or self.is_finished):
            self._nudge(None)
            self.emit(None)

    @property
    def is_cancelled(self) -> bool:
        return self._is_cancelled or (self._owner is not None and self._owner() is None)

    def receive(self) -> Any:
        """Waits for the next event. Once the request is cancelled, by any thread, that is None."""
        while self._is_awaited():
            with contextlib.suppress(queue.Empty):
                return self._take(_WAKE_SECONDS)
        return None

    async def areceive(self) -> Any:
        import asyncio

        loop, arrived = asyncio.get_running_loop(), asyncio.Event()
        self._wake_tasks.append(wake := lambda: loop.call_soon_threadsafe(arrived.set))
        try:
            return await self._await_event(arrived)
        finally:
            self._wake_tasks.remove(wake)

    async def _await_event(self, arrived: asyncio.Event) -> Any:
        while self._is_awaited():
            with contextlib.suppress(queue.Empty):
                return self._take(0)
            await arrived.wait()
            arrived.clear()
        return None

    def _is_awaited(self) -> bool:
        if not (self._is_cancelled or self.is_finished) and self._process != os.getpid():
            raise ClosedError("this request was begun before a fork, and goes on in the parent")
        return not self._is_cancelled

    def _take(self, timeout: float) -> Any:
        event = self._events.get(timeout=timeout)
        if isinstance(event, BaseException):
            raise event
        return event
