"""The endpoints of an `Embedder` and a `Reranker`."""

import asyncio
import base64
from collections.abc import Iterable

import numpy as np
from fastapi import APIRouter, Response
from numpy.typing import NDArray

import ndview as nd
from ndview.models import Embedder, Reranker

from ._context import Context, Current
from ._errors import ApiError
from ._requests import EmbeddingBody, RerankBody
from ._responses import Embedding, Embeddings, Encoded, ModelCard, Rank, Ranking, json_response

router = APIRouter(prefix="/v1")

#: Answers are written in a thread, as counting and printing takes long, except for one short text.
_FEW_CHARACTERS = 1000


@router.post("/embeddings", response_model=Embeddings)
async def embed(body: EmbeddingBody, context: Current) -> Response:
    """Gives each text a vector of unit length."""
    model, card = context.catalog.select(body.model, Embedder)
    if (body.dimensions or 0) > model.dim:
        message = f"dimensions is {body.dimensions}, but {card['id']} has {model.dim}"
        raise ApiError(400, message, param="dimensions")
    prompt, truncate = body.prompt_name, body.truncate
    vectors = await model.aencode(body.input, prompt_name=prompt, normalize=True, truncate=truncate)

    def render() -> Response:
        data: list[Embedding] = [
            {"object": "embedding", "index": index, "embedding": _written(x, body.encoding_format)}
            for index, x in enumerate(_shortened(vectors, body.dimensions or model.dim))
        ]
        tokens = (model.tokenize(x, prompt_name=prompt, truncate=truncate) for x in body.input)
        answer: Embeddings = {**_account(context, card, tokens), "data": data}
        return json_response(answer)

    is_short = len(body.input) == 1 and len(body.input[0]) <= _FEW_CHARACTERS
    return render() if is_short else await asyncio.to_thread(render)


@router.post("/rerank", response_model=Ranking)
async def rerank(body: RerankBody, context: Current) -> Response:
    """Orders documents by their relevance to a query, the best first."""
    model, card = context.catalog.select(body.model, Reranker)
    texts = [each if isinstance(each, str) else each.text for each in body.documents]
    scores = await model.ascore(body.query, texts, truncate=body.truncate)

    def render() -> Response:
        results: list[Rank] = []
        for index in np.argsort(-scores, stable=True)[: body.top_n].tolist():
            results.append({"index": index, "relevance_score": float(scores[index])})
            if body.return_documents:
                results[-1]["document"] = {"text": texts[index]}
        tokens = (model.tokenize(body.query, text, truncate=body.truncate) for text in texts)
        answer: Ranking = {**_account(context, card, tokens), "results": results}
        return json_response(answer)

    return await asyncio.to_thread(render)


def _shortened(vectors: NDArray[np.float32], dimensions: int) -> NDArray[np.float32]:
    if dimensions == vectors.shape[1]:
        return vectors
    cut = nd.asarray(vectors[:, :dimensions])
    return (cut / nd.maximum(nd.linalg.vector_norm(cut, axis=1, keepdims=True), 1e-12)).numpy()


def _written(vector: NDArray[np.float32], format: str) -> list[float] | str:
    return base64.b64encode(vector.tobytes()).decode() if format == "base64" else vector.tolist()


def _account(context: Context, card: ModelCard, inputs: Iterable[list[int]]) -> Encoded:
    tokens = sum(map(len, inputs))
    context.metrics.prompt_tokens.labels(card["id"]).inc(tokens)
    return {
        "object": "list",
        "model": card["id"],
        "system_fingerprint": card["system_fingerprint"],
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }
