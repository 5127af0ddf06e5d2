"""Scores documents against a query."""

from __future__ import annotations

from collections.abc import Iterable
from typing import final

import numpy as np
from numpy.typing import NDArray

import ndview as nd

from .._errors import ArgumentTypeError, ModelError
from .._files import ModelName
from .._settings import ACTIVATIONS, Activation, Settings
from .model import Model, as_texts, run


@final
class Reranker:
    """A cross-encoder, which reads a query and a document together and gives them one score.

    `model` is a folder or a Hugging Face name. `format="q8_0"` or `"q4_0"` quantises its matrices.
    Any thread may call it. On the CPU a score has the same bits alone and in any batch.

    >>> Reranker("cross-encoder/ms-marco-MiniLM-L6-v2", format="q8_0")
    <Reranker of 'cross-encoder/ms-marco-MiniLM-L6-v2'>
    """

    def __init__(
        self,
        model: ModelName,
        *,
        format: str | None = None,
        device: str = "cpu",
        revision: str | None = None,
    ) -> None:
        self._model = Model(model, format, device, revision, "sequence-classification")
        _require_one_score(self._model)
        self._score_activation = _score_activation(self._model)
        self._encoder = self._model.load_encoder()

        checkpoint, width = self._model.load_head(), self._model.config.width
        dense, activation, classifier = self._model.config.architecture.head
        self._dense = checkpoint.linear({dense: width}, width)
        self._activation = ACTIVATIONS[activation]
        self._classifier = checkpoint.linear({classifier: 1}, width)

    def score(
        self, query: str, documents: Iterable[str], *, progress: bool = False
    ) -> NDArray[np.float32]:
        """A float32 array with a score for each document. A higher one is more relevant.

        If a pair is too long, the longer of its texts is cut first.

        >>> reranker = Reranker("cross-encoder/ms-marco-MiniLM-L6-v2")
        >>> documents = ["Stocks fell.", "Paris is in France."]
        >>> int(reranker.score("Where is Paris?", documents).argmax())
        1
        """
        if not isinstance(query, str):
            raise ArgumentTypeError(f"query must be a str, not {type(query).__name__}")
        listed = as_texts("documents", documents)
        tokens = self._model.tokenizer.pairs(self._model.prompt(None) + query, listed)
        return run(self._encoder, tokens, self._head, (len(listed), 1), progress).reshape(-1)

    def _head(self, hidden: nd.View, edges: list[int]) -> nd.View:
        first_tokens = nd.take(hidden, edges[:-1], 0)
        logits = self._classifier(self._activation(self._dense(first_tokens)))
        return self._score_activation(logits)

    def __repr__(self) -> str:
        return f"<Reranker of {self._model.name!r}>"


def _require_one_score(model: Model) -> None:
    settings = model.settings
    if model.modules:
        kind = model.modules[0].kind
        raise ModelError(f"{model.name}: a {kind} module is not supported in a reranker")
    classes = settings.get("architectures", list, [])
    if classes and not any(str(name).endswith("ForSequenceClassification") for name in classes):
        raise settings.refusal("architectures", "names no sequence classifier")
    if len(settings.get("id2label", dict, {})) > 1:
        raise settings.refusal("id2label", "has several labels, but a reranker gives one score")


def _score_activation(model: Model) -> Activation:
    """sentence-transformers has saved this in three places. The newest has priority."""
    nested = Settings(model.settings.source, model.settings.get("sentence_transformers", dict, {}))
    for settings in (model.pipeline, nested):
        if "activation_fn" in settings:
            return settings.torch_activation("activation_fn", "Sigmoid")
    return model.settings.torch_activation("sbert_ce_default_activation_function", "Sigmoid")
