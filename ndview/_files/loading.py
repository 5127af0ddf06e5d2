"""From a path to views: which file a folder means, which format a file has, and shards."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Callable, Iterator
from typing import Any

from .._errors import FormatError
from .._view.views import SharedView
from . import npy, npz, safetensors
from .streams import Reader, map_file, naming

_INDEX = ".safetensors.index.json"
_PICKLE_SUFFIXES = (".bin", ".ckpt", ".pickle", ".pkl", ".pt", ".pth")
_NEVER_UNPICKLES = "and ndview never unpickles; use safetensors"


def load_path(path: str, mmap: bool) -> Any:
    with naming("load"):
        if os.path.isdir(path):
            with naming(path):
                path = os.path.join(path, _choose_in_folder(os.listdir(path)))
        with _opened(path, mmap) as (reader, read):
            if read is not _read_index:
                return read(reader)
            shard_of = _read_index(reader)
            # Not the real path's folder: in a Hugging Face cache, that holds nameless blobs.
            return _load_shards(os.path.dirname(path), shard_of, mmap)


def _choose_in_folder(listing: list[str]) -> str:
    names = sorted(name for name in listing if not name.startswith("."))
    for pattern in (  # the first two in the order that transformers tries them
        r"model\.safetensors",
        "model" + re.escape(_INDEX),
        ".*" + re.escape(_INDEX),
        r".*\.safetensors",
    ):
        found = [name for name in names if re.fullmatch(pattern, name, re.IGNORECASE)]
        if any(re.search(r"-\d+-of-0*(?!1\.)[1-9]\d*\.\w+$", name) for name in found):
            raise FormatError(f"it has shards such as {found[0]}, but no *{_INDEX}")
        if len(found) > 1:
            raise FormatError(f"it has several models, so name one: {', '.join(found):.500}")
        if found:
            return found[0]
    for name in names:
        if name.lower().endswith(_PICKLE_SUFFIXES):
            raise FormatError(f"it has no safetensors file; {name} is a pickle, {_NEVER_UNPICKLES}")
    raise FormatError(f"it has no *.safetensors or *{_INDEX}")


@contextlib.contextmanager
def _opened(path: str, mmap: bool) -> Iterator[tuple[Reader, Callable[[Reader], Any]]]:
    """A file, and the function that reads its format."""
    with naming(path):
        if not stat.S_ISREG(os.stat(path).st_mode):  # opening a pipe could wait for ever
            raise FormatError("it is not a regular file")
        with open(path, "rb") as file:
            read = _format_of(os.pread(file.fileno(), 64, 0), path.lower())
            size = os.fstat(file.fileno()).st_size
            yield Reader(file, size, map_file(file, size) if mmap else None), read


def _format_of(start: bytes, name: str) -> Callable[[Reader], Any]:
    """The content decides. A suffix only picks the reader that will say what is wrong with it."""
    if not start:
        raise FormatError("it is empty")
    if safetensors.recognises(start):  # first, since its length may spell another's magic
        return safetensors.read
    if start.startswith(npy.MAGIC):
        return npy.read
    if start.startswith(npz.MAGICS):
        return npz.read
    if start.startswith(b"version https://git-lfs"):
        raise FormatError("it is a Git LFS pointer, not the data; run `git lfs pull`")
    if re.match(rb"\s*<(!doctype|html)", start, re.IGNORECASE):
        raise FormatError("it is a web page, not the data; download it again")
    if re.match(rb"\x80[\x02-\x05](?!\0{6})", start) or name.endswith((".pickle", ".pkl")):
        raise FormatError(f"it is a pickle, {_NEVER_UNPICKLES}")
    for suffix, read in [
        (".npy", npy.read),
        (".npz", npz.read),
        (".safetensors", safetensors.read),
        (".json", _read_index),
    ]:
        if name.endswith(suffix):
            return read
    raise FormatError("it is not .npy, .npz, safetensors or a sharded index")


def _read_index(reader: Reader) -> dict[str, str]:
    """The shard of each tensor."""
    if reader.left > safetensors.MOST_HEADER_BYTES:
        raise FormatError(f"{reader.left:,} bytes are too many for an index")
    index = safetensors.parse_object(reader.read(reader.left, "the index"), "the index")
    shard_of: Any = index.get("weight_map")
    if not safetensors.is_dict_of_text(shard_of):
        raise FormatError("it is not a sharded index, whose weight_map maps names to files")
    for shard in set(shard_of.values()):
        if os.path.isabs(shard) or ".." in re.split(r"[/\\]", shard):
            raise FormatError(f"shard {shard!r:.100} is outside the folder")
    return dict(shard_of)


def _load_shards(folder: str, shard_of: dict[str, str], mmap: bool) -> dict[str, SharedView]:
    shards = {}
    for shard in dict.fromkeys(shard_of.values()):
        path = os.path.join(folder, shard)
        if not os.path.exists(path):
            raise FormatError(f"shard {shard!r:.100} is missing")
        with _opened(path, mmap) as (reader, read):
            if read is not safetensors.read:
                raise FormatError("a shard must be a safetensors file")
            shards[shard] = read(reader)
    for name, shard in shard_of.items():
        if name not in shards[shard]:
            raise FormatError(f"tensor {name!r:.100} is not in its shard, {shard}")
    return {name: shards[shard][name] for name, shard in shard_of.items()}
