"""Opens libndview, and turns its statuses into exceptions."""

import importlib
import os
from typing import Any, TypeAlias

from .. import _errors
from .declare import write_declarations

#: A cffi pointer or array.
CData: TypeAlias = Any

LIBRARY_PATH = os.path.join(os.path.dirname(os.path.dirname(__file__)), "libndview.so")
_REBUILD = "Run `make` in ndview's source folder, or install it again."


def _load_declarations() -> Any:
    name = f"{__name__}._declarations"
    try:
        return importlib.import_module(name).ffi
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
    write_declarations()  # a wheel comes with them; a checkout gets them after each `make`
    importlib.invalidate_caches()
    return importlib.import_module(name).ffi


def _open() -> tuple[Any, Any]:
    if not os.path.exists(LIBRARY_PATH):
        raise ImportError(f"{LIBRARY_PATH} has not been built. {_REBUILD}")
    ffi = _load_declarations()
    lib = ffi.dlopen(LIBRARY_PATH)
    found, wanted = lib.ndv_abi_version(), lib.NDV_ABI_VERSION
    if found != wanted:
        raise ImportError(f"{LIBRARY_PATH} has ABI version {found}, not {wanted}. {_REBUILD}")
    return ffi, lib


ffi, lib = _open()

_EXCEPTIONS: dict[int, type[_errors.Error]] = {
    lib.NDV_ERROR_ARGUMENT: _errors.ArgumentError,
    lib.NDV_ERROR_SHAPE: _errors.ShapeError,
    lib.NDV_ERROR_DTYPE: _errors.DTypeError,
    lib.NDV_ERROR_OVERLAP: _errors.ShapeError,
    lib.NDV_ERROR_BOUNDS: _errors.BoundsError,
    lib.NDV_ERROR_MEMORY: _errors.AllocationError,
    lib.NDV_ERROR_DEVICE: _errors.DeviceError,
    lib.NDV_ERROR_FROZEN: _errors.ReadOnlyError,
    lib.NDV_ERROR_BORROW: _errors.BorrowError,
    lib.NDV_ERROR_DEADLOCK: _errors.DeadlockError,
}


def text(string: CData) -> str:
    return str(ffi.string(string), errors="replace")


def last_error() -> str:
    return text(lib.ndv_last_error())


def check(status: int, op: str) -> None:
    """Raises the exception for a status other than success, under the name that the user called."""
    if status:
        raise _EXCEPTIONS[status](f"{op}: {last_error()}")


check(lib.ndv_device_status(lib.NDV_CPU), "ndview")
