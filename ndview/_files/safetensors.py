"""The safetensors format: the header's length in 8 bytes, a JSON header, and then the data.

The header maps each name to {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}, with offsets
from the start of the data. The ranges must cover the data exactly, with no gap and no overlap.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import IO, Any, NamedTuple

from .._core.layout import Layout
from .._dtypes import as_dtype
from .._errors import ArgumentError, DTypeError, FormatError
from .json_headers import has_too_many_items, is_dict_of_text, parse_object
from .reading import (
    MAX_HEADER_BYTES,
    Member,
    Reader,
    Unsupported,
    declared_layout,
    declared_shape,
    errors_in,
    is_size,
    too_many_axes,
)
from .writing import Savable, element_dtype, write_data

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
    layout: Layout | Unsupported


def recognises(start: bytes) -> bool:
    """The format has no magic number, so this looks for a length below 4 GB and then a brace."""
    return start[4:8] == bytes(4) and start[8:].lstrip().startswith(b"{")


def read(reader: Reader) -> dict[str, Member]:
    header, _ = _read_header(reader)
    entries = []
    for name, fields in header.items():
        with errors_in(f"tensor {name!r:.100}"):
            entries.append(_parse_entry(name, fields))
    entries.sort()
    _require_exact_cover(entries, reader.left)
    members: dict[str, Member] = {}
    for begin, end, name, layout in entries:
        if isinstance(layout, Unsupported):
            members[name] = layout
            reader.seek(reader.position + end - begin)
        else:
            members[name] = reader.read_view(layout)
    return {name: members[name] for name in header}


def read_metadata(reader: Reader) -> dict[str, str]:
    _, metadata = _read_header(reader)
    return metadata


def _read_header(reader: Reader) -> tuple[dict[str, Any], dict[str, str]]:
    """The tensors' entries, and the metadata."""
    length = int.from_bytes(reader.read(8, "the header's length"), "little")
    if length > MAX_HEADER_BYTES:
        raise FormatError(
            f"its header claims {length:,} bytes, and safetensors allows {MAX_HEADER_BYTES:,}"
        )
    header = parse_object(reader.read(length, "the header"), "utf-8", "the header")
    metadata = header.pop(_METADATA, None)
    if metadata is not None and not is_dict_of_text(metadata):
        raise FormatError(f"{_METADATA} must map strings to strings")
    return header, metadata or {}


def _parse_entry(name: str, fields: Any) -> _Entry:
    match fields:
        case {"dtype": str(dtype), "shape": list(extents), "data_offsets": [begin, end]}:
            shape = declared_shape(extents)
        case _:
            raise FormatError(f"{fields!r:.100} is not a dtype, a shape and two data_offsets")
    if not (is_size(begin) and is_size(end) and begin <= end):
        raise FormatError(f"its data_offsets, {[begin, end]!r:.100}, are not a range of bytes")
    reason = too_many_axes(shape)
    if dtype not in _DTYPES:
        reason = f"dtype {dtype!r:.100} is unsupported (ndview reads {', '.join(_DTYPES)})"
    if reason:
        return _Entry(begin, end, name, Unsupported(reason, dtype.lower(), shape, end - begin))
    layout = declared_layout(shape, _DTYPES[dtype])
    if end - begin != layout.nbytes:
        raise FormatError(
            f"{dtype} of shape {extents} takes {layout.nbytes:,} bytes, but its data_offsets are "
            f"{[begin, end]}"
        )
    return _Entry(begin, end, name, layout)


def _require_exact_cover(sorted_entries: list[_Entry], size: int) -> None:
    position = 0
    for begin, end, name, _ in sorted_entries:
        if begin != position:
            fault = "leaves a gap after" if begin > position else "overlaps"
            raise FormatError(
                f"tensor {name!r:.100} at {begin:,} {fault} what ends at {position:,}"
            )
        position = end
    if position != size:
        fault = "it is truncated" if position > size else "it has trailing bytes"
        raise FormatError(f"{fault}: the header lists {position:,} bytes of data, not {size:,}")


def write(file: IO[bytes], tensors: Mapping[str, Savable], metadata: Mapping[str, Any]) -> None:
    if _METADATA in tensors:
        raise ArgumentError(f"save: safetensors reserves the name {_METADATA}")
    for key, value in metadata.items():
        if not isinstance(value, str):
            raise DTypeError(
                f"save: metadata {key!r}: safetensors holds only strings, not "
                f"{type(value).__name__}; convert it with str() or json.dumps()"
            )
    # transformers refuses a file whose metadata names no format that it knows.
    header: dict[str, Any] = {_METADATA: {"format": "pt", **metadata}, **dict.fromkeys(tensors)}
    # With the widest dtypes first, every tensor is aligned without padding, which is forbidden.
    widest_first = sorted(tensors.items(), key=lambda item: -element_dtype(item[1]).itemsize)
    begin = 0
    for name, tensor in widest_first:
        dtype, shape = element_dtype(tensor), tensor.shape
        if dtype not in _NAMES:
            raise DTypeError(f"save: safetensors cannot hold {name!r}, of {dtype}; use .npz")
        end = begin + tensor.nbytes
        header[name] = {"dtype": _NAMES[dtype], "shape": shape, "data_offsets": [begin, end]}
        begin = end
    file.write(_encode_header(header))
    for _, tensor in widest_first:
        write_data(file, tensor)


def _encode_header(header: dict[str, Any]) -> bytes:
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False)
    try:
        encoded = text.encode()
    except UnicodeError:
        raise ArgumentError("save: the metadata is not valid Unicode") from None
    encoded += b" " * (-(8 + len(encoded)) % 64)  # so that the data starts on a cache line
    if len(encoded) > MAX_HEADER_BYTES:
        raise ArgumentError(f"save: the header would pass safetensors' {MAX_HEADER_BYTES:,} bytes")
    if has_too_many_items(encoded):
        raise ArgumentError("save: the metadata has more keys than ndview would read back")
    return len(encoded).to_bytes(8, "little") + encoded
