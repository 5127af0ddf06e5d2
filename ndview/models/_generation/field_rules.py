"""A grammar for a call's arguments that are written field by field."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any

from .._errors import ArgumentError
from .._settings import Json
from .fields import ANNOTATIONS, Fields, is_plain_string

_DEFINITIONS = "$defs", "definitions"
#: No field but the listed ones is ever written, so additionalProperties always holds.
_KEYWORDS = {*ANNOTATIONS, *_DEFINITIONS, "type", "properties", "required", "additionalProperties"}


def rules_of_fields(
    label: str, parameters: Any, fields: Fields, literal: Callable[[str], str]
) -> tuple[list[str], dict[str, Json]]:
    """Lark's rules, of which `label` is the whole, and the schemas that they refer to by name.

    `literal` gives a text in Lark.
    """
    properties, required = _read(parameters)
    definitions = {key: parameters[key] for key in _DEFINITIONS if key in parameters}
    keys = sorted(properties, key=str.lower) if fields.are_sorted else list(properties)
    rules, schemas, names = [], {}, [f"{label}_{number}" for number in range(len(keys))]
    for key, name in zip(keys, names, strict=True):
        opening = f"{name}: {literal(fields.opening.replace('KEY', key))}"
        if is_plain_string(schema := properties[key]):
            ending = literal(fields.quote + fields.closing)
            text = _text(schema, (fields.quote + fields.closing).strip())
            # One terminal, or the text would run past an ending that is no special token.
            within, after = (ending, "") if ending.startswith('"') else ("", ending)
            rules.append(f"{opening} {literal(fields.quote)} {name.upper()} {after}")
            rules.append(f"{name.upper()}: ({text}) {within}")
        else:
            schemas[f"{name}_value"] = definitions | (schema if type(schema) is dict else {})
            rules.append(f"{opening} @{name}_value {literal(fields.closing)}")

    # Any field up to the first required one may come first, and has no separator.
    optional = [key not in required for key in keys]
    later = [
        f"({literal(fields.separator)} {name}){'?' * may_lack}"
        for name, may_lack in zip(names, optional, strict=True)
    ]
    ways = [" ".join([x, *later[n + 1 :]]) for n, x in enumerate(names) if all(optional[:n])]
    whole = " | ".join(ways + ['""'] * all(optional))
    return [f"{label}: {whole}", *rules], schemas


def _read(parameters: Any) -> tuple[Json, list[str]]:
    """The schema of each field that may be written, and the names of those that must be."""
    if not isinstance(parameters, Mapping):
        raise ArgumentError(f"a schema must be a dict, not {parameters!r:.60}")
    if unknown := sorted(map(str, parameters.keys() - _KEYWORDS)):
        raise ArgumentError(
            f"this model's calls cannot be held to {unknown[0]} in their parameters"
        )
    properties, required = parameters.get("properties", {}), parameters.get("required", [])
    are_names = isinstance(required, list) and all(type(key) is str for key in required)
    if not (
        are_names and isinstance(properties, Mapping) and all(type(x) is str for x in properties)
    ):
        raise ArgumentError("a tool's properties must be a dict, and its required a list of names")
    schemas = dict.fromkeys(required, parameters.get("additionalProperties", {})) | {**properties}
    if barred := [key for key in required if schemas[key] is False]:
        raise ArgumentError(f"the parameter {barred[0]!r} is required, but not allowed")
    return {key: schema for key, schema in schemas.items() if schema is not False}, required


def _text(schema: Json, barred: str) -> str:
    least, most = schema.get("minLength", 0), schema.get("maxLength", "")
    if type(least) is not int or not (type(most) is int or most == ""):
        raise ArgumentError("minLength and maxLength must be integers")
    terms = [f"/(?s:.{{{least},{most}}})/", f"~(/(?s:.*)/ {json.dumps(barred)} /(?s:.*)/)"]
    if "enum" in schema:
        listed = schema["enum"] if isinstance(schema["enum"], list) else []
        choices = [json.dumps(x, ensure_ascii=False) for x in listed if isinstance(x, str)]
        terms.append(f"({' | '.join(choices)})")
    return " & ".join(terms)
