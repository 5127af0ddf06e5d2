"""Published vocabularies and chat templates, from the checkout of llama.cpp in $LLAMA_CPP."""

import os
import pathlib
import re

import pytest

import ndview as nd
from ndview.models._loading.gguf_tokenizer import GgufVocabulary
from ndview.models._loading.pipelines import BYTE_LEVEL
from ndview.models._text.tokenizer import Tokenizer

from ..generation.dictation import composer_of
from ..generation.templates import TOOLS
from ..generation.test_markup import assert_round_trip

if not os.environ.get("LLAMA_CPP"):
    pytest.skip("set LLAMA_CPP to a checkout of llama.cpp", allow_module_level=True)

MODELS = pathlib.Path(os.environ["LLAMA_CPP"], "models")
VOCABULARIES = "gpt-2 llama-bpe llama-spm qwen2 refact starcoder deepseek-coder deepseek-llm"
TEMPLATES = [
    "Qwen-Qwen2.5-7B-Instruct",
    "Qwen-Qwen3-0.6B",
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use",
    "meta-llama-Llama-3.1-8B-Instruct",
    "meta-llama-Llama-3.2-3B-Instruct",
    "mistralai-Mistral-Nemo-Instruct-2407",
    "Mistral-Small-3.2-24B-Instruct-2506",
    "mistralai-Ministral-3-14B-Reasoning-2512",
    "ibm-granite-granite-4.0",
]
NAMED = {"bos_token": "<s>", "eos_token": "</s>"}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": " Is 1 < 2? [yes] <b>caf\u00e9</b>\n"},
    {"role": "assistant", "content": "Yes."},
    {"role": "user", "content": "And 2 <"},
]
DESCRIBED = [tool | {"function": tool["function"] | {"description": "Does it."}} for tool in TOOLS]


def vocabulary_of(name):
    return GgufVocabulary(name, nd.load_metadata(MODELS / f"ggml-vocab-{name}.gguf"))


@pytest.mark.parametrize("name", VOCABULARIES.split())
def test_a_vocabulary_gives_llama_cpp_s_ids_and_their_text(name):
    tokenizer = Tokenizer(name, vocabulary_of(name).tokenizer(), 1 << 20, {})
    given, expected = (MODELS / f"ggml-vocab-{name}.gguf.{end}" for end in ("inp", "out"))
    texts = given.read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    for text, line in zip(texts, expected.read_text().splitlines(), strict=True):
        ids = [*map(int, line.split())]
        assert (tokenizer.encode([text]), tokenizer.decode(ids)) == ([ids], text)


def test_every_pre_tokenizer_is_one_of_llama_cpp_s():
    source = (MODELS.parent / "src/llama-vocab.cpp").read_text("utf-8")
    assert all(f'tokenizer_pre == "{name}"' in source for name in BYTE_LEVEL)


@pytest.fixture(scope="module")
def backend():
    return vocabulary_of("qwen2").tokenizer()


def composer_for(backend, name):
    """On Qwen's vocabulary, with each special token that the template writes."""
    template = (MODELS / f"templates/{name}.jinja").read_text("utf-8")
    backend = type(backend).from_str(backend.to_str())
    backend.add_special_tokens(
        [*NAMED.values(), *re.findall(r"<\|\w+\|>|\[/?[A-Z_]{4,}\]", template)]
    )
    ends = map(backend.token_to_id, ["</s>", "<|im_end|>", "<|eot_id|>", "<|end_of_text|>"])
    return composer_of(backend, template, filter(None, ends), NAMED), backend, template


@pytest.mark.parametrize("name", [*TEMPLATES, "ibm-granite-granite-3.3-2B-Instruct"])
@pytest.mark.parametrize("tools", [None, DESCRIBED], ids=["plain", "tools"])
def test_a_template_gives_the_ids_of_transformers(backend, name, tools):
    if "tool_use" in name and not tools:
        pytest.skip("it is only for tools")
    composer, backend, template = composer_for(backend, name)
    reference = pytest.importorskip("transformers").TokenizersBackend(
        tokenizer_object=backend, chat_template=template, **NAMED
    )
    expected = reference.apply_chat_template(MESSAGES, tools, add_generation_prompt=True)
    assert composer._prompts.encode(MESSAGES, {"tools": tools}) == expected["input_ids"]


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_call_that_the_template_writes_is_read_back(backend, name):
    composer = composer_for(backend, name)[0]
    assert_round_trip(composer, MESSAGES[1:], DESCRIBED, {"text": '\u00e9 "x"\n'})
