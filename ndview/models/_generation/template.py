"""Renders chat templates as transformers does, in Jinja's sandbox."""

from __future__ import annotations

import datetime
import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from .._errors import ArgumentError, ModelError
from .._extras import require


def render(source: str, messages: Sequence[Any], variables: Mapping[str, Any]) -> str:
    template = _compiled(source)
    defaults = {"add_generation_prompt": True, "tools": None, "documents": None}
    try:
        return str(template.render({**defaults, **variables, "messages": messages}))
    except Exception as error:  # a template is a program, and may raise anything
        raise ArgumentError(f"the chat template cannot render these messages: {error}") from error


@functools.lru_cache(16)
def _compiled(source: str) -> Any:
    jinja2, extensions = require("jinja2"), require("jinja2.ext")

    class Generation(extensions.Extension):  # type: ignore[misc, name-defined]
        """`{% generation %}` marks the assistant's text for training, and changes no output."""

        tags = frozenset(["generation"])

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            body = parser.parse_statements(["name:endgeneration"], drop_needle=True)
            return jinja2.nodes.Scope(body)

    environment = require("jinja2.sandbox").ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, extensions.loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_raise_exception, strftime_now=_strftime_now)
    try:
        return environment.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise ModelError(f"the chat template is wrong at line {error.lineno}: {error}") from None


def _to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    """Jinja's own filter sorts the keys and escapes HTML, which is not what models were shown."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


def _raise_exception(message: str) -> NoReturn:
    raise ValueError(message)


def _strftime_now(format: str) -> str:
    return datetime.datetime.now().strftime(format)
