"""Registers ndview with the libraries that keep a list of what they know, and have no entry point.

Importing them here would slow down every program, so each is registered when the user imports it.
"""

from __future__ import annotations

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from typing import Any

import numpy as np

from .._core.handle import Handle
from .._native import lib
from .._ops.axes import expand_dims, permute_dims
from .._ops.concat import concat, stack
from .._ops.einsum import einsum
from .._ops.repeating import tile
from .info import __version__


def _register_pool(module: Any) -> None:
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


def _register_views(module: Any) -> None:
    """einops finds its back ends among the subclasses, which it holds weakly."""

    class NdviewBackend(module.AbstractBackend):  # type: ignore[misc]
        framework_name = "ndview"
        concat = staticmethod(concat)
        tile = staticmethod(tile)
        einsum = staticmethod(einsum)
        add_axis = staticmethod(expand_dims)
        stack_on_zeroth_dimension = staticmethod(stack)

        def is_appropriate_type(self, tensor: object) -> bool:
            return isinstance(tensor, Handle)

        def is_float_type(self, x: Any) -> bool:
            return bool(x.dtype.kind == "f")

    _kept.append(NdviewBackend)


_kept: list[type] = []
_PLUGINS = {"threadpoolctl": _register_pool, "einops._backends": _register_views}


class _AfterImport:
    """An import hook. It has Python find one of those modules as usual, and wraps its loader."""

    def __init__(self) -> None:
        self._searching: set[str] = set()  # the usual search comes back here, and must then pass

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name not in _PLUGINS or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching.discard(name)
        if spec:
            spec.loader = _Registering(spec.loader)  # type: ignore[assignment]
        return spec


class _Registering:
    """A loader that registers ndview as soon as it has run the module's code."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        self._loader.exec_module(module)
        _PLUGINS[module.__name__](module)


def register_when_imported() -> None:
    for name, register in _PLUGINS.items():
        if module := sys.modules.get(name):
            register(module)
    sys.meta_path.insert(0, _AfterImport())


def numpy_name(name: str) -> object:
    """xarray looks for a few of NumPy's names in any namespace. NumPy's functions take views."""
    if name in ("cross", "gradient", "lib", "quantile"):
        return getattr(np, name)
    if name == "transpose":
        return permute_dims
    raise AttributeError(f"module 'ndview' has no attribute {name!r}")
