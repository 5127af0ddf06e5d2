"""What an endpoint has beside the request's body."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import ExitStack
from typing import Annotated, Any, TypeAlias, TypeVar

from fastapi import Depends, Request

from ._catalog import Catalog
from ._metrics import Metrics

T = TypeVar("T")


class Context:
    """`cleanup` runs when the answer has been sent, has failed, or has lost its client."""

    def __init__(self, request: Request, cleanup: ExitStack) -> None:
        self.catalog: Catalog = request.app.state.catalog
        self.metrics: Metrics = request.app.state.metrics
        self.tenant: str = request.state.tenant
        self.start: float = request.state.start
        self.cleanup = cleanup

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A task that does not outlive the request."""
        task = asyncio.create_task(work)
        self.cleanup.callback(task.cancel)
        return task


async def _context(request: Request) -> AsyncIterator[Context]:
    with ExitStack() as cleanup:
        yield Context(request, cleanup)


Current: TypeAlias = Annotated[Context, Depends(_context)]
