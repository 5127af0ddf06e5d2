"""Opens libndview, and turns its statuses into exceptions."""

import importlib
import os
from typing import Any, TypeAlias

from .. import _errors
from .declare import HEADERS, INCLUDE, write_declarations

#: A cffi pointer or array.
CData: TypeAlias = Any

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
LIBRARY_PATH = os.path.join(_PACKAGE, "libndview.so")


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


def _unusable(cause: str) -> ImportError:
    return ImportError(
        f"{LIBRARY_PATH} {cause}. Run `make` in ndview's source folder, or install it again."
    )


def _content(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return None


def _require_built_from_these_sources() -> None:
    """Refuses a library that was built from other headers than the checkout now has.

    The private interface may change with no new ABI version, so after a `git pull` an old library
    could load and then misbehave. `make` copies the headers that it used into the package, and they
    are compared with the sources. An installed package has no sources, and passes.
    """
    for header in HEADERS:
        built_from = _content(os.path.join(INCLUDE, header))
        if built_from is None or not os.path.exists(LIBRARY_PATH):
            raise _unusable("has not been built")
        source = os.path.join(os.path.dirname(_PACKAGE), "native", "include", header)
        if _content(source) not in (None, built_from):
            raise _unusable(f"is older than {source}")


def _open() -> tuple[Any, Any]:
    _require_built_from_these_sources()
    ffi = _load_declarations()
    try:
        lib = ffi.dlopen(LIBRARY_PATH)
    except OSError as error:
        raise _unusable(f"does not load: {error}") from None
    try:
        found, wanted = lib.ndv_abi_version(), lib.NDV_ABI_VERSION
        if found != wanted:
            raise _unusable(f"has ABI version {found}, not {wanted}")
        for name in dir(lib):  # so that a missing function fails now, not on its first use
            getattr(lib, name)
    except ffi.error as error:
        raise _unusable(f"belongs to another release: {error}") from None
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


def address_of(pointer: CData) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def last_error() -> str:
    return text(lib.ndv_last_error())


def check(status: int, op: str) -> None:
    """Raises the exception for a status other than success, under the name that the user called."""
    if status:
        raise _EXCEPTIONS[status](f"{op}: {last_error()}")


check(lib.ndv_cpu_status(), "ndview")
