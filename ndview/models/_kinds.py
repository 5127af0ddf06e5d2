"""Tells from a model's files what it is for."""

from __future__ import annotations

from ._encoding.embedder import Embedder
from ._encoding.pipeline import listed_modules
from ._encoding.reranker import Reranker, is_classifier
from ._generation.generator import Generator
from ._loading.files import ModelFiles, ModelName
from ._loading.sources import open_source


def model_class(
    model: ModelName, *, revision: str | None = None
) -> type[Generator] | type[Embedder] | type[Reranker]:
    """The class that a model is meant for. It fetches only the configs of a folder.

    >>> model_class("cross-encoder/ms-marco-MiniLM-L6-v2").__name__
    'Reranker'
    """
    files = ModelFiles(model, revision)
    transformer, *modules = listed_modules(files)
    family = open_source(files, subfolder=transformer.folder).family
    if is_classifier(family) or any(module.kind == "LogitScore" for module in modules):
        return Reranker
    return Generator if family.is_decoder and not (modules or family.looks_ahead()) else Embedder
