"""Reasoning and tool calls are parted from the content, however the text is cut."""

import pytest

import ndview as nd
from ndview.models._generation.markup import markup_of
from ndview.models._generation.parsing import ReplyParser

from .dictation import composer_of, dictate
from .templates import TEMPLATES, TOOLS, USER, tokenizer_with_markers

FUNCTIONS = {tool["function"]["name"]: tool["function"] for tool in TOOLS}
ADD, NOTE = ("add", {"a": 1, "b": 2}), ("note", {"text": 'é </tool_call> "[TOOL_CALLS]'})
ADD_JSON = '{"name": "add", "arguments": {"a": 1, "b": 2}}'
NOTE_ARGUMENTS = r'{"text": "é </tool_call> \"[TOOL_CALLS]"}'
NOTE_JSON = f'{{"name": "note", "arguments": {NOTE_ARGUMENTS}}}'
LLAMA_ADD = ADD_JSON.replace("arguments", "parameters")


def tagged(name, **arguments):
    parameters = "".join(f"<parameter={x}>\n{arguments[x]}\n</parameter>\n" for x in arguments)
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


#: A family, what its model writes, and the reasoning, content and calls. None is all of the text.
REPLIES = [
    ("qwen", " plain <thinking> <tool \n", "", None, []),
    ("qwen", "<think>\none <b>\n</think>\n\ntwo </think> ", "one <b>", "two </think> ", []),
    ("qwen", "\n<think>cut off </th", "cut off </th", "", []),
    ("qwen", "late <think>a</think>", "", None, []),
    (
        "qwen",
        f"<think><tool_call></think><tool_call>\n{ADD_JSON}\n</tool_call>",
        "<tool_call>",
        "",
        [ADD],
    ),
    (
        "qwen",
        f"So\n<tool_call>{NOTE_JSON}</tool_call>\n<tool_call>{ADD_JSON}</tool_call>\nok",
        "",
        "So\nok",
        [NOTE, ADD],
    ),
    ("qwen", f"<tool_call>{ADD_JSON}", "", "", [ADD]),
    ("qwen", 'a <tool_call>{"name": "add", "argu', "", None, []),
    (
        "qwen",
        f"<tool_call>{{]</tool_call> <tool_call>{ADD_JSON}</tool_call>",
        "",
        "<tool_call>{]</tool_call>",
        [ADD],
    ),
    ("qwen", '<tool_call>{"name": "other", "arguments": {}}</tool_call> b', "", None, []),
    ("qwen", '<tool_call>{"name": "add", "arguments": [1]}</tool_call>', "", None, []),
    ("qwen", '<tool_call>{"name": "add", "arguments": {"a": NaN}}</tool_call>', "", None, []),
    ("qwen", '<tool_call>{"name": "add", "arguments": {"a": 1e999}}</tool_call>', "", None, []),
    ("qwen", r'<tool_call>{"name": "add", "arguments": {"\ud800": 1}}</tool_call>', "", None, []),
    ("llama", f" {LLAMA_ADD}", "", "", [ADD]),
    ("llama", f"<|python_tag|>{LLAMA_ADD}", "", "", [ADD]),
    ("llama", '{"name": "Ada", "age": 36}', "", None, []),
    ("llama", '{"name": "add", "age": 36}', "", None, []),
    ("llama", f"Write {LLAMA_ADD}", "", None, []),
    ("mistral", f"[TOOL_CALLS] [{ADD_JSON}, {NOTE_JSON}]", "", "", [ADD, NOTE]),
    ("mistral", "[1] [TOOL_CALLS][]", "", None, []),
    ("mistral-ids", '[TOOL_CALLS]add[CALL_ID]a1b2c3d4e[ARGS]{"a": 1, "b": 2}', "", "", [ADD]),
    (
        "ministral",
        f"[THINK]a[/THINK]b[TOOL_CALLS]note[ARGS]{NOTE_ARGUMENTS}"
        '[TOOL_CALLS]add[ARGS]{"a": 1, "b": 2}',
        "a",
        "b",
        [NOTE, ADD],
    ),
    ("granite", f"<|tool_call|>[{ADD_JSON}]", "", "", [ADD]),
    ("granite", f"<tool_call>[{ADD_JSON}]", "", "", [ADD]),
    ("granite", "<think>a</think><response>b c</response>", "a", "b c", []),
    ("granite", "a <response>", "", None, []),
    ("qwen3.5", f"<think>a</think>b\n{tagged('add', a=1, b=2)}", "a", "b", [ADD]),
    (
        "qwen3.5",
        tagged("note", text=NOTE[1]["text"]) + tagged("add", a=1, b=2),
        "",
        "",
        [NOTE, ADD],
    ),
    ("qwen3.5", tagged("note", text="12"), "", "", [("note", {"text": "12"})]),
    ("qwen3.5", "<tool_call><function=add>a</function></tool_call>", "", None, []),
    (
        "gemma4",
        "<|channel>thought\na<channel|><|tool_call>call:add{a:1,b:2}<tool_call|>",
        "a",
        "",
        [ADD],
    ),
    (
        "gemma4",
        '<|tool_call>call:note{a b:[{c:<|"|>{d:"<tool_call|><|"|>},"e,f:"],g:true}<tool_call|>',
        "",
        "",
        [("note", {"a b": [{"c": '{d:"<tool_call|>'}, "e,f:"], "g": True})],
    ),
    ("gemma4", "<|tool_call>call:add{a:one}<tool_call|>", "", None, []),
]


def parse(family, pieces, **options):
    parser = ReplyParser(markup_of(TEMPLATES[family]), FUNCTIONS, **options)
    parts = [*map(parser.add, pieces), parser.add("", is_last=True)]
    calls = [call[:2] for part in parts for call in part.calls]
    return "".join(x.reasoning for x in parts), "".join(x.content for x in parts), calls


@pytest.mark.parametrize(("family", "text", "reasoning", "content", "calls"), REPLIES)
def test_the_parts_are_the_same_wherever_the_text_is_cut(family, text, reasoning, content, calls):
    expected = reasoning, text if content is None else content, calls
    for pieces in [list(text), *([text[:cut], text[cut:]] for cut in range(len(text) + 1))]:
        assert parse(family, pieces) == expected


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "boolean"}, "True", True),
        ({"type": "integer"}, "many", "many"),
        ({"type": "array"}, '[1, "a"]', [1, "a"]),
        ({"type": "string"}, '"a"', '"a"'),
        ({"type": ["string", "null"]}, "null", None),
        ({"anyOf": [{"$ref": "#/$defs/code"}, {"type": "null"}]}, "12", "12"),
        (None, "12", 12),
    ],
)
def test_a_tagged_argument_has_the_type_of_its_schema(schema, text, value):
    parameters = {"properties": {"x": schema}, "$defs": {"code": {"enum": ["12"]}}}
    parser = ReplyParser(markup_of(TEMPLATES["qwen3.5"]), {"f": {"parameters": parameters}})
    assert parser.add(tagged("f", x=text)).calls[0].arguments == {"x": value}


def test_content_comes_as_soon_as_it_cannot_be_a_marker():
    parser = ReplyParser(markup_of(TEMPLATES["qwen"]), FUNCTIONS)
    pieces = ["<t", "ag> a", " <tool", "s> b"]
    assert [parser.add(piece).content for piece in pieces] == ["", "<tag> a", "", " <tools> b"]


@pytest.mark.parametrize("family", TEMPLATES)
@pytest.mark.parametrize("kind", ["gpt-2", "sentencepiece"])
def test_a_call_that_the_template_writes_is_read_back(family, kind):
    composer = composer_of(tokenizer_with_markers(kind), TEMPLATES[family], end_tokens=[2])
    assert_round_trip(composer, [USER], TOOLS, {"text": 'é "x"\n'})


def assert_round_trip(composer, messages, tools, arguments):
    """The template writes a call, the parser reads it, and its message renders the same again."""
    call = {"id": "a1b2c3d4e", "function": {"name": "note", "arguments": arguments}}

    def written(message):
        options = {"tools": tools, "add_generation_prompt": False}
        tokens = composer._prompts.encode([*messages, message], options)
        return tokens[len(composer._prompts.encode(messages, {"tools": tools})) :]

    tokens = written({"role": "assistant", "tool_calls": [call]})
    for choice in "auto", "note":
        _, reply = dictate(composer, messages, tokens, tools=tools, tool_choice=choice)
        assert [each[:2] for each in reply.tool_calls] == [("note", arguments)]
        assert (reply.content, reply.finish_reason) == ("", "tool_calls")
    message = reply.message
    assert message["tool_calls"][0]["id"].isalnum() and len(message["tool_calls"][0]["id"]) == 9
    message["tool_calls"][0]["id"] = call["id"]
    assert len(written(message)) - len(tokens) in (0, 1)  # which is its "type", if that is shown


def test_a_marker_that_is_a_special_token_is_text_if_it_is_spelt_out():
    backend = tokenizer_with_markers("gpt-2")
    composer, text = composer_of(backend, TEMPLATES["granite"]), f"<|tool_call|>[{ADD_JSON}]"
    spelt = [token for part in (text[:3], text[3:]) for token in backend.encode(part).ids]
    assert dictate(composer, [USER], spelt, tools=TOOLS)[1].content == text
    _, reply = dictate(composer, [USER], backend.encode(text).ids, tools=TOOLS, tool_choice="none")
    assert (reply.content, reply.tool_calls) == (f"[{ADD_JSON}]", [])


@pytest.mark.parametrize(
    ("opening", "reasoning", "content"),
    [("", "", "a</think>b"), ("<think>\n", "a", "b"), ("<think>\n</think>\n", "", "a</think>b")],
)
def test_the_prompt_may_open_the_reasoning(opening, reasoning, content):
    backend = tokenizer_with_markers("gpt-2")
    composer = composer_of(backend, TEMPLATES["qwen"], end_tokens=[2])
    asked, tokens = {"role": "user", "content": "<think>"}, backend.encode("a</think>b").ids
    begun = [asked, {"role": "assistant", "content": f"{opening}so"}]
    for messages, options in [
        ([asked], {"template_args": {"opening": opening}}),
        (begun, {"continue_final_message": True}),
    ]:
        _, reply = dictate(composer, messages, tokens, **options)
        assert (reply.reasoning, reply.content, reply.text) == (reasoning, content, "a</think>b")


def test_tools_are_refused_if_their_calls_could_not_be_read():
    composer = composer_of(tokenizer_with_markers("gpt-2"), "{{ tools }} CALL")
    with pytest.raises(nd.Error, match="calls tools is not implemented"):
        dictate(composer, [USER], [9], tools=TOOLS)
    assert dictate(composer, [USER], [9], tools=TOOLS, tool_choice="none")[1].tokens == [9]
