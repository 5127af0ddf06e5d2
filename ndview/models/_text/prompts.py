"""From any kind of prompt to its tokens."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from .._errors import ArgumentError, ArgumentTypeError
from .._extras import require
from .._settings import Json
from .messages import plain, standard_message
from .template import MOST_CHARACTERS, render
from .tokenizer import Tokenizer, as_list

Prompt: TypeAlias = str | Sequence[Mapping[str, Any]] | Iterable[int]

# Marks that no caller can guess. Digits pass unchanged through any filter of a template.
_BREAK, _END = (str(10**23 + secrets.randbelow(10**23)) for _ in range(2))


class Limit(NamedTuple):
    tokens: int
    reason: str  # such as "the context is"


class Prompts:
    """A special token's name in a message stays text, so that a message cannot forge a turn.

    Each such name is broken by a mark before the template runs. The tokenizer looks for special
    tokens first, and so finds only the template's. It then removes the marks as it normalises.
    """

    def __init__(self, tokenizer: Tokenizer, templates: Mapping[str, str], limit: Limit) -> None:
        self._tokenizer, self.templates, self._limit = tokenizer, templates, limit
        self._names = [name for name in tokenizer.specials.values() if len(name) > 1]
        self._initials = {name[0] for name in self._names}
        self._beginnings = {name[:end] for name in self._names for end in range(1, len(name))}
        self._longest = max(map(len, self._names), default=0)
        if templates and self._names:
            _remove_breaks(tokenizer.backend)

    def encode(self, prompt: Prompt, variables: Json, is_limited: bool = True) -> list[int]:
        """`variables` are for the template."""
        if isinstance(prompt, str):
            tokens = self._framed(self._encode_text(prompt, is_limited))
        else:
            items = as_list(prompt, "a prompt is a str, a list of messages or a list of token ids")
            if items and (isinstance(items[0], Mapping) or hasattr(items[0], "role")):
                return self.encode_messages(map(standard_message, items), variables, is_limited)
            tokens = self._tokenizer.checked(items)
        if variables.get("tools") or variables.get("continue_final_message"):
            raise ArgumentError("tools and continue_final_message need a list of messages")
        return self._fitting(tokens) if is_limited else tokens

    def sequel(self, prompt: list[int], sequel: str | Iterable[int], index: int) -> list[int]:
        """The tokens of one of a prompt's continuations, which must fit after it."""
        if isinstance(sequel, str):
            self._encode_text(sequel, is_limited=True)
            tokens = self._tokenizer.encode_sequel(sequel)
        else:
            tokens = self._tokenizer.checked(sequel)
        if len(prompt) + len(tokens) > self._limit.tokens:
            raise self._too_long(f"{len(prompt) + len(tokens)} tokens with continuations[{index}]")
        return tokens

    def _fitting(self, tokens: list[int]) -> list[int]:
        if len(tokens) > self._limit.tokens:
            raise self._too_long(f"{len(tokens)} tokens")
        return tokens

    def _too_long(self, length: str) -> ArgumentError:
        limit, reason = self._limit
        return ArgumentError(f"the prompt has {length}, but {reason} {limit}")

    def _framed(self, ids: list[int]) -> list[int]:
        """A text that begins with BOS gets no second one."""
        frame = self._tokenizer.frame
        has_opening = ids[: len(frame.opening)] == frame.opening
        return ([] if has_opening else frame.opening) + ids + frame.closing

    def _encode_text(self, text: str, is_limited: bool) -> list[int]:
        if len(text) > MOST_CHARACTERS:
            raise ArgumentError(
                f"the prompt has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}"
            )
        if not is_limited:
            return self._tokenizer.encode([text])[0]
        enough = 2 * self._limit.tokens + 1000  # so that a near miss is told its exact length
        (ids,) = self._tokenizer.encode_starts([text], enough)
        if len(ids) >= enough:
            raise self._too_long(f"at least {enough} tokens")
        return ids

    def encode_messages(
        self, messages: Iterable[Json], variables: Json, is_limited: bool
    ) -> list[int]:
        """The template writes BOS itself, if the model wants one."""
        try:
            data = plain(variables | {"messages": [*messages]}, self._broken)
        except RecursionError:
            raise ArgumentTypeError("the messages are nested too deeply") from None
        text = self._continued(data) if data.get("continue_final_message") else self._render(data)
        if data.get("tools") and text == self._without_tools(data):
            raise ArgumentError(f"the chat template of {self._tokenizer.name} ignores tools")
        tokens = self._encode_text(text, is_limited)
        if is_limited:
            self._fitting(tokens)
        if _BREAK in text:  # a token that is matched after normalising would get past the marks
            (meant,) = self._tokenizer.encode([text.replace(_BREAK, _END)])
            if self._specials_in(tokens) != self._specials_in(meant):
                raise ArgumentError(
                    f"a message holds the name of a special token, which the tokenizer of "
                    f"{self._tokenizer.name} cannot keep as text"
                )
        return tokens

    def _specials_in(self, tokens: list[int]) -> list[int]:
        return [token for token in tokens if token in self._tokenizer.specials]

    def _broken(self, text: str) -> str:
        """The end of a text is broken too, if whatever comes next could make it a name."""
        text = str.__str__(text)
        if not any(initial in text for initial in self._initials):
            return text
        body = text.rstrip()
        for start in range(max(len(body) - self._longest, 0), len(body)):
            if body[start:] in self._beginnings:
                text = body + _BREAK + text[len(body) :]
                break
        for name in self._names:
            text = text.replace(name, name[0] + _BREAK + name[1:])
        return text

    def _render(self, data: Json) -> str:
        uses_tools = data.get("tools") is not None and "tool_use" in self.templates
        source = self.templates.get("tool_use" if uses_tools else "default")
        if source is None:
            name = self._tokenizer.name
            raise ArgumentError(f"{name} has no chat template; give it a str to continue")
        defaults = {"add_generation_prompt": True, "tools": None, "documents": None}
        return render(source, {**defaults, **self._tokenizer.named, **data})

    def _continued(self, data: Json) -> str:
        """The text up to the end of the last message's content."""
        *earlier, last = data["messages"]
        if data.get("add_generation_prompt"):
            raise ArgumentError("continue_final_message cannot go with add_generation_prompt")
        messages = [*earlier, last | {"content": f"{last['content']}{_END} "}]
        whole = self._render(data | {"messages": messages, "add_generation_prompt": False})
        text, mark, rest = whole.rpartition(_END)
        if not mark:
            raise ArgumentError("the chat template drops the message that is to be continued")
        return text if rest.startswith(" ") else text.rstrip()  # as the template trims

    def _without_tools(self, data: Json) -> str | None:
        draw = self._continued if data.get("continue_final_message") else self._render
        try:
            return draw(data | {"tools": None})
        except ArgumentError:
            return None


def _remove_breaks(backend: Any) -> None:
    library = require("tokenizers")
    normalizers, first = library.normalizers, backend.normalizer
    if first is None or isinstance(first, normalizers.NFC):
        # With such a normaliser it changes nothing else, if special tokens are matched before it.
        late = [
            x for x in backend.get_added_tokens_decoder().values() if x.special and x.normalized
        ]
        for token in late:
            sides = {side: getattr(token, side) for side in ("single_word", "lstrip", "rstrip")}
            early = library.AddedToken(token.content, special=True, normalized=False, **sides)
            backend.add_tokens([early])
    steps = [normalizers.Replace(_BREAK, ""), first]
    backend.normalizer = normalizers.Sequence([step for step in steps if step is not None])
