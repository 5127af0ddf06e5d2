"""Tensors in files. The formats are imported on first use, to keep `import ndview` quick."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

from .._core.handle import Tensor
from .._view.weight import Weight

PathLike: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def load(path: PathLike, *, mmap: bool = False, strict: bool = True) -> Any:
    """Reads .npy as a view, and .npz, safetensors, GGUF or a model folder as a dict of tensors.

    The views are frozen, and GGUF's quantised tensors are `Weight`s. `mmap=True` maps the file in
    place of reading it. That checks no checksum, and the file must not be rewritten in place while
    the views live. With `strict=False`, members that ndview cannot hold are left out with a
    warning. Nothing is ever unpickled.

    Those members are floats of 8 bits or fewer, GGUF formats that `Weight` lacks, tensors of more
    than 32 axes, and in .npz, Python objects, files that are not arrays, and what is encrypted or
    compressed by a method other than deflate. Deflated and big-endian data is read even under
    `mmap=True`. A tensor in a shard is loaded even if the index does not list it, and the index
    decides between two of one name.

    An array's header in .npy may have 10,000 characters, as in NumPy. Safetensors and its index may
    have 100 MB of JSON, with 2 million strings, commas and opening brackets, not counting tensors'
    entries that ndview or the safetensors package wrote. GGUF may have a header of 100 MB, 100,000
    keys, 100,000 tensors, 4 million strings in lists, 100,000 arrays within arrays, 8 deep, and an
    alignment of 16 MB.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/x.npy", np.arange(3))
    ...     nd.load(f"{folder}/x.npy").tolist()
    [0, 1, 2]
    """
    from .loading import load_tensors

    return load_tensors(os.fsdecode(path), mmap, strict)


def load_metadata(path: PathLike) -> dict[str, Any]:
    """A GGUF file's keys, or a safetensors file's `__metadata__`. NumPy's formats have none.

    GGUF's numbers come as NumPy scalars and arrays of their stored type, and its text as `str`.

    Bytes that are not UTF-8 are kept by `surrogateescape`. Of several shards or parts, the first
    one's metadata is given.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     nd.save(f"{folder}/model.gguf", {}, metadata={"layers": 2, "tokens": ["a", "b"]})
    ...     nd.load_metadata(f"{folder}/model.gguf")
    {'layers': np.uint32(2), 'tokens': ['a', 'b']}
    """
    from .loading import read_metadata

    return read_metadata("load_metadata", os.fsdecode(path))


def save(
    path: PathLike,
    view_or_dict: Tensor | Weight | Mapping[str, Tensor | Weight],
    *,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """Writes one tensor to .npy, or a dict of them to .npz, .safetensors or .gguf.

    The file holds the tensors as they were at one moment. It replaces the old one only when whole.
    Safetensors takes `metadata` of strings, and GGUF of strings, numbers and lists of either.

    The new file gets the old one's permissions, and replaces a symbolic link rather than its
    target. A process that is killed leaves `.ndview-*.tmp` behind. A `Weight` in a float format is
    saved as its values. Safetensors gets `"format": "pt"` unless another is given, since
    transformers needs that key.

    GGUF is always one file, so `split.*` keys are dropped, and is aligned to `general.alignment` or
    32 bytes. What llama.cpp would refuse is refused: more than 4 axes, or a name of more than 63
    bytes.

    In GGUF's metadata a NumPy scalar or vector keeps its type. An int is a uint32 if it fits, and
    otherwise an int64, and a float is a float32. A list or tuple is an array by the same rules, and
    an empty one is an array of strings.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     nd.save(f"{folder}/model.safetensors", {"weight": nd.ones(2, nd.bfloat16)})
    ...     nd.load(folder)["weight"].dtype
    bfloat16
    """
    from .saving import save_path

    save_path(os.fsdecode(path), view_or_dict, {} if metadata is None else metadata)
