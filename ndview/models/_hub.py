"""A repository on the Hugging Face Hub, fetched file by file into the Hub's own cache."""

import functools
from pathlib import Path

from ._errors import ModelNotFoundError
from ._extras import require


class Repository:
    """`first_file` is fetched at once. It fixes the commit, so all files are of one version."""

    def __init__(self, name: str, revision: str | None, first_file: str) -> None:
        self._name, self._revision = name, revision
        self._hub = require("huggingface_hub")
        self._failures = OSError, ValueError, require("huggingface_hub.errors").HTTPError
        # The cache keeps a file at snapshots/COMMIT/its/path.
        self.folder = self._download(first_file, revision).parents[first_file.count("/")]

    def fetch(self, file: str) -> None:
        """Puts a file into `folder`, if the repository has it."""
        if not (self.folder / file).exists() and file in self._listing:
            self._download(file, self.folder.name)

    @functools.cached_property
    def _listing(self) -> set[str]:
        try:
            return set(self._hub.list_repo_files(self._name, revision=self._revision))
        except self._failures:
            # Offline, the cache is all there is. Weights are fetched last, so a model that has
            # them has its other files too.
            if any(self.folder.glob("*.safetensors")) or any(self.folder.rglob("*.gguf")):
                return set()
            raise ModelNotFoundError(
                f"{self._name!r} is only partly downloaded, and Hugging Face cannot be reached"
            ) from None

    def _download(self, file: str, revision: str | None) -> Path:
        try:
            return Path(self._hub.hf_hub_download(self._name, file, revision=revision))
        except self._failures as error:
            cause = " ".join(str(error).split())
            raise ModelNotFoundError(
                f"cannot fetch {file} of {self._name!r}, which is no local path either: {cause}"
            ) from error
