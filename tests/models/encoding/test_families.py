"""Encoders with RoPE, and decoders, give the vectors and the scores of sentence-transformers."""

import pytest

import ndview as nd
from ndview.models import Embedder, Generator, Reranker, model_class

from ...support import assert_same_bits
from .. import saved
from ..generation.vocabularies import tokenizer_of
from .test_agreement import assert_same_scores, assert_same_vectors
from .tiny import NORMALIZE, _tokenizer, dense, pooling, write_json, write_modules

pytestmark = pytest.mark.filterwarnings("ignore")

TEXTS = ["good morning", " one two three café", "it's now " * 9, "far too long " * 200]
CHAT = (
    "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<s>so{% endif %}"
)
PARTS = CHAT.replace("m.content", "m.content[0].text")


def write_encoder(folder, name, kind, **changes):
    saved.save(folder, saved.config_of(name, **changes), kind)
    _tokenizer("bert").save(str(folder / "tokenizer.json"))
    settings = {"model_max_length": 90, "pad_token": "[PAD]"}
    if name == "modernbert":
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    write_json(folder / "tokenizer_config.json", settings)
    return folder


def write_decoder(folder, name="qwen3", kind="AutoModelForCausalLM", template=None, **changes):
    saved.save(folder, saved.config_of(name, **changes), kind)
    backend = tokenizer_of("gemma" if "gemma" in name else "qwen2")
    backend = type(backend).from_str(backend.to_str())
    backend.add_tokens(["yes", "no"])
    backend.save(str(folder / "tokenizer.json"))
    names = {"pad_token": "<unk>", "unk_token": "<unk>", "eos_token": "</s>", "bos_token": "<s>"}
    settings = {"model_max_length": 90, "chat_template": template, "mask_token": None}
    write_json(folder / "tokenizer_config.json", names | settings)
    return folder


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("modernbert", {}),
        ("modernbert", {"norm_bias": True, "mlp_bias": True, "classifier_pooling": "mean"}),
        ("nomic_bert", {}),
    ],
    ids=str,
)
def test_encoders(tmp_path, name, changes):
    assert_same_vectors(write_encoder(tmp_path / "a", name, "AutoModelForMaskedLM", **changes))
    kind = "AutoModelForSequenceClassification"
    assert_same_scores(write_encoder(tmp_path / "b", name, kind, num_labels=1, **changes))


def test_nomic_s_own_keys_are_read_or_refused(tmp_path):
    expected = Embedder(write_encoder(tmp_path, "nomic_bert", "AutoModel")).encode(TEXTS[:3])
    own = {"n_embd": 64, "n_inner": 96, "n_head": 4, "n_layer": 4, "rotary_emb_base": 1000}
    own |= {"model_type": "nomic_bert", "vocab_size": 400, "prenorm": False}
    write_json(tmp_path / "config.json", own | {"rotary_emb_fraction": 1.0})
    assert_same_bits(Embedder(tmp_path).encode(TEXTS[:3]), expected)
    write_json(tmp_path / "config.json", own | {"moe_every_n_layers": 2})
    with pytest.raises(nd.Error, match="moe_every_n_layers is 2"):
        Embedder(tmp_path)


@pytest.mark.parametrize("name", ["qwen3", "qwen3_5_moe", "gemma4_shared"])
def test_a_plain_decoder_gives_its_last_token(tmp_path, name):
    assert_same_vectors(write_decoder(tmp_path, name), TEXTS)
    model = Embedder(tmp_path, format="q8_0")
    assert_same_bits(model.encode(TEXTS[:3])[1], model.encode(TEXTS[1]))


@pytest.mark.parametrize("template", [CHAT, PARTS], ids=["text", "parts"])
def test_a_plain_chat_model_gets_a_message_and_so_does_one_saved_from_it(tmp_path, template):
    theirs = assert_same_vectors(write_decoder(tmp_path / "old", template=template), TEXTS)
    theirs.prompts = {"query": "find"}
    theirs[0].processing_kwargs = {"chat_template": {"add_generation_prompt": True}}
    theirs.save(str(tmp_path / "new"), create_model_card=False)
    assert_same_vectors(tmp_path / "new", TEXTS, prompt_name="query")

    model = Embedder(tmp_path / "new")
    pieces = model.split(TEXTS[-1], prompt_name="query")
    assert "".join(pieces) == TEXTS[-1] and len(model.encode(pieces, prompt_name="query")) > 1
    with pytest.raises(nd.Error, match=r"texts\[3\] has \d+ tokens"):
        model.encode(TEXTS)


def test_listed_modules_get_the_text_though_there_is_a_template(tmp_path):
    write_decoder(tmp_path, kind="AutoModel", template=CHAT)
    write_modules(tmp_path, pooling(pooling_mode="lasttoken"), NORMALIZE)
    assert_same_vectors(tmp_path, TEXTS)
    with pytest.raises(nd.Error, match=r"texts\[1\] has no tokens"):
        Embedder(tmp_path).encode(["a", ""])


@pytest.mark.parametrize(
    ("name", "change"),
    [("gemma3", {"use_bidirectional_attention": True}), ("qwen3", {"is_causal": False})],
)
def test_a_decoder_that_sees_both_ways(tmp_path, name, change):
    assert_same_vectors(write_decoder(tmp_path, name, **change), TEXTS)
    assert model_class(tmp_path) is Embedder
    assert_same_vectors(write_modules(tmp_path, pooling(), dense(), NORMALIZE), TEXTS)
    with pytest.raises(nd.Error, match="open it with Embedder"):
        Generator(tmp_path)


@pytest.mark.parametrize("template", [None, CHAT], ids=["text", "chat"])
def test_a_decoder_s_yes_against_its_no(tmp_path, template):
    theirs = assert_same_scores(write_decoder(tmp_path / "old", template=template), documents=TEXTS)
    theirs.prompts, theirs.default_prompt_name = {"query": "find"}, "query"
    theirs[1].true_token_id, theirs[1].false_token_id = 9, None
    theirs.save(str(tmp_path / "new"), create_model_card=False)
    assert_same_scores(tmp_path / "new", documents=TEXTS)
    assert model_class(tmp_path / "new") is Reranker


def test_a_decoder_s_classifier(tmp_path):
    write_decoder(tmp_path, kind="AutoModelForSequenceClassification", num_labels=1)
    assert_same_scores(tmp_path, documents=[*TEXTS, "one<unk>"])


def test_a_chat_model_that_drops_the_query_is_no_reranker(tmp_path):
    write_decoder(tmp_path, template="{{ messages[-1].content }}")
    with pytest.raises(nd.Error, match="roles 'query' and 'document'"):
        Reranker(tmp_path)
