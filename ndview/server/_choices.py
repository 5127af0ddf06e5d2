"""Writes a reply as one of an answer's `choices`: whole, or in pieces as it comes."""

import json
from collections.abc import Sequence
from typing import ClassVar, Protocol

from ndview.models import Completion, Delta, Generator, TokenLogprob, ToolCall

from ._responses import (
    Call,
    Candidate,
    ChatChoice,
    ChatLogprobs,
    ChosenToken,
    FinishReason,
    Reply,
    TextChoice,
    TextLogprobs,
)

_LEAST_LOGPROB = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks


class Writer(Protocol):
    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def whole(self, completion: Completion) -> object: ...

    def pieces(self, event: Delta | Completion) -> Sequence[object]:
        """What a stream sends for a token, or for the end."""


class ChatWriter:
    id_prefix: ClassVar[str] = "chatcmpl"
    whole_object: ClassVar[str] = "chat.completion"
    chunk_object: ClassVar[str] = "chat.completion.chunk"

    def __init__(self, model: Generator, index: int, parallel_calls: bool) -> None:
        self._model, self._index, self._parallel_calls = model, index, parallel_calls
        self._has_begun, self._calls = False, 0

    def whole(self, completion: Completion) -> ChatChoice:
        content = None if completion.tool_calls else ""
        reply: Reply = {"role": "assistant", "content": content, "refusal": None, "annotations": []}
        return {
            "index": self._index,
            "message": reply | self._parts(completion),
            "logprobs": self._logprobs(completion.logprobs),
            "finish_reason": completion.finish_reason,
        }

    def pieces(self, event: Delta | Completion) -> list[ChatChoice]:
        pieces = [] if self._has_begun else [self._piece({"role": "assistant", "content": ""})]
        self._has_begun = True
        if isinstance(event, Completion):
            pieces.append(self._piece({}, finish_reason=event.finish_reason))
        elif (parts := self._parts(event)) or event.logprob:
            pieces.append(self._piece(parts, [event.logprob] if event.logprob else None))
        return pieces

    def _piece(
        self,
        delta: Reply,
        logprobs: list[TokenLogprob] | None = None,
        finish_reason: FinishReason | None = None,
    ) -> ChatChoice:
        return {
            "index": self._index,
            "delta": delta,
            "logprobs": self._logprobs(logprobs),
            "finish_reason": finish_reason,
        }

    def _parts(self, source: Delta | Completion) -> Reply:
        """Only those that are not empty."""
        parts: Reply = {}
        if source.content:
            parts["content"] = source.content
        if source.reasoning:
            parts["reasoning_content"] = source.reasoning
        for call in map(_call, source.tool_calls):
            if isinstance(source, Delta):
                call["index"] = self._calls
            if self._parallel_calls or not self._calls:
                parts.setdefault("tool_calls", []).append(call)
            self._calls += 1
        return parts

    def _logprobs(self, logprobs: list[TokenLogprob] | None) -> ChatLogprobs | None:
        if logprobs is None:
            return None
        return {"content": [_chosen(self._model, each) for each in logprobs], "refusal": None}


class TextWriter:
    id_prefix: ClassVar[str] = "cmpl"
    whole_object: ClassVar[str] = "text_completion"
    chunk_object: ClassVar[str] = "text_completion"

    def __init__(self, model: Generator, index: int, prompt: str | list[int]) -> None:
        self._model, self._index = model, index
        self._offset = len(prompt) if isinstance(prompt, str) else 0

    def whole(self, completion: Completion) -> TextChoice:
        return self._choice(completion.text, completion.logprobs, completion.finish_reason)

    def pieces(self, event: Delta | Completion) -> list[TextChoice]:
        if isinstance(event, Completion):
            return [self._choice("", None, event.finish_reason)]
        logprobs = [event.logprob] if event.logprob else None
        return [self._choice(event.text, logprobs, None)] if event.text or logprobs else []

    def _choice(
        self, text: str, logprobs: list[TokenLogprob] | None, finish_reason: FinishReason | None
    ) -> TextChoice:
        return {
            "index": self._index,
            "text": text,
            "logprobs": None if logprobs is None else self._logprobs(logprobs),
            "finish_reason": finish_reason,
        }

    def _logprobs(self, logprobs: list[TokenLogprob]) -> TextLogprobs:
        chosen, offsets = [_chosen(self._model, each) for each in logprobs], []
        for each in chosen:
            offsets.append(self._offset)
            self._offset += sum(byte >> 6 != 0b10 for byte in each["bytes"])  # characters begun
        tops = [[*each["top_logprobs"], each] for each in chosen]
        return {
            "tokens": [each["token"] for each in chosen],
            "token_logprobs": [each["logprob"] for each in chosen],
            "top_logprobs": [{x["token"]: x["logprob"] for x in top} for top in tops],
            "text_offset": offsets,
        }


def _call(call: ToolCall) -> Call:
    arguments = json.dumps(call.arguments)
    return {
        "id": call.id,
        "type": "function",
        "function": {"name": call.name, "arguments": arguments},
    }


def _chosen(model: Generator, chosen: TokenLogprob) -> ChosenToken:
    top = [_candidate(model, *each) for each in chosen.top]
    return {**_candidate(model, chosen.token, chosen.logprob), "top_logprobs": top}


def _candidate(model: Generator, token: int, logprob: float) -> Candidate:
    data = model.token_bytes(token)
    try:
        text = data.decode()
    except UnicodeDecodeError:  # part of a character
        text = "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)
    return {"token": text, "logprob": max(logprob, _LEAST_LOGPROB), "bytes": [*data]}
