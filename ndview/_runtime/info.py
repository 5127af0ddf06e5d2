"""Facts about this installation."""

import itertools
from typing import Any

from .._core.cuda.devices import describe, device_count
from .._native import LIBRARY_PATH, last_error, lib, text
from .._native.declare import INCLUDE

__version__ = "0.1.0"


def library_path() -> str:
    """The path of the shared library, for ctypes or a linker.

    >>> nd.library_path().endswith("libndview.so")
    True
    """
    return LIBRARY_PATH


def get_include() -> str:
    """The folder that holds ndview.h.

    >>> import os
    >>> "ndview.h" in os.listdir(nd.get_include())
    True
    """
    return INCLUDE


def info() -> dict[str, Any]:
    """The version, the instruction set in use and those available, threads, and CUDA's state.

    It starts the CUDA driver, if there is one.

    >>> nd.info()["isa"] in nd.info()["available_isas"]
    True
    """
    isas = itertools.takewhile(bool, map(lib.ndv_available_isa, itertools.count()))
    return {
        "version": __version__,
        "library": LIBRARY_PATH,
        "isa": text(lib.ndv_isa()),
        "available_isas": [text(isa) for isa in isas],
        "threads": lib.ndv_get_num_threads(),
        "cached_bytes": lib.ndv_cached_bytes(),
        "cuda": "available" if lib.ndv_gpu() else last_error(),
        "gpus": [describe(device)[0] for device in range(device_count())],
    }
