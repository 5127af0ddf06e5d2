"""Runs a request's replies, and sends them as one body or as server-sent events."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from fastapi import Response
from fastapi.responses import StreamingResponse
from pydantic_core import to_json

from ndview.models import Completion, Delta, Generator, Stream

from ._choices import Writer
from ._context import Context
from ._errors import explained
from ._responses import Answer, ModelCard, Usage, json_response

#: A choice's index, and what has come of it.
Event: TypeAlias = tuple[int, Delta | Completion | Exception]

#: Past this the streams are not read, so they pause until the client has caught up.
_MOST_UNSENT = 64
_STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}  # the last is for nginx

_log = logging.getLogger("ndview.server")


class Choice(NamedTuple):
    prompt: Any
    options: dict[str, Any]
    writer: Writer


class Answering:
    """`choices` has `n` for each prompt, together."""

    def __init__(
        self, context: Context, model: Generator, card: ModelCard, choices: list[Choice], n: int
    ) -> None:
        self._context, self._model, self._card = context, model, card
        self._choices, self._n, self._style = choices, n, choices[0].writer
        self._id = f"{self._style.id_prefix}-{secrets.token_hex(12)}"
        self._created = int(time.time())

    async def whole(self) -> Response:
        replies = [self._model.agenerate(x.prompt, **x.options) for x in self._choices]
        completions = await asyncio.gather(*map(self._context.spawn, replies))
        return await asyncio.to_thread(self._render, completions)  # which logprobs make slow

    async def streamed(self, include_usage: bool) -> Response:
        """Every reply has begun before the status is sent, so a bad request gets its 400."""
        events = asyncio.Queue[Event](_MOST_UNSENT)
        for index, (prompt, options, _) in enumerate(self._choices):
            stream = await asyncio.to_thread(self._model.stream, prompt, **options)
            self._context.cleanup.enter_context(stream)
            self._context.spawn(self._forward(index, stream, events))
        chunks = self._chunks(events, include_usage)
        return StreamingResponse(chunks, headers=_STREAM_HEADERS, media_type="text/event-stream")

    def _render(self, completions: list[Completion]) -> Response:
        choices = [x.writer.whole(y) for x, y in zip(self._choices, completions, strict=True)]
        answer = self._answer(self._style.whole_object, choices)
        answer["usage"] = self._account(completions)
        return json_response(answer)

    async def _forward(self, index: int, stream: Stream, events: asyncio.Queue[Event]) -> None:
        is_timed = index == 0
        try:
            async for delta in stream.adeltas():
                if is_timed:
                    seconds, is_timed = time.perf_counter() - self._context.start, False
                    self._context.metrics.first_token.labels(self._card["id"]).observe(seconds)
                await events.put((index, delta))
            if stream.completion:
                await events.put((index, stream.completion))
        except Exception as error:
            await events.put((index, error))

    async def _chunks(
        self, events: asyncio.Queue[Event], include_usage: bool
    ) -> AsyncIterator[bytes]:
        """Events that are ready together go out in one write."""
        completions: dict[int, Completion] = {}
        unsent: list[bytes] = []
        while len(completions) < len(self._choices):
            if unsent and events.empty():
                yield b"".join(unsent)
                unsent.clear()
            index, event = await events.get()
            if isinstance(event, Exception):
                yield b"".join([*unsent, _failure(event)])
                return
            for piece in self._choices[index].writer.pieces(event):
                unsent.append(self._chunk([piece], include_usage))
            if isinstance(event, Completion):
                completions[index] = event
        usage = self._account([completions[index] for index in sorted(completions)])
        if include_usage:
            unsent.append(self._chunk([], include_usage, usage))
        yield b"".join([*unsent, b"data: [DONE]\n\n"])

    def _chunk(self, choices: list[object], has_usage: bool, usage: Usage | None = None) -> bytes:
        answer = self._answer(self._style.chunk_object, choices)
        if has_usage:
            answer["usage"] = usage
        return _event(answer)

    def _answer(self, kind: str, choices: list[object]) -> Answer[object]:
        return {
            "id": self._id,
            "object": kind,
            "created": self._created,
            "model": self._card["id"],
            "system_fingerprint": self._card["system_fingerprint"],
            "choices": choices,
        }

    def _account(self, completions: Sequence[Completion]) -> Usage:
        """A prompt counts once, however many replies it has."""
        for completion in completions:
            self._context.metrics.count(self._card["id"], completion)
        groups = [completions[x : x + self._n] for x in range(0, len(completions), self._n)]
        read = sum(group[0].prompt_tokens for group in groups)
        cached = sum(min(x.cached_tokens for x in group) for group in groups)
        written = sum(len(completion.tokens) for completion in completions)
        return {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {"cached_tokens": cached},
        }


def _failure(error: Exception) -> bytes:
    """The status has been sent, so clients look for an error in each event."""
    explanation = explained(error)
    if explanation.status_code == 500:
        _log.error("a stream failed", exc_info=error)
    return _event(explanation.body())


def _event(data: object) -> bytes:
    """In ASCII, since some clients end a line at U+2028 or U+0085."""
    return b"data: %b\n\n" % to_json(data, ensure_ascii=True)
