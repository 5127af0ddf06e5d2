"""The fields of a GGUF header, and its metadata values.

Fields are little-endian and unpadded. A string is a u64 length and that many bytes of UTF-8. A
value is a u32 type and then a number, a string or an array. An array is the u32 type of its
elements, a u64 count, and the elements.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.handle import Array
from .._errors import ArgumentError, DTypeError, FormatError
from .reading import MAX_HEADER_BYTES, Reader, truncated

#: Limits for all the lists of a file together. The largest vocabularies have 262,144 tokens and
#: about 500,000 merges. Arrays within arrays are legal, but llama.cpp does not read them.
MAX_STRINGS = 4_000_000
MAX_INNER_ARRAYS = 100_000
MAX_DEPTH = 8

_STRING, _ARRAY = 8, 9
_NUMBERS: dict[int, np.dtype[Any]] = {
    0: np.dtype(np.uint8),
    1: np.dtype(np.int8),
    2: np.dtype(np.uint16),
    3: np.dtype(np.int16),
    4: np.dtype(np.uint32),
    5: np.dtype(np.int32),
    6: np.dtype(np.float32),
    7: np.dtype(np.bool_),
    10: np.dtype(np.uint64),
    11: np.dtype(np.int64),
    12: np.dtype(np.float64),
}
_NUMBER_CODES = {dtype: code for code, dtype in _NUMBERS.items()}

_U32, _U64 = struct.Struct("<I"), struct.Struct("<Q")
_READ_AHEAD_BYTES = 1 << 18
#: Some vocabularies have tokens that are not UTF-8. This keeps their bytes through a `str`.
_KEEP_BYTES = "surrogateescape"


class HeaderParser:
    """Takes fields from the start of a file, in order.

    A GGUF header does not state its length, so the file is read as the fields call for it. Without
    `decode_lists`, lists of strings are stepped over and come back empty: they are nearly all of a
    header, and loading tensors does not need them.
    """

    def __init__(self, reader: Reader, decode_lists: bool) -> None:
        self._reader = reader
        self._decode_lists = decode_lists
        self._buffer = b""  # what was last read from the file
        self._used = 0  # how much of the buffer has been parsed
        self._strings = 0
        self._inner_arrays = 0

    @property
    def position(self) -> int:
        """Where in the file the next field starts."""
        return self._reader.position - len(self._buffer) + self._used

    def require(self, count: int, what: str) -> None:
        """Checks that a header can have `count` more bytes."""
        if count > self._reader.size - self.position:
            raise truncated(what, count, self._reader.size - self.position)
        if self.position + count > MAX_HEADER_BYTES:
            raise FormatError(f"the header passes the limit of {MAX_HEADER_BYTES:,} bytes")

    def take(self, count: int, what: str) -> bytes:
        if self._used + count > len(self._buffer):
            self.require(count, what)
            rest = self._buffer[self._used :]
            limit = min(self._reader.size, MAX_HEADER_BYTES) - self._reader.position
            more = self._reader.read(min(count - len(rest) + _READ_AHEAD_BYTES, limit), what)
            self._buffer, self._used = rest + more, 0
        self._used += count
        return self._buffer[self._used - count : self._used]

    def u32(self, what: str) -> int:
        return int.from_bytes(self.take(4, what), "little")

    def u64(self, what: str) -> int:
        return int.from_bytes(self.take(8, what), "little")

    def name(self, what: str) -> str:
        """A string that must be valid UTF-8."""
        encoded = self.take(self.u64(what), what)
        try:
            return encoded.decode()
        except UnicodeError:
            raise FormatError(f"{what}, {encoded[:50]!r}, is not UTF-8") from None

    def value(self) -> Any:
        code = self.u32("its type")
        if code == _STRING:
            return self._string()
        return self._array(depth=1) if code == _ARRAY else self._numbers(code, 1)[0]

    def _string(self) -> str:
        return self.take(self.u64("a string"), "a string").decode(errors=_KEEP_BYTES)

    def _numbers(self, code: int, count: int) -> Array:
        if code not in _NUMBERS:
            raise FormatError(f"value type {code} is unknown")
        dtype = _NUMBERS[code]
        data = self.take(count * dtype.itemsize, "its value")
        # A bool is any byte but zero, which NumPy's bool cannot hold as it is.
        return np.frombuffer(data, np.uint8 if dtype.kind == "b" else dtype).astype(dtype)

    def _array(self, depth: int) -> Array | list[Any]:
        code, count = self.u32("an array's type"), self.u64("an array's length")
        if code not in (_STRING, _ARRAY):
            return self._numbers(code, count)
        self.require(count * _U64.size, f"a list of {count:,} items")
        if code == _STRING:
            return self._string_list(count)
        self._inner_arrays += count
        if depth == MAX_DEPTH or self._inner_arrays > MAX_INNER_ARRAYS:
            raise FormatError(
                f"arrays within arrays pass the limit of {MAX_INNER_ARRAYS:,}, {MAX_DEPTH} deep"
            )
        return [self._array(depth + 1) for _ in range(count)]

    def _string_list(self, count: int) -> list[str]:
        """`[self._string() for _ in range(count)]`, with that call inlined, for speed."""
        self._strings += count
        if self._strings > MAX_STRINGS:
            raise FormatError(f"the lists pass the limit of {MAX_STRINGS:,} strings")
        strings = []
        decode, length_at = self._decode_lists, _U64.unpack_from
        buffer, end, size = self._buffer, self._used, len(self._buffer)
        for _ in range(count):
            start = end + 8
            if start <= size and (end := start + length_at(buffer, end)[0]) <= size:
                if decode:
                    strings.append(buffer[start:end].decode("utf-8", _KEEP_BYTES))
            else:  # this string runs past the buffer
                self._used = start - 8
                strings.append(self._string())
                buffer, end, size = self._buffer, self._used, len(self._buffer)
        self._used = end
        return strings if decode else []


def encode_string(text: str) -> bytes:
    encoded = text.encode("utf-8", _KEEP_BYTES)
    return _U64.pack(len(encoded)) + encoded


def encode_value(key: str, value: Any) -> bytes:
    """A value's type and then its bytes. Errors name it by `key`."""
    try:
        code, encoded = _encode(value, depth=1)
    except (OverflowError, FloatingPointError):
        raise ArgumentError(
            f"save: metadata {key!r}: a plain int must fit int64, and a plain float float32; "
            "pass np.uint64 or np.float64"
        ) from None
    except UnicodeError:
        raise ArgumentError(f"save: metadata {key!r} is not valid Unicode") from None
    except DTypeError as error:
        raise DTypeError(f"save: metadata {key!r}: {error}") from None
    return _U32.pack(code) + encoded


def _encode(value: Any, depth: int) -> tuple[int, bytes]:
    """A value's type, and its bytes."""
    if isinstance(value, str):
        return _STRING, encode_string(value)
    if not _is_array(value):
        return _encode_numbers(_as_numbers([value]))
    if depth > MAX_DEPTH:
        raise DTypeError(f"its lists are nested more than {MAX_DEPTH} deep")
    if isinstance(value, np.ndarray):
        code, elements = _encode_numbers(value)
    elif all(isinstance(item, str) for item in value):  # an empty list too
        code, elements = _STRING, b"".join(map(encode_string, value))
    elif all(map(_is_array, value)):
        code, elements = _ARRAY, b"".join(_encode(item, depth + 1)[1] for item in value)
    else:
        code, elements = _encode_numbers(_as_numbers(value))
    return _ARRAY, _U32.pack(code) + _U64.pack(len(value)) + elements


def _is_array(value: object) -> bool:
    return isinstance(value, list | tuple | np.ndarray)


def _as_numbers(items: Sequence[Any]) -> Array:
    """NumPy's numbers keep their type. Python's become bool, uint32, int64 or float32."""
    types = set(map(type, items))
    if all(issubclass(kind, np.generic) for kind in types):
        if len(types) == 1:
            return np.array(items)
    elif types == {bool}:
        return np.array(items, np.bool_)
    elif all(issubclass(kind, int) for kind in types):
        return np.array(items, np.uint32 if min(items) >= 0 and max(items) < 1 << 32 else np.int64)
    elif all(issubclass(kind, int | float) for kind in types):
        with np.errstate(over="raise"):
            return np.array(items, np.float32)
    names = " and ".join(sorted(kind.__name__ for kind in types))
    raise DTypeError(f"GGUF holds strings, numbers, and lists of one type, not {names}")


def _encode_numbers(array: Array) -> tuple[int, bytes]:
    dtype = array.dtype.newbyteorder("=")
    if dtype not in _NUMBER_CODES:
        raise DTypeError(f"GGUF has no type for {dtype}; convert it, or pass a list")
    if array.ndim != 1:
        raise DTypeError(f"an array must have one axis, not {array.ndim}")
    return _NUMBER_CODES[dtype], array.astype(dtype, copy=False).tobytes()
