"""A constrained reply is valid whatever the logits, unless it runs out of tokens."""

import json
import random
import re

import numpy as np
import pytest

import ndview as nd
from ndview.models import Generator
from ndview.models._generation.markup import markup_of
from ndview.models._generation.options import Controls

from .dictation import composer_of, run
from .templates import TEMPLATES, TOOLS, USER, tokenizer_with_markers
from .tiny import config_of, write_folder
from .vocabularies import tokenizer_json, tokenizer_of

pytest.importorskip("llguidance")
jsonschema = pytest.importorskip("jsonschema")

WORDS = ["a", "Größe", "中文", "cafe\u0301", "🙂", "</s>", 'q"\\', " lead", "<think>", "\n"]
EXPLOSIVE = [{"anyOf": [{"required": [f"{x}{n}"]} for x in "abcd"]} for n in range(20)]
each_kind = pytest.mark.parametrize("kind", ["qwen2", "sentencepiece"])


def random_schema(rng, depth=0):
    leaves = [
        {"type": "string", "maxLength": rng.randint(0, 6)},
        {"type": "string", "pattern": "^[a-cé中]{2,4}$"},
        {"type": "integer", "minimum": -rng.randint(0, 500), "maximum": rng.randint(0, 500)},
        {"type": ["boolean", "null"]},
        {"enum": rng.sample(WORDS, 3)},
        {"const": {rng.choice(WORDS): [1.5]}},
    ]
    if depth == 2 or rng.random() < 0.3 * depth:
        return rng.choice(leaves)
    parts = {name: random_schema(rng, depth + 1) for name in rng.sample(WORDS, 3)}
    closed = {"type": "object", "properties": parts, "additionalProperties": False}
    return rng.choice(
        [
            closed | {"required": [*parts][: rng.randint(0, 3)]},
            {"type": "array", "items": random_schema(rng, depth + 1), "minItems": 1, "maxItems": 3},
            {"anyOf": [*parts.values()]},
        ]
    )


def babble(composer, seed, prompt=(1,), boost=(), **options):
    """The reply of a model whose logits are noise. It favours the tokens in `boost`."""
    rng = np.random.default_rng(seed)

    def logits_at(place, size):
        return rng.standard_normal(size) + 5 * np.isin(np.arange(size), boost)

    options = {"max_tokens": 400, "temperature": 2.0, "seed": seed} | options
    return run(composer, prompt, logits_at, **options)[1]


@each_kind
def test_replies_fit_random_schemas(kind):
    composer, finished = composer_of(tokenizer_of(kind), end_tokens=[2]), 0
    for seed in range(60):
        schema = random_schema(random.Random(seed))
        reply = babble(composer, seed, json_schema=schema, top_p=[1, 0.9][seed % 2])
        if reply.finish_reason == "stop":
            jsonschema.validate(json.loads(reply.content), schema)
            finished += 1
    assert finished > 50


@each_kind
@pytest.mark.parametrize(
    ("option", "pattern"),
    [
        ({"regex": " ?[é中/]{2}[0-9]+"}, " ?[é中/]{2}[0-9]+"),
        ({"choices": [*WORDS, "ab", ""]}, "|".join(map(re.escape, [*WORDS, "ab", ""]))),
        ({"choices": [""]}, ""),
        ({"grammar": 'start: "(" start? ")" | "é"'}, r"é|\((é|\(.*\))?\)"),
    ],
    ids=["regex", "choices", "empty", "grammar"],
)
def test_the_other_constraints(kind, option, pattern):
    composer = composer_of(tokenizer_of(kind), end_tokens=[2])
    replies = [babble(composer, seed, boost=[2], **option) for seed in range(30)]
    assert all(x.finish_reason == "stop" and re.fullmatch(pattern, x.content) for x in replies)
    assert len({reply.content for reply in replies}) > 2 or not pattern


def test_a_key_cannot_be_escaped_to_dodge_its_schema_and_white_space_is_bounded():
    composer = composer_of(backend := tokenizer_of("gpt-2"))
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}}
    schema["x-guidance"] = {"whitespace_pattern": " +"}

    def is_allowed(text):
        reply = composer.reply([1], Controls.checked({"json_schema": schema}))
        return reply.constraint.count_valid(ids := backend.encode(text).ids) == len(ids)

    assert all(map(is_allowed, ['{\n    "a": 1\n}', '{"b":"\\n"}']))
    assert not any(map(is_allowed, ['{"\\u0061":"x"}', '{  "a"', "{\n\n"]))


@pytest.mark.parametrize("family", ["qwen", "ministral"])
@pytest.mark.parametrize("is_open", [False, True])
def test_a_constraint_starts_after_the_reasoning(family, is_open):
    backend = tokenizer_with_markers("gpt-2")
    markers = {"qwen": ["<think>", "</think>"], "ministral": ["[THINK]", "[/THINK]"]}[family]
    composer = composer_of(backend, TEMPLATES[family], end_tokens=[2])
    options = {"regex": r"\n? [ab]{3} ", "template_args": {"opening": markers[0] * is_open}}
    boost = [2, *map(backend.token_to_id, markers)]
    replies = [babble(composer, seed, [USER], boost, **options) for seed in range(30)]
    finished = [reply for reply in replies if reply.finish_reason == "stop"]
    assert all(re.fullmatch(options["regex"], reply.content) for reply in finished)
    assert sum(bool(reply.reasoning) for reply in finished) > 10


@pytest.mark.parametrize("family", TEMPLATES)
@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "note"}}])
def test_a_required_call_is_valid(family, choice):
    composer = composer_of(tokenizer_with_markers("gpt-2"), TEMPLATES[family], end_tokens=[2])
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in TOOLS}
    options = {"tools": TOOLS, "tool_choice": choice}
    closings = {"ministral": "[/THINK]", "gemma4": "<channel|>"}
    options["template_args"] = {"opening": closings.get(family, "</think>")}
    names = set()
    for seed in range(8):
        reply = babble(composer, seed, [USER], **options)
        ((name, arguments, _),) = reply.tool_calls
        jsonschema.validate(arguments, schemas[name])
        assert (reply.content, reply.finish_reason) == ("", "tool_calls")
        names.add(name)
    assert names == ({"add", "note"} if choice == "required" else {"note"})


@pytest.mark.parametrize("family", ["qwen3.5", "gemma4"])
@pytest.mark.parametrize("required", [[], ["c", "e"]])
def test_a_call_that_is_written_field_by_field_is_valid(family, required):
    properties = {
        "e": {"type": "string", "enum": ["1", "é b"]},
        "a": {"anyOf": [{"type": "string", "pattern": "^[0-9]{2}$"}, {"type": "null"}]},
        "c": {"type": "array", "items": {"$ref": "#/$defs/item"}, "maxItems": 2},
        "d": {"type": "string", "minLength": 1, "maxLength": 3},
    }
    item = {"properties": {"k": {"enum": [True, "x"]}}, "additionalProperties": False}
    schema = {"properties": properties, "required": required}
    schema["$defs"] = {"item": item | {"type": "object"}}
    options = {"tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}]}
    options |= {"tool_choice": "f", "template_args": {"opening": "</think>"}}
    if family == "gemma4":
        options["template_args"] = {"opening": "<channel|>"}
    for backend in tokenizer_with_markers("gpt-2"), tokenizer_of("gpt-2"):
        composer, keys = composer_of(backend, TEMPLATES[family], end_tokens=[2]), set()
        for seed in range(24):
            (call,) = babble(composer, seed, [USER], **options).tool_calls
            jsonschema.validate(call.arguments, schema)
            keys |= call.arguments.keys()
        assert keys == properties.keys()
    schema["minProperties"] = 1
    with pytest.raises(nd.Error, match="cannot be held to minProperties"):
        babble(composer, 0, [USER], **options)


@pytest.mark.parametrize("family", TEMPLATES)
def test_a_strict_tool_s_calls_are_valid_in_a_reply_that_is_otherwise_free(family):
    composer = composer_of(backend := tokenizer_with_markers("gpt-2"), TEMPLATES[family], [2])
    function = TOOLS[0]["function"] | {"name": "none", "strict": True}
    options = {"tools": [{"type": "function", "function": function}], "stop": "never"}
    marker = markup_of(TEMPLATES[family]).calls.start
    for opening, calls in [(marker if family == "llama" else f"So {marker}", 1), ("So", 0)]:
        start = backend.encode(opening).ids

        def logits_at(place, size, start=start):
            noise = np.random.default_rng(place).standard_normal(size)
            return noise + 50 * (np.arange(size) == [*start, 2][min(place, len(start))])

        _, reply = run(composer, [USER], logits_at, **options)
        assert len(reply.tool_calls) == calls and reply.content == "So" * ("So" in opening)
        for call in reply.tool_calls:
            jsonschema.validate(call.arguments, function["parameters"])
    options = {"tools": options["tools"], "tool_choice": {"function": {"name": "none"}}}
    reasoning = markup_of(TEMPLATES[family]).reasoning
    options["template_args"] = {"opening": reasoning.end if reasoning else ""}
    assert run(composer, [USER], logits_at, **options)[1].tool_calls[0].name == "none"


def test_with_tools_and_a_constraint_a_reply_is_a_call_or_valid_content():
    composer = composer_of(tokenizer_with_markers("gpt-2"), TEMPLATES["mistral"], end_tokens=[2])
    replies = [babble(composer, seed, [USER], tools=TOOLS, choices=[" no "]) for seed in range(20)]
    assert {(x.content, len(x.tool_calls)) for x in replies} == {("", 1), (" no ", 0)}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    config, folder = config_of("llama", num_hidden_layers=1), tmp_path_factory.mktemp("model")
    return Generator(write_folder(folder, config, tokenizer=tokenizer_json("gpt-2")))


def test_a_pydantic_class_is_a_schema(model):
    pydantic = pytest.importorskip("pydantic")

    class Pet(pydantic.BaseModel, extra="forbid"):
        name: str = pydantic.Field(max_length=5)
        is_cat: bool

    Pet.model_validate_json(model.generate("one", json_schema=Pet, temperature=3, seed=0).content)


def test_a_stop_token_waits_until_the_content_is_valid(model):
    (x,) = model.tokenize("x")
    reply = model.generate("one", regex="xa{3,}", stop_tokens=[9], logit_bias={9: 100})
    assert (reply.content, reply.tokens[0], reply.tokens[-1]) == ("xaaa", x, 9)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"json_schema": {"type": "array", "uniqueItems": True}}, "uniqueItems"),
        ({"json_schema": {"not": {}, "x-guidance": {"lenient": True}}}, "not"),
        ({"json_schema": {"type": "text"}}, "text"),
        ({"json_schema": {"$ref": "#/nowhere"}}, "nowhere"),
        ({"json_schema": {"type": "integer", "minimum": 2, "maximum": 1}}, "minimum"),
        ({"json_schema": {"const": {1, 2}}}, "not JSON"),
        ({"json_schema": "{}"}, "must be a dict or a pydantic class"),
        ({"json_schema": {"enum": [*range(100_000)]}}, "the limit is 131,072"),
        ({"json_schema": {"allOf": EXPLOSIVE}}, "too large"),
        ({"regex": "(a"}, "unclosed group"),
        ({"regex": "a\udc80"}, "cannot be used"),
        ({"grammar": "start: other"}, "other"),
        ({"choices": []}, "one or more"),
        ({"choices": "ab"}, "must be a list"),
        ({"regex": "a", "choices": ["a"]}, "regex and choices cannot both"),
        ({"regex": "a", "stop": "b"}, "would make a constrained reply invalid"),
        ({"tool_choice": "required"}, "the tools are"),
        ({"tools": TOOLS, "tool_choice": "other"}, "the tools are .'add', 'note'"),
        ({"tools": [{"type": "function"}]}, "needs a function's name"),
    ],
    ids=range(19),
)
def test_a_bad_constraint_is_refused_at_the_call(model, options, cause):
    with pytest.raises(nd.Error, match=cause):
        model.stream("one", **options)
