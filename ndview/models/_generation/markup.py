"""How each family marks its reasoning and its tool calls, as data.

A model's chat template tells which it uses, since tuning may change the markup of any architecture.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from .fields import (
    QUOTE,
    WHOLE_BRACED,
    WHOLE_JSON,
    WHOLE_TAGGED,
    Fields,
    parse_json,
    read_braced,
    read_tagged,
)
from .results import ToolCall


class Reasoning(NamedTuple):
    """It may open a reply."""

    start: str
    end: str
    gap: str = ""  # what the model writes next
    wrappers: tuple[str, ...] = ()  # around the answer that follows
    header: str = ""  # of an answer, if a reply is messages on channels; see channels.py


class Calls(NamedTuple):
    start: str
    end: str  # if it is empty, calls run to the next `start` or the end of the reply
    #: One whole call as the model writes it, for constraining. NAME, ID and ARGUMENTS are filled
    #: in, and a part in parentheses is optional.
    layout: str
    #: Takes the text between the markers, and raises a `ValueError` if that is no call.
    read: Callable[[str], list[ToolCall]]
    is_bare: bool = False  # whether a reply that is a JSON object needs no marker
    fields: Fields | None = None  # unless the arguments are a JSON object
    whole: re.Pattern[str] = WHOLE_JSON
    other_start: str = ""  # what some of these models write, whatever their template asks for


class Markup(NamedTuple):
    reasoning: Reasoning | None
    calls: Calls | None

    def markers(self) -> list[str]:
        markers = [*self.reasoning[:3], *self.reasoning.wrappers] if self.reasoning else []
        if calls := self.calls:
            markers += [*calls[:3], calls.other_start, calls.fields.quote if calls.fields else ""]
        return markers


def _call(name: Any, arguments: Any) -> ToolCall:
    if isinstance(arguments, str):
        arguments = parse_json(arguments)
    if not (isinstance(name, str) and isinstance(arguments, dict)):
        raise ValueError("a call needs a name and an object of arguments")
    return ToolCall(name, arguments)


def _read_json(text: str) -> list[ToolCall]:
    """An object with a name and any arguments, or a list of them."""
    value = parse_json(text)
    objects = value if isinstance(value, list) else [value]
    if not (objects and all(isinstance(each, dict) for each in objects)):
        raise ValueError("a call is an object")
    return [_call(each.get("name"), _arguments_in(each)) for each in objects]


def _arguments_in(call: dict[str, Any]) -> Any:
    usual: Any = {} if call.keys() <= {"name", "id", "type"} else None
    return call.get("arguments", call.get("parameters", usual))


def _read_named(text: str) -> list[ToolCall]:
    """A name, perhaps an id, and then the arguments. A marker may be a symbol or be spelt out."""
    found = re.match(r"\s*([^\s{\[\ud800-\udfff]+)[^{]*", text)
    if not found:
        raise ValueError("a call starts with a name")
    return [_call(found[1], text[found.end() :])]


_FIELDS = '"name": "NAME", "arguments": ARGUMENTS'
_MISTRAL, _ANALYSIS = "[TOOL_CALLS]", "<|channel|>analysis"

#: By the text that shows it in a template. The first that is found counts.
_CALLS = {
    # gpt-oss
    _ANALYSIS: Calls(
        " to=functions.",
        "<|call|>",
        "<|channel|>commentary to=functions.NAME <|constrain|>json<|message|>ARGUMENTS",
        _read_named,
    ),
    # Mistral, the newer form and the older
    "[ARGS]": Calls(_MISTRAL, "", f"{_MISTRAL}NAME([CALL_ID]ID)[ARGS]ARGUMENTS", _read_named),
    _MISTRAL: Calls(_MISTRAL, "", f'{_MISTRAL}( )[{{{_FIELDS}(, "id": "ID")}}]', _read_json),
    # Granite 3
    "<|tool_call|>": Calls(
        "<|tool_call|>", "", f"<|tool_call|>[{{{_FIELDS}}}]", _read_json, other_start="<tool_call>"
    ),
    # Gemma 4
    "<|tool_call>": Calls(
        "<|tool_call>",
        "<tool_call|>",
        "<|tool_call>call:NAME{ARGUMENTS}<tool_call|>",
        read_braced,
        fields=Fields("KEY:", separator=",", quote=QUOTE, are_sorted=True),
        whole=WHOLE_BRACED,
    ),
    # Qwen3.5 and Qwen3-Coder
    r"<tool_call>\n<function=": Calls(
        "<tool_call>",
        "</tool_call>",
        "<tool_call>\n<function=NAME>\nARGUMENTS</function>\n</tool_call>",
        read_tagged,
        fields=Fields("<parameter=KEY>\n", "\n</parameter>\n"),
        whole=WHOLE_TAGGED,
    ),
    # Other syntaxes between the markers of the next
    "<function=": None,
    "<arg_key>": None,
    # Qwen2, Qwen3, Granite 4 and Hermes
    "<tool_call>": Calls(
        "<tool_call>", "</tool_call>", f"<tool_call>\n{{{_FIELDS}}}\n</tool_call>", _read_json
    ),
    # Llama 3
    '"parameters": dictionary of argument name': Calls(
        "<|python_tag|>",
        "",
        '(<|python_tag|>){"name": "NAME", "parameters": ARGUMENTS}',
        _read_json,
        is_bare=True,
    ),
}
_REASONING = {
    "<channel|>": Reasoning("<|channel>thought", "<channel|>"),  # Gemma 4
    _ANALYSIS: Reasoning(  # gpt-oss
        f"{_ANALYSIS}<|message|>",
        "<|end|>",
        "<|start|>assistant",
        header="<|channel|>final<|message|>",
    ),
    "[/THINK]": Reasoning("[THINK]", "[/THINK]"),
    "<response></response>": Reasoning(  # Granite 3
        "<think>", "</think>", wrappers=("<response>", "</response>")
    ),
    "<think>": Reasoning("<think>", "</think>", "\n\n"),
    "</think>": Reasoning("<think>", "</think>", "\n\n"),
}


def markup_of(template: str) -> Markup:
    reasoning = next((x for sign, x in _REASONING.items() if sign in template), None)
    return Markup(reasoning, next((x for sign, x in _CALLS.items() if sign in template), None))
