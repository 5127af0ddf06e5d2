"""Turns a prompt and its options into a reply that is ready to run, in the caller's thread."""

from __future__ import annotations

from .._errors import ArgumentError
from .._text.prompts import Prompt, Prompts
from .._text.tokenizer import Tokenizer
from .constraints import Grammars
from .markup import Markup, Reasoning, markup_of
from .options import Controls
from .replies import Reply, Rules

#: A template's opening of the reply, such as an empty reasoning, lies within so many last tokens.
_OPENING_TOKENS = 16


class Composer:
    def __init__(
        self, tokenizer: Tokenizer, prompts: Prompts, end_tokens: set[int], context: int
    ) -> None:
        self._tokenizer, self._prompts, self._context = tokenizer, prompts, context
        self._end_tokens = {token for token in end_tokens if 0 <= token < tokenizer.vocabulary}
        self._markup = markup_of("".join(prompts.templates.values()))
        self._grammars = Grammars(tokenizer)

    def tokens(self, prompt: Prompt, controls: Controls) -> list[int]:
        if not (tokens := self._prompts.encode(prompt, controls.template_variables)):
            raise ArgumentError("the prompt is empty, so there is nothing to continue")
        return tokens

    def reply(self, prompt: Prompt, controls: Controls, streams: bool = False) -> Reply:
        tokens = self.tokens(prompt, controls)
        self._tokenizer.checked([*controls.stop_tokens, *(controls.logit_bias or ())])
        ends = controls.stop_tokens | (set() if controls.ignore_eos else self._end_tokens)
        reasoning, calls = self._markup
        if controls.has_calls and not calls:
            raise ArgumentError(
                f"the way that {self._tokenizer.name} calls tools is not implemented; with "
                'tool_choice="none" it is shown them, and any call stays in the text'
            )
        is_reasoning = False
        if reasoning:
            reasoning, is_reasoning = self._reasoning_after(tokens, reasoning, controls)
        is_constrained = controls.is_constrained or controls.has_strict_calls
        if calls and is_constrained:
            calls = calls._replace(other_start="")  # after which no schema would hold
        markup = Markup(reasoning, calls if controls.has_calls else None)
        constraint = None
        if is_constrained:
            constraint = self._grammars.constraint(controls, markup, is_reasoning, ends)
        rules = Rules(self._context, ends, markup, is_reasoning, constraint)
        return Reply(tokens, controls, self._tokenizer, rules, streams)

    def _reasoning_after(
        self, tokens: list[int], reasoning: Reasoning, controls: Controls
    ) -> tuple[Reasoning | None, bool]:
        """The reasoning, unless the prompt has closed it, and whether the prompt has opened it."""
        ending = self._tokenizer.decode(tokens[-_OPENING_TOKENS:]).rstrip()
        if ending.endswith(reasoning.start):
            return reasoning, True
        if not controls.template_variables.get("continue_final_message"):
            return None if ending.endswith(reasoning.end) else reasoning, False
        turn = max((x for x, token in enumerate(tokens) if token in self._end_tokens), default=0)
        text = self._tokenizer.decode(tokens[turn:])
        is_open = text.rfind(reasoning.start) > text.rfind(reasoning.end)
        return reasoning if is_open else None, is_open
