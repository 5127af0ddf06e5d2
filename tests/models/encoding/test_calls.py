"""What a caller of `Embedder` and `Reranker` can rely on, whatever the model."""

import asyncio
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ndview as nd
from ndview.models import Embedder, Generator, Reranker, model_class
from ndview.models._encoding import encoder
from ndview.models._text import tokenizer

from ...support import assert_same_bits
from .tiny import (
    NORMALIZE,
    TEXTS,
    WIDTH,
    dense,
    pooling,
    random_texts,
    write_json,
    write_model,
    write_modules,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_model(tmp_path_factory.mktemp("embedder"), "mpnet")
    modes = ["mean", "max", "weightedmean"]
    return write_modules(folder, pooling(pooling_mode=modes), dense(3 * WIDTH), NORMALIZE)


@pytest.fixture(scope="module")
def embedder(folder):
    return Embedder(folder)


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    return Reranker(write_model(tmp_path_factory.mktemp("reranker"), is_reranker=True))


@pytest.mark.parametrize("format", [None, "bfloat16", "q8_0", "q4_0"])
def test_a_text_has_the_same_bits_alone_and_in_any_batch(folder, embedder, format):
    model, texts = Embedder(folder, format=format), TEXTS + random_texts(120)
    together = model.encode(texts)
    assert (together * embedder.encode(texts)).sum(1).min() > (0.9 if format == "q4_0" else 0.999)
    for size in (1, 3):
        parts = [model.encode(texts[i : i + size]) for i in range(0, 18, size)]
        assert_same_bits(np.concatenate(parts), together[:18])


def test_an_outlying_channel_does_not_swamp_its_block(tmp_path):
    """One channel of the embeddings is 300 times the rest, and its weights are as much smaller."""

    def edit(tensors):
        tensors["embeddings.LayerNorm.weight"][5] *= 300
        for name in ("query", "key", "value"):
            tensors[f"encoder.layer.0.attention.self.{name}.weight"][:, 5] /= 300
        tensors["encoder.layer.0.intermediate.dense.weight"][:, 7] = 0
        tensors["encoder.layer.0.attention.output.LayerNorm.weight"] *= 100
        tensors["encoder.layer.0.attention.output.LayerNorm.weight"][5] = 0
        return tensors

    write_model(tmp_path, edit=edit)
    exact, rounded = (Embedder(tmp_path, format=x).encode(TEXTS) for x in (None, "q8_0"))
    assert np.linalg.norm(rounded - exact) < 0.03 * np.linalg.norm(exact)


def test_threads_share_a_new_model(folder, reranker):
    texts = random_texts(48, longest=110)
    expected = Embedder(folder, format="q8_0").encode(texts), reranker.score("a query", texts)
    embedder = Embedder(folder, format="q8_0")

    def work(start):
        chosen = slice(start, start + 1 + start % 3)
        assert_same_bits(embedder.encode(texts[chosen]), expected[0][chosen])
        assert_same_bits(reranker.score("a query", texts[chosen]), expected[1][chosen])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(len(texts))))


def test_ever_new_lengths_do_not_keep_tracing(folder):
    """`nd.compile` warns at its 16th trace, and a warning fails a test."""
    embedder = Embedder(folder)
    for length in range(130):
        vectors = embedder.encode(["a " * length] + [""] * (length % 5), truncate=True)
        assert np.isfinite(vectors).all()


def test_a_dropped_or_closed_model_is_freed(folder):
    def encoders():
        return sum(type(each) is encoder.Encoder for each in gc.get_objects())

    gc.collect()
    before, dropped, closed = encoders(), Embedder(folder), Embedder(folder)
    assert_same_bits(dropped.encode("traced"), asyncio.run(closed.aencode("traced")))
    assert encoders() == before + 2
    del dropped
    closed.close()
    gc.collect()
    assert encoders() == before
    refuses(ValueError, "the Embedder is closed", lambda: closed.encode("one"))


@pytest.fixture
def steps(monkeypatch):
    """The lengths of the texts in each step from now on."""
    lengths, run = [], encoder.Encoder.__call__

    def recording(self, parts, edges):
        lengths.append(np.diff(edges).tolist())
        return run(self, parts, edges)

    monkeypatch.setattr(encoder.Encoder, "__call__", recording)
    return lengths


def test_a_thousand_tasks_share_batches_and_take_no_thread_each(embedder, reranker, steps):
    texts = random_texts(500, longest=20)
    expected = embedder.encode(texts), reranker.score("a query", texts)
    unnormalised = embedder.encode(texts, normalize=False)
    expected[0][::3] = unnormalised[::3]
    before = threading.active_count()
    steps.clear()

    async def main():
        vectors = [embedder.aencode(x, normalize=bool(n % 3)) for n, x in enumerate(texts)]
        results = await asyncio.gather(*vectors, *(reranker.ascore("a query", [x]) for x in texts))
        assert threading.active_count() - before < 40
        return np.array(results[:500]), np.concatenate(results[500:])

    for found, solo in zip(asyncio.run(main()), expected, strict=True):
        assert_same_bits(found, solo)
    assert len(steps) < 500


def test_a_query_passes_long_batches_and_an_error_fails_only_its_caller(embedder):
    scheduler, outcomes = embedder._worker._make_scheduler(), []

    def request(texts, head):
        made = embedder._request([*embedder._fitter.texts("", texts, False)], head)
        made.finish = outcomes.append
        scheduler.add(made)

    for _ in range(3):
        request(["a " * 100] * 20, lambda hidden, edges: hidden[edges[:-1]])
    request(["short"], lambda hidden, edges: 1 / 0)
    request(["short"], lambda hidden, edges: hidden[edges[:-1]])
    scheduler.step()
    assert isinstance(outcomes[0], ZeroDivisionError) and outcomes[1].shape == (1, WIDTH)


def test_the_shapes_of_results(embedder, reranker):
    assert embedder.encode("one").shape == (embedder.dim,) == (24,)
    assert_same_bits(embedder.encode(iter(["one"])), embedder.encode(np.array(["one"])))
    assert_same_bits(embedder.encode([]), np.empty((0, 24), np.float32))
    assert_same_bits(reranker.score("query", ()), np.empty(0, np.float32))


def test_normalize(embedder):
    raw, usual = embedder.encode(TEXTS, normalize=False), embedder.encode(TEXTS)
    lengths = np.linalg.norm(raw, axis=1, keepdims=True)
    assert lengths.min() > 1.5
    np.testing.assert_allclose(usual, raw / lengths, rtol=1e-6)
    assert_same_bits(embedder.encode(TEXTS, normalize=True), usual)


def test_a_long_text_is_refused_by_its_index_and_both_lengths(embedder, reranker, steps):
    limit, fits = embedder.max_tokens, "a " * (embedder.max_tokens - 2)
    assert len(embedder.tokenize(fits)) == limit
    message = rf"texts\[1\] has {limit + 1} tokens, but the model reads at most {limit}"
    refuses(ValueError, message, lambda: embedder.encode([fits, fits + "a"]))
    refuses(ValueError, r"texts\[0\] has at least", lambda: embedder.encode("a " * 100_000))
    message = r"documents\[1\], with the query, has 130 tokens"
    refuses(ValueError, message, lambda: reranker.score("a", ["", fits]))
    refuses(ValueError, r"texts\[5000\]", lambda: embedder.encode(["a"] * 5000 + [fits + "a"]))
    assert not steps  # even the last was refused before any work


@pytest.mark.parametrize("tail", ["and more ", "中", "a,", "a"])
def test_the_cost_of_truncating_follows_the_limit(embedder, reranker, monkeypatch, tail):
    read, encode = [], tokenizer.Tokenizer.encode
    start, rest = " " * 5000 + "sparse words " * 5, tail * (2_000_000 // len(tail))
    short = start.lstrip() + rest[:500]
    expected = embedder.encode(short, truncate=True), reranker.score("a", [short], truncate=True)
    monkeypatch.setattr(
        tokenizer.Tokenizer, "encode", lambda self, x: read.extend(map(len, x)) or encode(self, x)
    )
    assert_same_bits(embedder.encode(start + rest, truncate=True), expected[0])
    assert_same_bits(reranker.score("a", [start + rest], truncate=True), expected[1])
    assert sum(read) < 100_000


@pytest.mark.parametrize(
    ("text", "endings"),
    [
        ("", [""]),
        ("It fits.", ["."]),
        ("The cat sat, and then it slept. " * 30, [". "]),
        ("word " * 200, [" "]),
        ("中中中中。" * 99, ["。"]),
        ("中" * 700, ["中"]),
        (" " * 9000 + "a " * 300, [" "]),
    ],
    ids=range(7),
)
def test_the_pieces_of_a_text_fit_and_join_to_it(embedder, text, endings):
    pieces = embedder.split(text)
    lengths = [len(embedder.tokenize(piece)) for piece in pieces]
    assert "".join(pieces) == text and all(piece.endswith(tuple(endings)) for piece in pieces)
    assert all(length > embedder.max_tokens / 2 for length in lengths[:-1])


def test_an_open_model_does_not_depend_on_its_files(tmp_path):
    model = Embedder(write_model(tmp_path))
    expected, weights = model.encode(TEXTS), tmp_path / "model.safetensors"
    with weights.open("r+b") as file:
        file.write(bytes(weights.stat().st_size))
    assert_same_bits(model.encode(TEXTS), expected)


def test_progress_goes_to_stderr(embedder, capsys):
    pytest.importorskip("tqdm")
    embedder.encode(TEXTS)
    assert capsys.readouterr() == ("", "")
    embedder.encode(TEXTS, progress=True)
    assert f"{len(TEXTS)}/{len(TEXTS)}" in capsys.readouterr().err


def refuses(error, message, call):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, nd.Error)


def test_bad_arguments(folder, embedder, reranker):
    refuses(
        TypeError, r"texts\[1\] must be a str, not NoneType", lambda: embedder.encode(["", None])
    )
    refuses(TypeError, "not bytes", lambda: embedder.encode(b"text"))
    refuses(ValueError, "surrogate", lambda: embedder.encode("\udc80"))
    refuses(ValueError, "no prompt 'title'", lambda: embedder.encode("", prompt_name="title"))
    refuses(TypeError, "documents must be a list", lambda: reranker.score("query", "document"))
    refuses(TypeError, "query must be a str", lambda: reranker.score(["query"], ["document"]))
    refuses(ValueError, "format", lambda: Embedder(folder, format="int8"))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model_type", "deberta"),
        ("position_embedding_type", "relative_key"),
        ("hidden_act", "quick_gelu"),
        ("is_decoder", True),
        ("pruned_heads", {"0": [1]}),
        ("auto_map", {"AutoModel": "modeling.OwnBertModel"}),
        ("quantization_config", {"bits": 4}),
        ("num_attention_heads", 5),
        ("num_hidden_layers", "2"),
    ],
)
def test_a_config_is_refused_by_its_key_before_the_weights_are_read(tmp_path, key, value):
    (write_model(tmp_path, **{key: value}) / "model.safetensors").unlink()
    refuses(ValueError, f"config.json: {key}", lambda: Embedder(tmp_path))


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ([("WeightedLayerPooling", {}), pooling()], "WeightedLayerPooling"),
        ([pooling(), ("LayerNorm", {})], "LayerNorm"),
        ([pooling(pooling_mode="attention")], "pooling_mode"),
        ([pooling(pooling_mode_median=True)], "pooling_mode_median"),
        ([pooling(), dense(32)], "in_features"),
        ([pooling(), dense(activation_function="mine.Tanh")], "activation_function"),
        ([pooling(), dense(module_input_name="token_embeddings")], "module_input_name"),
    ],
)
def test_a_module_that_is_not_implemented(tmp_path, modules, message):
    write_modules(write_model(tmp_path), *modules)
    refuses(ValueError, message, lambda: Embedder(tmp_path))


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("tokenizer_config.json", "truncation_side", "left"),
        ("sentence_bert_config.json", "processing_kwargs", {"text": {"max_length": 8}}),
        ("sentence_bert_config.json", "transformer_task", "fill-mask"),
    ],
)
def test_an_option_that_is_not_implemented(tmp_path, file, key, value):
    write_json(write_model(tmp_path) / file, {key: value})
    refuses(ValueError, f"{file}: {key}", lambda: Embedder(tmp_path))


def test_a_model_that_is_no_reranker(tmp_path, folder):
    refuses(ValueError, "Pooling module", lambda: Reranker(folder))
    write_model(tmp_path, is_reranker=True, id2label={"0": "no", "1": "yes"})
    refuses(ValueError, "id2label", lambda: Reranker(tmp_path))
    write_model(tmp_path, architectures=["BertForMaskedLM"])
    refuses(ValueError, "architectures", lambda: Reranker(tmp_path))


def test_a_tensor_that_nothing_uses_is_refused_unless_it_is_another_task_s_head(tmp_path):
    write_model(tmp_path, num_hidden_layers=1)
    refuses(ValueError, r"has a tensor encoder\.layer\.1\.", lambda: Embedder(tmp_path))
    copied = {"AutoModel": "modeling_bert.BertModel"}
    assert Embedder(write_model(tmp_path, is_reranker=True, auto_map=copied)).dim == WIDTH


def test_each_kind_of_model_is_told_from_its_files(tmp_path, folder):
    assert model_class(folder) is model_class(write_model(tmp_path)) is Embedder
    assert model_class(write_model(tmp_path, is_reranker=True)) is Reranker
    refuses(ValueError, "is an encoder: .*`ndview embed`", lambda: Generator(folder))
