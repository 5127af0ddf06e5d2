"""Scores documents against a query."""

from __future__ import annotations

from collections.abc import Iterable
from typing import final

import numpy as np
from numpy.typing import NDArray

import ndview as nd

from .._blocks.network import Transform
from .._errors import ModelError
from .._families import Family
from .._loading.files import ModelName
from .._settings import Settings
from .._text.tokenizer import Tokens
from .model import Call, EncodingModel, as_text, as_texts
from .modules import Modules, Pooling
from .pipeline import Pipeline


@final
class Reranker(EncodingModel):
    """A cross-encoder, which reads a query and a document together and gives them one score.

    `model` is a folder or a Hugging Face name. `format="q8_0"` or `"q4_0"` quantises its matrices.
    The calls of all threads and tasks are batched together. On the CPU a score has the same bits
    alone and in any batch.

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
        super().__init__(model, format, device, revision)
        pipeline = Pipeline(self._files, is_reranker=True)
        family, answers = pipeline.family, None
        if pipeline.task == "text-generation":
            answers = _read_answers(pipeline)
        else:
            _require_one_score(pipeline)
        pipeline.fitter.check_pairs()
        activation = _score_activation(pipeline)
        is_padded = family.is_decoder and not answers
        self._padding = family.config.ids("pad_token_id") if is_padded else []

        checkpoint = pipeline.source.checkpoint(format, self._device)
        network = family.network(checkpoint)
        if answers:
            logit = _preference(family.head(checkpoint), *answers)
        else:
            logit = family.classifier(checkpoint.unconverted())
        self._head = Modules(Pooling.of(family.pooling, family.width), 0, (logit, activation))
        self._load(pipeline, checkpoint, network)

    def score(
        self,
        query: str,
        documents: Iterable[str],
        *,
        progress: bool = False,
        truncate: bool = False,
    ) -> NDArray[np.float32]:
        """A float32 array with a score for each document. A higher one is more relevant.

        A pair of over `max_tokens` is refused. With `truncate`, its longer text is cut first.

        >>> reranker = Reranker("cross-encoder/ms-marco-MiniLM-L6-v2")
        >>> documents = ["Stocks fell.", "Paris is in France."]
        >>> int(reranker.score("Where is Paris?", documents).argmax())
        1
        """
        return self._run(self._call(query, documents, progress, truncate)).reshape(-1)

    async def ascore(
        self,
        query: str,
        documents: Iterable[str],
        *,
        progress: bool = False,
        truncate: bool = False,
    ) -> NDArray[np.float32]:
        """`score` for asyncio. Cancelling it ends the work.

        >>> reranker = Reranker("cross-encoder/ms-marco-MiniLM-L6-v2")
        >>> asyncio.run(reranker.ascore("Where is Paris?", ["In France."])).shape
        (1,)
        """
        return (await self._arun(self._call(query, documents, progress, truncate))).reshape(-1)

    def tokenize(self, query: str, document: str, *, truncate: bool = False) -> list[int]:
        """The tokens that `score` reads for a pair.

        >>> Reranker("cross-encoder/ms-marco-MiniLM-L6-v2").tokenize("A", "cat")
        [101, 1037, 102, 4937, 102]
        """
        return next(self._call(query, [document], False, truncate).texts).ids

    def _call(self, query: str, documents: Iterable[str], progress: bool, truncate: bool) -> Call:
        query, listed = as_text("query", query), as_texts("documents", documents)
        tokens = self._fitter.pairs(self._prompt(None), query, listed, truncate)
        if self._padding:
            tokens = (_without_padding(pair, self._padding) for pair in tokens)
        characters = len(query) * len(listed) + sum(map(len, listed))
        return Call(tokens, self._head, (len(listed), 1), progress, characters)

    def __repr__(self) -> str:
        return f"<Reranker of {self._files.name!r}>"


def is_classifier(family: Family) -> bool:
    classes = family.config.get("architectures", list, [])
    return any(str(name).endswith("ForSequenceClassification") for name in classes)


def _require_one_score(pipeline: Pipeline) -> None:
    config = pipeline.family.config
    if pipeline.modules:
        kind = pipeline.modules[0].kind
        raise ModelError(f"{pipeline.name}: a {kind} module is not supported in a reranker")
    if config.raw("architectures") and not is_classifier(pipeline.family):
        raise config.refusal("architectures", "names no sequence classifier")
    if len(config.get("id2label", dict, {})) > 1:
        raise config.refusal("id2label", "has several labels, but a reranker gives one score")


def _read_answers(pipeline: Pipeline) -> tuple[int, int | None]:
    """The tokens by which a decoder says yes, and perhaps no."""
    if not pipeline.modules:
        if len(ids := pipeline.source.tokenizer().ids_of("yes", "no")) < 2:
            raise ModelError(f"{pipeline.name} is no reranker: it has no tokens 'yes' and 'no'")
        return ids[0], ids[1]
    if others := [kind for kind, _ in pipeline.modules if kind != "LogitScore"]:
        raise ModelError(f"{pipeline.name}: a {others[0]} module is not supported in a reranker")
    settings = pipeline.read("config.json", pipeline.modules[0].folder)
    settings.allow_only(["true_token_id", "false_token_id", "module_input_name"])
    settings.require({"module_input_name": "causal_logits"})

    def token(key: str) -> int:
        if (id := settings.count(key, least=0)) >= pipeline.family.vocabulary:
            raise settings.refusal(key, "is outside the vocabulary")
        return id

    return token("true_token_id"), token("false_token_id") if "false_token_id" in settings else None


def _preference(head: Transform, yes: int, no: int | None) -> Transform:
    def logit(hidden: nd.View) -> nd.View:
        logits = head(hidden)
        return logits[:, yes, None] if no is None else logits[:, yes, None] - logits[:, no, None]

    return logit


def _without_padding(pair: Tokens, padding: list[int]) -> Tokens:
    """A decoder's classifier reads the last token that is not the one for padding."""
    end = len(pair.ids)
    while end > 1 and pair.ids[end - 1] in padding:
        end -= 1
    return Tokens(pair.ids[:end], pair.types[:end])


def _score_activation(pipeline: Pipeline) -> Transform:
    """sentence-transformers has saved this in three places. The newest has priority."""
    config = pipeline.family.config
    nested = Settings(config.source, config.get("sentence_transformers", dict, {}))
    for settings in (pipeline.settings, nested):
        if "activation_fn" in settings:
            return settings.torch_activation("activation_fn", "Sigmoid")
    return config.torch_activation("sbert_ce_default_activation_function", "Sigmoid")
