"""Gives texts to a decoder as messages in its chat template, as sentence-transformers does."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

from .._errors import ArgumentError, ModelError
from .._settings import Json
from .._text.prompts import Limit, Prompts
from .._text.tokenizer import Tokenizer, Tokens
from .texts import Fitter, in_chunks

_SINGLE, _PAIR = ("user",), ("query", "document")
#: A template that has any of these is taken to want each content as a list of parts.
_SIGNS_OF_PARTS = "content[0]", ".type", "'type'", '"type"', "message.content["


class ChatFitter(Fitter):
    """A prompt is the system message. Cutting a text keeps what the template writes after it."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        max_tokens: int,
        templates: Mapping[str, str],
        variables: Json,
        format: str | None,
    ) -> None:
        super().__init__(tokenizer, max_tokens)
        self._chat = Prompts(tokenizer, templates, Limit(max_tokens, "the model reads at most"))
        self._variables = {"add_generation_prompt": False} | variables
        seems_so = any(sign in templates["default"] for sign in _SIGNS_OF_PARTS)
        self._has_parts = format == "structured" if format else seems_so
        self._closing = functools.lru_cache(16)(self._find_closing)

    def texts(self, prompt: str, texts: Sequence[str], truncate: bool) -> Iterator[Tokens]:
        def fitted(places: Sequence[int]) -> Iterator[Tokens]:
            for place in places:
                yield self._fit(f"texts[{place}]", prompt, _SINGLE, [texts[place]], truncate)

        return in_chunks(fitted, texts, truncate)

    def pairs(
        self, prompt: str, query: str, documents: Sequence[str], truncate: bool
    ) -> Iterator[Tokens]:
        def fitted(places: Sequence[int]) -> Iterator[Tokens]:
            for place in places:
                name = f"documents[{place}], with the query,"
                yield self._fit(name, prompt, _PAIR, [query, documents[place]], truncate)

        return in_chunks(fitted, documents, truncate)

    def prompt_length(self, prompt: str) -> int:
        return 0

    def check_pairs(self) -> None:
        """Most chat templates drop or refuse the roles of a pair."""
        try:
            drawn = {tuple(self._encode("", _PAIR, texts)) for texts in ("ab", "cb", "ac")}
        except ArgumentError:
            drawn = set()
        if len(drawn) < 3:
            raise ModelError(
                f"{self._tokenizer.name} is no reranker: its chat template does not write messages "
                "of the roles 'query' and 'document'"
            )

    def _fits(self, prompt: str, text: str) -> bool:
        return len(self._encode(prompt, _SINGLE, [text])) <= self.max_tokens

    def _fit(
        self, name: str, prompt: str, roles: Sequence[str], texts: Sequence[str], truncate: bool
    ) -> Tokens:
        ids = self._encode(prompt, roles, texts)
        if len(ids) > self.max_tokens:
            if not truncate:
                raise self._too_long(name, f"{len(ids)} tokens")
            closing = self._closing(prompt, roles)[-self.max_tokens :]
            ids = ids[: self.max_tokens - len(closing)] + closing
        return Tokens(ids, [0] * len(ids))

    def _find_closing(self, prompt: str, roles: Sequence[str]) -> list[int]:
        """The tokens that end a conversation whatever its texts are."""
        ends = [self._encode(prompt, roles, [x] * len(roles))[::-1] for x in ("0", "1 2 3 4")]
        common = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(*ends, strict=False))
        return [token for token, _ in common][::-1]

    def _encode(self, prompt: str, roles: Sequence[str], texts: Sequence[str]) -> list[int]:
        said = [("system", prompt)] * bool(prompt) + [*zip(roles, texts, strict=True)]
        messages = [
            {"role": role, "content": [{"type": "text", "text": text}] if self._has_parts else text}
            for role, text in said
        ]
        return self._chat.encode_messages(messages, self._variables, is_limited=False)
