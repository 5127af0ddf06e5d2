"""Which file a folder stands for, and which format a file has."""

from __future__ import annotations

import contextlib
import enum
import os
import re
import stat
from collections.abc import Iterator

from .._errors import FormatError
from . import gguf, npy, npz, safetensors
from .reading import Reader, errors_in, map_file

_INDEX = ".safetensors.index.json"
_PICKLE_SUFFIXES = (".bin", ".ckpt", ".pickle", ".pkl", ".pt", ".pth")
_NEVER_UNPICKLES = "and ndview never unpickles; use safetensors"
#: The end of a name such as model-00001-of-00002.safetensors, unless it says "of-00001".
_ONE_OF_SEVERAL = re.compile(r"-\d+-of-0*(?!1\.)[1-9]\d*\.\w+$")
#: A pickle's protocol marker, unless these bytes are the length of a safetensors header.
_PICKLE_START = re.compile(rb"\x80[\x02-\x05](?!\0{6})")


class FileFormat(enum.Enum):
    """The values are the usual suffixes."""

    NPY = ".npy"
    NPZ = ".npz"
    SAFETENSORS = ".safetensors"
    GGUF = ".gguf"
    INDEX = ".json"


def find_file(path: str) -> str:
    """`path` itself or, for a folder, the file that holds or indexes its model."""
    if not os.path.isdir(path):
        return path
    with errors_in(path):
        return os.path.join(path, _choose_in_folder(os.listdir(path)))


def _choose_in_folder(listing: list[str]) -> str:
    names = sorted(name for name in listing if not name.startswith("."))
    for pattern in (  # the first two in the order that transformers tries them
        r"model\.safetensors",
        "model" + re.escape(_INDEX),
        ".*" + re.escape(_INDEX),
        r".*\.safetensors",
    ):
        found = [name for name in names if re.fullmatch(pattern, name, re.IGNORECASE)]
        if any(map(_ONE_OF_SEVERAL.search, found)):
            raise FormatError(f"it has shards such as {found[0]}, but no *{_INDEX}")
        if len(found) > 1:
            raise FormatError(f"it has several models, so name one: {', '.join(found):.500}")
        if found:
            return found[0]
    for name in names:
        if name.lower().endswith(FileFormat.GGUF.value):
            raise FormatError(f"it has no safetensors file; name a GGUF file in it, such as {name}")
    for name in names:
        if name.lower().endswith(_PICKLE_SUFFIXES):
            raise FormatError(f"it has no safetensors file; {name} is a pickle, {_NEVER_UNPICKLES}")
    raise FormatError(f"it has no *.safetensors or *{_INDEX}")


@contextlib.contextmanager
def opened(path: str, mmap: bool) -> Iterator[tuple[Reader, FileFormat]]:
    """Opens a file and finds its format. A `FormatError` in the block names the file."""
    with errors_in(path):
        if not stat.S_ISREG(os.stat(path).st_mode):  # opening a pipe could wait for ever
            raise FormatError("it is not a regular file")
        with open(path, "rb") as file:
            file_format = _format_of(os.pread(file.fileno(), 64, 0), path.lower())
            size = os.fstat(file.fileno()).st_size
            yield Reader(file, size, map_file(file, size) if mmap else None), file_format


def _format_of(start: bytes, name: str) -> FileFormat:
    """The first bytes decide. If they do not, the suffix picks the reader that will say why."""
    if not start:
        raise FormatError("it is empty")
    # Safetensors comes first. It starts with a length, which can spell another format's magic.
    if safetensors.recognises(start):
        return FileFormat.SAFETENSORS
    if start.startswith(gguf.MAGIC):
        return FileFormat.GGUF
    if start.startswith(npy.MAGIC):
        return FileFormat.NPY
    if start.startswith(npz.MAGICS):
        return FileFormat.NPZ
    if start.startswith(b"version https://git-lfs"):
        raise FormatError("it is a Git LFS pointer, not the data; run `git lfs pull`")
    if re.match(rb"\s*<(!doctype|html)", start, re.IGNORECASE):
        raise FormatError("it is a web page, not the data; download it again")
    if _PICKLE_START.match(start) or name.endswith((".pickle", ".pkl")):
        raise FormatError(f"it is a pickle, {_NEVER_UNPICKLES}")
    for file_format in FileFormat:
        if name.endswith(file_format.value):
            return file_format
    raise FormatError("it is not .npy, .npz, safetensors, GGUF or a sharded index")
