"""Builds a tokenizer of the `tokenizers` package from the vocabulary in a GGUF file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._errors import ModelError
from .._extras import require

# The values of tokenizer.ggml.token_type.
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED = 1, 2, 3, 4, 5

#: A converter records one end token, but a chat model's turn may end with another.
_END_NAMES = (
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<end_of_turn>",
    "<|endoftext|>",
    "<|end_of_text|>",
)

_LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_TEKKEN_WORDS = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class _ByteLevel(NamedTuple):
    """What sets one byte-level BPE apart from another, besides its tokens and merges."""

    words: str | None = None  # the pattern of the words that are merged; None is GPT-2's
    splits_digits: bool = False  # before that
    normalises: bool = False  # to NFC
    ignores_merges: bool = False  # for a word that is a token already
    adds_bos: bool = False  # unless the file says


#: By the value of tokenizer.ggml.pre.
_BYTE_LEVEL = {
    "gpt-2": _ByteLevel(),
    "smollm": _ByteLevel(splits_digits=True),
    "llama-bpe": _ByteLevel(_LLAMA3_WORDS, ignores_merges=True, adds_bos=True),
    "qwen2": _ByteLevel(_LLAMA3_WORDS.replace("{1,3}", ""), normalises=True),
    "tekken": _ByteLevel(_TEKKEN_WORDS, ignores_merges=True, adds_bos=True),
}
_PRE_ALIASES = {"llama3": "llama-bpe", "llama-v3": "llama-bpe", "deepseek-r1-qwen": "qwen2"}


class GgufVocabulary:
    """The `tokenizer.ggml.*` keys of a file."""

    def __init__(self, name: str, metadata: Mapping[str, Any]) -> None:
        self._name = name
        self._keys = {key.removeprefix("tokenizer.ggml."): x for key, x in metadata.items()}
        self._tokens: Sequence[str] = self._keys.get("tokens", [])
        self._types = self._for_each_token("token_type", _NORMAL)

    def named_tokens(self) -> dict[str, str]:
        """The text of bos_token and its kin, as a chat template refers to them."""
        roles = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
        ids = {f"{name}_token": self._id(role) for name, role in roles.items()}
        return {name: self._tokens[token] for name, token in ids.items() if token is not None}

    def end_tokens(self) -> set[int]:
        stated = {self._id(role) for role in ("eos", "eot", "eom")}
        named = {token for token in self._added() if self._tokens[token] in _END_NAMES}
        return {token for token in stated | named if token is not None}

    def tokenizer(self) -> Any:
        """A `tokenizers.Tokenizer`, or None if the file has no vocabulary."""
        if not self._tokens:
            return None
        builders = {"gpt2": self._byte_level, "llama": self._sentencepiece}
        if (kind := str(self._keys.get("model"))) not in builders:
            raise self._refusal("model", list(builders))
        library = require("tokenizers")
        ids = {self._tokens[id]: id for id in np.flatnonzero(self._types != _UNUSED).tolist()}
        tokenizer = builders[kind](library, ids)
        is_special = {self._tokens[x]: self._types[x] != _USER_DEFINED for x in self._added()}
        tokenizer.add_tokens(
            [
                library.AddedToken(text, special=bool(special), normalized=False)
                for text, special in is_special.items()
            ]
        )
        return tokenizer

    def _byte_level(self, library: Any, ids: dict[str, int]) -> Any:
        pre = str(self._keys.get("pre"))
        if (rules := _BYTE_LEVEL.get(_PRE_ALIASES.get(pre, pre))) is None:
            raise self._refusal("pre", [*_BYTE_LEVEL, *_PRE_ALIASES])
        merges = [merge.partition(" ")[::2] for merge in self._keys.get("merges", [])]
        if unknown := [pair for pair in merges if pair[0] + pair[1] not in ids]:
            raise ModelError(f"{self._name}: its tokenizer merges {unknown[0]} into no token")
        tokenizer = self._bpe(library, ids, merges, ignore_merges=rules.ignores_merges)
        cutting = library.pre_tokenizers
        steps = [cutting.Digits(individual_digits=True)] if rules.splits_digits else []
        steps += [cutting.Split(library.Regex(rules.words), "isolated")] if rules.words else []
        steps += [cutting.ByteLevel(add_prefix_space=False, use_regex=not rules.words)]
        tokenizer.pre_tokenizer = cutting.Sequence(steps)
        if rules.normalises:
            tokenizer.normalizer = library.normalizers.NFC()
        tokenizer.post_processor = self._framing(library, rules.adds_bos)
        tokenizer.decoder = library.decoders.ByteLevel()
        return tokenizer

    def _sentencepiece(self, library: Any, ids: dict[str, int]) -> Any:
        """It writes a space as "▁", and a character that it has no token for as its bytes."""
        merges, unknown = self._merges_by_score(ids), self.named_tokens().get("unk_token")
        tokenizer = self._bpe(library, ids, merges, unk_token=unknown, byte_fallback=True)
        normalizers, decoders = library.normalizers, library.decoders
        encoding = [normalizers.Replace(" ", "▁")]
        decoding = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        if self._keys.get("add_space_prefix", True):
            encoding.insert(0, normalizers.Prepend("▁"))
            decoding.append(decoders.Strip(" ", left=1))
        tokenizer.normalizer = normalizers.Sequence(encoding)
        tokenizer.post_processor = self._framing(library, adds_bos=True)
        tokenizer.decoder = decoders.Sequence(decoding)
        return tokenizer

    def _bpe(self, library: Any, ids: dict[str, int], merges: list[Any], **options: Any) -> Any:
        try:
            return library.Tokenizer(library.models.BPE(ids, merges, fuse_unk=True, **options))
        except Exception as error:  # the library raises nothing narrower
            raise ModelError(f"{self._name}: its tokenizer is inconsistent: {error}") from None

    def _merges_by_score(self, ids: Mapping[str, int]) -> list[tuple[str, str]]:
        """SentencePiece lists no merges. It joins whichever two tokens make the best-scored one."""
        best_first = np.argsort(-self._for_each_token("scores", 0.0), kind="stable")
        words = [self._tokens[token] for token in best_first[self._types[best_first] == _NORMAL]]
        return [
            (word[:cut], word[cut:])
            for word in words
            for cut in range(1, len(word))
            if word[:cut] in ids and word[cut:] in ids
        ]

    def _added(self) -> list[int]:
        """The tokens that are found in the raw text, before it is cut into words."""
        found = np.flatnonzero(np.isin(self._types, (_UNKNOWN, _CONTROL, _USER_DEFINED)))
        return [int(token) for token in found]

    def _framing(self, library: Any, adds_bos: bool) -> Any:
        """The post-processor that puts BOS before a text, and EOS after it, if the file asks."""
        defaults = {"bos": adds_bos, "eos": False}
        asked = [role for role in defaults if self._keys.get(f"add_{role}_token", defaults[role])]
        special = {role: token for role in asked if (token := self._id(role)) is not None}
        pieces = ["bos"] * ("bos" in special) + ["$A"] + ["eos"] * ("eos" in special)
        return library.processors.TemplateProcessing(pieces, special_tokens=[*special.items()])

    def _id(self, role: str) -> int | None:
        token = self._keys.get(f"{role}_token_id")
        return int(token) if token is not None and 0 <= token < len(self._tokens) else None

    def _for_each_token(self, key: str, default: float) -> np.ndarray[Any, Any]:
        values = np.asarray(self._keys.get(key, np.full(len(self._tokens), default)))
        if values.shape != (len(self._tokens),):
            raise ModelError(f"{self._name}: tokenizer.ggml.{key} needs one entry for each token")
        return values

    def _refusal(self, key: str, choices: list[str]) -> ModelError:
        return ModelError(
            f"{self._name}: tokenizer.ggml.{key} is {self._keys.get(key)!r:.100}, which is not one "
            f"of {', '.join(choices)}"
        )
