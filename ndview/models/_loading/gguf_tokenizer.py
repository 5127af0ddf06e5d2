"""Builds a tokenizer of the `tokenizers` package from the vocabulary in a GGUF file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import ModelError
from .._extras import require
from .pipelines import BYTE_LEVEL, use_byte_level, use_sentencepiece_decoder

# The values of tokenizer.ggml.token_type.
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED = 1, 2, 3, 4, 5

#: A converter records one end token, but a reply may end with others. llama.cpp stops at any token
#: that has one of these roles or names, whatever its type.
_END_ROLES = ("eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep")
_END_NAMES = {
    *("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|end|>", "<end_of_turn>", "<turn|>"),
    *("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "<EOT>", "_<EOT>", "[EOT]"),
    *("<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<|tool_response>", "[e~["),
    *("<end_of_utterance>", "<\uff5cend▁of▁sentence\uff5c>", "<|ifm|im_end|>"),
}
#: The names that it finds a role by, if the file gives that no id.
_ROLE_NAMES = {
    "fim_pad": ("<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"),
    "fim_rep": ("<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"),
    "fim_sep": ("<|file_sep|>",),
}
#: Names that end nothing in a vocabulary that also has the name beside them.
_OUTRANKED = {"</s>": "<|tool_response>", "<|end|>": "<|return|>"}
_SENTENCEPIECE_IDS = {"unknown": 0, "bos": 1, "eos": 2}


class GgufVocabulary:
    """The `tokenizer.ggml.*` keys of a file."""

    def __init__(self, name: str, metadata: Mapping[str, Any]) -> None:
        self._name = name
        self._keys = {key.removeprefix("tokenizer.ggml."): x for key, x in metadata.items()}
        self._tokens: Sequence[str] = self._keys.get("tokens", [])
        self._types = self._for_each_token("token_type", _NORMAL).copy()
        named = self._named_ends()
        self._types[named] = _CONTROL
        self.end_tokens = {*named, *(x for x in map(self._id, _END_ROLES) if x is not None)}

    def named_tokens(self) -> dict[str, str]:
        """The text of bos_token and its kin, as a chat template refers to them."""
        roles = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
        ids = {f"{name}_token": self._id(role) for name, role in roles.items()}
        return {name: self._tokens[token] for name, token in ids.items() if token is not None}

    def tokenizer(self) -> Any:
        """A `tokenizers.Tokenizer`, or None if the file has no vocabulary."""
        if not self._tokens:
            return None
        builders = {"gpt2": self._byte_level, "llama": self._sentencepiece}
        builders["gemma4"] = self._sentencepiece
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
        if (rules := BYTE_LEVEL.get(pre)) is None:
            raise self._refusal("pre", list(BYTE_LEVEL))
        tokenizer = self._bpe(library, ids, self._listed_merges(ids))
        use_byte_level(tokenizer, rules)
        tokenizer.post_processor = self._framing(library, rules.adds_bos)
        return tokenizer

    def _sentencepiece(self, library: Any, ids: dict[str, int]) -> Any:
        is_gemma4 = self._keys["model"] == "gemma4"
        merges = self._listed_merges(ids) if is_gemma4 else self._merges_by_score(ids)
        tokenizer = self._bpe(library, ids, merges, unk_token=self.named_tokens().get("unk_token"))
        adds_space = bool(self._keys.get("add_space_prefix", not is_gemma4))
        normalizers = library.normalizers
        steps = [normalizers.Prepend("▁")] * adds_space + [normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(steps)
        use_sentencepiece_decoder(tokenizer, adds_space)
        tokenizer.post_processor = self._framing(library, adds_bos=True)
        return tokenizer

    def _bpe(self, library: Any, ids: dict[str, int], merges: list[Any], **options: Any) -> Any:
        try:
            return library.Tokenizer(library.models.BPE(ids, merges, **options))
        except Exception as error:  # the library raises nothing narrower
            raise ModelError(f"{self._name}: its tokenizer is inconsistent: {error}") from None

    def _listed_merges(self, ids: Mapping[str, int]) -> list[tuple[str, str]]:
        merges = [merge.partition(" ")[::2] for merge in self._keys.get("merges", [])]
        if unknown := [pair for pair in merges if pair[0] + pair[1] not in ids]:
            raise ModelError(f"{self._name}: its tokenizer merges {unknown[0]} into no token")
        return merges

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

    def _named_ends(self) -> list[int]:
        unstated = [names for role, names in _ROLE_NAMES.items() if self._id(role) is None]
        names = _END_NAMES.union(*unstated)
        found = {text: token for token, text in enumerate(self._tokens) if text in names}
        return [token for text, token in found.items() if _OUTRANKED.get(text) not in found]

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
        usual = _SENTENCEPIECE_IDS if self._keys.get("model") == "llama" else {}
        token = self._keys.get(key := f"{role}_token_id", usual.get(role))
        if not isinstance(token, int | np.integer | None):
            raise ModelError(f"{self._name}: tokenizer.ggml.{key} must be an integer")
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
