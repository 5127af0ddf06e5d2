"""Finds a model's files, in a folder or on the Hugging Face Hub, and reads them."""

from __future__ import annotations

import json
import os
import posixpath
import re
from pathlib import Path
from typing import Any, TypeAlias

import ndview as nd

from ._errors import ArgumentTypeError, ModelError, ModelNotFoundError
from ._extras import require
from ._hub import Repository
from ._settings import Json, Settings

ModelName: TypeAlias = str | os.PathLike[str]

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_HUB_GGUF = re.compile(r"(\w[\w.-]*/\w[\w.-]*)/(.+\.gguf)", re.IGNORECASE)
_FIRST_PART = re.compile(r"(.*)-00001-of-(\d{5})\.gguf")
_INDEX = "model.safetensors.index.json"


class ModelFiles:
    """A model's folder. One on the Hub is fetched file by file, as each is asked for.

    So a caller that checks `config.json` first downloads no weights that it would refuse. Names are
    relative to the folder, such as "1_Pooling/config.json".
    """

    def __init__(self, model: ModelName, revision: str | None = None) -> None:
        self.name = _as_text(model)
        self._folder = Path(os.path.expanduser(self.name))
        self._repository = None
        if self.name and self._folder.is_dir():
            return
        if self._folder.is_file():
            raise ModelError(f"{self.name} is a file; give the model's folder")
        if isinstance(model, os.PathLike) or not _HUB_NAME.fullmatch(self.name):
            raise ModelNotFoundError(f"there is no folder {self.name!r}")
        self._repository = Repository(self.name, revision, "config.json")
        self._folder = self._repository.folder

    def path(self, name: str) -> Path | None:
        """Where a file is, or None if the model has no such file."""
        if self._repository:
            self._repository.fetch(name)
        path = self._folder / name
        return path if path.is_file() else None

    def text(self, name: str) -> str:
        path = self.path(name)
        if path is None:
            raise ModelNotFoundError(f"{self.name} has no {name}")
        try:
            return path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise ModelError(f"{path} is not UTF-8: {error}") from None

    def json(self, name: str, kind: type = dict) -> Any:
        """A JSON file that holds one dict, or one `kind`."""
        text = self.text(name)
        try:
            content = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise self._unreadable(name, text, error) from None
        if not isinstance(content, kind):
            raise ModelError(f"{self._folder / name} must hold a {kind.__name__}")
        return content

    def optional_json(self, name: str) -> Json:
        """As `json`, but empty if the model has no such file."""
        return self.json(name) if self.path(name) else {}

    def settings(self, name: str, *, optional: bool = False) -> Settings:
        values = self.optional_json(name) if optional else self.json(name)
        return Settings(posixpath.join(self.name, name), values)

    def tokenizer(self, subfolder: str = "") -> Any:
        """A `tokenizers.Tokenizer`, without the padding and truncation that its file may set."""
        name = posixpath.join(subfolder, "tokenizer.json")
        tokenizers, text = require("tokenizers"), self.text(name)
        try:
            tokenizer = tokenizers.Tokenizer.from_str(text)
        except Exception as error:  # the library raises nothing narrower
            raise self._unreadable(name, text, error) from None
        tokenizer.no_padding()
        tokenizer.no_truncation()
        config = posixpath.join(subfolder, "tokenizer_config.json")
        _add_listed_tokens(tokenizer, self.settings(config, optional=True))
        return tokenizer

    def tensors(self, subfolder: str = "") -> dict[str, Any]:
        """The safetensors checkpoint of the folder or of a subfolder, whole or in shards."""
        single, index = (os.path.join(subfolder, name) for name in ("model.safetensors", _INDEX))
        if self._repository and not self.path(single):
            if not self.path(index):
                raise ModelNotFoundError(f"{self.name} has no {single}; ndview reads no pickles")
            for shard in sorted(set(self.json(index).get("weight_map", {}).values())):
                self._repository.fetch(os.path.join(subfolder, shard))
        tensors: dict[str, Any] = nd.load(self._folder / subfolder, mmap=True)
        return tensors

    def _unreadable(self, name: str, text: str, error: Exception) -> ModelError:
        if text.startswith("version https://git-lfs"):
            return ModelError(f"{self._folder / name} is a Git LFS pointer; run `git lfs pull`")
        return ModelError(f"{self._folder / name} cannot be read: {error}")


def _add_listed_tokens(tokenizer: Any, config: Settings) -> None:
    """As in transformers, tokenizer_config.json may add tokens, and change how others match.

    Without them, a chat template's `<think>`, say, would be cut into pieces.
    """
    key, token_of = "added_tokens_decoder", require("tokenizers").AddedToken
    listed = config.get(key, dict, {})
    try:
        tokens = [token_of(**listed[id]) for id in sorted(listed, key=int)]
    except (TypeError, ValueError):
        raise config.refusal(key, "must map ids to tokens") from None
    known = set(map(repr, tokenizer.get_added_tokens_decoder().values()))
    tokenizer.add_tokens([token for token in tokens if repr(token) not in known])


def find_gguf(model: ModelName, revision: str | None = None) -> Path | None:
    """The file that a path or "owner/repo/file.gguf" names, or None if `model` names a folder."""
    name = _as_text(model)
    path = Path(os.path.expanduser(name))
    if path.is_dir() or not name.lower().endswith(".gguf"):
        # The Hub's cache keeps files under names with no suffix.
        return path if path.is_file() and _starts_as_gguf(path) else None
    if not path.exists() and isinstance(model, str) and (on_hub := _HUB_GGUF.fullmatch(name)):
        owner_and_repo, file = on_hub.groups()
        repository = Repository(owner_and_repo, revision, file)
        if split := _FIRST_PART.fullmatch(file):
            for part in range(2, int(split[2]) + 1):
                repository.fetch(f"{split[1]}-{part:05}-of-{split[2]}.gguf")
        path = repository.folder / file
    if not path.exists():
        raise ModelNotFoundError(f"there is no file {name!r}")
    return path


def _starts_as_gguf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"GGUF"


def _as_text(model: ModelName) -> str:
    if not isinstance(model, str | os.PathLike):
        raise ArgumentTypeError(f"a model is a path or a name, not {type(model).__name__}")
    return os.fsdecode(model)
