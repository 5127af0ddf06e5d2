"""Turns a reply's tokens into text as they come: whole characters, and no stop string."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Sequence

from .._text.tokenizer import Tokenizer

# Lone surrogates, which decoding never gives.
_FIRST_SYMBOL, _MOST_SYMBOLS = 0xD800, 0x800
_SYMBOL = re.compile("[\ud800-\udfff]")


class Symbols:
    """A special token has no text, but a stop string or a marker may name it.

    Each that one of `phrases` names is therefore written as a character that no text can hold.
    """

    def __init__(self, tokenizer: Tokenizer, phrases: Iterable[str]) -> None:
        joined = "\0".join(phrases)
        specials = tokenizer.specials.items() if joined else ()
        named = sorted(((-len(name), id, name) for id, name in specials if name in joined))
        self._names = {id: name for _, id, name in named[:_MOST_SYMBOLS]}
        self.of_token = {id: chr(code) for code, id in enumerate(self._names, _FIRST_SYMBOL)}

    def write(self, phrase: str) -> str:
        for id, name in self._names.items():
            phrase = phrase.replace(name, self.of_token[id])
        return phrase


def without_symbols(text: str) -> str:
    return text if text.isascii() else _SYMBOL.sub("", text)


class Detokenizer:
    """Decodes one token at a time. Bytes that make no character become U+FFFD."""

    def __init__(self, tokenizer: Tokenizer, symbols: Symbols, starts_text: bool) -> None:
        self._tokenizer, self._symbols, self._starts_text = tokenizer, symbols, starts_text
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, token: int) -> str:
        """The characters that this token completes."""
        tokenizer = self._tokenizer
        if token in tokenizer.specials:
            return self._symbols.of_token.get(token, "")
        piece = tokenizer.piece(token)
        if self._starts_text and piece:
            piece, self._starts_text = tokenizer.first_piece(token), False
        return self._decoder.decode(piece)

    def rest(self) -> str:
        return self._decoder.decode(b"", final=True)


class StopFilter:
    """Passes text on up to the first stop string, and holds back what may be the start of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self.held = ""
        self.has_stopped = False

    def add(self, text: str) -> str:
        """The text that is now safe to show."""
        safe, found, rest = partition(self.held + text, self._stops)
        self.held, self.has_stopped = "" if found else rest, bool(found)
        return safe


def partition(text: str, markers: Sequence[str]) -> tuple[str, str, str]:
    """As `str.partition` at the first of any marker. With none, the rest may be the start of one.

    For a marker of "<end>", "ab<e" gives ("ab", "", "<e").
    """
    if found := [marker for marker in markers if marker in text]:
        return text.partition(min(found, key=text.find))
    safe = min((_partial_match(text, marker) for marker in markers), default=len(text))
    return text[:safe], "", text[safe:]


def _partial_match(text: str, marker: str) -> int:
    start = text.find(marker[0], max(len(text) - len(marker), 0))
    while start >= 0 and not marker.startswith(text[start:]):
        start = text.find(marker[0], start + 1)
    return start if start >= 0 else len(text)
