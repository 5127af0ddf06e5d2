"""From tensors to a path. The suffix picks the format, and the old file stays until the end."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any

from .._core.formats import FORMATS
from .._dispatch.execute import holding
from .._errors import ArgumentError, DTypeError, FormatError
from .._view.converting import as_view
from .._view.views import View
from .._view.weight import Weight
from . import gguf, npy, npz, safetensors
from .writing import Savable

_SUFFIXES = ("npy", "npz", "safetensors", "gguf")


def save_path(path: str, content: Any, metadata: Mapping[str, Any]) -> None:
    _, dot, suffix = path.lower().rpartition(".")
    if not dot or suffix not in _SUFFIXES:
        raise FormatError(f"save: {path}: the name must end in .npy, .npz, .safetensors or .gguf")
    _check_metadata(metadata, suffix)
    tensors = _named_tensors(content, suffix)
    views = [tensor for tensor in tensors.values() if isinstance(tensor, View)]

    def write(file: IO[bytes]) -> None:
        with holding("save", views, None):  # so that the file shows all of them at one moment
            match suffix:
                case "npy":
                    npy.write(file, tensors[""])
                case "npz":
                    npz.write(file, tensors)
                case "safetensors":
                    safetensors.write(file, tensors, metadata)
                case "gguf":
                    gguf.write(file, tensors, metadata)

    _replace_file(path, write)


def _check_metadata(metadata: object, suffix: str) -> None:
    if not isinstance(metadata, Mapping):
        raise DTypeError(f"save: metadata must be a dict, not {type(metadata).__name__}")
    if metadata and suffix in ("npy", "npz"):
        raise ArgumentError(f"save: .{suffix} holds no metadata; use .safetensors or .gguf")
    _check_names(metadata)


def _check_names(names: Iterable[object]) -> None:
    for name in names:
        if not isinstance(name, str):
            raise DTypeError(f"save: names must be strings, not {name!r:.100}")
        if name.encode(errors="replace").decode() != name:
            raise ArgumentError(f"save: the name {name!r:.100} is not valid Unicode")


def _named_tensors(content: Any, suffix: str) -> dict[str, Savable]:
    """The one tensor of a .npy file gets the name ""."""
    if suffix == "npy":
        if isinstance(content, Mapping):
            raise DTypeError("save: .npy holds one tensor; a dict goes in .npz or .safetensors")
        return {"": _as_savable("save", content, suffix)}
    if not isinstance(content, Mapping):
        raise DTypeError(f"save: .{suffix} holds named tensors, so pass a dict, or use .npy")
    _check_names(content)
    return {name: _as_savable(f"save: {name!r}", x, suffix) for name, x in content.items()}


def _as_savable(place: str, tensor: Any, suffix: str) -> Savable:
    """An error starts with `place`."""
    if not isinstance(tensor, Weight):
        try:
            return as_view("save", tensor)
        except DTypeError as error:
            raise DTypeError(f"{place}: {error}") from None
    if suffix != "gguf" and FORMATS[tensor.format].dtype is None:
        raise DTypeError(
            f"{place}: .{suffix} cannot hold a Weight in {tensor.format}; use .gguf, or save its "
            "values with .unpack()"
        )
    return tensor


def check_replaceable(path: str) -> None:
    """Raises an `OSError` if something is at `path` that a save must not replace."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise FileExistsError(errno.EEXIST, "Not a regular file", path)
    # Renaming over a read-only file would succeed, but its owner meant it to be kept.
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)


def _replace_file(path: str, write: Callable[[IO[bytes]], None]) -> None:
    """Writes a new file, which takes the place of `path` once it is whole and on the disk.

    A symbolic link is replaced, not followed: in a Hugging Face cache, its target is shared.
    """
    check_replaceable(path)
    old = os.stat(path) if os.path.exists(path) else None
    temporary = os.path.join(os.path.dirname(path), f".ndview-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if old:
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            write(file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.errno:  # name the user's path, not the temporary
            raise OSError(error.errno, error.strerror, path) from None
        raise
