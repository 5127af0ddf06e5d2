"""Lets threadpoolctl see and limit the pool, without importing it for users who never do."""

from __future__ import annotations

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from typing import Any

from .._native import lib
from .info import __version__

_NAME = "threadpoolctl"


def _register(module: Any) -> None:
    if not hasattr(module, "register"):  # threadpoolctl before 3.2
        return

    class NdviewController(module.LibController):  # type: ignore[misc]
        user_api = internal_api = "ndview"
        filename_prefixes = ("libndview",)
        check_symbols = ("ndv_set_num_threads",)

        def get_num_threads(self) -> int:
            return int(self.dynlib.ndv_get_num_threads())

        def set_num_threads(self, num_threads: int) -> None:
            self.dynlib.ndv_set_num_threads(min(num_threads, lib.NDV_MAX_THREADS))

        def get_version(self) -> str:
            return __version__

    module.register(NdviewController)


class _AfterImport:
    """An import hook. It has Python find threadpoolctl as usual, and then wraps its loader."""

    def __init__(self) -> None:
        self._searching = False  # the usual search comes back to this hook, which must then pass

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != _NAME or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec:
            spec.loader = _Registering(spec.loader)  # type: ignore[assignment]
        return spec


class _Registering:
    """A loader that registers our pool as soon as it has run threadpoolctl's code."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        self._loader.exec_module(module)
        _register(module)


def register_when_imported() -> None:
    if sys.modules.get(_NAME):
        _register(sys.modules[_NAME])
    else:
        sys.meta_path.insert(0, _AfterImport())
