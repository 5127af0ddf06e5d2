"""Published encoders give sentence-transformers' results."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ndview.models import Embedder, Reranker
from ndview.models._loading.files import ModelFiles

from ...benchmarks.embedding import paragraphs
from ...support import ROOT, assert_same_bits

peer = pytest.importorskip("sentence_transformers")
pytestmark = pytest.mark.filterwarnings("ignore")

MINILM, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
MODERNBERT = "answerdotai/ModernBERT-base"
EMBEDDERS = [
    MINILM,
    "sentence-transformers/all-mpnet-base-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
]
TEXTS = [
    *paragraphs(4),
    "",
    "  ",
    "ok",
    "no",
    " Où est la gare ? Wo ist der Bahnhof? 车站在哪里 🚉\r\n",
    " ".join(paragraphs(4)),  # past the 128 tokens at which MiniLM's tokenizer.json would cut it
    " ".join(paragraphs(200)),
]


def folder_of(name):
    """The files that ndview fetched are enough for the peer too."""
    return str(ModelFiles(name).path("config.json").parent)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize("name", EMBEDDERS)
def test_vectors(name):
    embedder = Embedder(name)
    theirs = peer.SentenceTransformer(folder_of(name), device="cpu")
    found, expected = embedder.encode(TEXTS, truncate=True), theirs.encode(TEXTS, batch_size=1)
    assert embedder.max_tokens == theirs.max_seq_length
    np.testing.assert_allclose(found, expected, atol=2e-5 * np.abs(expected).max())
    quantised = Embedder(name, format="q8_0").encode(TEXTS, normalize=True, truncate=True)
    assert (quantised * unit(expected)).sum(1).min() >= 0.999


@pytest.mark.parametrize("name", [MODERNBERT, "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_the_vectors_of_models_with_long_contexts(name):
    embedder, texts = Embedder(name), TEXTS[:-1]
    options = {"device": "cpu", "model_kwargs": {"dtype": "float32"}}
    theirs = peer.SentenceTransformer(folder_of(name), **options)
    found, expected = embedder.encode(texts), theirs.encode(texts, batch_size=1)
    assert embedder.max_tokens == theirs.max_seq_length
    np.testing.assert_allclose(found, expected, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    "texts",
    [paragraphs(4), pytest.param(["no"], marks=pytest.mark.xfail(reason="its cosine is 0.985"))],
    ids=["paragraphs", "one word"],
)
def test_modernbert_in_q8_0(texts):
    exact, quantised = (Embedder(MODERNBERT, format=x).encode(texts) for x in (None, "q8_0"))
    assert (unit(exact) * unit(quantised)).sum(1).min() >= 0.999


def test_scores():
    reranker, quantised = Reranker(RERANKER), Reranker(RERANKER, format="q8_0")
    theirs = peer.CrossEncoder(folder_of(RERANKER), device="cpu")
    for query, documents in [("When does the ferry leave?", TEXTS), (TEXTS[-1], TEXTS[-3:])]:
        expected = theirs.predict([(query, document) for document in documents], batch_size=1)
        np.testing.assert_allclose(
            reranker.score(query, documents, truncate=True), expected, atol=1e-4
        )
        np.testing.assert_allclose(
            quantised.score(query, documents, truncate=True), expected, atol=0.2
        )


@pytest.mark.parametrize("format", [None, "q8_0", "q4_0"])
def test_sixteen_threads_get_the_bits_of_one_batch(format):
    embedder, texts = Embedder(MINILM, format=format), TEXTS + paragraphs(32)
    with ThreadPoolExecutor(16) as pool:
        alone = np.stack(list(pool.map(lambda x: embedder.encode(x, truncate=True), texts)))
    assert_same_bits(alone, embedder.encode(texts, truncate=True))


def test_the_manual(capsys):
    page = (ROOT / "docs/embeddings.md").read_text("utf-8")
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.S)), {})
    assert capsys.readouterr().out == "Bake it for forty minutes.\n" * 2
