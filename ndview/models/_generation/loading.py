"""Opens a decoder and its tokenizer, from a Hugging Face folder or from a GGUF file."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ndview as nd

from .._checkpoint import Checkpoint
from .._errors import ModelError
from .._files import ModelFiles, ModelName, find_gguf
from .._settings import Json
from .config import Config
from .decoder import Decoder
from .gguf_config import config_of
from .gguf_tokenizer import GgufVocabulary
from .tokenizer import Tokenizer

_ROPE_DIVISORS = "rope_freqs.weight"


class Model(NamedTuple):
    decoder: Decoder
    tokenizer: Tokenizer
    context: int


def load_model(
    model: ModelName, revision: str | None, format: str | None, device: str, context: int | None
) -> Model:
    if path := find_gguf(model, revision):
        return _load_gguf(path, format, device, context)
    return _load_folder(ModelFiles(model, revision), format, device, context)


def _load_folder(files: ModelFiles, format: str | None, device: str, context: int | None) -> Model:
    config = Config(files.name, files.json("config.json"))
    context, family = context or config.context, config.architecture
    ropes = config.ropes(context, "half")
    tokenizer = _folder_tokenizer(files, config)

    def naming(role: str, layer: int | None) -> str:
        return family.names[role] if layer is None else f"model.layers.{layer}.{family.names[role]}"

    checkpoint = Checkpoint(files.name, files.tensors(), format, device)
    return Model(Decoder(config, checkpoint, naming, family.norm_offset, ropes), tokenizer, context)


def _folder_tokenizer(files: ModelFiles, config: Config) -> Tokenizer:
    backend = files.tokenizer() if files.path("tokenizer.json") else None
    settings = files.optional_json("special_tokens_map.json")
    settings |= files.optional_json("tokenizer_config.json")
    named = {
        name: token.get("content", "") if isinstance(token, dict) else token
        for name, token in settings.items()
        if name.endswith("_token") and isinstance(token, dict | str)
    }
    ends = files.optional_json("generation_config.json").get("eos_token_id")
    ends = config.settings.raw("eos_token_id") if ends is None else ends
    ends = ends if isinstance(ends, list) else [] if ends is None else [ends]
    if not all(isinstance(token, int) for token in ends):
        raise ModelError(f"{files.name}: eos_token_id must hold integers, not {ends!r:.100}")
    templates = _folder_templates(files, settings)
    return Tokenizer(files.name, backend, config.vocabulary, templates, named, frozenset(ends))


def _folder_templates(files: ModelFiles, settings: Json) -> dict[str, str]:
    """Templates in files of their own override those in tokenizer_config.json."""
    paths = {
        "default": "chat_template.jinja",
        "tool_use": "additional_chat_templates/tool_use.jinja",
    }
    if templates := {name: files.text(path) for name, path in paths.items() if files.path(path)}:
        return templates
    stated = settings.get("chat_template")
    if isinstance(stated, list):
        return {each["name"]: each["template"] for each in stated}
    return stated if isinstance(stated, dict) else {"default": stated} if stated else {}


def _load_gguf(path: Path, format: str | None, device: str, context: int | None) -> Model:
    name, tensors = str(path), nd.load(path, mmap=True)
    config, tokenizer = _read_gguf_keys(name, nd.load_metadata(path), tensors)
    context = context or config.context
    ropes = config.ropes(context, config.architecture.gguf_pairing)
    if _ROPE_DIVISORS in tensors:
        divisors = tensors.pop(_ROPE_DIVISORS)
        ropes = {window: _slowed(name, rope, divisors, config) for window, rope in ropes.items()}

    def naming(role: str, layer: int | None) -> str:
        return role if layer is None else f"blk.{layer}.{role}"

    checkpoint = Checkpoint(name, tensors, format, device)
    decoder = Decoder(config, checkpoint, naming, 0, ropes)
    if checkpoint.unused:
        raise ModelError(f"{name} has a tensor {min(checkpoint.unused)}, which is not implemented")
    return Model(decoder, tokenizer, context)


def _read_gguf_keys(name: str, metadata: Json, tensors: Json) -> tuple[Config, Tokenizer]:
    embedding = tensors.get("token_embd.weight")
    if embedding is None:
        raise ModelError(f"{name} is no language model: it has no tensor token_embd.weight")
    config = Config(name, config_of(name, metadata, len(embedding)))
    keys = {"default": "tokenizer.chat_template", "tool_use": "tokenizer.chat_template.tool_use"}
    templates = {kind: metadata[key] for kind, key in keys.items() if key in metadata}
    vocabulary = GgufVocabulary(name, metadata)
    named, ends = vocabulary.named_tokens(), frozenset(vocabulary.end_tokens())
    return config, Tokenizer(name, vocabulary.tokenizer(), len(embedding), templates, named, ends)


def _slowed(name: str, rope: nd.Rope, divisors: Any, config: Config) -> nd.Rope:
    """GGUF stores Llama 3's RoPE scaling as a divisor for each frequency."""
    if divisors.shape != (len(rope.freqs),) or rope.attention_factor != 1:
        raise ModelError(f"{name}: {_ROPE_DIVISORS} does not fit the other RoPE settings")
    freqs = np.divide(rope.freqs, divisors.tolist())
    return nd.Rope(config.head_dim, pairing=config.architecture.gguf_pairing, freqs=freqs)
