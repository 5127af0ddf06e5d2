"""The model families. Each is a subclass of `Family`, and any module here may define one."""

import importlib
import pkgutil

from .family import FAMILIES, Family

__all__ = ["FAMILIES", "Family"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
