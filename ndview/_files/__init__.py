"""Tensors in files. The formats are imported on first use, to keep `import ndview` quick."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

from .._core.handle import Tensor

PathLike: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def load(path: PathLike, *, mmap: bool = True) -> Any:
    """Reads .npy as a view; .npz, safetensors, a sharded index or a model folder as a dict of them.

    The views are frozen. They map the file, which must not be rewritten in place while they live,
    unless `mmap=False` reads it into memory. Nothing is ever unpickled.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/x.npy", np.arange(3))
    ...     nd.load(f"{folder}/x.npy").tolist()
    [0, 1, 2]
    """
    from .loading import load_path

    return load_path(os.fsdecode(path), mmap)


def save(path: PathLike, view_or_dict: Tensor | Mapping[str, Tensor]) -> None:
    """Writes one tensor to .npy, or a dict of them to .npz or .safetensors, as the suffix says.

    The file holds the tensors as they were at one moment. It replaces the old one only when whole.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     nd.save(f"{folder}/model.safetensors", {"weight": nd.ones(2, nd.bfloat16)})
    ...     nd.load(folder)["weight"].dtype
    bfloat16
    """
    from .saving import save_path

    save_path(os.fsdecode(path), view_or_dict)
