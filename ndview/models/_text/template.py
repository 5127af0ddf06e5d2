"""Renders chat templates as transformers does, in Jinja's sandbox and within a budget."""

from __future__ import annotations

import contextvars
import datetime
import functools
import json
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any, NoReturn

from .._errors import ArgumentError, ModelError
from .._extras import require

#: Several times the longest context.
MOST_CHARACTERS = 1 << 23
#: Turns of loops, and calls. Published templates take a few dozen for each message.
_MOST_STEPS = 1 << 20

_steps_left = contextvars.ContextVar[Iterator[int]]("steps_left")


def render(source: str, variables: Mapping[str, Any]) -> str:
    template, pieces, length = _compiled(source), [], 0
    _steps_left.set(iter(range(_MOST_STEPS)))
    try:
        for piece in template.generate(variables):
            pieces.append(piece)
            _check_size(length := length + len(piece))
    except Exception as error:  # a template is a program, and may raise anything
        raise ArgumentError(f"the chat template cannot render these messages: {error}") from error
    return "".join(pieces)


@functools.lru_cache(16)
def _compiled(source: str) -> Any:
    jinja2, environment = require("jinja2"), _environment()
    nodes = jinja2.nodes

    class Metering(require("jinja2.visitor").NodeTransformer):  # type: ignore[misc]
        def generic_visit(self, node: Any) -> Any:
            super().generic_visit(node)
            if isinstance(node, nodes.For):
                node.iter = nodes.Filter(node.iter, "_counted", [], [], None, None)
            grows = isinstance(node, nodes.Add | nodes.Concat)
            return nodes.Filter(node, "_bounded", [], [], None, None) if grows else node

    try:
        tree = Metering().visit(environment.parse(source))
        return environment.from_string(tree.set_lineno(1).set_environment(environment))
    except jinja2.TemplateSyntaxError as error:
        raise ModelError(f"the chat_template is wrong at line {error.lineno}: {error}") from None
    except (RecursionError, SyntaxError) as error:  # too deep for Python, or a stray break
        raise ModelError(f"the chat_template cannot be compiled: {error}") from None


@functools.cache
def _environment() -> Any:
    jinja2, extensions = require("jinja2"), require("jinja2.ext")

    class Generation(extensions.Extension):  # type: ignore[misc, name-defined]
        """`{% generation %}` marks the assistant's text for training, and changes no output."""

        tags = frozenset(["generation"])

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            body = parser.parse_statements(["name:endgeneration"], drop_needle=True)
            return jinja2.nodes.Scope(body)

    class Sandbox(require("jinja2.sandbox").ImmutableSandboxedEnvironment):  # type: ignore[misc]
        intercepted_binops = frozenset(["*", "**"])

        def call(self, /, *arguments: Any, **named: Any) -> Any:
            _step()
            return _bounded(super().call(*arguments, **named))

        def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
            for one, times in [(left, right), (right, left)]:
                if isinstance(times, int) and isinstance(one, Sized):
                    _check_size(len(one) * times)
            if isinstance(left, int) and isinstance(right, int):  # a long product is slow
                _check_size(1000 * left.bit_length() * (right if operator == "**" else 1))
            return super().call_binop(context, operator, left, right)

    environment = Sandbox(
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,
        extensions=[Generation, extensions.loopcontrols],
    )
    environment.filters.update(tojson=_to_json, _counted=_counted, _bounded=_bounded)
    environment.globals.update(raise_exception=_raise_exception, strftime_now=_strftime_now)
    return environment


def _step() -> None:
    if next(_steps_left.get(), None) is None:
        raise ValueError(f"it takes over {_MOST_STEPS:,} steps")


def _counted(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        _step()
        yield item


def _bounded(value: Any) -> Any:
    if isinstance(value, str | list | tuple):
        _check_size(len(value))
    return value


def _check_size(size: int) -> None:
    if size > MOST_CHARACTERS:
        raise ValueError(f"it makes over {MOST_CHARACTERS:,} characters")


def _to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    """Jinja's own filter sorts the keys and escapes HTML, which is not what models were shown."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


def _raise_exception(message: str) -> NoReturn:
    raise ValueError(message)


def _strftime_now(format: str) -> str:
    return datetime.datetime.now().strftime(format)
