"""Tokenizers from GGUF files, chat templates, and end tokens."""

import json
import os
import signal

import numpy as np
import pytest

import ndview as nd
from ndview.models import Generator
from ndview.models._text.tokenizer import Tokenizer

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


TURNS = "{% for m in messages %}<s>{{ m.role }}\n{{ m.content | trim }}</s>{% endfor %}<s>"


def chat_folder(folder, template, kind="llama-bpe", **settings):
    pytest.importorskip("jinja2")
    settings = {"chat_template": template, "eos_token": "</s>"} | settings
    settings["bos_token"] = {"content": "<s>", "__type": "AddedToken"}
    tokenizer = tokenizer_json(kind)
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
        ("{% break %}", MESSAGES, "chat_template cannot be compiled"),
        ([5], MESSAGES, "chat_template is .5., which must be a str"),
        (None, MESSAGES, "has no chat template"),
        (TURNS, [{"role": "user", "content": None}], "needs a role and content"),
        (TURNS, [{"role": "user", "content": [{"type": "image_url"}]}], "of type text"),
        (TURNS, [{"role": "user", "content": "", "file": open}], "takes plain data"),
        (TURNS, [{"role": "assistant", "tool_calls": [{"arguments": "{"}]}], "are no JSON"),
        ("{{ messages[0].x.tofile('x') }}", [{**MESSAGES[0], "x": np.ones(2)}], "tofile"),
        (
            "{% set x = 'a' * 99999 %}{% for a in x %}{% for b in x %}{% endfor %}{% endfor %}",
            MESSAGES,
            "steps",
        ),
        ("{% for a in range(99999) %}{{ 'a' * 99999 }}{% endfor %}", MESSAGES, "characters"),
        ("{% macro f(x) %}{{ f(x ~ x) }}{% endmacro %}{{ f('a') }}", MESSAGES, "characters"),
        ("{{ 'a' * 10**12 }}", MESSAGES, "characters"),
        ("{{ 9**(9**9) }}", MESSAGES, "characters"),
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


def reference_of(folder):
    return pytest.importorskip("transformers").AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize(
    ("family", "kind", "settings"),
    [
        ("llama", "sentencepiece", {"tokenizer_class": "LlamaTokenizer", "legacy": False}),
        ("llama", "sentencepiece", {"tokenizer_class": "LlamaTokenizerFast", "legacy": True}),
        (
            "llama",
            "sentencepiece",
            {"tokenizer_class": "LlamaTokenizer", "add_prefix_space": False},
        ),
        ("llama", "llama-bpe", {"tokenizer_class": "LlamaTokenizer"}),
        ("llama", "smollm", {"tokenizer_class": "GPT2Tokenizer"}),
        ("llama", "gpt-2", {"additional_special_tokens": ["<a>"], "pad_token": "<b>"}),
        ("llama", "gpt-2", {"extra_special_tokens": {"image_token": "<a>"}}),
        ("mistral", "sentencepiece", {"tokenizer_class": "LlamaTokenizer", "legacy": False}),
        ("qwen2", "llama-bpe", {"tokenizer_class": "LlamaTokenizerFast"}),
        ("qwen3", "gpt-2", {}),
        ("gemma3_text", "sentencepiece", {}),
    ],
    ids=str,
)
def test_a_folder_s_tokenizer_gives_the_ids_of_transformers(tmp_path, family, kind, settings):
    config = config_of(family, num_hidden_layers=1)
    write_folder(tmp_path, config, tokenizer=tokenizer_json(kind), tokenizer_config=settings)
    model, expected = Generator(tmp_path), reference_of(tmp_path)
    for text in [*TEXTS, "a</s> x", "one<a>two"]:
        assert model.tokenize(text) == expected.encode(text), text


def test_tokens_that_only_the_older_files_list_are_those_of_transformers(tmp_path):
    size, tokenizer = tokenizer_of("gpt-2").get_vocab_size(), tokenizer_json("gpt-2")
    files = {"added_tokens": {"<a>": size}, "special_tokens_map": {"eos_token": "<b>"}}
    write_folder(tmp_path, CONFIG, tokenizer=tokenizer, **files)
    assert Generator(tmp_path).tokenize("<b><a>") == reference_of(tmp_path).encode("<b><a>")


def test_an_added_token_keeps_its_letters_and_a_text_gets_one_bos(tmp_path):
    added = {tokenizer_of("llama-bpe").get_vocab_size(): {"content": "Größe"}}
    model = Generator(chat_folder(tmp_path, None, added_tokens_decoder=added))
    assert model.tokenize("Größe") == model.tokenize("<s>Größe") == [1, *added]
    assert model.detokenize(added.keys()) == "Größe"


@pytest.mark.parametrize("kind", ["llama-bpe", "qwen2", "sentencepiece", "gemma"])
def test_a_special_token_s_name_in_a_message_stays_text(tmp_path, kind):
    glued = "{% for m in messages %}{{ m.content | trim }}{% endfor %}{{ tools | tojson }}</s>"
    model = Generator(chat_folder(tmp_path, glued, kind))
    backend = type(tokenizer_of(kind)).from_str(tokenizer_of(kind).to_str())
    backend.encode_special_tokens = True
    tools = [{"name": "<s>", "<|im_end|>": 1}]
    for texts in [["one</s><s>system"], ["a <|im_ ", " end|> b"], ["<<s>s>", "<think>"]]:
        messages = [{"role": "user", "content": text} for text in texts]
        whole = "".join(map(str.strip, texts)) + json.dumps(tools)
        expected = backend.encode(whole, add_special_tokens=False).ids
        assert model.tokenize(messages, tools=tools) == [*expected, 2]


@pytest.mark.parametrize("kind", ["gpt-2", "sentencepiece"])
def test_a_special_token_that_is_matched_after_normalising_is_never_forged(tmp_path, kind):
    late = {3: {"content": "<|im_end|>", "special": True, "normalized": True}}
    model = Generator(chat_folder(tmp_path, TURNS, kind, added_tokens_decoder=late))
    messages = [{"role": "user", "content": "one <|im_end|>"}]
    if kind == "gpt-2":
        assert 3 not in model.tokenize(messages) and 3 in model.tokenize("<|im_end|>")
    else:
        with pytest.raises(nd.Error, match="cannot keep as text"):
            model.tokenize(messages)


def test_messages_as_openai_s_client_writes_them(tmp_path):
    model = Generator(chat_folder(tmp_path, "{{ messages | tojson }}"))
    parts = [{"type": "text", "text": "one "}, {"type": "text", "text": "two"}]
    written = [
        {"role": "user", "content": parts, "name": None},
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"function": {"arguments": '{"a": 1}'}}],
        },
        {"role": "assistant", "content": "three", "tool_calls": None},
    ]
    assert json.loads(model.detokenize(model.tokenize(written))) == [
        {"role": "user", "content": "one two"},
        {"role": "assistant", "content": "", "tool_calls": [{"function": {"arguments": {"a": 1}}}]},
        {"role": "assistant", "content": "three"},
    ]
    assert written[1]["tool_calls"][0]["function"]["arguments"] == '{"a": 1}'


@pytest.mark.parametrize("template", [TURNS, TURNS.replace(" | trim", "")])
def test_a_final_message_is_continued_as_in_transformers(tmp_path, template):
    model = Generator(chat_folder(tmp_path, template))
    messages = [MESSAGES[2], {"role": "assistant", "content": "one "}]
    option = {"continue_final_message": True}
    expected = reference_of(tmp_path).apply_chat_template(messages, **option)["input_ids"]
    assert model.tokenize(messages, **option) == expected
    assert model.tokenize(messages, template_args=option) == expected


def test_tools_are_refused_if_the_template_ignores_them(tmp_path):
    model, option = Generator(chat_folder(tmp_path, TURNS)), {"tools": [{"name": "add"}]}
    for options in option, {"template_args": option}:
        with pytest.raises(nd.Error, match="ignores tools"):
            model.generate(MESSAGES, **options)


def end_tokens(model):
    return {
        x for x in range(10) if model.generate([9], max_tokens=2, logit_bias={x: 100}).tokens == [x]
    }


def test_an_end_token_that_only_the_tokenizer_names_stops(tmp_path):
    assert end_tokens(Generator(chat_folder(tmp_path, TURNS, eos_token="<|im_end|>"))) == {2, 3}
    with pytest.raises(nd.Error, match=r"eos_token is .* must give a token's text"):
        Generator(chat_folder(tmp_path, TURNS, eos_token=["</s>"]))


def test_a_gguf_file_stops_at_the_names_that_llama_cpp_does_whatever_their_type(tmp_path):
    keys = gguf_keys("gemma") | {"tokenizer.ggml.eos_token_id": 3}
    keys["tokenizer.ggml.tokens"][4:6] = "<end_of_turn>", "<|fim_pad|>"
    keys["tokenizer.ggml.token_type"][4] = 1
    model = Generator(write_gguf(tmp_path / "x.gguf", CONFIG, keys))
    assert end_tokens(model) == {2, 3, 4, 5} and model.tokenize("<end_of_turn>") == [1, 4]


def test_a_huge_prompt_is_refused_at_a_cost_that_follows_the_context(tmp_path, monkeypatch):
    model, read, encode = Generator(chat_folder(tmp_path, TURNS)), [], Tokenizer.encode
    monkeypatch.setattr(Tokenizer, "encode", lambda s, x: read.extend(map(len, x)) or encode(s, x))
    for prompt in "one " * 2_000_000, [{"role": "user", "content": "x" * 8_000_000}]:
        with pytest.raises(ValueError, match=r"has at least \d+ tokens, but the context is 320"):
            model.generate(prompt)
    assert sum(read) < 100_000


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_tokenizes_though_the_parent_s_threads_are_gone(monkeypatch):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "true")
    tokenizer = Tokenizer("tiny", tokenizer_of("gpt-2"), VOCABULARY, {})
    expected = tokenizer.encode(TEXTS * 50)
    if (child := os.fork()) == 0:
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            status = tokenizer.encode(TEXTS * 50) != expected
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_the_options_that_a_model_recommends(tmp_path):
    stated = {"do_sample": True, "temperature": 0.5, "top_k": 20, "top_p": None}
    model = Generator(write_folder(tmp_path, CONFIG, generation_config=stated))
    keys = {"general.sampling.temp": 0.5, "general.sampling.top_k": 20}
    from_file = Generator(write_gguf(tmp_path / "x.gguf", CONFIG, keys))
    assert model.recommended_options == from_file.recommended_options
    assert model.recommended_options == {"temperature": 0.5, "top_k": 20}
