"""The command prints what the library generates."""

import io
import json
import re
import sys

import pytest

from ndview._commands import chat
from ndview.models import Generator

from ..models.encoding import tiny as encoders
from ..models.generation.tiny import config_of, write_folder
from ..models.generation.vocabularies import tokenizer_json

pytest.importorskip("jinja2")

TEMPLATE = "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}</s>{% endfor %}<s>"
SHORT = ("--max-tokens", 8)


def write_model(folder, **files):
    config = config_of("llama", num_hidden_layers=1)
    return write_folder(folder, config, tokenizer=tokenizer_json("gpt-2"), **files)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(
        tmp_path_factory.mktemp("chat"), tokenizer_config={"chat_template": TEMPLATE}
    )


@pytest.fixture(scope="module")
def model(folder):
    with Generator(folder) as model:
        yield model


def conversation(*texts):
    roles = ["user", "assistant"] * len(texts)
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


def reply(model, *texts):
    return model.generate(conversation(*texts), max_tokens=8).text


@pytest.fixture(autouse=True)
def pipe(monkeypatch):
    def feed(data):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))

    monkeypatch.setattr(sys, "stdin", Terminal())
    return feed


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_the_reply_goes_to_stdout_and_the_speeds_to_stderr(ndview, folder, model):
    output, errors = ndview("chat", folder, *SHORT, "{{ 7*7 }} é")
    assert output == reply(model, "{{ 7*7 }} é") + "\n"
    count = len(model.tokenize(conversation("{{ 7*7 }} é")))
    assert re.fullmatch(rf"\[prompt: {count} tokens in .* reply: 8 tokens .*cut off.*\]\n", errors)


@pytest.mark.parametrize(
    "option",
    [{"top_k": 3}, {"top_p": 0.1}, {"min_p": 0.9}, {"repetition_penalty": 50.0}, {"stop": "e"}],
    ids=lambda option: next(iter(option)),
)
def test_sampling_options(ndview, folder, model, option):
    base = {"max_tokens": 60, "temperature": 0.9, "seed": 1}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in (base | option).items()]
    expected = model.generate(conversation("one"), **base, **option).text
    assert expected != model.generate(conversation("one"), **base).text
    assert ndview("chat", folder, "one", *flags).out == expected + "\n"


def test_format_and_a_system_message(ndview, folder):
    messages = [{"role": "system", "content": "two"}, *conversation("one")]
    with Generator(folder, format="q4_0") as quantised:
        expected = quantised.generate(messages, max_tokens=8).text
    output, _ = ndview("chat", folder, "one", "--system", "two", "--format", "q4_0", *SHORT)
    assert output == expected + "\n"


def test_a_model_with_no_template_continues_raw_text(ndview, refusal, model, tmp_path):
    assert "--raw" in refusal("chat", write_model(tmp_path), "one")
    assert "needs a PROMPT" in refusal("chat", tmp_path, "--raw")
    expected = model.generate("one", max_tokens=8).text
    assert ndview("chat", tmp_path, "one", "--raw", *SHORT).out == expected + "\n"


def test_piped_lines_are_one_conversation(ndview, folder, model, pipe):
    pipe("one\r\n\r\ntwo".encode("utf-8-sig"))
    first = reply(model, "one")
    assert ndview("chat", folder, *SHORT).out == f"{first}\n{reply(model, 'one', first, 'two')}\n"


def test_piped_text_comes_before_the_prompt(ndview, refusal, folder, model, pipe):
    for data, message in [(b"one\r\ntwo\r\n", "one\ntwo\n\nthree"), (b"", "three")]:
        pipe(data)
        assert ndview("chat", folder, "three", *SHORT).out == reply(model, message) + "\n"
    pipe(b"caf\xe9")
    assert "standard input: line 1 is not UTF-8" in refusal("chat", folder, "three")


def test_a_schema_and_a_draft_model(ndview, refusal, folder, model, tmp_path):
    pytest.importorskip("llguidance")
    schema, path = json.dumps({"enum": ["yes", "né"]}), tmp_path / "schema.json"
    path.write_text(schema, "utf-8-sig")
    for source in schema, path:
        output, _ = ndview("chat", folder, "one", "--json-schema", source, "--draft", folder)
        assert json.loads(output) in ("yes", "né")
    assert "--json-schema is not JSON" in refusal("chat", folder, "one", "--json-schema", "{a}")
    assert "gone: no such file" in refusal("chat", folder, "one", "--json-schema", "gone")


def test_an_encoder_is_sent_to_the_other_command(refusal, tmp_path):
    assert "`ndview embed`" in refusal("chat", encoders.write_model(tmp_path), "one")


def test_at_a_terminal_ctrl_c_cancels_only_the_exchange(ndview, folder, model, monkeypatch):
    def print_unless_cancelled(*values, **options):
        if options.get("end") == "" and sys.stdin.tell() == len("one\ntwo\n"):
            raise KeyboardInterrupt
        print(*values, **options)

    monkeypatch.setattr(chat, "print", print_unless_cancelled, raising=False)
    monkeypatch.setattr(sys, "stdin", Terminal("one\ntwo\nthree\n"))
    first = reply(model, "one")
    last = reply(model, "one", first, "three")
    assert ndview("chat", folder, *SHORT).out == f"> {first}\n> \n> {last}\n> \n"


def test_refusals(refusal, folder, tmp_path):
    assert "gone.gguf" in refusal("chat", tmp_path / "gone.gguf", "one")
    assert "q9" in refusal("chat", folder, "one", "--format", "q9")
    assert "temperature" in refusal("chat", folder, "one", "--temperature=-1")
    assert "the context is 4" in refusal("chat", folder, "one", "--context", 4)


def test_a_missing_extra(refusal, folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert "needs tokenizers; run: pip install" in refusal("chat", folder, "one")
