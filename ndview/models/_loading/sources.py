"""The two forms that a model comes in, behind one interface."""

from __future__ import annotations

import abc
import functools
import math
import numbers
import posixpath
import re
from typing import Any

import ndview as nd

from .._checkpoint import Checkpoint
from .._errors import ModelError
from .._families import FAMILIES, Family
from .._settings import Json, Settings
from .._text.tokenizer import Tokenizer
from .files import ModelFiles
from .folder_tokenizer import FolderTokenizer
from .gguf_config import config_of
from .gguf_tokenizer import GgufVocabulary

#: The options of sampling that a model may recommend, and their names in GGUF.
_SAMPLING = {name: name for name in ("top_k", "top_p", "min_p")}
_SAMPLING |= {"temperature": "temp", "repetition_penalty": "penalty_repeat"}

_OUTER_KEYS = (
    *("architectures", "auto_map", "eos_token_id", "id2label", "quantization_config"),
    *("tie_word_embeddings", "tokenizer_class"),
)


class Source(abc.ABC):
    """Making one reads only the config. The weights come last, as they are the most to fetch."""

    name: str
    family: Family

    @abc.abstractmethod
    def tokenizer(self) -> Tokenizer: ...

    @abc.abstractmethod
    def end_tokens(self, tokenizer: Tokenizer) -> set[int]: ...

    @abc.abstractmethod
    def templates(self) -> dict[str, str]:
        """The chat templates by name. Most models have only "default"."""

    @abc.abstractmethod
    def recommended_options(self) -> Json:
        """Of sampling, by `generate`'s names."""

    @abc.abstractmethod
    def checkpoint(self, format: str | None, device: str) -> Checkpoint: ...


def open_source(files: ModelFiles, context: int | None = None, subfolder: str = "") -> Source:
    return GgufFile(files, context) if files.gguf else Folder(files, context, subfolder)


def _family_of(config: Settings, is_gguf: bool, context: int | None) -> Family:
    if "auto_map" in config and config.raw("model_type") not in list(FAMILIES):
        reason = f"names the model's own code, for a model_type of {config.raw('model_type')!r}"
        raise config.refusal("auto_map", reason)
    return config.choice("model_type", FAMILIES)(config, is_gguf, context)


def _of_text_model(config: Settings) -> Settings:
    """A multimodal model's config holds that of its text model, and overrides some of its keys."""
    model_type = f"{config.raw('model_type')}_text"
    if model_type not in FAMILIES:
        return config
    outer = {key: config.raw(key) for key in _OUTER_KEYS if key in config}
    inner = config.get("text_config", dict, {})
    return Settings(config.source, inner | outer | {"model_type": model_type})


def _sampling_options(settings: Settings, keys: dict[str, str]) -> Json:
    """They are only advice, so a bad one is left out. A top_k of 0 or less means none."""
    stated = {name: settings.raw(key) for name, key in keys.items()}
    options: Json = {name: float(x) for name, x in stated.items() if isinstance(x, numbers.Real)}
    top_k = options.pop("top_k", 0)
    return options | ({"top_k": int(top_k)} if 1 <= top_k < math.inf else {})


class Folder(Source):
    """As transformers saves a model."""

    def __init__(self, files: ModelFiles, context: int | None, subfolder: str) -> None:
        self.name, self._files, self._subfolder = files.name, files, subfolder
        config = _of_text_model(files.settings(self._within("config.json")))
        self.family = _family_of(config, False, context)

    def tokenizer(self) -> Tokenizer:
        return self._tokenizer_files.tokenizer()

    def end_tokens(self, tokenizer: Tokenizer) -> set[int]:
        """A model that was tuned for chat often names its new end token in the tokenizer alone."""
        config = self._generation_config
        stated = (config if "eos_token_id" in config else self.family.config).ids("eos_token_id")
        return {*stated, *tokenizer.ids_of(self._tokenizer_files.named("eos_token"))}

    def templates(self) -> dict[str, str]:
        """Templates in files of their own override those in tokenizer_config.json."""
        files, settings = self._files, self._tokenizer_files.settings
        default = self._within("chat_template.jinja")
        tool_use = self._within("additional_chat_templates/tool_use.jinja")
        if files.path(default):
            paths = {"default": default, "tool_use": tool_use}
            return {name: files.text(path) for name, path in paths.items() if files.path(path)}
        stated: Any = settings.raw("chat_template") or {}
        if isinstance(stated, list) and all(isinstance(each, dict) for each in stated):
            stated = {str(each.get("name")): each.get("template") for each in stated}
        templates = stated if isinstance(stated, dict) else {"default": stated}
        if not all(isinstance(template, str) for template in templates.values()):
            raise settings.refusal("chat_template", "must be a str, or a list of named ones")
        return templates

    def recommended_options(self) -> Json:
        config = self._generation_config
        options = _sampling_options(config, {name: name for name in _SAMPLING})
        return options | ({"temperature": 0.0} if config.raw("do_sample") is False else {})

    def checkpoint(self, format: str | None, device: str) -> Checkpoint:
        prefix = re.compile("|".join(f"^{re.escape(each)}" for each in self.family.prefixes))
        # A norm's gamma and beta came from TensorFlow.
        tensors = {
            prefix.sub("", name).replace(".gamma", ".weight").replace(".beta", ".bias"): tensor
            for name, tensor in self._files.safetensors(self._subfolder).items()
        }
        return Checkpoint(self.name, tensors, format, device, self.family.hub_naming)

    @functools.cached_property
    def _tokenizer_files(self) -> FolderTokenizer:
        return FolderTokenizer(self._files, self._subfolder, self.family)

    @functools.cached_property
    def _generation_config(self) -> Settings:
        return self._files.settings(self._within("generation_config.json"), optional=True)

    def _within(self, name: str) -> str:
        return posixpath.join(self._subfolder, name)


class GgufFile(Source):
    def __init__(self, files: ModelFiles, context: int | None) -> None:
        path, self.name = files.gguf_path(), files.name
        self._tensors: Json = nd.load(path, mmap=True)
        self._metadata = nd.load_metadata(path)
        if (table := self._tensors.get("token_embd.weight")) is None:
            raise ModelError(f"{self.name} is no language model: it has no token_embd.weight")
        self.family = _family_of(config_of(self.name, self._metadata, len(table)), True, context)
        self._vocabulary = GgufVocabulary(self.name, self._metadata)

    def tokenizer(self) -> Tokenizer:
        backend, named = self._vocabulary.tokenizer(), self._vocabulary.named_tokens()
        return Tokenizer(self.name, backend, self.family.vocabulary, named)

    def end_tokens(self, tokenizer: Tokenizer) -> set[int]:
        return self._vocabulary.end_tokens

    def templates(self) -> dict[str, str]:
        metadata, key = Settings(self.name, self._metadata), "tokenizer.chat_template"
        keys = {"default": key, "tool_use": f"{key}.tool_use"}
        return {name: metadata.get(key, str, "") for name, key in keys.items() if key in metadata}

    def recommended_options(self) -> Json:
        keys = {name: f"general.sampling.{key}" for name, key in _SAMPLING.items()}
        return _sampling_options(Settings(self.name, self._metadata), keys)

    def checkpoint(self, format: str | None, device: str) -> Checkpoint:
        return Checkpoint(self.name, self._tensors, format, device)
