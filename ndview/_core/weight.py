"""What the ops see of a packed weight."""

from __future__ import annotations

import math
from typing import Self

from .formats import Format
from .handle import Handle
from .layout import Shape


class WeightHandle:
    """The fields of a `Weight`.

    `_data` is a frozen view of bytes, in one of the two layouts of native/core/formats.h:
    (rows, bytes in a row) in the standard one, or (panels, bytes in a row, rows in a panel). It
    changes at most once, from the first to the second, so a method reads it only once.
    """

    __slots__ = ("__weakref__", "_data", "_format", "_shape")

    _data: Handle
    _format: Format
    _shape: Shape

    @classmethod
    def _of(cls, data: Handle, shape: Shape, format: Format) -> Self:
        weight = object.__new__(cls)
        weight._data, weight._shape, weight._format = data, shape, format
        return weight

    def _over(self, data: Handle) -> Self:
        """A weight of the same shape and format, on other bytes."""
        return self._of(data, self._shape, self._format)

    @property
    def _rows(self) -> int:
        return math.prod(self._shape[:-1])

    def _panels(self) -> Handle:
        """The bytes in panels, unless it is a vector. The first call may have to repack them."""
        raise NotImplementedError


def is_in_panels(data: Handle) -> bool:
    return data._layout.ndim == 3
