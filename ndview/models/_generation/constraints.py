"""Keeps a reply within a schema, a pattern or a grammar. llguidance does the work."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from .._errors import ArgumentError
from .._extras import require
from .._settings import Json
from .._text.tokenizer import Tokenizer
from .field_rules import rules_of_fields
from .markup import Calls, Markup, Reasoning
from .options import Controls
from .sampling import Floats

#: Of a schema as JSON, or of any other constraint. Compiling takes up to a second at this size.
_MOST_CHARACTERS = 1 << 17

#: A schema cannot override these. With unbounded white space, a model may write it for ever. With
#: Unicode escapes, it could spell a property's name in a way that passes as another's.
_JSON_OPTIONS = {
    "whitespace_pattern": r"(\x20|\n[\x20\t]{0,20})",
    "json_allowed_escapes": 'nrtbf"\\',
    "lenient": False,
    "coerce_one_of": False,
}


class Constraint:
    """One reply's place in its grammar. It is the last edit of the logits.

    An end token is allowed wherever the grammar may end, and nowhere else.
    """

    def __init__(self, matcher: Any, end_tokens: Collection[int]) -> None:
        self._matcher, self._ends = matcher, list(end_tokens)

    def __call__(self, logits: Floats) -> None:
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        _check(self._matcher)
        is_barred = np.unpackbits(~bits, bitorder="little").view(bool)
        is_barred[self._ends] = is_barred[len(logits)]
        np.putmask(logits, is_barred[: len(logits)], -np.inf)
        if is_barred[: len(logits)].all():
            raise ArgumentError("no token of the model's can go on with the constrained reply")

    def observe(self, token: int) -> None:
        if token not in self._ends:
            self._matcher.consume_token(token)
            _check(self._matcher)

    @property
    def is_complete(self) -> bool:
        """Whether nothing more may follow."""
        return bool(self._matcher.is_stopped())

    def forced(self) -> list[int]:
        """The tokens that must come next."""
        return list(self._matcher.compute_ff_tokens())

    def count_valid(self, tokens: list[int]) -> int:
        """How many of these could come next."""
        return int(self._matcher.validate_tokens(tokens))


def _check(matcher: Any) -> None:
    if matcher.is_error():
        cause = " ".join(matcher.get_error().split())
        raise ArgumentError(f"the constraint cannot be used: {cause:.500}")


class Grammars:
    """Compiles constraints for one vocabulary, in the caller's thread and without the GIL."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._vocabulary: Any = None  # made when it is first needed
        self._compiled: dict[str, Any] = {}  # the last grammar, which callers tend to repeat

    def constraint(
        self, controls: Controls, markup: Markup, is_reasoning: bool, end_tokens: Collection[int]
    ) -> Constraint:
        grammar = self._grammar(controls, markup, is_reasoning)
        if (matcher := self._compiled.get(grammar)) is None:
            library = require("llguidance")
            if self._vocabulary is None:
                wrapper = library.TokenizerWrapper(_Vocabulary(self._tokenizer))
                self._vocabulary = library.LLTokenizer(wrapper)
            limits = library.LLParserLimits(verbose_errors=False)
            matcher = library.LLMatcher(self._vocabulary, grammar, log_level=0, limits=limits)
            matcher.compute_bitmask()  # the first is the slowest, and the likeliest to fail
            _check(matcher)
            self._compiled = {grammar: matcher}
        return Constraint(matcher.deep_copy(), end_tokens)

    def _grammar(self, controls: Controls, markup: Markup, is_reasoning: bool) -> str:
        """A Lark grammar for the whole reply, and the named grammars that it refers to."""
        parts: dict[str, Json] = {"answer": _answer(controls)} if controls.constraints else {}
        rules, calls, tools = self._opening(markup.reasoning, is_reasoning), markup.calls, {}
        for number, (name, function) in enumerate(controls.functions.items()):
            if not calls or controls.tool_choice.name not in (None, name):
                continue
            label = f"tool{number}"
            schema = function.get("parameters") or {"additionalProperties": False}
            if calls.fields:
                further, schemas = rules_of_fields(label, schema, calls.fields, self._literal)
                parts |= {key: _json(each) for key, each in schemas.items()}
                rules, tools[name] = rules + further, label
            else:
                is_checked = controls.is_constrained or function.get("strict")
                parts[label] = _json(schema if is_checked else {}, type="object")
                tools[name] = f"@{label}"
        header = self._literal(markup.reasoning.header) if markup.reasoning else ""
        if calls and not (controls.is_constrained or header):
            rules += self._calls_in_text(calls, tools)
        else:
            answer = "@answer" if controls.constraints else "/(?s:.*)/"
            answers = [] if controls.requires_call else [f"{header} {answer}"]
            answers += [self._calls(calls.layout, tools)] if calls else []
            rules.append(f"reply: {' | '.join(answers)}")
        grammars = [{"lark_grammar": "\n".join(rules)}]
        grammars += [part | {"name": name} for name, part in parts.items()]
        try:
            grammar = json.dumps({"grammars": grammars}, allow_nan=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise ArgumentError(f"the schema is not JSON: {error}") from None
        if len(grammar) > _MOST_CHARACTERS:
            raise ArgumentError(
                f"the constraint has {len(grammar):,} characters, and the limit is "
                f"{_MOST_CHARACTERS:,}"
            )
        return grammar

    def _opening(self, reasoning: Reasoning | None, is_reasoning: bool) -> list[str]:
        """The rules that let a model reason freely before its reply."""
        if not reasoning:
            return ["start: reply"]
        start, end, gap = map(self._literal, reasoning[:3])
        thinks = f"thought {gap}" if is_reasoning else f"({start} thought {gap})?"
        return [f"start: {thinks} reply", _up_to("thought", end)]

    def _calls_in_text(self, calls: Calls, tools: Mapping[str, str]) -> list[str]:
        """The rules for free text, in which whatever starts as a call must be a valid one."""
        marker, layout = self._literal(calls.start), calls.layout
        if calls.is_bare:
            call = self._calls(layout, tools)
            return [rf"reply: {call} | /\s*[^{{\s](?s:.*)/"]
        call = self._calls(layout.removeprefix(calls.start), tools)
        return [f"reply: (head ({call}))* /(?s:.*)/", _up_to("head", marker)]

    def _calls(self, layout: str, tools: Mapping[str, str]) -> str:
        """One call of any of the tools, which are given with the grammars of their arguments."""
        parts = re.split(r"(NAME|\bID\b|ARGUMENTS|[()])", layout)
        fixed = {"ID": "/[a-zA-Z0-9]{9}/", "(": "(", ")": ")?"}
        fixed |= {part: self._literal(part) for part in parts if part not in fixed}
        fillings = [fixed | {"NAME": _quoted(name), "ARGUMENTS": x} for name, x in tools.items()]
        return " | ".join(" ".join(filled[part] for part in parts) for filled in fillings)

    def _literal(self, text: str) -> str:
        """In Lark. A special token's name in it stands for that token."""
        ids = {name: id for id, name in self._tokenizer.specials.items() if name in text}
        pieces = re.split(f"({'|'.join(map(re.escape, ids))})", text) if ids else [text]
        return " ".join(f"<[{ids[x]}]>" if x in ids else _quoted(x) for x in pieces if x)


def _up_to(rule: str, marker: str) -> str:
    """A rule for any text and then a marker. A pattern would run past one that is text itself."""
    laziness = "[lazy]" if marker.startswith('"') else ""
    return f"{rule}{laziness}: /(?s:.*)/ {marker}"


def _answer(controls: Controls) -> Json:
    if controls.json_schema is not None:
        return _json(controls.json_schema)
    if controls.regex is not None:
        pattern = controls.regex.encode(errors="backslashreplace").decode()
        grammar = require("llguidance").LLMatcher.grammar_from_regex(pattern)
        return {"lark_grammar": json.loads(grammar)["grammars"][0]["lark_grammar"]}
    if controls.choices is not None:
        choices = " | ".join(map(_quoted, controls.choices))
        return {"lark_grammar": f"start: CHOICE\nCHOICE: {choices}"}
    return {"lark_grammar": controls.grammar}


def _json(schema: Any, **fixed: str) -> Json:
    if not isinstance(schema, Mapping):
        raise ArgumentError(f"a schema must be a dict, not {schema!r:.60}")
    return {"json_schema": {**schema, **fixed, "x-guidance": _JSON_OPTIONS}}


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


class _Vocabulary:
    """As llguidance wants it. Its one end token is past the model's last, and stands for all."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self.eos_token_id = tokenizer, tokenizer.vocabulary
        self.tokens = [*map(tokenizer.piece, range(tokenizer.vocabulary)), b"<end>"]
        self.special_token_ids = [*tokenizer.specials, self.eos_token_id]
        self._of_byte = {
            piece[0]: id
            for id, piece in enumerate(self.tokens)
            if len(piece) == 1 and id not in tokenizer.specials
        }

    def __call__(self, data: bytes) -> list[int]:
        """Tokens that spell just these bytes, as a normaliser or a special token would not."""
        tokenizer = self._tokenizer
        ids = tokenizer.encode_sequel(data.decode(errors="ignore"))
        if tokenizer.join(ids) == data and tokenizer.specials.keys().isdisjoint(ids):
            return ids
        return [
            self._of_byte[byte] for byte in itertools.takewhile(self._of_byte.__contains__, data)
        ]
