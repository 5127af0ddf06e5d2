"""The part of a view that keeps PyTorch and pandas from misreading it in silence."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any

from .numpy_protocols import substitute
from .strided import Strided

#: PyTorch's names for a tensor's operators, apart from those that look like Python's.
_OPERATORS = (
    "add", "sub", "mul", "div", "remainder", "pow", "matmul", "eq", "ne", "lt", "le", "gt", "ge",
)  # fmt: skip


class Foreign(Strided):
    __slots__ = ()

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any, named: Any = ()) -> Any:
        """Makes `tensor += view` write. Python would fall back on `tensor + view`, and rebind."""
        name, torch = function.__name__, sys.modules["torch"]
        writes = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        convert: Callable[[Any], Any] = operator.index  # elsewhere, a view can only be a size
        if (writes or name.endswith("item__")) and isinstance(arguments[0], torch.Tensor):
            convert = torch.from_dlpack
        elif name in _OPERATORS or name.startswith("__"):
            return NotImplemented  # so that the view's reflected operator runs
        options = {key: substitute(x, convert) for key, x in dict(named or ()).items()}
        return function(*substitute(arguments, convert), **options)

    @property
    def _typ(self) -> str:
        """pandas takes a mask only from the types that it knows, and reads others as positions.

        It knows them by this attribute. Only its test for a mask is answered, since to the rest of
        pandas the answer would promise methods that a view lacks.
        """
        frame: Any = sys._getframe(1)
        while frame and frame.f_globals.get("__name__") == "pandas.core.dtypes.generic":
            frame = frame.f_back
        if frame and frame.f_code.co_name == "is_bool_indexer":
            return "npy_extension"
        raise AttributeError("_typ")
