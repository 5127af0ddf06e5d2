"""From tensors to a path: the format by suffix, one snapshot, and never half a file."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any

from .._dispatch.execute import holding
from .._errors import ArgumentError, DTypeError, FormatError
from .._view.views import View, as_view
from . import npy, npz, safetensors

_WRITERS: dict[str, Callable[[IO[bytes], Any], None]] = {
    "npy": npy.write,
    "npz": npz.write,
    "safetensors": safetensors.write,
}


def save_path(path: str, content: Any) -> None:
    _, dot, suffix = path.lower().rpartition(".")
    if not dot or suffix not in _WRITERS:
        raise FormatError(f"save: {path}: the name must end in .npy, .npz or .safetensors")
    if suffix == "npy":
        if isinstance(content, Mapping):
            raise DTypeError("save: .npy holds one tensor; a dict goes in .npz or .safetensors")
        content = as_view("save", content)
        views = [content]
    else:
        if not isinstance(content, Mapping):
            raise DTypeError(f"save: .{suffix} holds named tensors, so pass a dict, or use .npy")
        content = _named_views(content)
        views = list(content.values())
    with _replacing(path) as file, holding("save", views, None):
        _WRITERS[suffix](file, content)


def _named_views(tensors: Mapping[Any, Any]) -> dict[str, View]:
    views = {}
    for name, tensor in tensors.items():
        if not isinstance(name, str):
            raise DTypeError(f"save: names must be strings, not {name!r:.100}")
        if name.encode(errors="replace").decode() != name:
            raise ArgumentError(f"save: the name {name!r:.100} is not valid Unicode")
        try:
            views[name] = as_view("save", tensor)
        except DTypeError as error:
            raise DTypeError(f"save: {name!r}: {error}") from None
    return views


@contextlib.contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` once it is whole and on the disk.

    A symbolic link is replaced, not followed: in a Hugging Face cache, its target is shared.
    """
    old = os.stat(path) if os.path.exists(path) else None
    if old and not stat.S_ISREG(old.st_mode):
        raise FileExistsError(errno.EEXIST, "Not a regular file", path)
    if old and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    temporary = os.path.join(os.path.dirname(path), f".ndview-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if old:
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, path) from None
        raise
