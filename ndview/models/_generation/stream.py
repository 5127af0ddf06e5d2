"""A reply that is read as it is written."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Any, Self, final

from .._requests import Request
from .results import Completion, Delta


@final
class Stream:
    """The pieces of a reply's text, for `for` or `async for`. `Generator.stream` makes one.

    Closing it, dropping it, or an exception while it is awaited ends the reply. `completion` is
    None until the last piece has been read.

    >>> with model.stream("One, two, three,", max_tokens=3) as stream:
    ...     "".join(stream), stream.completion.finish_reason
    (' four, five', 'length')
    """

    completion: Completion | None = None

    def __init__(self, generator: object, request: Request) -> None:
        self._request: Request | None = request
        self._generator = generator  # which stops its worker when it is dropped

    def deltas(self) -> Iterator[Delta]:
        """Reads the rest token by token, with its content, reasoning and tool calls apart.

        >>> [delta.token for delta in model.stream("One, two, three,", max_tokens=2).deltas()]
        [1876, 28]
        """
        return iter(self._receive, None)

    async def adeltas(self) -> AsyncIterator[Delta]:
        """`deltas` for `async for`.

        >>> async def first_token():
        ...     async with model.stream("One, two, three,") as stream:
        ...         return (await anext(stream.adeltas())).token
        >>> asyncio.run(first_token())
        1876
        """
        while delta := await self._areceive():
            yield delta

    def close(self) -> None:
        """Ends the reply, and frees its place in the batch.

        >>> stream = model.stream("Once upon a time")
        >>> stream.close()
        >>> list(stream)
        []
        """
        if request := self._request:
            request.cancel()
        self._request = None

    def __next__(self) -> str:
        while delta := self._receive():
            if delta.text:
                return delta.text
        raise StopIteration

    async def __anext__(self) -> str:
        while delta := await self._areceive():
            if delta.text:
                return delta.text
        raise StopAsyncIteration

    def _receive(self) -> Delta | None:
        with self._ending_on_error():
            return self._sort(request.receive() if (request := self._request) else None)

    async def _areceive(self) -> Delta | None:
        with self._ending_on_error():
            return self._sort(await request.areceive() if (request := self._request) else None)

    def _sort(self, event: Any) -> Delta | None:
        if isinstance(event, Delta):
            return event
        self.completion = self.completion or event
        self.close()
        return None

    @contextlib.contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:  # as with a Python generator, any exception is the end
            self.close()
            raise

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()
