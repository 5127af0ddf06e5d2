"""From text to token ids, and from ids back to bytes and text."""

from __future__ import annotations

import functools
import itertools
import json
import operator
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .._errors import ArgumentError, ArgumentTypeError, ModelError

#: Prose has about 5 characters a token, so a long text's first cut nearly always leaves enough.
_CHARACTERS_PER_TOKEN = 8
#: A cut inside a word is taken to change no token that is this far before it.
_MARGIN = 128
_END_OF_WORD = re.compile(r"(?<=\S) ")
#: WordPiece makes one unknown token of any word of over 100 letters. CJK ones are words themselves.
_ENDLESS_WORD = re.compile(r"([^\W_\u2e80-\U0003ffff]{200})[^\W_\u2e80-\U0003ffff]*")
_LONE_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
#: A text's tokens are counted up to here for the error that says it is too long.
_COUNTED = 1 << 13

_PROCESS = os.getpid()


class Tokens(NamedTuple):
    """A text, or a pair of texts, with its special tokens."""

    ids: list[int]
    types: list[int]


class Frame:
    """The special tokens around one text or two, such as [CLS] A [SEP] B [SEP].

    The library can add them itself, but it then also joins every overflowing piece of one text
    with every piece of the other, which takes quadratic memory.
    """

    def __init__(self, backend: Any, texts: int) -> None:
        sample = backend.encode(*["a"] * texts)
        tokens = zip(sample.sequence_ids, sample.ids, sample.type_ids, strict=True)
        #: Runs of (the text that goes here or None, the special tokens if None, their type).
        self._runs = [
            (text, [token[1] for token in run], type)
            for (text, type), run in itertools.groupby(tokens, lambda token: (token[0], token[2]))
        ]
        self.length: int = sample.sequence_ids.count(None)
        self.opening, self.closing = (
            special if text is None else [] for text, special, _ in (self._runs[0], self._runs[-1])
        )

    def fill(self, *texts: list[int]) -> Tokens:
        tokens = Tokens([], [])
        for text, special, type in self._runs:
            ids = special if text is None else texts[text]
            tokens.ids.extend(ids)
            tokens.types.extend([type] * len(ids))
        return tokens


class Tokenizer:
    """`backend` is a `tokenizers.Tokenizer`. With None the model takes only ids, with no text.

    `vocabulary` is the model's number of tokens, which is often more than the tokenizer's. `named`
    has the text of bos_token and its kin.
    """

    def __init__(self, name: str, backend: Any, vocabulary: int, named: Mapping[str, str]) -> None:
        self.name, self._backend, self.vocabulary, self.named = name, backend, vocabulary, named
        added = backend.get_added_tokens_decoder() if backend else {}
        self._added: dict[int, str] = {id: token.content for id, token in added.items()}
        self.specials: dict[int, str] = {id: x.content for id, x in added.items() if x.special}
        self._is_byte_level = backend and is_byte_level(backend)
        self._may_overflow = backend and backend.get_vocab_size() > vocabulary
        self._pieces: dict[int, bytes] = {}

    @property
    def backend(self) -> Any:
        if not self._backend:
            raise ModelError(f"{self.name} has no tokenizer.json, so it takes only token ids")
        return self._backend

    @functools.cached_property
    def frame(self) -> Frame:
        return Frame(self.backend, 1)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """With no frame. It releases the GIL."""
        # The library's threads do not survive a fork, and it needs none for a single text.
        groups = [texts] if os.getpid() == _PROCESS else [[text] for text in texts]
        encode = functools.partial(self.backend.encode_batch_fast, add_special_tokens=False)
        try:
            encoded = [encoding.ids for group in groups for encoding in encode(group)]
        except (TypeError, UnicodeError):
            raise ArgumentError("a text is not valid Unicode: it holds a lone surrogate") from None
        return [*map(self.checked, encoded)] if self._may_overflow else encoded

    def encode_starts(self, texts: Sequence[str], enough: int) -> list[list[int]]:
        """Each text's tokens, or if it has over `enough` at least that many of the first.

        The cost follows `enough`, and not the text's length.
        """
        cuts = [_cut(text, enough * _CHARACTERS_PER_TOKEN) for text in texts]
        encoded = self.encode([start for start, _ in cuts])
        for place, (text, (start, unsure)) in enumerate(zip(texts, cuts, strict=True)):
            is_whole = len(start) == len(text)
            while not is_whole and len(encoded[place]) < enough + unsure:
                if len(start) > _COUNTED and type(self.backend.model).__name__ == "WordPiece":
                    text = _ENDLESS_WORD.sub(r"\1", text)
                start, unsure = _cut(text, 4 * len(start))
                encoded[place], is_whole = self.encode([start])[0], len(start) == len(text)
        return encoded

    def describe_length(self, *texts: str, framing: int) -> str:
        """How many tokens some texts have together, without reading all of a huge one."""
        counts = [len(ids) for ids in self.encode_starts(texts, _COUNTED)]
        total = framing + sum(min(count, _COUNTED) for count in counts)
        return f"{'at least ' * (max(counts) >= _COUNTED)}{total} tokens"

    def encode_sequel(self, text: str) -> list[int]:
        """Tokens to follow others, without the space that SentencePiece starts a text with."""
        (ids,) = self.encode([text])
        if not self.join(ids).startswith(b" " + text.encode()):
            return ids
        newline, behind = self.encode(["\n", "\n" + text])
        return behind[len(newline) :] if behind[: len(newline)] == newline else ids

    def ids_of(self, *names: str) -> list[int]:
        """Of those names that are tokens."""
        ids = [self._backend.token_to_id(name) for name in names if name and self._backend]
        return [id for id in ids if id is not None]

    def checked(self, tokens: Iterable[int]) -> list[int]:
        """The tokens as a new list of plain ints, each of which the model knows."""
        try:
            ids = [operator.index(token) for token in as_list(tokens, "tokens are a list of ids")]
        except TypeError as error:
            raise ArgumentTypeError(f"token ids must be integers: {error}") from None
        for token in (min(ids), max(ids)) if ids else ():
            if not 0 <= token < self.vocabulary:
                raise ArgumentError(f"token {token} is outside a vocabulary of {self.vocabulary}")
        return ids

    def piece(self, token: int) -> bytes:
        """A token's bytes within a text. A special token's are its name."""
        if token not in self._pieces:
            self._pieces[token] = self._spell(token)
        return self._pieces[token]

    def first_piece(self, token: int) -> bytes:
        """A token's bytes at the start of a text, where SentencePiece drops a space."""
        piece = self.piece(token)
        is_dropped = piece[:1] == b" " and self.backend.decode([token], False).encode() == piece[1:]
        return piece[1:] if is_dropped else piece

    def join(self, tokens: Iterable[int]) -> bytes:
        return b"".join(map(self.piece, tokens))

    def decode(self, tokens: Sequence[int]) -> str:
        tokens = [*itertools.dropwhile(lambda token: not self.piece(token), tokens)]
        data = self.first_piece(tokens[0]) + self.join(tokens[1:]) if tokens else b""
        return data.decode(errors="replace")

    def _spell(self, token: int) -> bytes:
        backend = self._backend
        name: str | None = backend.id_to_token(token) if backend else None
        if name is None:
            return b""
        if token in self.specials or (self._is_byte_level and token in self._added):
            return self._added[token].encode()
        if self._is_byte_level:
            return b"".join(_BYTE_OF.get(character) or character.encode() for character in name)
        once, twice = backend.decode([token]), backend.decode([token, token])
        if (byte := _LONE_BYTE.fullmatch(name)) and once != name:
            return bytes.fromhex(byte[1])
        piece: bytes = twice[len(once) :].encode()
        return piece


def _byte_alphabet() -> dict[str, bytes]:
    """Byte-level BPE writes a printable byte as itself, and the others from U+0100 on."""
    printable = [byte for byte in range(33, 256) if chr(byte).isprintable()]
    others = [byte for byte in range(256) if byte not in printable]
    codes = {byte: byte for byte in printable} | dict(enumerate(others, 256))
    return {chr(code): bytes([byte]) for code, byte in codes.items()}


_BYTE_OF = _byte_alphabet()


def is_byte_level(backend: Any) -> bool:
    decoder = json.loads(backend.decoder.__getstate__()) if backend.decoder else {}
    return any(step.get("type") == "ByteLevel" for step in decoder.get("decoders", [decoder]))


def as_list(items: Any, expected: str) -> list[Any]:
    if isinstance(items, str | bytes | Mapping | set) or not isinstance(items, Iterable):
        raise ArgumentTypeError(f"{expected}, not {type(items).__name__}")
    return list(items)


def _cut(text: str, characters: int) -> tuple[str, int]:
    """A start of at least so many characters, and how many of its last tokens are in doubt.

    A cut at the end of a word changes none of the tokens before it.
    """
    furthest = 2 * characters + 1
    if end := _END_OF_WORD.search(text, characters, furthest):
        return text[: end.start()], 0
    return text[:furthest], _MARGIN
