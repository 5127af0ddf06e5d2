"""Tiny models give the vectors and scores of sentence-transformers, which runs transformers."""

import json

import numpy as np
import pytest

from ndview.models import Embedder, Reranker

from .tiny import (
    FAMILIES,
    LONG_TEXTS,
    NORMALIZE,
    WIDTH,
    dense,
    pooling,
    write_json,
    write_model,
    write_modules,
)

peer = pytest.importorskip("sentence_transformers")
pytestmark = pytest.mark.filterwarnings("ignore")

MODES = ["lasttoken", "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean"]


def assert_same_vectors(folder, texts=LONG_TEXTS, **options):
    ours = Embedder(folder)
    theirs = peer.SentenceTransformer(str(folder), device="cpu", model_kwargs={"dtype": "float32"})
    normalize = options.pop("normalize", None)
    expected = theirs.encode(texts, normalize_embeddings=bool(normalize), **options)
    found = ours.encode(texts, normalize=normalize, truncate=True, **options)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, strict=True)
    assert (ours.dim, ours.max_tokens) == (expected.shape[1], theirs.max_seq_length)
    return theirs


def assert_same_scores(folder, queries=("a query",), documents=LONG_TEXTS):
    ours, theirs = Reranker(folder), peer.CrossEncoder(str(folder), device="cpu")
    for query in queries:
        expected = theirs.predict([(query, document) for document in documents])
        found = ours.score(query, documents, truncate=True)
        np.testing.assert_allclose(found, expected, atol=3e-6, strict=True)
    return theirs


@pytest.mark.parametrize("family", FAMILIES)
def test_embeddings(tmp_path, family):
    assert_same_vectors(write_model(tmp_path, family))


@pytest.mark.parametrize("family", FAMILIES)
def test_scores(tmp_path, family):
    assert_same_scores(write_model(tmp_path, family, is_reranker=True))


def test_the_longer_text_of_a_pair_is_cut_first(tmp_path):
    texts = ["a b " * (n // 2) + "c" * (n % 2) for n in (1, 4, 5, 6, 9, 10, 50)]
    write_model(tmp_path, is_reranker=True)
    write_json(tmp_path / "tokenizer_config.json", {"model_max_length": 12})
    assert_same_scores(tmp_path, texts, texts)


@pytest.mark.parametrize(
    "config", [{"hidden_act": "gelu_new", "layer_norm_eps": 0.1}, {"hidden_act": "relu"}], ids=str
)
def test_other_activations(tmp_path, config):
    assert_same_vectors(write_model(tmp_path, **config))


def test_half_weights_with_a_prefix_and_tensorflows_names_in_a_subfolder(tmp_path):
    def old_name(name):
        return "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")

    def edit(tensors):
        return {old_name(name): values.astype(np.float16) for name, values in tensors.items()}

    write_model(tmp_path / "0_Transformer", edit=edit)
    write_json(tmp_path / "0_Transformer/sentence_bert_config.json", {"max_seq_length": 20})
    assert_same_vectors(write_modules(tmp_path, pooling(), transformer_path="0_Transformer"))


@pytest.mark.parametrize(
    ("family", "tokenizer", "lower_case"),
    [
        ("bert", {"do_lower_case": False}, False),
        ("bert", {"do_lower_case": False}, True),
        ("mpnet", {"strip_accents": False, "tokenize_chinese_chars": False}, False),
        ("roberta", {"add_prefix_space": True, "split_special_tokens": True}, True),
    ],
)
def test_the_tokenizers_settings(tmp_path, family, tokenizer, lower_case):
    write_modules(write_model(tmp_path, family), pooling())
    write_json(tmp_path / "tokenizer_config.json", tokenizer)
    options = {"max_seq_length": 40, "do_lower_case": lower_case}
    write_json(tmp_path / "sentence_bert_config.json", options)
    assert_same_vectors(tmp_path)


@pytest.mark.parametrize("include_prompt", [True, False])
def test_every_pooling_with_prompts(tmp_path, include_prompt):
    write_model(tmp_path)
    write_modules(tmp_path, pooling(pooling_mode=MODES, include_prompt=include_prompt))
    prompts = {"prompts": {"query": "find: ", "title": "a title, "}, "default_prompt_name": "title"}
    write_json(tmp_path / "config_sentence_transformers.json", prompts)
    for name in (None, "query", "document"):
        assert_same_vectors(tmp_path, prompt_name=name)


def test_modules_as_an_old_version_saved_them_and_as_this_one_does(tmp_path):
    old = write_modules(
        write_model(tmp_path / "old"),
        pooling(pooling_mode_max_tokens=True, pooling_mode_cls_token=True),
        dense(2 * WIDTH, 32, use_residual=True),
        NORMALIZE,
        dense(32, 32, use_residual=True, activation_function="torch.nn.GELU"),
        ("Dropout", {"dropout": 0.5}),
        dense(32, 24, bias=False, activation_function="torch.nn.modules.linear.Identity"),
        NORMALIZE,
    )
    write_json(old / "config_sentence_transformers.json", {"truncate_dim": 10})
    assert_same_vectors(old).save(str(tmp_path / "new"), create_model_card=False)
    assert_same_vectors(tmp_path / "new", normalize=True)


@pytest.mark.parametrize(
    "config",
    [
        {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"},
        {"sentence_transformers": {"activation_fn": "torch.nn.modules.activation.Tanh"}},
    ],
    ids=str,
)
def test_a_rerankers_activation_wherever_it_was_saved(tmp_path, config):
    theirs = assert_same_scores(write_model(tmp_path / "old", is_reranker=True, **config))
    theirs.prompts, theirs.default_prompt_name = {"query": "find: "}, "query"
    theirs.save(str(tmp_path / "new"), create_model_card=False)
    assert_same_scores(tmp_path / "new")


def test_xlm_roberta_cuts_at_spaces_whatever_tokenizer_json_says(tmp_path):
    path = write_model(tmp_path, "xlm-roberta") / "tokenizer.json"
    stored = json.loads(path.read_text("utf-8"))
    write_json(path, stored | {"pre_tokenizer": stored["pre_tokenizer"]["pretokenizers"][1]})
    assert_same_vectors(tmp_path, ["a cat ", "  a  cat"])


def test_a_reranker_gets_token_types_only_if_its_tokenizer_gives_them(tmp_path):
    write_model(tmp_path, is_reranker=True)
    inputs = {"model_input_names": ["input_ids", "attention_mask"], "model_max_length": 100}
    write_json(tmp_path / "tokenizer_config.json", inputs)
    assert_same_scores(tmp_path)


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta"])
def test_truncating_a_text_with_no_spaces(tmp_path, family):
    texts = ["中" * 9000, "a" * 40_000 + " cat", "ab," * 4000, "é" * 150 + "," * 9000]
    assert_same_vectors(write_model(tmp_path, family), texts)
