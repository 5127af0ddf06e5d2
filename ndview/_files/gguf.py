"""llama.cpp's GGUF format. gguf_values.py reads and writes the fields of its header.

    "GGUF", u32 version, u64 count of tensors, u64 count of keys
    for each key: its name, its value
    for each tensor: its name, u32 rank, u64 extents, u32 type, u64 offset in the data
    the data, in which each tensor starts at a multiple of the key general.alignment

Extents are listed innermost first, so a tensor of NumPy shape (out, in) is listed as [in, out].
"""

from __future__ import annotations

import io
import math
import struct
from collections.abc import Mapping
from typing import IO, Any, NamedTuple

import numpy as np

from .._core.formats import FORMATS
from .._core.layout import Shape, contiguous
from .._dtypes import as_dtype, float32
from .._errors import ArgumentError, DTypeError, FormatError, ShapeError
from .._view.weight import Weight, weight_on
from .gguf_values import HeaderParser, encode_string, encode_value
from .reading import Member, Reader, Unsupported, declared_layout, errors_in
from .writing import Savable, write_data

MAGIC = b"GGUF"

#: The limit for keys, and for tensors. Real models have tens of keys and thousands of tensors.
MAX_COUNT = 100_000

_VERSIONS = (2, 3)  # they have the same layout
_MAX_RANK = 4
_MAX_NAME_BYTES = 63  # llama.cpp's limit; some other programs' files have longer names
_SMALLEST_KEY_BYTES = 13  # an empty name, a type and one byte
_SMALLEST_ENTRY_BYTES = 24  # an empty name, a rank of 0, a type and an offset
_ALIGNMENT_KEY = "general.alignment"
_DEFAULT_ALIGNMENT = 32
_MAX_ALIGNMENT = 1 << 24
_BYTE = np.dtype(np.uint8)


class _Type(NamedTuple):
    """A type of tensor. A plain type has blocks of one element."""

    name: str
    block_elements: int
    block_bytes: int

    def nbytes(self, shape: Shape) -> int:
        return math.prod(shape) // self.block_elements * self.block_bytes


def _plain(name: str) -> _Type:
    return _Type(name, 1, as_dtype(name).itemsize)


def _quantised(name: str) -> _Type:
    return _Type(name, FORMATS[name].block_elements, FORMATS[name].block_bytes)


#: The types by GGUF's numbers for them.
_TYPES = {
    0: _plain("float32"),
    1: _plain("float16"),
    24: _plain("int8"),
    25: _plain("int16"),
    26: _plain("int32"),
    27: _plain("int64"),
    28: _plain("float64"),
    30: _plain("bfloat16"),
    2: _quantised("q4_0"),
    3: _quantised("q4_1"),
    6: _quantised("q5_0"),
    7: _quantised("q5_1"),
    8: _quantised("q8_0"),
    10: _quantised("q2_k"),
    11: _quantised("q3_k"),
    12: _quantised("q4_k"),
    13: _quantised("q5_k"),
    14: _quantised("q6_k"),
    20: _quantised("iq4_nl"),
    23: _quantised("iq4_xs"),
    16: _quantised("iq2_xxs"),
    17: _quantised("iq2_xs"),
    18: _quantised("iq3_xxs"),
    19: _quantised("iq1_s"),
    21: _quantised("iq3_s"),
    22: _quantised("iq2_s"),
    29: _quantised("iq1_m"),
    39: _quantised("mxfp4"),
    # ndview cannot hold the rest. They are here so that it can name them and check their sizes.
    15: _Type("q8_k", 256, 292),
    34: _Type("tq1_0", 256, 54),
    35: _Type("tq2_0", 256, 66),
    40: _Type("nvfp4", 64, 36),
    41: _Type("q1_0", 128, 18),
}
_TYPE_CODES = {kind.name: code for code, kind in _TYPES.items()}


class _Entry(NamedTuple):
    offset: int
    nbytes: int  # 0 for a type that is not in _TYPES
    name: str
    code: int
    shape: Shape


class Header(NamedTuple):
    metadata: dict[str, Any]
    entries: dict[str, _Entry]
    data_start: int


def read_metadata(reader: Reader) -> dict[str, Any]:
    return read_header(reader, decode_lists=True).metadata


def read_header(reader: Reader, decode_lists: bool = False) -> Header:
    """Without `decode_lists`, the metadata's lists of strings are left empty."""
    parser = HeaderParser(reader, decode_lists)
    _check_version(parser)
    tensor_count = _read_count(parser, "tensors", _SMALLEST_ENTRY_BYTES)
    key_count = _read_count(parser, "keys", _SMALLEST_KEY_BYTES)
    metadata, entries = {}, {}
    for _ in range(key_count):
        key = parser.name("a key")
        with errors_in(f"key {key!r:.100}"):
            if key in metadata:
                raise FormatError("it is there twice")
            metadata[key] = parser.value()
    alignment = metadata.get(_ALIGNMENT_KEY, _DEFAULT_ALIGNMENT)
    if fault := _alignment_fault(alignment):
        raise FormatError(fault)
    for _ in range(tensor_count):
        name = parser.name("a tensor's name")
        with errors_in(f"tensor {name!r:.100}"):
            if name in entries:
                raise FormatError("it is there twice")
            entries[name] = _read_entry(parser, name, int(alignment))
    return Header(metadata, entries, _round_up(parser.position, int(alignment)))


def _check_version(parser: HeaderParser) -> None:
    if parser.take(len(MAGIC), "the magic string") != MAGIC:
        raise FormatError("it does not start as a GGUF file does")
    field = parser.take(4, "the version")
    if int.from_bytes(field, "big") in _VERSIONS:
        raise FormatError(
            "it is big-endian; convert it with the gguf package's gguf-convert-endian"
        )
    if (version := int.from_bytes(field, "little")) not in _VERSIONS:
        raise FormatError(f"it is GGUF version {version}, and ndview reads versions 2 and 3")


def _read_count(parser: HeaderParser, what: str, smallest_bytes: int) -> int:
    count = parser.u64(f"the count of {what}")
    if count > MAX_COUNT:
        raise FormatError(f"it claims {count:,} {what}, and the limit is {MAX_COUNT:,}")
    parser.require(count * smallest_bytes, f"a list of {count:,} {what}")
    return count


def _alignment_fault(value: Any) -> str | None:
    is_integer = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if is_integer and 0 < int(value) <= _MAX_ALIGNMENT and int(value).bit_count() == 1:
        return None
    return f"{_ALIGNMENT_KEY} must be a power of two up to {_MAX_ALIGNMENT:,}, not {value!r:.100}"


def _round_up(count: int, alignment: int) -> int:
    return count + -count % alignment


def _read_entry(parser: HeaderParser, name: str, alignment: int) -> _Entry:
    rank = parser.u32("its rank")
    if rank > _MAX_RANK:
        raise FormatError(f"it has {rank:,} axes, and GGUF allows {_MAX_RANK}")
    shape = struct.unpack(f"<{rank}Q", parser.take(8 * rank, "its shape"))[::-1]
    code, offset = parser.u32("its type"), parser.u64("its offset")
    if offset % alignment:
        raise FormatError(f"its offset, {offset:,}, is no multiple of the alignment, {alignment}")
    if code not in _TYPES:
        return _Entry(offset, 0, name, code, shape)
    kind, width = _TYPES[code], shape[-1] if shape else 1
    if width % kind.block_elements:
        raise FormatError(
            f"its rows of {width:,} are not whole blocks of {kind.name}, which hold "
            f"{kind.block_elements}"
        )
    return _Entry(offset, kind.nbytes(shape), name, code, shape)


def read_tensors(reader: Reader, header: Header) -> dict[str, Member]:
    in_file_order = sorted(header.entries.values())
    _check_ranges(in_file_order, max(reader.size - header.data_start, 0))
    members = {}
    for entry in in_file_order:
        # A file with no data may end before the padding that follows its header.
        reader.seek(min(header.data_start + entry.offset, reader.size))
        with errors_in(f"tensor {entry.name!r:.100}"):
            members[entry.name] = _read_tensor(reader, entry)
    return {name: members[name] for name in header.entries}


def _check_ranges(sorted_entries: list[_Entry], data_bytes: int) -> None:
    end = 0
    for offset, nbytes, name, _, _ in sorted_entries:
        if offset < end:
            raise FormatError(f"tensor {name!r:.100} at {offset:,} overlaps what ends at {end:,}")
        end = offset + nbytes
        if end > data_bytes:
            raise FormatError(
                f"it is truncated: tensor {name!r:.100} ends at byte {end:,} of the data, which "
                f"has {data_bytes:,}"
            )


def _read_tensor(reader: Reader, entry: _Entry) -> Member:
    _, nbytes, _, code, shape = entry
    if code not in _TYPES:
        return Unsupported(f"tensor type {code} is unknown", f"type {code}", shape)
    kind = _TYPES[code]
    if kind.block_elements == 1:
        return reader.read_view(declared_layout(shape, as_dtype(kind.name)))
    if kind.name not in FORMATS:
        return Unsupported(f"the format {kind.name} is unsupported", kind.name, shape, nbytes)
    declared_layout(shape, float32)  # a tensor with no bytes can still claim too large a shape
    return weight_on(reader.read_view(contiguous((nbytes,), _BYTE)), shape, kind.name)


def write(file: IO[bytes], tensors: Mapping[str, Savable], metadata: Mapping[str, Any]) -> None:
    # The keys of a split file would send a reader in search of other parts.
    metadata = {key: value for key, value in metadata.items() if not key.startswith("split.")}
    if fault := _alignment_fault(metadata.get(_ALIGNMENT_KEY, _DEFAULT_ALIGNMENT)):
        raise ArgumentError(f"save: {fault}")
    alignment = int(metadata.get(_ALIGNMENT_KEY, _DEFAULT_ALIGNMENT))
    if _ALIGNMENT_KEY in metadata:
        metadata[_ALIGNMENT_KEY] = np.uint32(alignment)  # llama.cpp accepts no other type
    header = _encode_header(tensors, metadata, alignment)
    try:
        read_header(Reader(io.BytesIO(header), len(header), None))
    except FormatError as error:  # it is past a limit
        raise ArgumentError(f"save: the file could not be loaded again: {error}") from None
    file.write(header)
    for tensor in tensors.values():
        file.write(bytes(-file.tell() % alignment))
        write_data(file, tensor)
    file.write(bytes(-file.tell() % alignment))


def _encode_header(
    tensors: Mapping[str, Savable], metadata: Mapping[str, Any], alignment: int
) -> bytes:
    fields = [MAGIC, struct.pack("<IQQ", _VERSIONS[-1], len(tensors), len(metadata))]
    for key, value in metadata.items():
        if not key:
            raise ArgumentError("save: a GGUF key cannot be empty")
        fields += [encode_string(key), encode_value(key, value)]
    offset = 0
    for name, tensor in tensors.items():
        code, shape = _type_code(name, tensor), tensor.shape
        if len(name.encode()) > _MAX_NAME_BYTES or "\0" in name:
            raise ArgumentError(
                f"save: a name in GGUF has at most {_MAX_NAME_BYTES} bytes and no NUL, unlike "
                f"{name!r:.200}"
            )
        if len(shape) > _MAX_RANK:
            raise ShapeError(f"save: {name!r} has {len(shape)} axes, and GGUF allows {_MAX_RANK}")
        entry = struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], code, offset)
        fields += [encode_string(name), entry]
        offset += _round_up(_TYPES[code].nbytes(shape), alignment)
    return b"".join(fields)


def _type_code(name: str, tensor: Savable) -> int:
    kind = tensor.format if isinstance(tensor, Weight) else str(tensor.dtype)
    if kind not in _TYPE_CODES:
        raise DTypeError(
            f"save: GGUF cannot hold {name!r}, of {kind}; convert it with .astype() to a float or "
            "a signed integer, or use .safetensors"
        )
    return _TYPE_CODES[kind]
