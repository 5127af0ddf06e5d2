"""The safetensors format: a length, a JSON header, and data that the header's ranges tile."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import IO, Any, NamedTuple

from .._core.layout import Layout
from .._dtypes import as_dtype
from .._errors import ArgumentError, DTypeError, FormatError
from .._view.views import SharedView, View
from .streams import Reader, declared_layout, frozen_view, is_size, naming, write_data

MOST_HEADER_BYTES = 100_000_000

_METADATA = "__metadata__"
_DTYPES = {
    "BOOL": as_dtype("bool"),
    **{f"U{bits}": as_dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"I{bits}": as_dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": as_dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BF16": as_dtype("bfloat16"),
    "C64": as_dtype("complex64"),
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


class _Entry(NamedTuple):
    begin: int
    end: int
    name: str
    layout: Layout


def recognises(start: bytes) -> bool:
    return start[4:8] == bytes(4) and start[8:].lstrip().startswith(b"{")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r:.100} is there twice")
        found[key] = value
    return found


def parse_object(text: bytes, what: str, encoding: str | None = None) -> dict[str, Any]:
    try:
        parsed = json.loads(
            text.decode(encoding) if encoding else text, object_pairs_hook=_without_repeats
        )
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{what} is not valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise FormatError(f"{what} is not a JSON object")
    return parsed


def is_dict_of_text(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(text, str) for text in value.values())


def _parse_entry(name: str, fields: Any) -> _Entry:
    match fields:
        case {"dtype": str(dtype), "shape": list(shape), "data_offsets": [begin, end]}:
            pass
        case _:
            raise FormatError(f"{fields!r:.100} is not a dtype, a shape and two data_offsets")
    if dtype not in _DTYPES:
        raise FormatError(f"dtype {dtype!r:.100} is unsupported; ndview reads {', '.join(_DTYPES)}")
    layout = declared_layout(shape, _DTYPES[dtype])
    if not (is_size(begin) and is_size(end) and end - begin == layout.nbytes):
        raise FormatError(
            f"{dtype} of shape {shape} takes {layout.nbytes:,} bytes, but its data_offsets are "
            f"{[begin, end]!r:.100}"
        )
    return _Entry(begin, end, name, layout)


def _require_tiling(entries: list[_Entry], size: int) -> None:
    position = 0
    for begin, end, name, _ in entries:
        if begin != position:
            fault = "leaves a gap after" if begin > position else "overlaps"
            raise FormatError(
                f"tensor {name!r:.100} at {begin:,} {fault} what ends at {position:,}"
            )
        position = end
    if position != size:
        fault = "it is truncated" if position > size else "it has trailing bytes"
        raise FormatError(f"{fault}: the header lists {position:,} bytes of data, not {size:,}")


def read(reader: Reader) -> dict[str, SharedView]:
    length = int.from_bytes(reader.read(8, "the header's length"), "little")
    if length > MOST_HEADER_BYTES:
        raise FormatError(
            f"its header claims {length:,} bytes, and safetensors allows {MOST_HEADER_BYTES:,}"
        )
    header = parse_object(reader.read(length, "the header"), "the header", "utf-8")
    metadata = header.pop(_METADATA, None)
    if metadata is not None and not is_dict_of_text(metadata):
        raise FormatError(f"{_METADATA} must map strings to strings")
    entries = []
    for name, fields in header.items():
        with naming(f"tensor {name!r:.100}"):
            entries.append(_parse_entry(name, fields))
    entries.sort()
    _require_tiling(entries, reader.left)
    views = {
        name: frozen_view(reader.read_data(layout.nbytes), layout) for *_, name, layout in entries
    }
    return {name: views[name] for name in header}


def write(file: IO[bytes], views: Mapping[str, View]) -> None:
    if _METADATA in views:
        raise ArgumentError(f"save: safetensors reserves the name {_METADATA}")
    # transformers refuses a file whose metadata names no format that it knows.
    header: dict[str, Any] = {_METADATA: {"format": "pt"}, **dict.fromkeys(views)}
    widest_first = sorted(views.items(), key=lambda item: -item[1].dtype.itemsize)  # all aligned
    position = 0
    for name, view in widest_first:
        if view.dtype not in _NAMES:
            raise DTypeError(f"save: safetensors cannot hold {name!r}, of {view.dtype}; use .npz")
        offsets = [position, position := position + view.nbytes]
        header[name] = {"dtype": _NAMES[view.dtype], "shape": view.shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-(8 + len(text)) % 64)
    if len(text) > MOST_HEADER_BYTES:
        raise ArgumentError(f"save: the header would pass safetensors' {MOST_HEADER_BYTES:,} bytes")
    file.write(len(text).to_bytes(8, "little") + text)
    for _, view in widest_first:
        write_data(file, view)
