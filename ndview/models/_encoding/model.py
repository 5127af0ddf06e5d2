"""What an embedder and a reranker share: a folder's encoder, its tokenizer, and the batch loop."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import ndview as nd

from .._checkpoint import Checkpoint, check_format, resolve_device
from .._errors import ArgumentError, ArgumentTypeError, ModelError
from .._extras import require
from .._files import ModelFiles, ModelName
from .._settings import Settings
from .batches import Tokens, batches
from .checkpoint import EncoderCheckpoint, standard_names
from .config import read_config
from .encoder import Encoder
from .tokenizer import Tokenizer, apply_settings

#: The file of the Transformer module's options, and the names that early versions gave it.
_OPTION_FILES = [
    f"sentence_{family}_config.json" for family in ("bert", "roberta", "distilbert", "xlm-roberta")
]
#: The options that are followed, or that have no effect on `encode` and `predict`.
_OPTIONS = (
    *("do_lower_case", "max_seq_length", "modality_config", "module_output_name"),
    *("transformer_task", "unpad_inputs", "query_length", "document_length"),
)


class Module(NamedTuple):
    """An entry of modules.json. `kind` is its class, such as "Pooling"."""

    kind: str
    folder: str


class Model:
    """A model's files. Making one reads and checks the configs, but fetches no weights."""

    def __init__(
        self, model: ModelName, format: str | None, device: str, revision: str | None, task: str
    ) -> None:
        check_format(format)
        self._format, self.device = format, resolve_device(device)
        self._files = ModelFiles(model, revision)
        self.name = self._files.name
        transformer, *self.modules = self._listed_modules()
        if transformer.kind != "Transformer":
            raise ModelError(f"{self.name}: a first module of {transformer.kind} is not supported")
        self._folder = transformer.folder

        self.settings = self.read("config.json", self._folder)
        self.config = read_config(self.settings)
        self.pipeline = self.read("config_sentence_transformers.json", optional=True)
        self.tokenizer = self._load_tokenizer(self._options(task))

    def read(self, name: str, folder: str = "", *, optional: bool = False) -> Settings:
        return self._files.settings(posixpath.join(folder, name), optional=optional)

    def load_encoder(self) -> Encoder:
        checkpoint = EncoderCheckpoint(self.name, self._tensors(), self._format, self.device)
        return Encoder(checkpoint, self.config, self.device, next(self.tokenizer.texts([""])))

    def load_head(self, folder: str | None = None) -> Checkpoint:
        """The layers after the encoder see one row for each text, so they are not quantised."""
        tensors = self._tensors() if folder is None else self._files.tensors(folder)
        return Checkpoint(self.name, tensors, None, self.device)

    def prompt(self, name: str | None) -> str:
        """The text that goes before each input. None gives the model's default, if it has one."""
        prompts: Mapping[str, Any] = {"query": "", "document": ""}  # as in sentence-transformers
        prompts = {**prompts, **self.pipeline.get("prompts", dict, {})}
        name = self.pipeline.raw("default_prompt_name") if name is None else name
        if name is not None and name not in list(prompts):
            raise ArgumentError(f"{self.name} has no prompt {name!r}, only {list(prompts)}")
        return "" if name is None else str(prompts[name] or "")

    def _tensors(self) -> dict[str, Any]:
        return standard_names(self._files.tensors(self._folder), self.config.architecture.prefix)

    def _listed_modules(self) -> list[Module]:
        """A model with no modules.json is a Transformer alone."""
        listed = self._files.json("modules.json", list) if self._files.path("modules.json") else []
        modules = []
        for entry in listed:
            settings = Settings(f"{self.name}/modules.json", entry if type(entry) is dict else {})
            class_path = settings.get("type", str, "")
            if not class_path.startswith("sentence_transformers."):
                raise settings.refusal("type")
            modules.append(Module(class_path.rpartition(".")[2], settings.get("path", str, "")))
        return modules or [Module("Transformer", "")]

    def _options(self, task: str) -> Settings:
        found = (x for x in _OPTION_FILES if self._files.path(posixpath.join(self._folder, x)))
        options = self.read(next(found, _OPTION_FILES[0]), self._folder, optional=True)
        options.allow_only(_OPTIONS)
        options.require({"transformer_task": task})
        output = "last_hidden_state" if task == "feature-extraction" else "logits"
        plain_text = {"text": {"method": "forward", "method_output_name": output}}
        options.require({"modality_config": plain_text})
        return options

    def _load_tokenizer(self, options: Settings) -> Tokenizer:
        settings = self.read("tokenizer_config.json", self._folder, optional=True)
        tokenizer = self._files.tokenizer(self._folder)
        apply_settings(tokenizer, settings, options.get("do_lower_case", bool, False))
        limit = self.config.max_tokens
        if "max_seq_length" in options:
            limit = min(limit, options.count("max_seq_length"))
        else:  # a tokenizer with no limit states 1e30
            limit = int(min(limit, settings.number("model_max_length", limit)))
        return Tokenizer(self.name, tokenizer, limit)


def as_texts(name: str, texts: Iterable[str]) -> Sequence[str]:
    if isinstance(texts, str | bytes | Mapping) or not isinstance(texts, Iterable):
        raise ArgumentTypeError(f"{name} must be a list of str, not {type(texts).__name__}")
    listed = list(texts)
    for index, text in enumerate(listed):
        if not isinstance(text, str):
            raise ArgumentTypeError(f"{name}[{index}] must be a str, not {type(text).__name__}")
    return listed


@contextlib.contextmanager
def _progress_bar(total: int, is_shown: bool) -> Iterator[Callable[[int], object]]:
    """Gives a function that counts texts as done."""
    if is_shown:
        with require("tqdm").tqdm(total=total, unit="text") as bar:
            yield bar.update
    else:
        yield lambda count: None


def run(
    encoder: Encoder,
    texts: Iterable[Tokens],
    head: Callable[[nd.View, list[int]], nd.View],
    shape: tuple[int, int],
    progress: bool,
) -> NDArray[np.float32]:
    """Encodes the texts batch by batch. `head(hidden, edges)` gives a row for each of a batch."""
    result, done = np.empty(shape, np.float32), 0
    with _progress_bar(shape[0], progress) as advance:
        for batch in batches(texts):
            rows = head(encoder(batch), batch.edges).to("cpu").numpy()
            result[done : done + len(rows)] = rows
            done += len(rows)
            advance(len(rows))
    return result
