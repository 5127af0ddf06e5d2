"""Reads a folder's tokenizer as transformers does.

That takes the vocabulary from tokenizer.json. But if the folder has a class of tokenizer, the steps
around the vocabulary are the class's own, with the settings in tokenizer_config.json.
"""

from __future__ import annotations

import posixpath
from collections.abc import Callable
from typing import Any, NamedTuple

from .._errors import ModelError
from .._extras import require
from .._families import Family
from .._settings import Json, Settings
from .._text.tokenizer import Tokenizer, is_byte_level
from .files import ModelFiles
from .pipelines import BYTE_LEVEL, use_byte_level, use_sentencepiece_decoder

_LISTS = ("extra_special_tokens", "additional_special_tokens")


class FolderTokenizer:
    def __init__(self, files: ModelFiles, subfolder: str, family: Family) -> None:
        self._files, self._subfolder, self._family = files, subfolder, family
        self.settings = config = self._read("tokenizer_config.json")
        self._added: Json = {}
        if "added_tokens_decoder" not in config:  # as versions before 4.34 saved it
            older = self._read("special_tokens_map.json").values
            self.settings = Settings(config.source, config.values | older)
            self._added = self._read("added_tokens.json").values

    def tokenizer(self) -> Tokenizer:
        files, name = self._files, posixpath.join(self._subfolder, "tokenizer.json")
        named = {key: text for key in self.settings.values if (text := self.named(key))}
        if not files.path(name):
            return Tokenizer(files.name, None, self._family.vocabulary, named)
        library, text = require("tokenizers"), files.text(name)
        try:
            backend = library.Tokenizer.from_str(text)
        except Exception as error:  # the library raises nothing narrower
            raise ModelError(f"{files.name}: {name} cannot be read: {error}") from None
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = self.settings.get("split_special_tokens", bool, False)
        if (kind := self._class()) and type(backend.model).__name__ == kind.model:
            kind.configure(library, backend, self.settings)
            usual = {f"{key}_token": text for key, text in kind.tokens.items()}
            named |= {
                key: text
                for key, text in usual.items()
                if key not in self.settings.values and backend.token_to_id(text) is not None
            }
        self._add_tokens(library, backend, [*named.values()])
        return Tokenizer(files.name, backend, self._family.vocabulary, named)

    def named(self, key: str) -> str:
        """The text of bos_token or of one of its kin. It is empty if there is none."""
        value = self.settings.raw(key)
        if not key.endswith("_token") or value is None or isinstance(value, bool):
            return ""
        return self._text_of(key, value)

    def _class(self) -> _Class | None:
        family = self._family
        stated = self.settings.get("tokenizer_class", str, "")
        stated = stated or family.config.get("tokenizer_class", str, "")
        name = family.tokenizer_class if family.overrules_tokenizer_class or not stated else stated
        return _CLASSES.get((name or "").removesuffix("Fast"))

    def _add_tokens(self, library: Any, backend: Any, special: list[str]) -> None:
        """The other files may add tokens to tokenizer.json, and change how its own ones match."""
        for key in _LISTS:
            listed = self.settings.raw(key, [])
            listed = listed.values() if type(listed) is dict else self.settings.get(key, list, [])
            special += [self._text_of(key, token) for token in listed]
        key, known = "added_tokens_decoder", backend.get_added_tokens_decoder().values()
        listed = self.settings.get(key, dict, {})
        try:
            tokens = [library.AddedToken(**listed[id]) for id in sorted(listed, key=int)]
            older = sorted(self._added, key=self._added.__getitem__)
        except (TypeError, ValueError):
            raise self.settings.refusal(key, "must map ids to tokens") from None
        texts = {token.content for token in [*known, *tokens]}
        for text in dict.fromkeys(older + special):
            if text not in texts:
                is_special = text in special
                tokens += [library.AddedToken(text, special=is_special, normalized=not is_special)]
        unchanged = set(map(repr, known))
        backend.add_tokens([token for token in tokens if repr(token) not in unchanged])

    def _text_of(self, key: str, token: Any) -> str:
        text = token.get("content") if isinstance(token, dict) else token
        if not isinstance(text, str):
            raise self.settings.refusal(key, "must give a token's text")
        return text

    def _read(self, name: str) -> Settings:
        return self._files.settings(posixpath.join(self._subfolder, name), optional=True)


def _bert(library: Any, backend: Any, settings: Settings) -> None:
    lowers = settings.get("do_lower_case", bool, True)
    backend.normalizer = library.normalizers.BertNormalizer(
        handle_chinese_chars=settings.get("tokenize_chinese_chars", bool, True),
        strip_accents=settings.get("strip_accents", bool, lowers),
        lowercase=lowers,
    )
    backend.pre_tokenizer = library.pre_tokenizers.BertPreTokenizer()


def _gpt2(library: Any, backend: Any, settings: Settings) -> None:
    use_byte_level(backend, BYTE_LEVEL["gpt-2"], settings.get("add_prefix_space", bool, False))


def _qwen2(library: Any, backend: Any, settings: Settings) -> None:
    use_byte_level(backend, BYTE_LEVEL["qwen2"], settings.get("add_prefix_space", bool, False))


def _qwen3_5(library: Any, backend: Any, settings: Settings) -> None:
    use_byte_level(backend, BYTE_LEVEL["qwen35"], settings.get("add_prefix_space", bool, False))


def _llama(library: Any, backend: Any, settings: Settings) -> None:
    if is_byte_level(backend):  # many such folders name this class by mistake
        return
    adds_space = settings.get("add_prefix_space", bool, True)
    where = "always" if settings.get("legacy", bool, False) else "first"
    backend.normalizer = None
    backend.pre_tokenizer = library.pre_tokenizers.Metaspace(
        prepend_scheme=where if adds_space else "never", split=False
    )
    use_sentencepiece_decoder(backend, adds_space)


def _gemma(library: Any, backend: Any, settings: Settings) -> None:
    backend.normalizer, backend.pre_tokenizer = library.normalizers.Replace(" ", "▁"), None
    use_sentencepiece_decoder(backend, adds_space=False)


def _xlm_roberta(library: Any, backend: Any, settings: Settings) -> None:
    normalizers, cutting = library.normalizers, library.pre_tokenizers
    steps = backend.normalizer
    steps = steps if isinstance(steps, normalizers.Sequence) else [steps]
    backend.normalizer = next((x for x in steps if isinstance(x, normalizers.Precompiled)), None)
    where = "always" if settings.get("add_prefix_space", bool, True) else "never"
    spaces = cutting.Metaspace(prepend_scheme=where)
    backend.pre_tokenizer = cutting.Sequence([cutting.WhitespaceSplit(), spaces])


class _Class(NamedTuple):
    model: str  # the class in `tokenizers` of its vocabulary
    configure: Callable[[Any, Any, Settings], None]
    tokens: dict[str, str]  # the named tokens that it has unless the folder says otherwise


_BERT = {role: f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}
_LLAMA = {"bos": "<s>", "eos": "</s>", "unk": "<unk>"}
_ROBERTA = _LLAMA | {"pad": "<pad>", "mask": "<mask>"}
_GEMMA = {role: f"<{role}>" for role in ("bos", "eos", "unk", "pad", "mask")}
_END = "<|endoftext|>"

_CLASSES = {
    "BertTokenizer": _Class("WordPiece", _bert, _BERT),
    "DistilBertTokenizer": _Class("WordPiece", _bert, _BERT),
    "MPNetTokenizer": _Class("WordPiece", _bert, _ROBERTA | {"unk": "[UNK]"}),
    "RobertaTokenizer": _Class("BPE", _gpt2, _ROBERTA),
    "XLMRobertaTokenizer": _Class("Unigram", _xlm_roberta, _ROBERTA),
    "GPT2Tokenizer": _Class("BPE", _gpt2, dict.fromkeys(("bos", "eos", "unk"), _END)),
    "Qwen2Tokenizer": _Class("BPE", _qwen2, dict.fromkeys(("eos", "unk", "pad"), _END)),
    "Qwen3_5Tokenizer": _Class("BPE", _qwen3_5, dict.fromkeys(("eos", "unk", "pad"), _END)),
    "LlamaTokenizer": _Class("BPE", _llama, _LLAMA),
    "GemmaTokenizer": _Class("BPE", _gemma, _GEMMA),
}
