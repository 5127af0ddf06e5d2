"""From any kind of prompt to token ids, and from ids back to text."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from .._errors import ArgumentError, ArgumentTypeError, ModelError
from . import template

Prompt: TypeAlias = str | Sequence[Mapping[str, Any]] | Iterable[int]

_MOST_CHARACTERS = 1 << 23  # several times the longest context; more would take minutes to refuse


@dataclass(frozen=True)
class Tokenizer:
    model_name: str
    #: A `tokenizers.Tokenizer`. With None the model takes only ids, and no id has any text.
    backend: Any
    #: The model's number of logits, which is often more than the tokenizer's number of tokens.
    vocabulary: int
    #: Chat templates by name. Most models have only "default".
    templates: Mapping[str, str]
    #: The text of bos_token and its kin, for the templates.
    named_tokens: Mapping[str, str]
    end_tokens: frozenset[int]

    def encode(self, prompt: Prompt, template_args: Mapping[str, Any] | None = None) -> list[int]:
        if isinstance(prompt, str):
            return self._encode_text(prompt, add_special_tokens=True)
        items = _as_list(prompt, "a prompt is a str, a list of messages or a list of token ids")
        if not (items and isinstance(items[0], Mapping)):
            return self.checked(items)
        # The template writes BOS itself, if the model wants one.
        return self._encode_text(self._render(items, template_args or {}), add_special_tokens=False)

    def decode(self, tokens: Sequence[int], skip_special_tokens: bool = True) -> str:
        return str(self.backend.decode(tokens, skip_special_tokens)) if self.backend else ""

    def is_text(self, token: int) -> bool:
        """Whether a token is part of the text, being neither special nor past the vocabulary."""
        # One token alone may decode to nothing, as SentencePiece drops a text's first space.
        return bool(self.decode([token, token]))

    def checked(self, tokens: Iterable[int]) -> list[int]:
        """The tokens as a new list of plain ints, each of which the model knows."""
        try:
            ids = [operator.index(token) for token in _as_list(tokens, "tokens are a list of ids")]
        except TypeError as error:
            raise ArgumentTypeError(f"token ids must be integers: {error}") from None
        for token in (min(ids), max(ids)) if ids else ():
            if not 0 <= token < self.vocabulary:
                raise ArgumentError(f"token {token} is outside a vocabulary of {self.vocabulary}")
        return ids

    def _encode_text(self, text: str, add_special_tokens: bool) -> list[int]:
        if not self.backend:
            raise ModelError(f"{self.model_name} has no tokenizer.json, so it takes only token ids")
        if len(text) > _MOST_CHARACTERS:
            raise ArgumentError(
                f"the prompt has {len(text):,} characters, and the limit is {_MOST_CHARACTERS:,}"
            )
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ArgumentError(f"the prompt is not valid Unicode: {error}") from None
        return self.checked(self.backend.encode(text, add_special_tokens=add_special_tokens).ids)

    def _render(self, messages: list[Any], template_args: Mapping[str, Any]) -> str:
        for message in messages:
            # A message that calls tools may have no content.
            keys = set(message) if isinstance(message, Mapping) else set()
            if "role" not in keys or not keys & {"content", "tool_calls"}:
                raise ArgumentError(f"a message needs a role and content, unlike {message!r:.100}")
        uses_tools = template_args.get("tools") is not None and "tool_use" in self.templates
        source = self.templates.get("tool_use" if uses_tools else "default")
        if source is None:
            raise ArgumentError(
                f"{self.model_name} has no chat template; give it a str to continue"
            )
        return template.render(source, messages, {**self.named_tokens, **template_args})


def _as_list(items: Any, expected: str) -> list[Any]:
    if isinstance(items, str | bytes | Mapping | set) or not isinstance(items, Iterable):
        raise ArgumentTypeError(f"{expected}, not {type(items).__name__}")
    return list(items)
