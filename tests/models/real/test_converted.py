"""Files from llama.cpp's own converter, and its own copies of published vocabularies."""

import copy
import re
import unicodedata
from pathlib import Path

import numpy as np
import pytest

import ndview as nd
from ndview.models import Generator
from ndview.models._loading.gguf_tokenizer import GgufVocabulary

from .. import saved
from ..generation import tiny, vocabularies
from ..generation.dictation import composer_of, dictate
from ..generation.templates import TOOLS, USER
from ..generation.tiny import random_tokens
from .converter import SOURCE, convert
from .llama_cpp_peer import LlamaCpp

pytestmark = [
    pytest.mark.skipif(not SOURCE, reason="needs LLAMA_CPP_SOURCE"),
    pytest.mark.filterwarnings("ignore"),
]


_SAVED = ["qwen3_5", "qwen3_5_moe", "gemma4_shared", "gemma4_experts"]
_WRITTEN = ["granite", "granitemoe", "qwen3_moe", "gpt_oss"]


@pytest.mark.parametrize("name", _SAVED + _WRITTEN)
def test_a_file_gives_the_logits_of_its_folder_and_of_llama_cpp(tmp_path, name):
    if name in _SAVED:
        saved.save(tmp_path, saved.config_of(name))
    else:
        config = copy.deepcopy(tiny.config_of(name))
        if name == "gpt_oss":  # llama.cpp always truncates YaRN's range
            config["rope_scaling"]["truncate"] = True
        saved.save(tmp_path, pytest.importorskip("transformers").AutoConfig.for_model(**config))
    path = convert(tmp_path, tmp_path / "x.gguf", "f32", *["--no-mtp"] * ("qwen3_5" in name))
    tokens = random_tokens(70)
    logits = Generator(path).logits(tokens)
    np.testing.assert_allclose(logits, Generator(tmp_path).logits(tokens), rtol=0, atol=1e-4)
    pytest.importorskip("llama_cpp")
    # Its cache and its GELU are float16, so it may choose another expert for the odd token.
    errors = np.linalg.norm(LlamaCpp(path).logits(tokens) - logits, axis=1)
    assert np.median(errors / np.linalg.norm(logits, axis=1)) < 0.01


def vocabulary_of(name):
    path = Path(SOURCE, f"models/ggml-vocab-{name}.gguf")
    return path, GgufVocabulary(name, nd.load_metadata(path))


@pytest.mark.parametrize("name", ["qwen35", "gemma-4"])
def test_a_vocabulary_gives_the_tokens_that_its_own_tokenizer_gave(name):
    path, vocabulary = vocabulary_of(name)
    texts, listed = (Path(f"{path}.{x}").read_bytes().decode() for x in ("inp", "out"))
    backend = vocabulary.tokenizer()
    cases = [*zip(texts.split("\n__ggml_vocab_test__\n"), listed.splitlines(), strict=False)]
    assert len(cases) > 40
    for text, line in cases:
        if unicodedata.is_normalized("NFC", text):  # which transformers applies, and llama.cpp not
            assert backend.encode(text, add_special_tokens=False).ids == [*map(int, line.split())]


@pytest.mark.parametrize(
    ("name", "template", "thought"),
    [
        ("qwen35", "Qwen3.5-4B", "so\n</think>\n\n"),
        ("gemma-4", "google-gemma-4-31B-it", "<|channel>thought\nso\n<channel|>"),
    ],
)
def test_a_call_that_the_published_template_writes_is_read_back(name, template, thought):
    _, vocabulary = vocabulary_of(name)
    backend, source = vocabulary.tokenizer(), Path(SOURCE, f"models/templates/{template}.jinja")
    composer = composer_of(backend, source.read_text(), vocabulary.end_tokens)
    options = {"tools": TOOLS, "template_args": {"enable_thinking": True}}
    for call in [("note", {"text": '1 "é"\n'}), ("add", {"a": 1, "b": 2})]:
        function = dict(zip(["name", "arguments"], call, strict=True))
        messages = [USER, {"role": "assistant", "tool_calls": [{"function": function}]}]
        whole = backend.decode(composer._prompts.encode(messages, {"tools": TOOLS}), False)
        written = re.findall(r"<\|?tool_call>.*?tool_call\|?>", whole, re.S)[-1]
        tokens = backend.encode(thought + written, add_special_tokens=False).ids
        for choice in "auto", "required":
            _, reply = dictate(composer, [USER], tokens, tool_choice=choice, **options)
            assert (reply.reasoning, reply.content) == ("so", "")
            assert [each[:2] for each in reply.tool_calls] == [call]


def test_a_call_that_gpt_oss_s_published_template_writes_is_read_back():
    plain = vocabularies.tokenizer_of("gpt-4o")
    backend = type(plain).from_str(plain.to_str())
    markers = "start channel constrain message end call return"
    backend.add_special_tokens([f"<|{x}|>" for x in markers.split()])
    source = Path(SOURCE, "models/templates/openai-gpt-oss-120b.jinja").read_text()
    composer = composer_of(backend, source, [backend.token_to_id("<|call|>")])
    tools = [x | {"function": {"description": "A tool."} | x["function"]} for x in TOOLS]
    function = {"name": "add", "arguments": {"a": 1, "b": 2}}
    turn = {"role": "assistant", "thinking": "so", "tool_calls": [{"function": function}]}
    prompt, whole = (composer._prompts.encode(x, {"tools": tools}) for x in ([USER], [USER, turn]))
    assert whole[: len(prompt)] == prompt
    _, reply = dictate(composer, [USER], whole[len(prompt) :], tools=tools)
    assert (reply.reasoning, reply.content) == ("so", "")
    assert [each[:2] for each in reply.tool_calls] == [("add", {"a": 1, "b": 2})]
