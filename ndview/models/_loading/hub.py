"""A repository on the Hugging Face Hub, fetched file by file into the Hub's own cache."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path

from .._errors import ModelNotFoundError
from .._extras import require


class Repository:
    """The first of `anchors` that it has is fetched at once. That fixes the commit of all files.

    A file is absent only if the Hub has said so, now or earlier. Another library may have cached
    only some of a model's files, and to do without the others would change its answers.
    """

    def __init__(self, name: str, revision: str | None, anchors: Sequence[str]) -> None:
        self._name, self._revision = name, revision
        self._hub, self._errors = require("huggingface_hub"), require("huggingface_hub.errors")
        self._failures = OSError, ValueError, self._errors.HTTPError
        # One that is cached comes first, as it can be had offline.
        for anchor in sorted(anchors, key=lambda file: not isinstance(self._cached(file), str)):
            if path := self._download(anchor):
                self.folder = path.parents[anchor.count("/")]  # snapshots/COMMIT
                self.commit = self._revision = self.folder.name
                return
        raise ModelNotFoundError(f"{name!r} has no {anchors[0]}, and is no local path either")

    def fetch(self, file: str) -> None:
        """Puts a file into `folder`, if the repository has it."""
        if not (self.folder / file).exists() and not self._is_known_absent(file):
            self._download(file)

    def _download(self, file: str) -> Path | None:
        try:
            return Path(self._hub.hf_hub_download(self._name, file, revision=self._revision))
        except self._errors.RemoteEntryNotFoundError:  # which the cache now remembers
            return None
        except self._failures as error:
            # A mirror's 404 may not say what is missing. Its listing does, and is cached too.
            if getattr(getattr(error.__cause__, "response", None), "status_code", None) == 404:
                with contextlib.suppress(*self._failures):
                    self._cache_listing()
                if self._is_known_absent(file):
                    return None
            cause = " ".join(str(error).split())
            raise ModelNotFoundError(
                f"cannot fetch {file} of {self._name!r}, which is no local path either: {cause}"
            ) from error

    def _cache_listing(self) -> None:
        with require("huggingface_hub.utils").disable_progress_bars():
            self._hub.snapshot_download(
                self._name, revision=self._revision, allow_patterns="config.json"
            )

    def _is_known_absent(self, file: str) -> bool:
        if self._cached(file) is self._hub._CACHED_NO_EXIST:
            return True
        try:
            listing = self._hub.get_cached_repo_tree(self._name, revision=self._revision)
        except self._errors.CachedRepoTreeNotFoundError:
            return False
        return all(entry.path != file for entry in listing)

    def _cached(self, file: str) -> object:
        with contextlib.suppress(ValueError):  # a malformed name, which the download will explain
            return self._hub.try_to_load_from_cache(self._name, file, revision=self._revision)
        return None
