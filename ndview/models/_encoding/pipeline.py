"""A model's files as sentence-transformers reads them: a list of modules, and their options."""

from __future__ import annotations

import posixpath
from typing import Any, NamedTuple

from .._checkpoint import Checkpoint
from .._errors import ModelError
from .._extras import require
from .._loading.files import ModelFiles
from .._loading.sources import open_source
from .._settings import Settings
from .texts import Fitter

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


def listed_modules(files: ModelFiles) -> list[Module]:
    """A model with no modules.json is a Transformer alone."""
    is_listed = not files.gguf and files.path("modules.json")
    modules = []
    for entry in files.json("modules.json", list) if is_listed else []:
        settings = Settings(f"{files.name}/modules.json", entry if type(entry) is dict else {})
        class_path = settings.get("type", str, "")
        if not class_path.startswith("sentence_transformers."):
            raise settings.refusal("type")
        modules.append(Module(class_path.rpartition(".")[2], settings.get("path", str, "")))
    if modules and modules[0].kind != "Transformer":
        raise ModelError(f"{files.name}: a first module of {modules[0].kind} is not supported")
    return modules or [Module("Transformer", "")]


class Pipeline:
    """Making one reads and checks the configs, but fetches no weights."""

    def __init__(self, files: ModelFiles, task: str) -> None:
        self.name, self._files = files.name, files
        transformer, *self.modules = listed_modules(files)
        self._folder = transformer.folder
        self.source = open_source(files, subfolder=self._folder)
        self.family = self.source.family
        if self.family.is_decoder:
            reason = "generates text: open it with Generator or `ndview chat`"
            raise self.family.config.refusal("model_type", reason)
        self.settings = self.read("config_sentence_transformers.json", optional=True)
        tokenizer_settings = self.read("tokenizer_config.json", self._folder, optional=True)
        self.fitter = self._load_fitter(self._options(task), tokenizer_settings)
        inputs = tokenizer_settings.get("model_input_names", list, ["token_type_ids"])
        self.has_token_types = "token_type_ids" in inputs

    def read(self, name: str, folder: str = "", *, optional: bool = False) -> Settings:
        return self._files.settings(posixpath.join(folder, name), optional=optional)

    def module_checkpoint(self, folder: str, device: str) -> Checkpoint:
        """A module sees one row for each text, so it is not quantised."""
        return Checkpoint(f"{self.name}/{folder}", self._files.safetensors(folder), None, device)

    def prompts(self) -> dict[str | None, str]:
        """The text that goes before each input, by its name. None names the model's default."""
        prompts: dict[Any, Any] = {"query": "", "document": ""}  # as in sentence-transformers
        prompts |= self.settings.get("prompts", dict, {})
        if "default_prompt_name" in self.settings:
            prompts[None] = self.settings.choice("default_prompt_name", prompts)
        return {None: ""} | {name: str(text or "") for name, text in prompts.items()}

    def _options(self, task: str) -> Settings:
        paths = [posixpath.join(self._folder, name) for name in _OPTION_FILES]
        options = self.read(next(filter(self._files.path, paths), paths[0]), optional=True)
        options.allow_only(_OPTIONS)
        options.require({"transformer_task": task})
        output = "last_hidden_state" if task == "feature-extraction" else "logits"
        plain_text = {"text": {"method": "forward", "method_output_name": output}}
        options.require({"modality_config": plain_text})
        return options

    def _load_fitter(self, options: Settings, settings: Settings) -> Fitter:
        settings.require({"truncation_side": "right"})
        tokenizer = self.source.tokenizer()
        if options.get("do_lower_case", bool, False):
            normalizers, backend = require("tokenizers").normalizers, tokenizer.backend
            steps = [normalizers.Lowercase(), backend.normalizer]
            backend.normalizer = normalizers.Sequence([x for x in steps if x is not None])
        limit = self.family.context
        if "max_seq_length" in options:
            limit = min(limit, options.count("max_seq_length"))
        else:  # a tokenizer with no limit states 1e30
            limit = int(min(limit, settings.number("model_max_length", limit)))
        return Fitter(tokenizer, limit)
