"""Tokenizes and truncates texts, and pairs of them, as sentence-transformers does."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from .._errors import ArgumentError, ModelError
from .._extras import require
from .._settings import Settings
from .batches import Tokens

#: Texts are tokenized so many at a time, which bounds the memory that their tokens take.
_CHUNK = 256
#: Prose has about 5 characters a token, so a long text's first cut nearly always leaves enough.
_CHARACTERS_PER_TOKEN = 8
_END_OF_WORD = re.compile(r"(?<=\S) ")
#: With these classes transformers takes tokenizer.json as it is.
_GENERIC_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")


def apply_settings(tokenizer: Any, settings: Settings, lower_case: bool) -> None:
    """Where tokenizer_config.json and tokenizer.json differ, transformers follows the first."""
    library = require("tokenizers")
    settings.require({"truncation_side": "right"})
    tokenizer.encode_special_tokens = settings.get("split_special_tokens", bool, False)
    if settings.raw("tokenizer_class") not in _GENERIC_CLASSES:
        if isinstance(tokenizer.normalizer, library.normalizers.BertNormalizer):
            tokenizer.normalizer = library.normalizers.BertNormalizer(
                handle_chinese_chars=settings.get("tokenize_chinese_chars", bool, True),
                strip_accents=settings.raw("strip_accents"),
                lowercase=settings.get("do_lower_case", bool, True),
            )
        if isinstance(tokenizer.pre_tokenizer, library.pre_tokenizers.ByteLevel):
            tokenizer.pre_tokenizer.add_prefix_space = settings.get("add_prefix_space", bool, False)
    if lower_case:
        steps = [library.normalizers.Lowercase(), tokenizer.normalizer]
        tokenizer.normalizer = library.normalizers.Sequence([s for s in steps if s is not None])


class _Template:
    """The special tokens around one text or two, such as [CLS] A [SEP] B [SEP].

    The library can add them itself, but it then also joins every overflowing piece of one text
    with every piece of the other, which takes quadratic memory.
    """

    def __init__(self, tokenizer: Any, texts: int) -> None:
        sample = tokenizer.encode(*["a"] * texts)
        tokens = zip(sample.sequence_ids, sample.ids, sample.type_ids, strict=True)
        #: Runs of (the text that goes here or None, the special tokens if None, their type).
        self._runs = [
            (text, [token[1] for token in run], type)
            for (text, type), run in itertools.groupby(tokens, lambda token: (token[0], token[2]))
        ]
        self.length: int = sample.sequence_ids.count(None)
        self.closing: int = len(self._runs[-1][1]) if self._runs[-1][0] is None else 0

    def fill(self, *texts: list[int]) -> Tokens:
        tokens = Tokens([], [])
        for text, special, type in self._runs:
            ids = special if text is None else texts[text]
            tokens.ids.extend(ids)
            tokens.types.extend([type] * len(ids))
        return tokens


class Tokenizer:
    """`max_tokens` counts the special tokens too."""

    def __init__(self, name: str, tokenizer: Any, max_tokens: int) -> None:
        self._tokenizer, self.max_tokens = tokenizer, max_tokens
        self._single, self._pair = _Template(tokenizer, 1), _Template(tokenizer, 2)
        if not self._single.length:
            raise ModelError(f"{name}: tokenizer.json adds no special tokens, such as [CLS]")
        if max_tokens <= self._pair.length:
            raise ModelError(f"{name}: a limit of {max_tokens} tokens leaves no room for text")

    def texts(self, texts: Iterable[str]) -> Iterator[Tokens]:
        room = self.max_tokens - self._single.length
        return (self._single.fill(ids[:room]) for ids in self._ids(texts, room))

    def pairs(self, query: str, documents: Iterable[str]) -> Iterator[Tokens]:
        room = self.max_tokens - self._pair.length
        (first,) = self._whole([query])
        # Enough of a document is read to tell whether it is the longer of the two.
        for second in self._ids(documents, max(room, len(first))):
            kept = _share(room, len(first), len(second))
            yield self._pair.fill(first[:kept], second[: room - kept])

    def prompt_length(self, prompt: str) -> int:
        """The tokens that a prompt puts before a text, with the opening special ones."""
        return len(next(self.texts([prompt])).ids) - self._single.closing if prompt else 0

    def _ids(self, texts: Iterable[str], enough: int) -> Iterator[list[int]]:
        """Each text's first tokens: at least `enough` of them, or else all.

        A long text is cut at the end of a word, which changes none of the tokens before the cut.
        """
        remaining = iter(texts)
        while chunk := list(itertools.islice(remaining, _CHUNK)):
            starts = [_start(text, enough * _CHARACTERS_PER_TOKEN) for text in chunk]
            for text, start, ids in zip(chunk, starts, self._whole(starts), strict=True):
                while len(ids) < enough and len(start) < len(text):
                    start = _start(text, 4 * len(start))
                    (ids,) = self._whole([start])
                yield ids

    def _whole(self, texts: list[str]) -> list[list[int]]:
        try:
            encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        except (TypeError, UnicodeError):
            raise ArgumentError("a text is not valid Unicode: it holds a lone surrogate") from None
        return [encoding.ids for encoding in encodings]


def _start(text: str, characters: int) -> str:
    """The text up to the first end of a word after so many characters."""
    end = _END_OF_WORD.search(text, characters)
    return text[: end.start()] if end else text


def _share(room: int, first: int, second: int) -> int:
    """How many of the first text's tokens a pair keeps. The longer text is cut first.

    In a room of 9, texts of (2, 20) tokens keep (2, 7), and texts of (20, 10) keep (5, 4).
    """
    if first > second:
        return min(first, room - min(second, room // 2))
    return min(first, room // 2)
