"""NumPy's .npy format. Its own code parses and prints the header."""

from __future__ import annotations

import io
import tokenize
from typing import IO, Any

import numpy as np
from numpy.lib import format as numpy_format

from .._dtypes import as_dtype
from .._errors import DTypeError, FormatError
from .._view.views import SharedView, View
from .streams import Reader, declared_layout, frozen_view, write_data

MAGIC = numpy_format.MAGIC_PREFIX

_MOST_HEADER_CHARACTERS = 10_000  # np.load's limit
#: The width of the header's length, and the header's encoding.
_VERSIONS = {(1, 0): (2, "latin-1"), (2, 0): (4, "latin-1"), (3, 0): (4, "utf-8")}
_PARSER_ERRORS = (
    *(ValueError, TypeError, LookupError, OverflowError),
    *(SyntaxError, tokenize.TokenError, RecursionError, MemoryError),
)


def _read_header(reader: Reader) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    if reader.read(len(MAGIC), "the magic string") != MAGIC:
        raise FormatError("it does not start as a .npy file does")
    major, minor = reader.read(2, "the version")
    if (major, minor) not in _VERSIONS:
        raise FormatError(f".npy version {major}.{minor} is unknown")
    width, encoding = _VERSIONS[major, minor]
    length = int.from_bytes(reader.read(width, "the header's length"), "little")
    oversized = FormatError(
        f"its header claims {length:,} bytes, and NumPy allows {_MOST_HEADER_CHARACTERS:,}"
    )
    if length > 4 * _MOST_HEADER_CHARACTERS:
        raise oversized
    encoded = reader.read(length, "the header")
    try:
        text = encoded.decode(encoding)
        if len(text) <= _MOST_HEADER_CHARACTERS:
            # NumPy has no public reader of version 3. With escapes, its header is one of version 2.
            escaped = text.encode("latin-1", "backslashreplace")
            header = io.BytesIO(len(escaped).to_bytes(4, "little") + escaped)
            return numpy_format.read_array_header_2_0(header, len(escaped))
    except _PARSER_ERRORS as error:
        raise FormatError(f"the header is not valid: {error!s:.200}") from None
    raise oversized


def read(reader: Reader) -> SharedView:
    shape, column_major, stored = _read_header(reader)
    if stored.hasobject:
        raise FormatError("it holds Python objects as a pickle, and ndview never unpickles")
    native = stored.newbyteorder("=")
    try:
        dtype = as_dtype(native)
    except DTypeError:
        raise FormatError(f"dtype {stored} is unsupported") from None
    layout = declared_layout(shape[::-1] if column_major else shape, dtype)
    data = reader.read_data(layout.nbytes)
    if stored != native:
        data = data.view(stored).astype(native)
    view = frozen_view(data, layout)
    return view.T if column_major else view


class _Escaped(list[Any]):
    """Fields that print in ASCII, so that a header of version 1 can hold any name."""

    def __repr__(self) -> str:
        return ascii(list(self))


def _describe(dtype: Any) -> Any:
    try:
        description = numpy_format.dtype_to_descr(dtype) if isinstance(dtype, np.dtype) else None
        exact = description is not None and numpy_format.descr_to_dtype(description) == dtype
    except (TypeError, ValueError):
        exact = False
    if not exact:
        advice = "use .safetensors, or " * (dtype == "bfloat16") + "convert with .astype()"
        raise DTypeError(f"save: .npy and .npz cannot describe {dtype}; {advice}")
    return _Escaped(description) if isinstance(description, list) else description


def write(file: IO[bytes], view: View) -> None:
    column_major = not view.is_contiguous and view.T.is_contiguous
    fields = {"descr": _describe(view.dtype), "fortran_order": column_major, "shape": view.shape}
    if len(repr(fields)) > _MOST_HEADER_CHARACTERS - 100:  # NumPy's padding takes the rest
        raise DTypeError("save: the dtype has too many fields for a header that NumPy would read")
    numpy_format.write_array_header_1_0(file, fields)
    write_data(file, view.T if column_major else view)
