"""Embeddings and reranking, held to the same calls in process."""

import numpy as np
import openai
import pytest

from ..models.encoding.tiny import LONG_TEXTS, TEXTS


def vectors(answer):
    assert [each.index for each in answer.data] == [*range(len(answer.data))]
    return np.float32([each.embedding for each in answer.data])


@pytest.mark.parametrize("format", ["float", openai.omit], ids=["float", "base64"])
def test_embeddings_have_the_model_s_bits(client, models, format):
    answer = client.embeddings.create(model="embed", input=TEXTS, encoding_format=format)
    assert np.array_equal(vectors(answer), models["embed"].encode(TEXTS, normalize=True))
    assert answer.usage.total_tokens == sum(len(models["embed"].tokenize(x)) for x in TEXTS)
    alone = client.embeddings.create(model="text-embedding-3-small", input=TEXTS[0])
    assert alone.model == "embed" and np.array_equal(vectors(alone), vectors(answer)[:1])


def test_fewer_dimensions_keep_unit_length(client, models):
    cut = models["embed"].encode(TEXTS)[:, :10].astype(np.float64)
    found = vectors(client.embeddings.create(model="embed", input=TEXTS, dimensions=10))
    np.testing.assert_allclose(found, cut / np.linalg.norm(cut, axis=1)[:, None], atol=1e-6)


def test_a_long_text_is_refused_unless_it_may_be_cut(client, models):
    with pytest.raises(openai.BadRequestError, match=r"\[6\] has .* at most 128"):
        client.embeddings.create(model="embed", input=LONG_TEXTS)
    answer = client.embeddings.create(
        model="embed", input=LONG_TEXTS, extra_body={"truncate": True}
    )
    expected = models["embed"].encode(LONG_TEXTS, normalize=True, truncate=True)
    assert np.array_equal(vectors(answer), expected)


def test_reranking(http, models):
    def rank(**fields):
        return http.post("/v1/rerank", json={"model": "rank", "query": "a cat"} | fields)

    scores = models["rank"].score("a cat", LONG_TEXTS, truncate=True).tolist()
    expected = [
        {"index": index, "relevance_score": scores[index], "document": {"text": LONG_TEXTS[index]}}
        for index in sorted(range(len(scores)), key=lambda index: -scores[index])
    ]
    assert rank(documents=LONG_TEXTS).status_code == 400
    assert rank(documents=LONG_TEXTS, truncate=True).json()["results"] == expected

    objects = [{"text": text} for text in LONG_TEXTS]
    best = rank(documents=objects, truncate=True, top_n=1, return_documents=False).json()
    assert best["results"] == [{key: expected[0][key] for key in ("index", "relevance_score")}]
    assert rank(documents=[]).json()["results"] == []
