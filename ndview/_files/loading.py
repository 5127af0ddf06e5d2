"""From a path to tensors or metadata, through the reader of the file's format."""

from __future__ import annotations

import warnings
from typing import Any

from .._errors import FormatError
from . import gguf, npy, npz, safetensors, shards
from .detection import FileFormat, find_file, opened
from .reading import Member, Unsupported, errors_in

_MAX_NAMED_IN_WARNING = 20


def load_tensors(path: str, mmap: bool, strict: bool) -> Any:
    content = read_members("load", path, mmap)
    if isinstance(content, Unsupported):
        raise FormatError(f"load: {path}: {content.reason}")
    if not isinstance(content, dict):
        return content
    left_out = {name: item for name, item in content.items() if isinstance(item, Unsupported)}
    if left_out and strict:
        name, item = next(iter(left_out.items()))
        raise FormatError(
            f"load: {path}: member {name!r:.100}: {item.reason}; strict=False loads the rest"
        )
    if left_out:
        message = f"load: {path}: left out what ndview cannot hold: {_listing(left_out)}"
        warnings.warn(message, stacklevel=3)
    return {name: item for name, item in content.items() if name not in left_out}


def _listing(members: dict[str, Unsupported]) -> str:
    names = [
        f"{name!r:.100} ({item.format or item.reason:.100})"
        for name, item in list(members.items())[:_MAX_NAMED_IN_WARNING]
    ]
    unnamed = len(members) - len(names)
    return ", ".join(names) + (f" and {unnamed:,} more" if unnamed else "")


def read_members(op: str, path: str, mmap: bool) -> Member | dict[str, Member]:
    """All that a file holds: one member for .npy, and otherwise a dict of them."""
    with errors_in(op):
        path = find_file(path)
        with opened(path, mmap) as (reader, file_format):
            match file_format:
                case FileFormat.NPY:
                    return npy.read(reader)
                case FileFormat.NPZ:
                    return npz.read(reader)
                case FileFormat.SAFETENSORS:
                    return safetensors.read(reader)
                case FileFormat.GGUF:
                    return shards.read_gguf(path, reader, mmap)
                case FileFormat.INDEX:
                    return shards.read_shards(path, shards.read_index(reader), mmap)


def read_metadata(op: str, path: str) -> dict[str, Any]:
    with errors_in(op):
        path = find_file(path)
        with opened(path, mmap=False) as (reader, file_format):
            match file_format:
                case FileFormat.NPY | FileFormat.NPZ:
                    return {}
                case FileFormat.SAFETENSORS:
                    return safetensors.read_metadata(reader)
                case FileFormat.GGUF:
                    return gguf.read_metadata(reader)
                case FileFormat.INDEX:
                    return shards.read_shards_metadata(path, shards.read_index(reader))
