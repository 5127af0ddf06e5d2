"""A request's life: it is admitted, read, answered or abandoned, and recorded."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from . import _limits as limits
from ._access import Access
from ._errors import ApiError
from ._metrics import Metrics

_ABANDONED = 499  # nginx's status for a request whose client has gone

_log = logging.getLogger("ndview.server")


class Gate:
    """ASGI middleware. Only a POST asks a model to work, so the others are never kept waiting."""

    def __init__(self, app: ASGIApp, access: Access, metrics: Metrics, max_requests: int) -> None:
        self._app, self._access, self._metrics = app, access, metrics
        self._open, self._most = 0, max_requests
        metrics.open_requests.set_function(lambda: self._open)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, answer = time.perf_counter(), _Answer(send)
        try:
            state = {"tenant": self._access.tenant(scope), "start": start}
            scope["state"] = scope.get("state", {}) | state
            if scope["method"] == "POST":
                with self._place(), suppress(ClientDisconnect):
                    await self._work(scope, receive, answer)
            else:
                await self._app(scope, receive, answer)
        except ApiError as error:
            await error.response()(scope, receive, answer)
        except Exception:
            answer.outcome = 500
            raise
        finally:
            self._record(scope, answer.outcome, time.perf_counter() - start)

    @contextmanager
    def _place(self) -> Iterator[None]:
        if self._open >= self._most:
            message = f"the server has its limit of {self._most} open requests; try again soon"
            raise ApiError(429, message, code="rate_limit_exceeded", headers={"Retry-After": "1"})
        self._open += 1
        try:
            yield
        finally:
            self._open -= 1

    async def _work(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Once the body has been read, all that can still come is the news of a disconnect."""
        inbox = asyncio.Queue[Message]()
        inbox.put_nowait({"type": "http.request", "body": await _read(Request(scope, receive))})
        await _race(self._app(scope, inbox.get, send), receive())

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        """By the route's own path, since a client's URL could hold anything, even a key."""
        path = getattr(scope.get("route"), "path", "-")
        self._metrics.requests.labels(path, status).inc()
        self._metrics.seconds.labels(path).observe(seconds)
        is_routine = status == 200 and scope["method"] != "POST"
        _log.log(
            logging.DEBUG if is_routine else logging.INFO, "%s %d %.3f s", path, status, seconds
        )


class _Answer:
    """A `send` that notes how it ends, and gives up on a client that has stopped reading."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._status = self.outcome = _ABANDONED

    async def __call__(self, message: Message) -> None:
        try:
            async with asyncio.timeout(limits.STALL_SECONDS):
                await self._send(message)
        except TimeoutError:
            raise ClientDisconnect from None
        if message["type"] == "http.response.start":
            self._status = message["status"]
        elif not message.get("more_body"):
            self.outcome = self._status


async def _read(request: Request) -> bytes:
    async def whole() -> bytes:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > limits.MOST_BODY_BYTES:
                raise ApiError(413, f"the body has over {limits.MOST_BODY_BYTES:,} bytes")
        return bytes(body)

    try:
        async with asyncio.timeout(limits.STALL_SECONDS):
            return await whole()
    except TimeoutError:
        raise ApiError(408, f"the body took over {limits.STALL_SECONDS} s to come") from None


async def _race(*runners: Awaitable[object]) -> None:
    """Cancels the others as soon as one has ended."""
    tasks = [asyncio.ensure_future(runner) for runner in runners]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in done:
        task.result()
