"""Fits texts, and pairs of them, to an encoder's limit: by refusing, truncating or splitting."""

from __future__ import annotations

import heapq
import re
from collections.abc import Callable, Iterator, Sequence

from .._errors import ArgumentError, ModelError
from .._text.tokenizer import Frame, Tokenizer, Tokens

#: Texts are tokenized so many at a time, which bounds the memory that their tokens take.
_CHUNK = 256

#: Each matches up to the last place of its kind to cut at, the best kind first.
_BOUNDARIES = [
    re.compile(f"(?s:.*){boundary}")
    for boundary in (r"(?:[.!?][\"'\u201d\u2019)]*\s|[\n\u3002\uff01\uff1f])", r"\s")
]


class Fitter:
    """`max_tokens` counts the special tokens too."""

    def __init__(self, tokenizer: Tokenizer, max_tokens: int) -> None:
        self._tokenizer, self.max_tokens = tokenizer, max_tokens
        self._single, self._pair = tokenizer.frame, Frame(tokenizer.backend, 2)
        if max_tokens <= self._pair.length:
            raise ModelError(
                f"{tokenizer.name}: a limit of {max_tokens} tokens leaves no room for text"
            )

    def texts(self, prompt: str, texts: Sequence[str], truncate: bool) -> Iterator[Tokens]:
        room = self.max_tokens - self._single.length

        def fitted(places: Sequence[int]) -> Iterator[Tokens]:
            whole = [prompt + texts[place] for place in places]
            starts = self._tokenizer.encode_starts(whole, room + 1)
            for place, text, ids in zip(places, whole, starts, strict=True):
                if len(ids) > room and not truncate:
                    raise self._too_long(f"texts[{place}]", self._length(self._single, text))
                yield _filled(f"texts[{place}]", self._single, ids[:room])

        return in_chunks(fitted, texts, truncate)

    def pairs(
        self, prompt: str, query: str, documents: Sequence[str], truncate: bool
    ) -> Iterator[Tokens]:
        query, room = prompt + query, self.max_tokens - self._pair.length
        (first,) = self._tokenizer.encode_starts([query], room + 1)

        def fitted(places: Sequence[int]) -> Iterator[Tokens]:
            starts = self._tokenizer.encode_starts([documents[x] for x in places], room + 1)
            for place, second in zip(places, starts, strict=True):
                name = f"documents[{place}], with the query,"
                if len(first) + len(second) > room and not truncate:
                    raise self._too_long(name, self._length(self._pair, query, documents[place]))
                lengths = len(first), len(second)
                if min(lengths) > room:
                    lengths = self._compare(query, documents[place], room)
                kept = _share(room, *lengths)
                yield _filled(name, self._pair, first[:kept], second[: room - kept])

        yield from in_chunks(fitted, documents, truncate)

    def check_pairs(self) -> None:
        """Refuses a model that cannot take a query with a document."""

    def prompt_length(self, prompt: str) -> int:
        """The tokens that a prompt puts before a text, with the opening special ones."""
        if not prompt:
            return 0
        return len(next(self.texts("", [prompt], truncate=True)).ids) - len(self._single.closing)

    def split(self, prompt: str, text: str) -> list[str]:
        pieces: list[str] = []
        start, guess = 0, 4 * self.max_tokens
        while start < len(text) or not pieces:
            guess = length = self._longest_fit(prompt, text, start, guess)
            piece = text[start : start + length]
            if start + length < len(text):
                # A sentence's end is worth half of the room, and a word's any of it.
                for boundary, least in zip(_BOUNDARIES, (length // 2, 0), strict=True):
                    found = boundary.match(piece)
                    if found and found.end() > least and self._fits(prompt, found[0]):
                        piece = found[0]
                        break
            pieces.append(piece)
            start += len(piece)
        return pieces

    def _longest_fit(self, prompt: str, text: str, start: int, guess: int) -> int:
        """How many characters from `start` fit, to within a few words."""
        fits, too_many = 0, len(text) - start + 1
        while (
            too_many - fits > max(1, min(fits // 16, 32))
            or fits < too_many - 1 == len(text) - start
        ):
            length = min(max(guess, fits + 1), too_many - 1)
            if self._fits(prompt, text[start : start + length]):
                fits = length
            else:
                too_many = length
            guess = min(2 * length, (fits + too_many + 1) // 2)
        if not fits and text:
            raise ArgumentError(f"not even {text[start]!r} fits into {self.max_tokens} tokens")
        return fits

    def _fits(self, prompt: str, text: str) -> bool:
        room = self.max_tokens - self._single.length
        return len(self._tokenizer.encode_starts([prompt + text], room + 1)[0]) <= room

    def _compare(self, first: str, second: str, enough: int) -> tuple[int, int]:
        """Lengths in the true order, for which neither text is read far past the shorter."""
        while True:
            enough *= 4
            one, other = map(len, self._tokenizer.encode_starts([first, second], enough))
            if min(one, other) < enough:
                return one, other

    def _length(self, frame: Frame, *texts: str) -> str:
        return self._tokenizer.describe_length(*texts, framing=frame.length)

    def _too_long(self, name: str, length: str) -> ArgumentError:
        return ArgumentError(
            f"{name} has {length}, but the model reads at most {self.max_tokens}; "
            "split it, or pass truncate=True to drop its end"
        )


def _filled(name: str, frame: Frame, *texts: list[int]) -> Tokens:
    """A decoder's tokenizer may add no special tokens."""
    if not (tokens := frame.fill(*texts)).ids:
        raise ArgumentError(f"{name} has no tokens, and this model adds none of its own")
    return tokens


def in_chunks(
    fitted: Callable[[Sequence[int]], Iterator[Tokens]], texts: Sequence[str], truncate: bool
) -> Iterator[Tokens]:
    """The longest texts of a long job are tried first, so that a refusal does not take hours."""
    places = range(len(texts))
    if len(texts) > 4 * _CHUNK and not truncate:
        list(fitted(sorted(heapq.nlargest(_CHUNK // 4, places, lambda place: len(texts[place])))))
    for start in places[::_CHUNK]:
        yield from fitted(places[start : start + _CHUNK])


def _share(room: int, first: int, second: int) -> int:
    """How many of the first text's tokens a pair keeps. The longer text is cut first.

    In a room of 9, texts of (2, 20) tokens keep (2, 7), and texts of (20, 10) keep (5, 4).
    """
    if first > second:
        return min(first, room - min(second, room // 2))
    return min(first, room // 2)
