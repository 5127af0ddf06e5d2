"""NumPy's .npz format: a ZIP archive of .npy files."""

from __future__ import annotations

import struct
import zipfile
import zlib
from collections.abc import Mapping
from typing import IO

from .._core.handle import Array
from .._errors import ArgumentError, FormatError
from .._view.views import SharedView, View
from . import npy
from .streams import Reader, naming

MAGICS = (b"PK\x03\x04", b"PK\x05\x06")  # a member; the end of an empty archive

#: A member's own header, which ends with the lengths of the name and the extra field after it.
_LOCAL_HEADER = struct.Struct("<26xHH")
_EXTRA_HEADER = struct.Struct("<HH")
_ZIP64_EXTRA_BYTES = 20
_PADDING_ID = 0xD935  # as Android's zipalign has it
_MOST_EXPANSION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, UnicodeError, RuntimeError)


def read(reader: Reader) -> dict[str, SharedView]:
    try:
        with zipfile.ZipFile(reader.file) as archive:
            return _read_members(archive, reader)
    except _ZIP_ERRORS as error:
        raise FormatError(f"its ZIP archive is truncated or damaged: {error!s:.200}") from None


def _read_members(archive: zipfile.ZipFile, whole: Reader) -> dict[str, SharedView]:
    if any(name.endswith("data.pkl") for name in archive.namelist()):
        raise FormatError("it is a PyTorch pickle, and ndview never unpickles; use safetensors")
    views = {}
    for member in archive.infolist():
        if member.filename.endswith("/"):
            continue
        name = member.filename.removesuffix(".npy")
        with naming(f"member {member.filename!r:.100}"):
            if name in views:
                raise FormatError("it is there twice")
            _require_plausible(member, whole.left)
            with archive.open(member) as file:
                reader = Reader(file, member.file_size, _mapped(member, whole.mapped))
                views[name] = npy.read(reader)
    return views


def _require_plausible(member: zipfile.ZipInfo, archive_size: int) -> None:
    """A size that is a lie must not get as far as an allocation."""
    if member.flag_bits & 1 or member.compress_type not in _MOST_EXPANSION:
        raise FormatError("it is encrypted, or compressed otherwise than by deflate")
    if not 0 <= member.header_offset <= archive_size - member.compress_size:
        raise FormatError("it lies outside the archive")
    if member.file_size > member.compress_size * _MOST_EXPANSION[member.compress_type]:
        raise FormatError(f"{member.compress_size:,} bytes cannot hold {member.file_size:,}")


def _mapped(member: zipfile.ZipInfo, archive: Array | None) -> Array | None:
    if archive is None or member.compress_type != zipfile.ZIP_STORED:
        return None
    lengths = _LOCAL_HEADER.unpack_from(archive.data, member.header_offset)
    start = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
    if start + member.file_size > len(archive):
        raise FormatError("it lies outside the archive")
    return archive[start : start + member.file_size]


def write(file: IO[bytes], views: Mapping[str, View]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, view in views.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            length = len(member.filename.encode())
            if member.filename != f"{name}.npy" or length > 0xFFFF:
                raise ArgumentError(f"save: a ZIP archive cannot hold the name {name!r:.100}")
            # Padding aligns the data for whoever maps it.
            headers = _LOCAL_HEADER.size + length + _EXTRA_HEADER.size + _ZIP64_EXTRA_BYTES
            padding = -(file.tell() + headers) % 64
            member.extra = _EXTRA_HEADER.pack(_PADDING_ID, padding) + bytes(padding)
            with archive.open(member, "w", force_zip64=True) as stream:
                npy.write(stream, view)
