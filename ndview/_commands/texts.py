"""Reads the texts of a file: each line, or one field of CSV, TSV or JSON Lines."""

import csv
import io
import json
import os
import re
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO

import ndview as nd

from .._errors import ArgumentError

#: NUL is legal in UTF-8, but in a file it means UTF-16 or data that is not text.
_NOT_TEXT = re.compile(r"[\0\udc80-\udcff]")
_DELIMITERS = {".csv": ",;\t", ".tsv": "\t,;"}  # the usual one first
_JSON_LINES = (".jsonl", ".ndjson")
#: A title may come above a table's header, which is looked for in so many lines.
_TITLE_LINES = 10


def read_texts(path: str, field: str | None) -> dict[int, str]:
    """Each text, by the number of the line that it starts on."""
    with open(path, "rb") as file:
        lines, suffix = [*utf8_lines(file, path)], os.path.splitext(path)[1].lower()
    if field is None and suffix not in (*_DELIMITERS, *_JSON_LINES):
        return {number: line.removesuffix("\n") for number, line in enumerate(lines, 1)}
    first = next((line.strip() for line in lines if line.strip()), "")
    if suffix in _JSON_LINES or (suffix not in _DELIMITERS and first.startswith("{")):
        return dict(_json_texts(path, lines, field))
    return dict(_table_texts(path, lines, field, _DELIMITERS.get(suffix, ",\t;")))


def utf8_lines(source: BinaryIO, name: str) -> Iterator[str]:
    """Whether they end in LF, CRLF or CR, they come with LF."""
    # Bytes that are not UTF-8 become U+DC80 to U+DCFF here, so that an error can name their line.
    with io.TextIOWrapper(source, "utf-8-sig", "surrogateescape") as file:
        for number, line in enumerate(file, 1):
            if found := _NOT_TEXT.search(line):
                raise nd.FormatError(
                    f"{name}: line {number:,} is not UTF-8 text (it has the byte "
                    f"{ord(found[0]) & 0xFF:#04x}); save the file as UTF-8"
                )
            yield line


def _json_texts(path: str, lines: list[str], field: str | None) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        place = f"{path}: line {number:,}"
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise nd.FormatError(f"{place} is not one JSON object: {cause}") from None
        if not isinstance(record, dict):
            raise nd.FormatError(f"{place} is not one JSON object")
        if field not in record:
            raise _no_such_field(place, field, list(record))
        if not isinstance(text := record[field], str):
            raise nd.FormatError(f"{place} has {json.dumps(text):.40} as its {field}, not a text")
        yield number, text


def _table_texts(
    path: str, lines: list[str], field: str | None, delimiters: str
) -> Iterator[tuple[int, str]]:
    csv.field_size_limit(sys.maxsize)
    start, delimiter, header = _find_header(path, lines, field, delimiters)
    column, *others = _columns(header, field)
    if others:
        raise nd.FormatError(f"{path}: line {start} names the field {field!r} twice")
    try:
        rows = _rows(path, lines, start, delimiter=delimiter, strict=True, skipinitialspace=True)
    except nd.FormatError:
        if delimiter != "\t":
            raise
        # Only spreadsheets quote in TSV. For other programs, a quote is part of the text.
        rows = _rows(path, lines, start, delimiter=delimiter, quoting=csv.QUOTE_NONE)
    for number, row in rows.items():
        if len(row) < len(header) or any(row[len(header) :]):
            raise nd.FormatError(
                f"{path}: line {number:,} has {len(row)} of the header's {len(header)} cells; "
                f"a text that holds {delimiter!r} or a line break needs quotes"
            )
        yield number, row[column]


def _find_header(
    path: str, lines: list[str], field: str | None, delimiters: str
) -> tuple[int, str, list[str]]:
    """The number of the first line that names the field, its delimiter, and its cells."""
    widest: list[str] = []
    for number, line in enumerate(lines[:_TITLE_LINES], 1):
        readings = {x: _names(line, x) for x in delimiters}
        delimiter = max(
            readings, key=lambda x: (_columns(readings[x], field) != [], len(readings[x]))
        )
        if _columns(header := readings[delimiter], field):
            return number, delimiter, header
        widest = header if len(header) > 1 >= len(widest) or not widest else widest
    raise _no_such_field(path, field, widest)


def _columns(header: list[str], field: str | None) -> list[int]:
    """Those of that name, or if there are none, of that name in any case."""
    exact = [place for place, name in enumerate(header) if name == field]
    return exact or [x for x, name in enumerate(header) if field and name.lower() == field.lower()]


def _names(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    names = [cell.strip() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _rows(path: str, lines: list[str], start: int, **dialect: Any) -> dict[int, list[str]]:
    """Those after line `start` that are not empty, by the line that each starts on."""
    reader, rows, number = csv.reader(lines[start:], **dialect), {}, start + 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                rows[number] = row
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise nd.FormatError(f"{path}: line {number:,} has a stray quote: {error}") from None
    return rows


def _no_such_field(place: str, field: str | None, fields: list[str]) -> ArgumentError:
    problem = "needs --field" if field is None else f"has no field {field!r}"
    listed = f"its fields are {', '.join(map(repr, fields)):.500}" if fields else "it is empty"
    return ArgumentError(f"{place} {problem}; {listed}")
