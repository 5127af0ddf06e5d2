"""Describes the vocabulary in a GGUF file as a tokenizer.json, for the `tokenizers` package."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import ModelError
from .._extras import require
from .._files import Json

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
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}


def _split_by(pattern: str) -> list[Json]:
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}
    return [split | {"invert": False}, _BYTE_LEVEL | {"use_regex": False}]


#: How text is cut into words before merging, for each value of tokenizer.ggml.pre.
_PRE_TOKENIZERS: dict[str, list[Json]] = {
    "gpt-2": [_BYTE_LEVEL],
    "smollm": [{"type": "Digits", "individual_digits": True}, _BYTE_LEVEL],
    "llama-bpe": _split_by(_LLAMA3_WORDS),
    "qwen2": _split_by(_LLAMA3_WORDS.replace("{1,3}", "")),
    "tekken": _split_by(_TEKKEN_WORDS),
}
#: These put BOS first by default, and take a word that is a token whole, with no merging.
_LIKE_LLAMA3 = ("llama-bpe", "tekken")
_PRE_ALIASES = {"llama3": "llama-bpe", "llama-v3": "llama-bpe", "deepseek-r1-qwen": "qwen2"}


class GgufVocabulary:
    """The `tokenizer.ggml.*` keys of a file."""

    def __init__(self, name: str, metadata: Mapping[str, Any]) -> None:
        self._name = name
        self._keys = {key.removeprefix("tokenizer.ggml."): x for key, x in metadata.items()}
        self._tokens: Sequence[str] = self._keys.get("tokens", [])
        self._types = self._for_each_token("token_type", _NORMAL)
        self._pre = _PRE_ALIASES.get(pre := str(self._keys.get("pre")), pre)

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
        kind = self._keys.get("model")
        ids = {self._tokens[id]: id for id in np.flatnonzero(self._types != _UNUSED).tolist()}
        if kind not in ("gpt2", "llama"):
            raise self._refusal("model", ["gpt2", "llama"])
        description = self._byte_level() if kind == "gpt2" else self._sentencepiece(ids)
        description["model"] |= {"type": "BPE", "vocab": ids}
        description["added_tokens"] = [self._added_token(token) for token in self._added()]
        description["post_processor"] = self._framing(kind == "llama" or self._pre in _LIKE_LLAMA3)
        tokenizers = require("tokenizers")
        try:
            return tokenizers.Tokenizer.from_str(json.dumps(description, ensure_ascii=False))
        except Exception as error:  # the library raises nothing narrower
            raise ModelError(f"{self._name}: its tokenizer is inconsistent: {error}") from None

    def _byte_level(self) -> Json:
        if self._pre not in _PRE_TOKENIZERS:
            raise self._refusal("pre", [*_PRE_TOKENIZERS, *_PRE_ALIASES])
        merges = self._keys.get("merges", [])
        return {
            "normalizer": {"type": "NFC"} if self._pre == "qwen2" else None,
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": _PRE_TOKENIZERS[self._pre]},
            "model": {"merges": list(merges), "ignore_merges": self._pre in _LIKE_LLAMA3},
            "decoder": _BYTE_LEVEL,
        }

    def _sentencepiece(self, ids: Mapping[str, int]) -> Json:
        """It writes a space as "▁", and a character that it has no token for as its bytes."""
        normalizers: list[Json] = [{"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
        decoders: list[Json] = [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
        ]
        if self._keys.get("add_space_prefix", True):
            normalizers.insert(0, {"type": "Prepend", "prepend": "▁"})
            decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
        model = {"merges": self._merges_by_score(ids), "byte_fallback": True, "fuse_unk": True}
        return {
            "normalizer": {"type": "Sequence", "normalizers": normalizers},
            "model": model | {"unk_token": self.named_tokens().get("unk_token")},
            "decoder": {"type": "Sequence", "decoders": decoders},
        }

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

    def _added_token(self, token: int) -> Json:
        flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
        is_special = bool(self._types[token] != _USER_DEFINED)
        return {"id": token, "content": self._tokens[token], "special": is_special, **flags}

    def _framing(self, adds_bos_by_default: bool) -> Json:
        """The post-processor that puts BOS before a text, and EOS after it."""
        adds = {"bos": adds_bos_by_default, "eos": False}
        ids = {x: self._id(x) for x in adds if self._keys.get(f"add_{x}_token", adds[x])}
        special = {
            role: {"id": role, "ids": [token], "tokens": [self._tokens[token]]}
            for role, token in ids.items()
            if token is not None
        }
        pieces = [
            {"Sequence" if part == "A" else "SpecialToken": {"id": part, "type_id": 0}}
            for part in ("bos", "A", "eos")
            if part == "A" or part in special
        ]
        template = {"single": pieces, "pair": pieces, "special_tokens": special}
        return {"type": "TemplateProcessing", **template}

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
