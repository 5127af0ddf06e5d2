"""NumPy's .npz format: a ZIP archive of .npy files."""

from __future__ import annotations

import struct
import zipfile
import zlib
from collections.abc import Mapping
from typing import IO

from .._core.handle import Array
from .._errors import ArgumentError, FormatError
from . import npy
from .reading import CHUNK_BYTES, Member, Reader, Unsupported, errors_in
from .writing import Savable

#: An archive starts with a member's header or, if it is empty, with its closing record.
MAGICS = (b"PK\x03\x04", b"PK\x05\x06")

#: Before a member's data come this header, its name and its extra fields. The header ends with the
#: lengths of the other two.
_LOCAL_HEADER = struct.Struct("<26xHH")
_EXTRA_HEADER = struct.Struct("<HH")  # an extra field's id and length
_LONGEST_DESCRIPTOR = 24  # the sizes, which a writer that cannot seek puts after the data
_ZIP64_EXTRA_BYTES = 20  # the extra field in which zipfile puts 64-bit sizes
_PADDING_ID = 0xD935  # the extra field that Android's zipalign pads with
_ENCRYPTED = 1  # a bit of a member's flags
#: The most bytes that one byte of the archive can stand for. 1032 is deflate's best case.
_MAX_EXPANSION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, UnicodeError, RuntimeError)


class _Archive(zipfile.ZipFile):
    """A ZipFile with no finaliser. It needs none, since the caller owns the file beneath it.

    ZipFile's finaliser is Python code, which can receive a Ctrl-C and would lose it. `object`
    serves as a function that is written in C and does nothing.
    """

    __del__ = staticmethod(object)  # type: ignore[assignment]


def read(reader: Reader) -> dict[str, Member]:
    try:
        return _read_members(_Archive(reader.file), reader)
    except _ZIP_ERRORS as error:
        raise FormatError(f"its ZIP archive is truncated or damaged: {error!s:.200}") from None


def _read_members(archive: _Archive, whole: Reader) -> dict[str, Member]:
    if any(name.rpartition("/")[2] == "data.pkl" for name in archive.namelist()):
        raise FormatError("it is a PyTorch pickle, and ndview never unpickles; use safetensors")
    listed = {info.header_offset for info in archive.infolist()}
    if len(listed) < len(archive.infolist()):
        raise FormatError("two members start at one place, so one overlaps another")
    members = {}
    unclaimed_bytes = whole.size
    for info in archive.infolist():
        if info.filename.endswith("/") and not info.file_size:
            continue
        name = info.filename.removesuffix(".npy")
        with errors_in(f"member {info.filename!r:.100}"):
            if name in members:
                raise FormatError("it is there twice")
            if not 0 <= info.header_offset <= whole.size - info.compress_size:
                raise FormatError("it lies outside the archive")
            # Members that shared their bytes could fill any amount of memory.
            unclaimed_bytes -= info.compress_size
            if unclaimed_bytes < 0:
                raise FormatError("it overlaps another member")
            members[name] = _read_member(archive, info, whole.mapped)
    _require_all_listed(archive, whole, listed)
    return members


def _require_all_listed(archive: _Archive, whole: Reader, listed: set[int]) -> None:
    """The directory has no checksum, and damage to it can hide members from zipfile."""
    ends = [0]
    for info in archive.infolist():
        whole.seek(max(info.header_offset, 0))
        lengths = _LOCAL_HEADER.unpack(whole.read(_LOCAL_HEADER.size, "a member's header"))
        ends.append(whole.position + sum(lengths) + info.compress_size)
    for end in ends:
        whole.seek(end)
        found = whole.file.read(_LONGEST_DESCRIPTOR + len(MAGICS[0])).find(MAGICS[0])
        if found >= 0 and end + found not in listed and end + found < archive.start_dir:
            raise FormatError(f"its directory leaves out the member at byte {end + found:,}")


def _read_member(archive: _Archive, info: zipfile.ZipInfo, mapped: Array | None) -> Member:
    if info.flag_bits & _ENCRYPTED or info.compress_type not in _MAX_EXPANSION:
        return Unsupported("it is encrypted, or compressed otherwise than by deflate")
    # Memory is allocated for the size that the member claims, so a false one must stop here.
    if info.file_size > info.compress_size * _MAX_EXPANSION[info.compress_type]:
        raise FormatError(f"{info.compress_size:,} bytes cannot hold {info.file_size:,}")
    with archive.open(info) as file:
        if not file.peek(len(npy.MAGIC)).startswith(npy.MAGIC):  # type: ignore[attr-defined]
            return Unsupported("it is not a .npy file", nbytes=info.file_size)
        reader = Reader(file, info.file_size, _mapped_data(info, mapped))
        member = npy.read(reader)
        while reader.mapped is None and file.read(CHUNK_BYTES):
            pass  # zipfile compares the checksum only at the member's end
        return member


def _mapped_data(info: zipfile.ZipInfo, archive: Array | None) -> Array | None:
    """A member's bytes within the mapped archive, unless they are compressed."""
    if archive is None or info.compress_type != zipfile.ZIP_STORED:
        return None
    name_length, extra_length = _LOCAL_HEADER.unpack_from(archive.data, info.header_offset)
    start = info.header_offset + _LOCAL_HEADER.size + name_length + extra_length
    if start + info.file_size > len(archive):
        raise FormatError("it lies outside the archive")
    return archive[start : start + info.file_size]


def write(file: IO[bytes], tensors: Mapping[str, Savable]) -> None:
    # There is no `with` here. After a failure the file is thrown away, and closing an archive in
    # the middle of a member would raise a ValueError that hides the cause, such as a Ctrl-C.
    archive = _Archive(file, "w")
    for name, tensor in tensors.items():
        info = zipfile.ZipInfo(f"{name}.npy")
        length = len(info.filename.encode())
        if info.filename != f"{name}.npy" or length > 0xFFFF:
            raise ArgumentError(f"save: a ZIP archive cannot hold the name {name!r:.100}")
        # An extra field of padding starts the member on a cache line, for whoever maps it.
        headers = _LOCAL_HEADER.size + length + _EXTRA_HEADER.size + _ZIP64_EXTRA_BYTES
        padding = -(file.tell() + headers) % 64
        info.extra = _EXTRA_HEADER.pack(_PADDING_ID, padding) + bytes(padding)
        with archive.open(info, "w", force_zip64=True) as stream:
            npy.write(stream, tensor)
    archive.close()
