"""Turns texts into vectors."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import final

import numpy as np
from numpy.typing import NDArray

import ndview as nd

from .._errors import ModelError
from .._files import ModelName
from .._settings import Settings
from .model import Model, as_texts, run
from .modules import ON_THE_TEXT, Dense, Pooling, unit_length

Step = Callable[[nd.View], nd.View]


@final
class Embedder:
    """A sentence-transformers model, from a folder or by its Hugging Face name.

    `format="q8_0"` or `"q4_0"` quantises its matrices. Any thread may call it. On the CPU a text's
    vector has the same bits alone and in any batch.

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
        self._model = Model(model, format, device, revision, "feature-extraction")
        self._pooling = _read_pooling(self._model)
        self._steps, self._width = _load_steps(self._model, self._pooling.width)
        self._dim = min(self._width, self._model.pipeline.count("truncate_dim", self._width))
        self._encoder = self._model.load_encoder()

    @property
    def dim(self) -> int:
        """The length of a vector.

        >>> Embedder("sentence-transformers/all-MiniLM-L6-v2").dim
        384
        """
        return self._dim

    @property
    def max_tokens(self) -> int:
        """The tokens of a text that count, with its prompt and special tokens. The rest are cut.

        >>> Embedder("sentence-transformers/all-MiniLM-L6-v2").max_tokens
        256
        """
        return self._model.tokenizer.max_tokens

    def encode(
        self,
        texts: str | Iterable[str],
        *,
        prompt_name: str | None = None,
        normalize: bool | None = None,
        progress: bool = False,
    ) -> NDArray[np.float32]:
        """A float32 array of (texts, dim), or of (dim,) for one str.

        `prompt_name` picks one of the model's prompts, such as "query". `normalize=True` gives
        vectors of unit length, False leaves out the model's own final normalising, and None does as
        the model does. `progress` shows a bar on stderr.

        >>> Embedder("sentence-transformers/all-MiniLM-L6-v2").encode("A cat sleeps.").shape
        (384,)
        """
        listed = [texts] if isinstance(texts, str) else as_texts("texts", texts)
        prompt, tokenizer = self._model.prompt(prompt_name), self._model.tokenizer
        skipped = 0 if self._pooling.includes_prompt else tokenizer.prompt_length(prompt)
        steps = self._steps_for(normalize)

        def head(hidden: nd.View, edges: list[int]) -> nd.View:
            vectors = self._pooling(hidden, edges, skipped)
            for step in steps:
                vectors = step(vectors)
            return vectors

        tokens = tokenizer.texts(prompt + text for text in listed)
        vectors = run(self._encoder, tokens, head, (len(listed), self._dim), progress)
        return vectors[0] if isinstance(texts, str) else vectors

    def _steps_for(self, normalize: bool | None) -> list[Step]:
        """As in sentence-transformers, truncate_dim cuts the vector after all the modules."""
        steps = list(self._steps)
        if normalize is not None and steps[-1:] == [unit_length]:
            steps.pop()
        if self._dim < self._width:
            steps.append(lambda vectors: vectors[:, : self._dim])
        return [*steps, unit_length] if normalize else steps

    def __repr__(self) -> str:
        return f"<Embedder of {self._model.name!r}: {self.dim} dimensions>"


def _read_pooling(model: Model) -> Pooling:
    """A plain transformers model, which lists no modules, gets the mean."""
    if not model.modules:
        return Pooling(Settings(model.name, {}), model.config.width)
    kind, folder = model.modules[0]
    if kind != "Pooling":
        raise ModelError(f"{model.name}: a {kind} module before Pooling is not supported")
    return Pooling(model.read("config.json", folder), model.config.width)


def _load_steps(model: Model, width: int) -> tuple[list[Step], int]:
    """The modules after the pooling, and the width of the last one's result."""
    steps: list[Step] = []
    dense_layers = []
    for kind, folder in model.modules[1:]:
        if kind == "Dense":
            dense = Dense(model.read("config.json", folder), width)
            steps.append(dense)
            dense_layers.append((dense, folder))
            width = dense.width
        elif kind == "Normalize":
            model.read("config.json", folder, optional=True).require(ON_THE_TEXT)
            steps.append(unit_length)
        elif kind != "Dropout":  # which acts only in training
            raise ModelError(f"{model.name}: a {kind} module after Pooling is not supported")
    for dense, folder in dense_layers:
        dense.load(model.load_head(folder))
    return steps, width
