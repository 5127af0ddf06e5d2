"""A reply, from rows of logits to the events that its caller gets."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import ndview as nd

from .._text.tokenizer import Tokenizer
from .channels import ChannelParser
from .constraints import Constraint
from .jobs import Job
from .markup import Markup
from .options import Controls
from .parsing import ReplyParser
from .results import Completion, Delta, TokenLogprob, ToolCall
from .sampling import Floats, Row, Sampler, weigh
from .text import Detokenizer, StopFilter, Symbols, without_symbols

#: A stream pauses when its reader is this many tokens behind, until that has halved.
MOST_UNREAD = 256


class Rules(NamedTuple):
    """What the model and the prompt add to a reply's options."""

    context: int
    end_tokens: Collection[int]
    markup: Markup
    is_reasoning: bool  # whether the prompt has opened the reasoning
    constraint: Constraint | None


class Reply(Job):
    """Its events are a `Delta` for each token, if it streams, and then a `Completion`."""

    def __init__(
        self,
        prompt: list[int],
        controls: Controls,
        tokenizer: Tokenizer,
        rules: Rules,
        streams: bool,
    ) -> None:
        super().__init__(prompt, len(prompt) - 1, controls.cache_salt)
        self._prompt_tokens, self._streams, self._top = len(prompt), streams, controls.logprobs
        longest = rules.context if controls.max_tokens is None else controls.max_tokens
        self._most_tokens = min(len(prompt) + longest, rules.context)
        self._end_tokens, self.constraint = rules.end_tokens, rules.constraint
        self.sampler = Sampler(controls, prompt, *filter(None, [rules.constraint]))

        symbols = Symbols(tokenizer, [*controls.stop, *rules.markup.markers()])
        has_text = any(x not in tokenizer.specials and tokenizer.piece(x) for x in reversed(prompt))
        self._detokenizer = Detokenizer(tokenizer, symbols, not (has_text or rules.constraint))
        self._stops = StopFilter([*{*controls.stop, *map(symbols.write, controls.stop)}])
        reasoning = rules.markup.reasoning
        self._parser = (ChannelParser if reasoning and reasoning.header else ReplyParser)(
            rules.markup,
            controls.functions,
            is_reasoning=rules.is_reasoning,
            is_exact=controls.is_constrained,
            write=symbols.write,
        )
        self._deltas: list[Delta] = []
        self._raw: Floats | None = None  # the logits before any edit

        #: The guesses of its next tokens that the present step checks.
        self.draft: list[int] = []
        self.drafted_tokens = self.accepted_tokens = 0
        self.is_paused = False
        is_complete = bool(self.constraint and self.constraint.is_complete)
        if is_complete or not self.room:
            self._complete(has_stopped=is_complete)

    @property
    def room(self) -> int:
        """How many more tokens it may have."""
        return self._most_tokens - len(self.tokens)

    @property
    def written(self) -> int:
        return len(self._deltas)

    @property
    def is_ahead(self) -> bool:
        """Of its reader, by too much to go on."""
        return self._events.qsize() >= (MOST_UNREAD // 2 if self.is_paused else MOST_UNREAD)

    def edit(self, logits: Floats) -> None:
        if self._top is not None:
            self._raw = logits.copy()
        self.sampler.edit(logits)

    def extend(self, row: Row) -> bool:
        """Chooses the next token. If that was drafted, the row after this one is right too."""
        self.tokens.append(token := self.sampler.choose(row))
        self.first_output += 1
        was_drafted = self.draft[:1] == [token]
        self.draft, self.accepted_tokens = self.draft[1:], self.accepted_tokens + was_drafted

        is_end = token in self._end_tokens
        text = "" if is_end else self._stops.add(self._detokenizer.add(token))
        is_end = is_end or bool(self.constraint and self.constraint.is_complete)
        is_last = is_end or self._stops.has_stopped or not self.room
        if is_last and not self._stops.has_stopped:
            text += self._stops.add(self._detokenizer.rest()) + self._stops.held
        self._record(token, text, is_last)
        if is_last:
            self._complete(is_end or self._stops.has_stopped)
        return was_drafted and not is_last

    def _record(self, token: int, text: str, is_last: bool) -> None:
        parts = self._parser.add(text, is_last)
        text, content, reasoning = map(without_symbols, (text, parts.content, parts.reasoning))
        calls = [self._identified(number, call) for number, call in enumerate(parts.calls)]
        self._deltas.append(
            delta := Delta(token, text, content, reasoning, calls, self._logprob(token))
        )
        if self._streams:
            self.emit(delta)

    def _identified(self, number: int, call: ToolCall) -> ToolCall:
        """The id is unique in a conversation, and is the same whenever the reply is."""
        facts = repr((len(self.tokens), number, call)).encode()
        return call._replace(id=hashlib.sha256(facts).hexdigest()[:9])

    def _logprob(self, token: int) -> TokenLogprob | None:
        if (logits := self._raw) is None:
            return None
        total, top = nd.logsumexp(logits[None], 1)[0], []
        if self._top:
            values, ids = nd.topk(logits, min(self._top, len(logits)))
            top = list(zip(ids.tolist(), (values - total).tolist(), strict=True))
        return TokenLogprob(token, float(logits[token] - total), top)

    def _complete(self, has_stopped: bool) -> None:
        deltas, self._raw = self._deltas, None
        calls = [call for delta in deltas for call in delta.tool_calls]
        logprobs = [delta.logprob for delta in deltas if delta.logprob]
        completion = Completion(
            text="".join(delta.text for delta in deltas),
            tokens=self.tokens[self._prompt_tokens :],
            finish_reason=("tool_calls" if calls else "stop") if has_stopped else "length",
            prompt_tokens=self._prompt_tokens,
            cached_tokens=self.cached_tokens or 0,
            content="".join(delta.content for delta in deltas),
            reasoning="".join(delta.reasoning for delta in deltas),
            tool_calls=calls,
            logprobs=None if self._top is None else logprobs,
            drafted_tokens=self.drafted_tokens,
            accepted_tokens=self.accepted_tokens,
        )
        self.finish(completion)

    def _take(self, timeout: float) -> Any:
        event = super()._take(timeout)
        if self.is_paused and not self.is_ahead:
            self._nudge(None)
        return event


def extend_replies(rows: Sequence[tuple[Reply, int]], logits: Floats) -> None:
    """Takes each reply on from its row of a step's logits, for as long as its draft holds.

    Each token is sampled just as it would be with no draft, so the draft cannot change the reply.
    """
    while rows:
        places = [place for _, place in rows]
        is_run = places[-1] - places[0] == len(places) - 1
        together = logits[places[0] : places[-1] + 1] if is_run else logits[places]
        for (reply, _), row in zip(rows, together, strict=True):
            _attempt(reply, reply.edit, row)
        weighed = weigh(together, [reply.sampler.temperature for reply, _ in rows])
        rows = [
            (reply, place + 1)
            for (reply, place), row in zip(rows, weighed, strict=True)
            if not reply.is_finished and _attempt(reply, reply.extend, row)
        ]


def _attempt(reply: Reply, method: Any, row: object) -> Any:
    """An error ends only its own reply."""
    try:
        return method(row)
    except Exception as error:
        reply.finish(error)
