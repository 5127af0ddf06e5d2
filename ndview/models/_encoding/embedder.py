"""Turns texts into vectors."""

from __future__ import annotations

from collections.abc import Iterable
from typing import final

import numpy as np
from numpy.typing import NDArray

from .._blocks.network import Transform
from .._errors import ModelError
from .._loading.files import ModelName
from .model import Call, EncodingModel, as_text, as_texts
from .modules import ON_THE_TEXT, Dense, Modules, Pooling, unit_length
from .pipeline import Pipeline, is_causal_lm


@final
class Embedder(EncodingModel):
    """A sentence-transformers model, from a folder or by its Hugging Face name.

    `format="q8_0"` or `"q4_0"` quantises its matrices. The calls of all threads and tasks are
    batched together. On the CPU a text's vector has the same bits alone and in any batch.

    >>> embedder = Embedder("sentence-transformers/all-MiniLM-L6-v2")
    >>> embedder.encode(["A cat sleeps.", "Stocks fell."]).shape
    (2, 384)
    """

    def __init__(
        self,
        model: ModelName,
        *,
        format: str | None = None,
        device: str = "cpu",
        revision: str | None = None,
    ) -> None:
        super().__init__(model, format, device, revision)
        pipeline = Pipeline(self._files, is_reranker=False)
        self._pooling = _read_pooling(pipeline)
        self._steps, width = _load_steps(pipeline, self._pooling.width, self._device)
        self._dim = dim = min(width, pipeline.settings.count("truncate_dim", width))
        self._cut: list[Transform] = [lambda vectors: vectors[:, :dim]] if dim < width else []
        checkpoint = pipeline.source.checkpoint(format, self._device)
        self._load(pipeline, checkpoint, pipeline.family.network(checkpoint))

    @property
    def dim(self) -> int:
        """The length of a vector.

        >>> Embedder("sentence-transformers/all-MiniLM-L6-v2").dim
        384
        """
        return self._dim

    def encode(
        self,
        texts: str | Iterable[str],
        *,
        prompt_name: str | None = None,
        normalize: bool | None = None,
        progress: bool = False,
        truncate: bool = False,
    ) -> NDArray[np.float32]:
        """A float32 array of (texts, dim), or of (dim,) for one str.

        `prompt_name` picks one of the model's prompts, such as "query". `normalize=True` gives
        vectors of unit length, False leaves out the model's own final normalising, and None does as
        the model does. `progress` shows a bar on stderr. A text of over `max_tokens` is refused,
        unless `truncate` lets its end be dropped.

        >>> Embedder("sentence-transformers/all-MiniLM-L6-v2").encode("A cat sleeps.").shape
        (384,)
        """
        vectors = self._run(self._call(texts, prompt_name, normalize, progress, truncate))
        return vectors[0] if isinstance(texts, str) else vectors

    async def aencode(
        self,
        texts: str | Iterable[str],
        *,
        prompt_name: str | None = None,
        normalize: bool | None = None,
        progress: bool = False,
        truncate: bool = False,
    ) -> NDArray[np.float32]:
        """`encode` for asyncio. Cancelling it ends the work.

        >>> asyncio.run(Embedder("sentence-transformers/all-MiniLM-L6-v2").aencode("A cat.")).shape
        (384,)
        """
        vectors = await self._arun(self._call(texts, prompt_name, normalize, progress, truncate))
        return vectors[0] if isinstance(texts, str) else vectors

    def split(self, text: str, *, prompt_name: str | None = None) -> list[str]:
        """Pieces that each fit and that join to the text, cut between sentences or else words.

        >>> embedder = Embedder("sentence-transformers/all-MiniLM-L6-v2")
        >>> [piece.count(".") for piece in embedder.split("A cat sleeps. " * 100)]
        [6..., 3...]
        """
        return self._fitter.split(self._prompt(prompt_name), as_text("text", text))

    def tokenize(
        self, text: str, *, prompt_name: str | None = None, truncate: bool = False
    ) -> list[int]:
        """The tokens that `encode` reads for a text.

        >>> Embedder("sentence-transformers/all-MiniLM-L6-v2").tokenize("A cat")
        [101, 1037, 4937, 102]
        """
        texts = [as_text("text", text)]
        return next(self._fitter.texts(self._prompt(prompt_name), texts, truncate)).ids

    def _call(
        self,
        texts: str | Iterable[str],
        prompt_name: str | None,
        normalize: bool | None,
        progress: bool,
        truncate: bool,
    ) -> Call:
        listed = [texts] if isinstance(texts, str) else as_texts("texts", texts)
        prompt, steps = self._prompt(prompt_name), list(self._steps)
        skipped = 0 if self._pooling.includes_prompt else self._fitter.prompt_length(prompt)
        if normalize is not None and steps[-1:] == [unit_length]:
            steps.pop()
        # As in sentence-transformers, truncate_dim cuts the vector after all the modules.
        steps += self._cut + [unit_length] * bool(normalize)
        tokens = self._fitter.texts(prompt, listed, truncate)
        head = Modules(self._pooling, skipped, tuple(steps))
        return Call(tokens, head, (len(listed), self._dim), progress, sum(map(len, listed)))

    def __repr__(self) -> str:
        return f"<Embedder of {self._files.name!r}: {self.dim} dimensions>"


def _read_pooling(pipeline: Pipeline) -> Pooling:
    """A plain transformers model, which lists no modules, gets its last token or the mean."""
    family = pipeline.family
    if not pipeline.modules:
        is_causal = is_causal_lm(family) and family.config.raw("is_causal", True)
        return Pooling.of("lasttoken" if is_causal else "mean", family.width)
    kind, folder = pipeline.modules[0]
    if kind != "Pooling":
        raise ModelError(f"{pipeline.name}: a {kind} module before Pooling is not supported")
    return Pooling(pipeline.read("config.json", folder), pipeline.family.width)


def _load_steps(pipeline: Pipeline, width: int, device: str) -> tuple[list[Transform], int]:
    """The modules after the pooling, and the width of the last one's result."""
    steps: list[Transform] = []
    dense_layers = []
    for kind, folder in pipeline.modules[1:]:
        if kind == "Dense":
            dense = Dense(pipeline.read("config.json", folder), width)
            steps.append(dense)
            dense_layers.append((dense, folder))
            width = dense.width
        elif kind == "Normalize":
            pipeline.read("config.json", folder, optional=True).require(ON_THE_TEXT)
            steps.append(unit_length)
        elif kind != "Dropout":  # which acts only in training
            raise ModelError(f"{pipeline.name}: a {kind} module after Pooling is not supported")
    for dense, folder in dense_layers:
        dense.load(pipeline.module_checkpoint(folder, device))
    return steps, width
