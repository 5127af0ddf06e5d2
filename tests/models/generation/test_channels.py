"""gpt-oss's replies are parted by their channels, however the text is cut."""

import pytest

from ndview.models._generation.channels import ChannelParser
from ndview.models._generation.markup import markup_of

from .dictation import composer_of, dictate
from .templates import TOOLS, USER
from .vocabularies import tokenizer_of

TEMPLATE = "{# <|channel|>analysis #}{{ tools }}{{ messages[0].content }}<|start|>assistant"
MARKERS = [f"<|{x}|>" for x in ("start", "channel", "constrain", "message", "end", "call")]
THOUGHT = "<|channel|>analysis<|message|>Hm, to=add <<|end|><|start|>assistant"
FINAL, ARGUMENTS, ADD = "<|channel|>final<|message|>", '{"a": 1, "b": 2}', ("add", {"a": 1, "b": 2})
CALL = "<|channel|>commentary to=functions.add <|constrain|>json<|message|>"
PREAMBLE = "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant"

#: What the model writes, and the reasoning, content and calls.
REPLIES = [
    (f"{THOUGHT}{FINAL} Three <|", "Hm, to=add <", " Three <|", []),
    (f"{THOUGHT}{THOUGHT}<|channel|>fin", "Hm, to=add <\n\nHm, to=add <", "", []),
    ("<|channel|>final <|constrain|>json<|message|>{}", "", "{}", []),
    (f"{THOUGHT}{CALL}{ARGUMENTS}", "Hm, to=add <", "", [ADD]),
    (f" to=functions.add<|channel|>commentary json<|message|>{ARGUMENTS}<|call|>", "", "", [ADD]),
    (f"{PREAMBLE}{CALL.replace(' <', '<')}{ARGUMENTS}", "", "Wait.", [ADD]),
    (f"{PREAMBLE}{FINAL}Done.", "", "Wait.\n\nDone.", []),
    (f'{CALL}{{"a": ', "", '{"a": ', []),
    ("<|channel|>analysis to=python<|message|>{}", "", "{}", []),
    (" to be continued", "", " to be continued", []),
]


@pytest.fixture(scope="module")
def backend():
    plain = tokenizer_of("gpt-4o")
    tokenizer = type(plain).from_str(plain.to_str())
    tokenizer.add_special_tokens(MARKERS)
    return tokenizer


@pytest.mark.parametrize(("text", "reasoning", "content", "calls"), REPLIES)
def test_a_reply_is_parted_wherever_it_is_cut(text, reasoning, content, calls):
    for pieces in [list(text), *([text[:cut], text[cut:]] for cut in range(len(text)))]:
        parser = ChannelParser(markup_of(TEMPLATE), ["add"])
        parts = [*map(parser.add, pieces), parser.add("", is_last=True)]
        assert "".join(x.reasoning for x in parts) == reasoning
        assert "".join(x.content for x in parts) == content
        assert [call[:2] for part in parts for call in part.calls] == calls


@pytest.mark.parametrize(("text", "reasoning", "content", "calls"), REPLIES)
def test_the_markers_are_special_tokens(backend, text, reasoning, content, calls):
    composer = composer_of(backend, TEMPLATE, end_tokens=[2])
    _, reply = dictate(
        composer, [USER], backend.encode(text, add_special_tokens=False).ids, tools=TOOLS
    )
    assert (reply.reasoning, reply.content) == (reasoning, content)
    assert [call[:2] for call in reply.tool_calls] == calls


@pytest.mark.parametrize(
    ("text", "options", "content", "calls"),
    [
        (f"{THOUGHT}{FINAL}yes", {"choices": ["yes", "no"]}, "yes", []),
        (f"{FINAL}no", {"choices": ["yes", "no"]}, "no", []),
        (f"{THOUGHT}{CALL}{ARGUMENTS}", {"tools": TOOLS, "tool_choice": "required"}, "", [ADD]),
    ],
)
def test_a_constraint_admits_the_headers(backend, text, options, content, calls):
    composer = composer_of(backend, TEMPLATE, end_tokens=[2])
    tokens = backend.encode(text, add_special_tokens=False).ids
    _, reply = dictate(composer, [USER], tokens, **options)
    assert reply.tokens[: len(tokens)] == tokens and reply.content == content
    assert [call[:2] for call in reply.tool_calls] == calls
