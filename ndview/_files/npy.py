"""NumPy's .npy format: a magic string, a version, a header that is a Python dict, and the data.

NumPy's own code parses and prints the dict.
"""

from __future__ import annotations

import io
import tokenize
from typing import IO, Any

import numpy as np
from numpy.lib import format as numpy_format

from .._dtypes import DType, as_dtype
from .._errors import DTypeError, FormatError
from .._view.views import SharedView, View
from .reading import (
    Reader,
    Unsupported,
    declared_layout,
    declared_shape,
    frozen_view,
    too_many_axes,
)
from .writing import Savable, element_dtype, write_data

MAGIC = numpy_format.MAGIC_PREFIX

_MAX_HEADER_CHARACTERS = 10_000  # np.load's limit
_MAX_PADDING = 100  # the spaces that NumPy adds to a header, at most
#: For each version, the bytes that hold the header's length, and the header's encoding.
_VERSIONS = {(1, 0): (2, "latin-1"), (2, 0): (4, "latin-1"), (3, 0): (4, "utf-8")}
#: What NumPy's parser raises for one bad header or another.
_PARSER_ERRORS = (
    *(ValueError, TypeError, LookupError, OverflowError),
    *(SyntaxError, tokenize.TokenError, RecursionError, MemoryError),
)


def read(reader: Reader) -> SharedView | Unsupported:
    extents, column_major, stored = _parse_header(_read_header(reader))
    shape = declared_shape(extents)
    if reason := _unsupported_dtype(stored) or too_many_axes(shape):
        return Unsupported(reason, str(stored), shape, reader.left)
    native = stored.newbyteorder("=")
    layout = declared_layout(shape[::-1] if column_major else shape, as_dtype(native))
    if stored == native:
        view = reader.read_view(layout)
    else:
        data = reader.read_data(layout.nbytes).view(stored)
        is_own = reader.mapped is None and not stored.fields  # records may mix byte orders
        swapped = data.byteswap(inplace=True) if is_own else data.astype(native)
        view = frozen_view(swapped, layout, is_mapped=False)
    return view.T if column_major else view


def _read_header(reader: Reader) -> str:
    if reader.read(min(len(MAGIC), reader.left), "the magic string") != MAGIC:
        raise FormatError("it does not start as a .npy file does")
    major, minor = reader.read(2, "the version")
    if (major, minor) not in _VERSIONS:
        raise FormatError(f".npy version {major}.{minor} is unknown")
    width, encoding = _VERSIONS[major, minor]
    length = int.from_bytes(reader.read(width, "the header's length"), "little")
    if length <= 4 * _MAX_HEADER_CHARACTERS:  # a character of UTF-8 takes up to four bytes
        try:
            text = reader.read(length, "the header").decode(encoding)
        except UnicodeError as error:
            raise FormatError(f"the header is not valid: {error}") from None
        if len(text) <= _MAX_HEADER_CHARACTERS:
            return text
    raise FormatError(
        f"its header claims {length:,} bytes, and NumPy allows {_MAX_HEADER_CHARACTERS:,}"
    )


def _parse_header(text: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether the data is column-major, and the dtype."""
    # NumPy has no public reader for version 3, which differs from version 2 only in being UTF-8.
    # Writing the other characters as escapes, such as \u03bb, makes any header one of version 2.
    escaped = text.encode("latin-1", "backslashreplace")
    header = io.BytesIO(len(escaped).to_bytes(4, "little") + escaped)
    try:
        return numpy_format.read_array_header_2_0(header, len(escaped))
    except _PARSER_ERRORS as error:
        raise FormatError(f"the header is not valid: {error!s:.200}") from None


def _unsupported_dtype(dtype: np.dtype[Any]) -> str | None:
    """The reason why no view can have this dtype, if there is one."""
    if dtype.hasobject:
        return "it holds Python objects as a pickle, and ndview never unpickles"
    try:
        as_dtype(dtype)
    except DTypeError:
        return f"dtype {dtype} is unsupported"
    return None


def write(file: IO[bytes], tensor: Savable) -> None:
    description = _describe(element_dtype(tensor))
    fields = {"descr": description, "fortran_order": False, "shape": tensor.shape}
    if isinstance(tensor, View) and not tensor.is_contiguous and tensor.T.is_contiguous:
        fields["fortran_order"], tensor = True, tensor.T
    if len(repr(fields)) > _MAX_HEADER_CHARACTERS - _MAX_PADDING:
        raise DTypeError("save: the dtype has too many fields for a header that NumPy would read")
    numpy_format.write_array_header_1_0(file, fields)
    write_data(file, tensor)


class _AsciiFields(list[Any]):
    """A structured dtype's fields. They print with escapes, as a header of version 1 is Latin-1."""

    def __repr__(self) -> str:
        return ascii(list(self))


def _describe(dtype: DType) -> Any:
    """The header's "descr". NumPy describes dtypes of other packages wrongly, so it is checked."""
    try:
        description = numpy_format.dtype_to_descr(dtype) if isinstance(dtype, np.dtype) else None
        exact = description is not None and numpy_format.descr_to_dtype(description) == dtype
    except (TypeError, ValueError):
        exact = False
    if not exact:
        alternative = "use .safetensors, or " if dtype == "bfloat16" else ""
        raise DTypeError(
            f"save: .npy and .npz cannot describe {dtype}; {alternative}convert with .astype()"
        )
    return _AsciiFields(description) if isinstance(description, list) else description
