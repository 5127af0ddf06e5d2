"""Restates messages, as clients write them, in the one form that chat templates expect."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Mapping
from typing import Any

from .._errors import ArgumentError, ArgumentTypeError
from .._settings import Json

_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


def plain(value: Any, text: Callable[[str], str] = str.__str__) -> Any:
    """A copy of only JSON's types, since a template may call any method of what it is given."""
    if isinstance(value, str):
        return text(value)
    if value is None or type(value) in (bool, int, float):
        return value
    if isinstance(value, Mapping):
        return {plain(key, text): plain(item, text) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, text) for item in value]
    if not isinstance(value, type):
        if dataclasses.is_dataclass(value):
            return plain({x.name: getattr(value, x.name) for x in dataclasses.fields(value)}, text)
        for method in ("model_dump", "tolist"):  # of pydantic, and of arrays
            if hasattr(value, method):
                return plain(getattr(value, method)(), text)
    raise ArgumentTypeError(f"a chat template takes plain data, not {type(value).__name__}")


def standard_message(given: Any) -> Json:
    stated = plain(given)
    message = {k: v for k, v in stated.items() if v is not None} if type(stated) is dict else {}
    if not message.get("tool_calls"):
        message.pop("tool_calls", None)
    if message.get("role") == "assistant" and stated.keys() & {"content", "tool_calls"}:
        message.setdefault("content", "")
    if not isinstance(message.get("role"), str) or "content" not in message:
        raise ArgumentError(f"a message needs a role and content, unlike {given!r:.100}")
    if isinstance(message["content"], list) and _are_parts(message):
        message["content"] = "".join(map(_text_of, message["content"]))
    if "tool_calls" in message:
        calls = message["tool_calls"]
        message["tool_calls"] = [*map(_standard_call, calls if type(calls) is list else [None])]
    if reasoning := [message[key] for key in _REASONING_KEYS if key in message]:
        message |= {"reasoning_content": reasoning[0], "thinking": reasoning[0]}
    return message


def _are_parts(message: Json) -> bool:
    """A tool's result may be any list."""
    parts = message["content"]
    is_text = parts and all(type(part) is dict and part.get("type") == "text" for part in parts)
    return bool(is_text) or message["role"] not in ("tool", "ipython")


def _text_of(part: Any) -> str:
    text = part.get("text") if type(part) is dict and part.get("type") == "text" else None
    if not isinstance(text, str):
        raise ArgumentError(f"a message's parts must be of type text, unlike {part!r:.100}")
    return text


def _standard_call(call: Any) -> Any:
    """OpenAI's API has a call's arguments as JSON text, and templates want the object."""
    function = call.get("function", call) if type(call) is dict else None
    if type(function) is not dict:
        raise ArgumentError(f"tool_calls must be a list of dicts, but holds {call!r:.100}")
    if isinstance(arguments := function.get("arguments"), str):
        try:
            function["arguments"] = json.loads(arguments or "{}")
        except ValueError as error:
            raise ArgumentError(f"the arguments {arguments!r:.100} are no JSON: {error}") from None
    return call
