"""Finds a model's files, in a folder or on the Hugging Face Hub, and reads them."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import ndview as nd

from .._errors import ArgumentTypeError, ModelError, ModelNotFoundError
from .._settings import Json, Settings
from .hub import Repository

ModelName: TypeAlias = str | os.PathLike[str]

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_HUB_GGUF = re.compile(r"(\w[\w.-]*/\w[\w.-]*)/(.+\.gguf)", re.IGNORECASE)
_FIRST_PART = re.compile(r"(.*)-00001-of-(\d{5})\.gguf")
_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"


class ModelFiles:
    """A model's folder, or the one that its GGUF file is in. Names are relative to that.

    One on the Hub is fetched file by file, as each is asked for. So a caller that checks
    `config.json` first downloads no weights that it would refuse.
    """

    def __init__(self, model: ModelName, revision: str | None = None) -> None:
        if not isinstance(model, str | os.PathLike):
            raise ArgumentTypeError(f"a model is a path or a name, not {type(model).__name__}")
        self.name = name = os.fsdecode(model)
        #: The name of the GGUF file, if the model is one.
        self.gguf: str | None = None
        self._repository: Repository | None = None
        self._stamps: dict[str, tuple[int, ...] | None] = {}  # of each file that was asked for

        path, may_be_remote = Path(os.path.abspath(os.path.expanduser(name))), type(model) is str
        named_gguf = name.lower().endswith(".gguf")
        if name and path.is_dir():
            self._folder = path
        elif path.is_file():
            # The Hub's cache keeps files under names with no suffix.
            if not (named_gguf or _starts_as_gguf(path)):
                raise ModelError(f"{name} is a file; give the model's folder")
            self._folder, self.gguf = path.parent, path.name
        elif may_be_remote and (remote := _HUB_GGUF.fullmatch(name)):
            self._repository, self.gguf = Repository(remote[1], revision, [remote[2]]), remote[2]
        elif may_be_remote and _HUB_NAME.fullmatch(name) and not named_gguf:
            self._repository = Repository(name, revision, ["config.json", "modules.json"])
        else:
            raise ModelNotFoundError(f"there is no {'file' if named_gguf else 'folder'} {name!r}")
        if self._repository:
            self._folder = self._repository.folder
        #: The `model` and `revision` that find these very files again, from any folder.
        self.origin = (name, self._repository.commit) if self._repository else (str(path), None)

    def path(self, name: str) -> Path | None:
        """Where a file is, or None if the model has no such file."""
        if self._repository:
            self._repository.fetch(name)
        path = self._folder / name
        return path if self._stamps.setdefault(name, _stamp(path)) else None

    def text(self, name: str) -> str:
        path = self.path(name)
        if path is None:
            raise ModelNotFoundError(f"{self.name} has no {name}")
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise ModelError(f"{path} is not UTF-8: {error}") from None
        if text.startswith("version https://git-lfs"):
            raise ModelError(f"{path} is a Git LFS pointer; run `git lfs pull`")
        return text

    def json(self, name: str, kind: type = dict) -> Any:
        """A JSON file that holds one dict, or one `kind`."""
        text = self.text(name)
        try:
            content = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ModelError(f"{self._folder / name} cannot be read: {error}") from None
        if not isinstance(content, kind):
            raise ModelError(f"{self._folder / name} must hold a {kind.__name__}")
        return content

    def settings(self, name: str, *, optional: bool = False) -> Settings:
        values = {} if optional and not self.path(name) else self.json(name)
        return Settings(posixpath.join(self.name, name), values)

    def safetensors(self, subfolder: str = "") -> Json:
        """The mapped checkpoint of the folder or of a subfolder, whole or in shards."""
        single, index = (posixpath.join(subfolder, name) for name in (_SINGLE, _INDEX))
        if self.path(single):
            shards = []
        elif self.path(index):
            shards = [*map(str, self.settings(index).get("weight_map", dict, {}).values())]
        elif self._repository:
            raise ModelNotFoundError(f"{self.name} has no {single}; ndview reads no pickles")
        else:
            shards = [path.name for path in (self._folder / subfolder).glob("*.safetensors")]
        for shard in sorted(set(shards)):
            self.path(posixpath.join(subfolder, shard))
        tensors: Json = nd.load(self._folder / subfolder, mmap=True)
        return tensors

    def gguf_path(self) -> Path:
        """The GGUF file, with any further parts beside it."""
        assert self.gguf
        for part in _parts(self.gguf):
            self.path(part)
        return self._folder / self.gguf

    def have_changed(self) -> bool:
        """Whether any file has been written, made or removed since it was asked for."""
        return any(_stamp(self._folder / name) != stamp for name, stamp in self._stamps.items())

    @functools.cached_property
    def digest(self) -> str | None:
        """Of the files that the model was opened from, or None if they are no longer there.

        A commit stands for its files. Others are read again, which is why this waits to be asked.
        """
        if self._repository:
            return posixpath.join(self._repository.commit, self.gguf or "")
        if self.have_changed():
            return None
        digest = hashlib.sha256()
        for name in filter(self._stamps.get, self._stamps):
            with (self._folder / name).open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return None if self.have_changed() else digest.hexdigest()


def _stamp(path: Path) -> tuple[int, ...] | None:
    if not path.is_file():
        return None
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _parts(first: str) -> Sequence[str]:
    if split := _FIRST_PART.fullmatch(first):
        return [f"{split[1]}-{n:05}-of-{split[2]}.gguf" for n in range(1, int(split[2]) + 1)]
    return [first]


def _starts_as_gguf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"GGUF"
