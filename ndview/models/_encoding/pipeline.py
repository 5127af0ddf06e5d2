"""A model's files as sentence-transformers reads them: a list of modules, and their options."""

from __future__ import annotations

import posixpath
from typing import Any, NamedTuple

from .._checkpoint import Checkpoint
from .._errors import ModelError
from .._extras import require
from .._families import Family
from .._loading.files import ModelFiles
from .._loading.sources import open_source
from .._settings import Json, Settings
from .conversations import ChatFitter
from .texts import Fitter

#: The file of the Transformer module's options, and the names that early versions gave it.
_OPTION_FILES = [
    f"sentence_{family}_config.json" for family in ("bert", "roberta", "distilbert", "xlm-roberta")
]
#: The options that are followed, or that have no effect on `encode` and `predict`.
_OPTIONS = (
    *("do_lower_case", "max_seq_length", "modality_config", "module_output_name"),
    *("transformer_task", "unpad_inputs", "query_length", "document_length", "processing_kwargs"),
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


def is_causal_lm(family: Family) -> bool:
    classes = family.config.get("architectures", list, [])
    return bool(classes) and str(classes[0]).endswith("ForCausalLM") and family.is_decoder


class Pipeline:
    """Making one reads and checks the configs, but fetches no weights.

    Its `task` is "feature-extraction" for an embedder. A reranker's is "sequence-classification",
    or "text-generation" if a decoder's next token gives the score.
    """

    def __init__(self, files: ModelFiles, is_reranker: bool) -> None:
        self.name, self._files = files.name, files
        transformer, *self.modules = listed_modules(files)
        self._folder = transformer.folder
        self.source = open_source(files, subfolder=self._folder)
        self.family = self.source.family
        if files.gguf:
            raise ModelError(
                f"{self.name}: only Generator takes a GGUF file; give the model's folder"
            )
        self.is_listed = bool(files.path("modules.json"))
        generates = is_causal_lm(self.family) and not self.is_listed
        generates |= any(module.kind == "LogitScore" for module in self.modules)
        scoring = "text-generation" if generates else "sequence-classification"
        self.task = scoring if is_reranker else "feature-extraction"
        self.settings = self.read("config_sentence_transformers.json", optional=True)
        tokenizer_settings = self.read("tokenizer_config.json", self._folder, optional=True)
        self.fitter = self._load_fitter(self._options(), tokenizer_settings)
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

    def _options(self) -> Settings:
        paths = [posixpath.join(self._folder, name) for name in _OPTION_FILES]
        options = self.read(next(filter(self._files.path, paths), paths[0]), optional=True)
        options.allow_only(_OPTIONS)
        options.require({"transformer_task": self.task})
        output = "last_hidden_state" if self.task == "feature-extraction" else "logits"
        usual = {"method": "forward", "method_output_name": output}
        known = [usual, usual | {"format": "flat"}, usual | {"format": "structured"}]
        modalities = options.get("modality_config", dict, {"text": usual})
        if modalities.get("text") != usual or modalities.get("message", usual) not in known:
            raise options.refusal("modality_config")
        return options

    def _load_fitter(self, options: Settings, settings: Settings) -> Fitter:
        settings.require({"truncation_side": "right"})
        tokenizer = self.source.tokenizer()
        if not (self.family.is_decoder or tokenizer.frame.length):
            raise ModelError(f"{self.name}: tokenizer.json adds no special tokens, such as [CLS]")
        if options.get("do_lower_case", bool, False):
            normalizers, backend = require("tokenizers").normalizers, tokenizer.backend
            steps = [normalizers.Lowercase(), backend.normalizer]
            backend.normalizer = normalizers.Sequence([x for x in steps if x is not None])
        limit = self.family.context
        if "max_seq_length" in options:
            limit = min(limit, options.count("max_seq_length"))
        else:  # a tokenizer with no limit states 1e30
            limit = int(min(limit, settings.number("model_max_length", limit)))
        modalities, templates = options.get("modality_config", dict, {}), self.source.templates()
        variables = _template_variables(options)
        if "default" not in templates or (self.is_listed and "message" not in modalities):
            return Fitter(tokenizer, limit)
        format = modalities.get("message", {}).get("format")
        return ChatFitter(tokenizer, limit, templates, variables, format)


def _template_variables(options: Settings) -> Json:
    key = "processing_kwargs"
    processing = Settings(f"{options.source}: {key}", options.get(key, dict, {}))
    processing.allow_only(["chat_template"])
    variables = Settings(options.source, processing.get("chat_template", dict, {}))
    variables.require(dict.fromkeys(["chat_template", "max_length", "padding", "truncation"]))
    if "restore_suffix" in variables and not variables.raw("restore_suffix"):
        raise variables.refusal("restore_suffix")
    return variables.values
