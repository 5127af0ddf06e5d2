"""The arguments of calls that are written field by field, and not as a JSON object."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

from .._settings import Json
from .results import ToolCall

QUOTE = '<|"|>'

#: Keywords of a schema that allow any value.
ANNOTATIONS = {"$comment", "$id", "$schema", "default", "description", "examples", "title"}

_JSON_STRING = r'"(?:[^"\\]++|\\.)*+"'
_QUOTED = rf"{re.escape(QUOTE)}(.*?){re.escape(QUOTE)}"
_STRING_OR_KEY = re.compile(
    rf'{_QUOTED}|{_JSON_STRING}|(?<=[{{,])\s*+([^\s"<:,{{}}\[\]][^"<:,{{}}\[\]]*+):', re.DOTALL
)
_FUNCTION = re.compile(r"\s*<function=([^>]+)>(.*)</function>\s*", re.DOTALL)
_PARAMETER = re.compile(
    r"\s*<parameter=([^>]+)>\n?(.*?)\n?</parameter>\s*(?=<parameter=|\Z)", re.DOTALL
)
_PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_TYPES = {bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}

#: Each matches the text before a call's end marker, unless that marker is inside an argument.
WHOLE_JSON = re.compile(rf'(?:[^"]++|{_JSON_STRING})*+', re.DOTALL)
WHOLE_TAGGED = re.compile(r".*</function>\s*", re.DOTALL)
WHOLE_BRACED = re.compile(rf'(?:{_QUOTED}|{_JSON_STRING}|(?!<\|")[^"])*+', re.DOTALL)


class Fields(NamedTuple):
    """A value is JSON, unless it is a plain string, which is written as it is."""

    opening: str  # with KEY
    closing: str = ""
    separator: str = ""
    quote: str = ""  # around a plain string. With none, only the schema tells a value's type
    are_sorted: bool = False


def parse_json(text: str) -> Any:
    return json.loads(text, parse_constant=_refuse)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def read_braced(text: str) -> list[ToolCall]:
    """Gemma's `call:NAME{key:value}`, which is JSON but for its bare keys and its quotes."""

    def as_json(found: re.Match[str]) -> str:
        string, key = found.groups()
        return found[0] if string == key else json.dumps(string) if key is None else f'"{key}":'

    if not (call := re.fullmatch(r"\s*call:([^{]+)({.*})\s*", text, re.DOTALL)):
        raise ValueError("a call is a name and its arguments in braces")
    return [ToolCall(call[1], parse_json(_STRING_OR_KEY.sub(as_json, call[2])))]


def read_tagged(text: str) -> list[ToolCall]:
    """Qwen's `<function=NAME><parameter=KEY>value</parameter></function>`, with values as text."""
    if not (call := _FUNCTION.fullmatch(text)):
        raise ValueError("a call is a function's tag")
    body, arguments, end = call[2].strip(), {}, 0
    while end < len(body):
        if not (parameter := _PARAMETER.match(body, end)):
            raise ValueError("a function's tag holds only parameters")
        arguments[parameter[1]], end = parameter[2], parameter.end()
    return [ToolCall(call[1], arguments)]


def typed(call: ToolCall, parameters: Any) -> ToolCall:
    """Reads each argument's text as its schema calls for."""
    properties = _as_dict(_as_dict(parameters).get("properties"))
    arguments = {
        key: _value(text, properties.get(key), parameters) for key, text in call.arguments.items()
    }
    return call._replace(arguments=arguments)


def is_plain_string(schema: Any) -> bool:
    known = {*ANNOTATIONS, "type", "enum", "minLength", "maxLength"}
    return _as_dict(schema).get("type") == "string" and schema.keys() <= known


def _value(text: str, schema: Any, root: Json) -> Any:
    if is_plain_string(schema):
        return text
    try:
        value = parse_json(_PYTHON_CONSTANTS.get(text.strip(), text))
    except ValueError:
        return text
    types, kind = _types_of(schema, root), "null" if value is None else _TYPES.get(type(value))
    return text if kind and "string" in types and kind not in types else value


def _types_of(schema: Any, root: Json) -> set[Any]:
    """Those that it names, with integers as numbers."""
    schema = _as_dict(schema)
    parts = [x for key in ("anyOf", "oneOf", "allOf") for x in _as_list(schema.get(key))]
    if str(reference := schema.get("$ref")).startswith("#/"):
        target: Any = root
        for step in str(reference).split("/")[1:]:
            target = _as_dict(target).get(step)
        parts.append(target)
    named = {str(name).replace("integer", "number") for name in _as_list(schema.get("type"))}
    named |= {_TYPES.get(type(x), "string") for x in _as_list(schema.get("enum")) if x is not None}
    return named.union(*(_types_of(part, root) for part in parts))


def _as_dict(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
