"""Parses the JSON of a safetensors header or a sharded index, in bounded memory.

Parsed JSON takes up to 25 times the memory of its text: the three bytes `[],` become a list of 56
bytes and a pointer to it. So the text's items are counted before any of them is built.
"""

from __future__ import annotations

import itertools
import json
import re
from typing import Any

from .._errors import FormatError

#: An item is a string, a comma or an opening bracket. An index has three for each tensor, and the
#: largest models have about 150,000 tensors.
MAX_ITEMS = 2_000_000

#: Tensors' entries, spelled as ndview and the safetensors package write them, are not counted.
#: A valid file can have over a million of them.
_ENTRY_OR_ITEM = re.compile(
    rb"""(?P<entry>"[^"]*":\{"dtype":"\w+","shape":\[[\d,]{0,64}\],"data_offsets":\[\d+,\d+\]\},?)
      | "[^"]*"?
      | [,\[{]""",
    re.VERBOSE,
)


def has_too_many_items(utf8: bytes) -> bool:
    # Without its escaped backslashes and quotes, a string simply runs to the next quote.
    text = utf8.replace(rb"\\", b"").replace(rb"\"", b"")
    items = (match for match in _ENTRY_OR_ITEM.finditer(text) if not match.lastgroup)
    return any(itertools.islice(items, MAX_ITEMS, None))


def parse_object(encoded: bytes, encoding: str, what: str) -> dict[str, Any]:
    """An error calls the text `what`."""
    try:
        utf8 = encoded if encoding == "utf-8" else encoded.decode(encoding).encode()
        if not (too_large := has_too_many_items(utf8)):
            parsed = json.loads(utf8.decode(), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{what} is not valid JSON: {error}") from None
    if too_large:
        raise FormatError(f"{what} has more than {MAX_ITEMS:,} JSON items, which is the limit")
    if not isinstance(parsed, dict):
        raise FormatError(f"{what} is not a JSON object")
    return parsed


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r:.100} is there twice")
        found[key] = value
    return found


def is_dict_of_text(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(text, str) for text in value.values())
