"""What a caller asks of the worker thread, and how the answer gets back."""

from __future__ import annotations

import abc
import os
import queue
import weakref
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .._errors import ClosedError
from .options import Settings
from .sampling import Floats, Sampler
from .text import Detokenizer, StopFilter
from .tokenizer import Tokenizer

# A simulated Ctrl-C, as from an IDE's stop button, does not end a wait by itself.
_WAKE_SECONDS = 0.1


@dataclass(frozen=True)
class Completion:
    """A reply. `tokens` include the end token or the stop string that ended it; `text` does not.

    `cached_tokens` counts the tokens of the prompt whose keys and values were reused.

    >>> reply = model.generate("One, two, three,", stop=",")
    >>> reply.text, len(reply.tokens), reply.finish_reason, reply.prompt_tokens
    (' four', 2, 'stop', 6)
    """

    text: str
    tokens: list[int]
    finish_reason: Literal["stop", "length"]
    prompt_tokens: int
    cached_tokens: int


class Request(abc.ABC):
    """A caller only receives answers and cancels. The rest belongs to the worker."""

    needs_every_row = False  # of logits, and not just the last token's

    def __init__(self, prompt: list[int]) -> None:
        self.tokens = prompt
        self.cached_tokens: int | None = None
        self.is_finished = False
        self._is_cancelled = False
        self._owner: weakref.ref[object] | None = None
        self._answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._process = os.getpid()

    @abc.abstractmethod
    def accept(self, logits: Floats, end: int) -> None:
        """Takes the rows of logits that a step gave it, for the tokens just before `end`."""

    def finish(self, outcome: object) -> None:
        """The last answer: a result, an exception to raise, or None for a cancelled request."""
        self._answers.put(outcome)
        self.is_finished = True

    def cancel(self) -> None:
        self._is_cancelled = True

    def cancel_when_dropped(self, owner: object) -> None:
        """With no finalizer, since Python discards a Ctrl-C that lands in one."""
        self._owner = weakref.ref(owner)

    @property
    def is_cancelled(self) -> bool:
        return self._is_cancelled or (self._owner is not None and self._owner() is None)

    def receive(self) -> Any:
        """Waits for the next answer. Once the request is cancelled, by any thread, that is None."""
        while not self._is_cancelled:
            if not self.is_finished and self._process != os.getpid():
                raise ClosedError("this reply was begun before a fork, and goes on in the parent")
            try:
                answer = self._answers.get(timeout=_WAKE_SECONDS)
            except queue.Empty:
                continue
            if isinstance(answer, BaseException):
                raise answer
            return answer
        return None


class LogitsRequest(Request):
    needs_every_row = True

    def __init__(self, prompt: list[int], vocabulary: int) -> None:
        super().__init__(prompt)
        self._logits = np.empty((len(prompt), vocabulary), np.float32)
        if not prompt:
            self.finish(self._logits)

    def accept(self, logits: Floats, end: int) -> None:
        self._logits[end - len(logits) : end] = logits
        if end == len(self.tokens):
            self.finish(self._logits)


class ReplyRequest(Request):
    """Its answers are the pieces of text, if it streams, and then a `Completion`."""

    def __init__(
        self, prompt: list[int], settings: Settings, tokenizer: Tokenizer, room: int, streams: bool
    ) -> None:
        super().__init__(prompt)
        self._prompt_tokens, self._streams = len(prompt), streams
        self._most_tokens = min(len(prompt) + settings.max_tokens, room)
        self._end_tokens = frozenset() if settings.ignore_eos else tokenizer.end_tokens
        self._sampler = Sampler(settings, prompt)
        self._detokenizer = Detokenizer(tokenizer, prompt)
        self._stops = StopFilter(settings.stop)
        self._pieces: list[str] = []
        if len(prompt) == self._most_tokens:
            self._complete(has_ended=False)

    def accept(self, logits: Floats, end: int) -> None:
        self.tokens.append(token := self._sampler.choose(logits[0]))
        has_ended = token in self._end_tokens
        if not has_ended:
            self._show(self._stops.add(self._detokenizer.add(token)))
        if has_ended or self._stops.has_stopped or len(self.tokens) == self._most_tokens:
            self._complete(has_ended)

    def _show(self, piece: str) -> None:
        if piece:
            self._pieces.append(piece)
            if self._streams:
                self._answers.put(piece)

    def _complete(self, has_ended: bool) -> None:
        if not self._stops.has_stopped:
            self._show(self._stops.add(self._detokenizer.rest()) + self._stops.held)
        completion = Completion(
            text="".join(self._pieces),
            tokens=self.tokens[self._prompt_tokens :],
            finish_reason="stop" if has_ended or self._stops.has_stopped else "length",
            prompt_tokens=self._prompt_tokens,
            cached_tokens=self.cached_tokens or 0,
        )
        self.finish(completion)
