"""Finding and naming GPUs, and the library's table of CUDA functions."""

from __future__ import annotations

import functools
import os
import re
import sys
from typing import TypeAlias

from ..._errors import DeviceError
from ..._native import CData, check, ffi, last_error, lib, text
from .scopes import current

#: A GPU's number, or None for the CPU.
Device: TypeAlias = int | None


def _driver(op: str) -> CData:
    """The table of CUDA functions, for questions about devices. It does not load cuBLAS."""
    found = lib.ndv_gpu()
    if not found:
        raise DeviceError(f"{op}: {last_error()}")
    return found


def runtime(op: str) -> CData:
    """The table of CUDA functions, ready to run ops. It raises if CUDA cannot be used."""
    found = _driver(op)
    _open_blas_once(found)
    return found


def open_blas(gpu: CData) -> bool:
    """Hands products to cuBLAS from now on, and says whether there is one."""
    chosen = os.environ.get("NDVIEW_CUBLAS")
    if chosen is not None:
        check(gpu.use_blas(os.fsencode(chosen)), "NDVIEW_CUBLAS")
        return bool(chosen)
    # The `cuda` extra installs cuBLAS in site-packages, where the dynamic loader does not look.
    # The null path, last, leaves the search to that loader.
    wheels = (os.path.join(folder, "nvidia/cu13/lib/libcublas.so.13") for folder in sys.path)
    paths = [*map(os.fsencode, filter(os.path.exists, wheels)), ffi.NULL]
    return any(gpu.use_blas(path) == lib.NDV_OK for path in paths)


_open_blas_once = functools.cache(open_blas)


def is_available() -> bool:
    """Whether a GPU can be used. If not, `ndview.info()["cuda"]` says why.

    >>> device = "cuda" if nd.cuda.is_available() else "cpu"
    """
    return bool(lib.ndv_gpu())


def device_count() -> int:
    """The number of GPUs, or 0 if CUDA cannot be used.

    >>> (nd.cuda.device_count() > 0) == nd.cuda.is_available()
    True
    """
    return int(lib.ndv_gpu().count()) if is_available() else 0


def describe(device: int) -> tuple[str, int]:
    """The card's name, and its compute capability as in sm_90."""
    name, capability = ffi.new("char[256]"), ffi.new("int *")
    check(_driver("info").describe(device, name, capability), "info")
    return text(name), capability[0]


def device_name(device: Device) -> str:
    return "cpu" if device is None else f"cuda:{device}"


def as_device(op: str, name: object) -> Device:
    """The device that `name` stands for, if tensors can be placed on it."""
    if name == "cpu" or name is None:
        return None
    match = re.fullmatch(r"cuda(?::([0-9]{1,9}))?", name) if isinstance(name, str) else None
    if not match:
        raise DeviceError(f"{op}: a device is 'cpu', 'cuda' or 'cuda:N', not {name!r}")
    count = runtime(op).count()
    device = current.scope.device if match[1] is None else int(match[1])
    if device >= count:
        raise DeviceError(f"{op}: there is no {name}; the last GPU is cuda:{count - 1}")
    return device


def as_gpu(op: str, name: object) -> int:
    device = as_device(op, name)
    if device is None:
        raise DeviceError(f"{op}: takes 'cuda' or 'cuda:N', not {name!r}")
    return device


def current_device() -> str:
    """The GPU that "cuda" means in this thread.

    >>> nd.cuda.current_device()
    'cuda:0'
    """
    return device_name(current.scope.device)


def set_device(device: str) -> None:
    """Sets the GPU that "cuda" means in this thread.

    >>> if nd.cuda.is_available():
    ...     nd.cuda.set_device("cuda:0")
    """
    current.scope.device = as_gpu("set_device", device)


def synchronize(device: str = "cuda") -> None:
    """Waits for all of a GPU's streams, and raises any error that their work has met.

    >>> if nd.cuda.is_available():
    ...     nd.cuda.synchronize()
    """
    op = "synchronize"
    check(runtime(op).synchronize_device(as_gpu(op, device)), op)


def empty_cache(device: str = "cuda") -> None:
    """Waits for a GPU, and gives the freed memory that ndview keeps there to other libraries.

    >>> if nd.cuda.is_available():
    ...     nd.cuda.empty_cache()
    """
    op = "empty_cache"
    check(runtime(op).empty_cache(as_gpu(op, device)), op)
