"""Tokenizers from GGUF files, chat templates, and end tokens."""

import numpy as np
import pytest

import ndview as nd
from ndview.models import Generator

from .tiny import VOCABULARY, config_of, random_tokens, write_folder, write_gguf
from .vocabularies import KINDS, TEXTS, gguf_keys, tokenizer_json, tokenizer_of

pytestmark = pytest.mark.filterwarnings("ignore")

CONFIG = config_of("llama", num_hidden_layers=1)
MESSAGES = [
    {"role": "user", "content": "{{ 7*7 }} {% if x %} <b> caf\u00e9"},
    {"role": "assistant", "content": "one"},
    {"role": "user", "content": "two"},
]
TEMPLATE = """{{ bos_token }}{{ strftime_now("%%") }}
{% for message in messages %}
    {% if loop.index > 2 %}{% break %}{% endif %}
    {% if message.role == "system" %}{{ raise_exception("no system messages") }}{% endif %}
    {% generation %}{{ message | tojson }}{% endgeneration %}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}reply:{% endif %}
"""


def chat_folder(folder, template):
    pytest.importorskip("jinja2")
    settings = {"chat_template": template, "eos_token": "</s>"}
    settings["bos_token"] = {"content": "<s>", "__type": "AddedToken"}
    tokenizer = tokenizer_json("llama-bpe")
    return write_folder(folder, CONFIG, tokenizer=tokenizer, tokenizer_config=settings)


@pytest.mark.parametrize("kind", KINDS)
def test_a_gguf_vocabulary_gives_the_ids_of_the_folder_s_tokenizer(tmp_path, kind):
    model = Generator(write_gguf(tmp_path / "x.gguf", CONFIG, gguf_keys(kind, VOCABULARY)))
    expected = tokenizer_of(kind)
    for text in TEXTS:
        tokens = model.tokenize(text)
        assert tokens == expected.encode(text).ids
        assert model.detokenize(tokens) == expected.decode(tokens, skip_special_tokens=False)
    assert model.detokenize([VOCABULARY - 1]) == ""  # padding, which the folder has no token for


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("pre", "falcon", "ggml.pre is 'falcon'"),
        ("model", "t5", "ggml.model is 't5'"),
        ("merges", ["x y"], "merges .* into no token"),
        ("merges", ["<s >"], "inconsistent"),
        ("token_type", [1], "one entry for each token"),
    ],
)
def test_a_gguf_vocabulary_that_cannot_be_read_is_refused(tmp_path, key, value, cause):
    keys = gguf_keys("gpt-2") | {f"tokenizer.ggml.{key}": value}
    with pytest.raises(nd.Error, match=cause):
        Generator(write_gguf(tmp_path / "x.gguf", CONFIG, keys))


def test_a_template_gives_the_tokens_of_transformers_with_one_bos(tmp_path):
    transformers = pytest.importorskip("transformers")
    folder = chat_folder(tmp_path, TEMPLATE)
    reference = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    expected = reference.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    keys = gguf_keys("llama-bpe") | {"tokenizer.chat_template": TEMPLATE}
    for model in Generator(folder), Generator(write_gguf(tmp_path / "x.gguf", CONFIG, keys)):
        assert model.tokenize(MESSAGES) == expected and expected.count(1) == 1
        assert MESSAGES[0]["content"] in model.detokenize(expected)


def test_tokens_that_only_tokenizer_config_lists_are_those_of_transformers(tmp_path):
    transformers = pytest.importorskip("transformers")
    size = tokenizer_of("gpt-2").get_vocab_size()
    listed = {size + 1: {"content": "<b>", "special": True}, size: {"content": "<a>"}}
    listed[2] = {"content": "</s>", "special": True, "rstrip": True}
    files = {"tokenizer": tokenizer_json("gpt-2")}
    write_folder(tmp_path, CONFIG, **files, tokenizer_config={"added_tokens_decoder": listed})
    text = "<b><a></s> <a>"
    expected = transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path).encode(text)
    assert Generator(tmp_path).tokenize(text) == expected == [size + 1, size, 2, size]


def test_template_args_reach_the_template_and_tools_choose_theirs(tmp_path):
    templates = {"default": "{{ '.' * dots }}", "tool_use": "{{ '<s>' * tools | length }}"}
    listed = [{"name": name, "template": text} for name, text in templates.items()]
    model = Generator(chat_folder(tmp_path, listed))
    for arguments, length in [({"dots": 5}, 5), ({"tools": [{}, {}]}, 2)]:
        reply = model.generate(MESSAGES, max_tokens=0, template_args=arguments)
        assert reply.prompt_tokens == length


def test_a_template_in_a_file_of_its_own_comes_first(tmp_path):
    (tmp_path / "chat_template.jinja").write_text("{{ eos_token }}\r\n", encoding="utf-8-sig")
    assert Generator(chat_folder(tmp_path, TEMPLATE)).tokenize(MESSAGES) == [2]


@pytest.mark.parametrize(
    ("template", "messages", "cause"),
    [
        (TEMPLATE, [{"role": "system", "content": ""}], "no system messages"),
        (TEMPLATE, [{"role": "user", "text": ""}], "needs a role and content"),
        ("{{ messages.append(1) }}", MESSAGES, "unsafe"),
        ("\n{% for %}", MESSAGES, "wrong at line 2"),
        (None, MESSAGES, "has no chat template"),
    ],
)
def test_messages_that_cannot_be_rendered_get_the_cause(tmp_path, template, messages, cause):
    with pytest.raises(nd.Error, match=cause):
        Generator(chat_folder(tmp_path, template)).generate(messages)


def test_any_of_several_end_tokens_stops_and_has_no_text(tmp_path):
    prompt, tokenizer = random_tokens(5), tokenizer_json("gpt-2")
    write_folder(tmp_path, CONFIG, tokenizer=tokenizer)
    free = Generator(tmp_path).generate(prompt, max_tokens=4)
    assert free.finish_reason == "length" and len(set(free.tokens)) == 4
    settings = {"eos_token_id": [2, free.tokens[3]], "do_sample": True, "temperature": 9}
    write_folder(tmp_path, CONFIG, generation_config=settings)
    keys = gguf_keys("gpt-2", VOCABULARY) | {"tokenizer.ggml.eot_token_id": free.tokens[3]}
    for model in Generator(tmp_path), Generator(write_gguf(tmp_path / "x.gguf", CONFIG, keys)):
        reply = model.generate(prompt)
        assert (reply.tokens, reply.finish_reason) == (free.tokens, "stop")
        assert reply.text == model.detokenize(free.tokens[:3])
        assert len(model.generate(prompt, max_tokens=6, ignore_eos=True).tokens) == 6


def test_a_model_with_no_tokenizer_takes_only_ids(tmp_path):
    model = Generator(write_folder(tmp_path, CONFIG))
    assert model.tokenize(np.array([5, 6], np.uint8)) == model.tokenize(nd.arange(5, 7)) == [5, 6]
    with pytest.raises(nd.Error, match="takes only token ids"):
        model.generate("text")
