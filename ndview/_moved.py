"""The former names of private modules, which pickles from release 0.1.0 may hold.

A pickle names a class or a function by the module that defined it: `ndview._views` for
`View.copy`, say. Python looks in `sys.modules` before it searches for a file, so an entry there is
enough for such a pickle to open.
"""

import sys

from ._core import cuda, handle, layout, locks, storage
from ._core.cuda import devices, streams
from ._expressions import operators
from ._view import readable, strided, views

_FORMER_NAMES = {
    "_cuda": cuda,
    "_cuda.devices": devices,
    "_cuda.streams": streams,
    "_handle": handle,
    "_layout": layout,
    "_locks": locks,
    "_operators": operators,
    "_readable": readable,
    "_storage": storage,
    "_strided": strided,
    "_views": views,
}

sys.modules.update({f"ndview.{name}": module for name, module in _FORMER_NAMES.items()})
