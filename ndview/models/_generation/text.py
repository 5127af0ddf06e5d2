"""Turns a reply's tokens into text as they come: whole characters, and no stop string."""

from __future__ import annotations

from collections.abc import Sequence

from .tokenizer import Tokenizer

_UNFINISHED = "\ufffd"  # what the first bytes of a character decode to


class Detokenizer:
    """Decodes one token at a time, at a cost that does not grow with the reply."""

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int]) -> None:
        self._tokenizer = tokenizer
        # SentencePiece drops the space at the start of a text. So new tokens are decoded behind
        # some earlier text, the anchor, which is then cut off.
        self._anchor = next(([token] for token in reversed(prompt) if self._is_whole(token)), [])
        self._anchor_length = len(tokenizer.decode(self._anchor))
        self._pending: list[int] = []  # since the last token that ended on a whole character
        self._shown = 0  # characters of the pending tokens that have been returned

    def add(self, token: int) -> str:
        """The characters that this token completes."""
        if not self._anchor and not self._tokenizer.is_text(token):
            return ""
        self._pending.append(token)
        text = self.rest()
        whole = text.rstrip(_UNFINISHED)
        self._shown += len(whole)
        if whole == text:
            if not self._anchor:
                self._anchor, self._anchor_length = self._pending, self._shown
            self._pending, self._shown = [], 0
        return whole

    def rest(self) -> str:
        """What has not been returned. After `add`, that is U+FFFD for an unfinished character."""
        text = self._tokenizer.decode(self._anchor + self._pending)
        return text[self._anchor_length + self._shown :]

    def _is_whole(self, token: int) -> bool:
        return self._tokenizer.is_text(token) and _UNFINISHED not in self._tokenizer.decode([token])


class StopFilter:
    """Passes text on up to the first stop string, and holds back what may be the start of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self.held = ""
        self.has_stopped = False

    def add(self, text: str) -> str:
        """The text that is now safe to show."""
        text = self.held + text
        if found := [text.find(stop) for stop in self._stops if stop in text]:
            self.held, self.has_stopped = "", True
            return text[: min(found)]
        safe = min((_partial_match(text, stop) for stop in self._stops), default=len(text))
        self.held = text[safe:]
        return text[:safe]


def _partial_match(text: str, stop: str) -> int:
    """Where the longest end of `text` that begins `stop` starts: 2 for "ab<e" and "<end>"."""
    start = text.find(stop[0])
    while start >= 0 and not stop.startswith(text[start:]):
        start = text.find(stop[0], start + 1)
    return start if start >= 0 else len(text)
