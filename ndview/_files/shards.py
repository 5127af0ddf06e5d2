"""Models that span several files: safetensors shards with an index, and split GGUF."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._errors import FormatError
from . import gguf, safetensors
from .detection import FileFormat, opened
from .json_headers import is_dict_of_text, parse_object
from .reading import MAX_HEADER_BYTES, Member, Reader

#: The parts of a split GGUF file are NAME-00001-of-00003.gguf, NAME-00002-of-00003.gguf, ...
_PART_NAME = re.compile(r"(?P<stem>.*)-\d{5}-of-\d{5}(?P<suffix>\.gguf)", re.IGNORECASE | re.DOTALL)


def read_index(reader: Reader) -> dict[str, str]:
    """The name of the shard that holds each tensor."""
    if reader.left > MAX_HEADER_BYTES:
        raise FormatError(f"{reader.left:,} bytes are too many for an index")
    encoded = reader.read(reader.left, "the index")
    shard_of: Any = parse_object(encoded, json.detect_encoding(encoded), "the index").get(
        "weight_map"
    )
    if not is_dict_of_text(shard_of):
        raise FormatError("it is not a sharded index, whose weight_map maps names to files")
    for shard in set(shard_of.values()):
        if os.path.isabs(shard) or ".." in re.split(r"[/\\]", shard):
            raise FormatError(f"shard {shard!r:.100} is outside the folder")
    return dict(shard_of)


def read_shards(index_path: str, shard_of: dict[str, str], mmap: bool) -> dict[str, Member]:
    """Every tensor of every shard, even one that the index does not list, as in transformers.

    If several shards hold one name, the index decides. Failing that, the last shard wins.
    """
    members = {}
    for shard in sorted(set(shard_of.values())):
        with _opened_beside(index_path, shard, FileFormat.SAFETENSORS, mmap) as reader:
            found = safetensors.read(reader)
        for name, member in found.items():
            if name not in members or shard_of.get(name, shard) == shard:
                members[name] = member
    for name, shard in shard_of.items():
        if name not in members:
            raise FormatError(f"tensor {name!r:.100} is not in its shard, {shard}")
    return {name: members[name] for name in shard_of} | members  # the listed ones first


def read_shards_metadata(index_path: str, shard_of: dict[str, str]) -> dict[str, str]:
    """The metadata of the first shard. Writers give every shard the same."""
    if not shard_of:
        return {}
    with _opened_beside(
        index_path, min(shard_of.values()), FileFormat.SAFETENSORS, False
    ) as reader:
        return safetensors.read_metadata(reader)


def read_gguf(path: str, reader: Reader, mmap: bool) -> dict[str, Member]:
    """The tensors of a GGUF file and, if it is the first part of several, of the others."""
    header = gguf.read_header(reader)
    number, count = _part_number(header)
    if count <= 1:
        return gguf.read_tensors(reader, header)
    names = _part_names(os.path.basename(path), count)
    if number != 1:
        raise FormatError(f"it is part {number} of {count}; load the first, {names[0]}")
    members = gguf.read_tensors(reader, header)
    for number, name in enumerate(names[1:], start=2):
        with _opened_beside(path, name, FileFormat.GGUF, mmap) as part:
            part_header = gguf.read_header(part)
            if _part_number(part_header) != (number, count):
                raise FormatError(f"its keys do not say that it is part {number} of {count}")
            if repeated := members.keys() & part_header.entries.keys():
                raise FormatError(f"tensor {min(repeated)!r:.100} is in an earlier part too")
            members |= gguf.read_tensors(part, part_header)
    total = _integer_key(header, "split.tensors.count", len(members))
    if total != len(members):
        raise FormatError(f"its parts should hold {total:,} tensors, but hold {len(members):,}")
    return members


def _part_number(header: gguf.Header) -> tuple[int, int]:
    """(2, 3) for the second part of three."""
    return _integer_key(header, "split.no", 0) + 1, _integer_key(header, "split.count", 1)


def _integer_key(header: gguf.Header, key: str, default: int) -> int:
    value = header.metadata.get(key, default)
    if not isinstance(value, int | np.integer):
        raise FormatError(f"{key} must be an integer, not {value!r:.100}")
    return int(value)


def _part_names(name: str, count: int) -> list[str]:
    match = _PART_NAME.fullmatch(name)
    if not match or not name.lower().endswith(f"-of-{count:05}.gguf"):
        raise FormatError(
            f"it is one of {count:,} parts, which need their own names: "
            f"NAME-00001-of-{count:05}.gguf and so on"
        )
    stem, suffix = match["stem"], match["suffix"]
    return [f"{stem}-{number:05}-of-{count:05}{suffix}" for number in range(1, count + 1)]


@contextlib.contextmanager
def _opened_beside(path: str, name: str, expected: FileFormat, mmap: bool) -> Iterator[Reader]:
    """Opens the file `name` in the folder of `path`.

    Links in `path` are not resolved. In a Hugging Face cache they lead to a folder of files that
    are named by their hashes.
    """
    shard = os.path.join(os.path.dirname(path), name)
    if not os.path.exists(shard):
        raise FormatError(f"shard {name!r:.100} is missing")
    with opened(shard, mmap) as (reader, file_format):
        if file_format is not expected:
            raise FormatError(f"a shard must be a {expected.value[1:]} file")
        yield reader
