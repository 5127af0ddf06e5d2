"""The signature of a call: all that a trace of it may depend on."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Set
from typing import Any

import numpy as np

from .._core.cuda.devices import Device
from .._core.cuda.scopes import current
from .._core.handle import Handle, Tensor, array_layout, device_of, locate, this_thread
from .._core.layout import Layout
from .._core.weight import WeightHandle
from .._dispatch.conversion import as_operand, is_tensor
from .._expressions.settings import PLAIN, setting_key
from .trees import DEEPEST, is_container, too_deep

FLOAT_TYPES = (float, np.float64)


@functools.lru_cache(maxsize=2048)
def _tensor_key(layout: Layout, device: Device) -> Hashable:
    """Without the stride of any axis of size 1, along which no op ever steps.

    So `tokens[:, -1:]` of one row has the same key however long the row has grown.
    """
    strides = tuple(stride for extent, stride in layout.axes() if extent != 1)
    return layout.shape, strides, layout.dtype, device


class Signature:
    """Walks a call's arguments once, for the key of its trace and for its tensors.

    The key is flat. Each container gives its type and its length or keys, and then its items.
    """

    __slots__ = ("floats", "key", "name", "operands", "passed", "pinned", "settings")

    def __init__(
        self, name: str, positional: tuple[Any, ...], named: dict[str, Any], pinned: Set[int]
    ) -> None:
        self.name = name
        self.pinned = pinned  # the places, among the floats, of those whose values are in the key
        self.key: list[object] = [current.scope.device]  # what "cuda" means in the function
        self.passed: list[Tensor] = []  # each tensor, as the caller gave it
        self.operands: list[Tensor] = []  # the same, as a view or an ndarray
        self.floats: list[float] = []
        self.settings: list[object] = []  # those that have attributes
        self._add_all(positional, DEEPEST - 1)
        if named:
            self.key += named
            self._add_all(named.values(), DEEPEST - 1)

    def all_strides(self) -> Hashable:
        """For a function that reads `.strides`, and so can see those that the key leaves out."""
        return tuple([locate(x)[0].strides for x in self.operands])

    def _add_all(self, items: Iterable[Any], depth: int) -> None:
        for x in items:
            # The first two cases are shortcuts through `_add_tensor`.
            if isinstance(x, Handle) and x._storage.is_host_memory:
                if x._owner is not None and x._owner is not this_thread.token:
                    x._check_thread(self.name)
                self.key.append(_tensor_key(x._layout, None))
                self.passed.append(x)
                self.operands.append(x)
            elif type(x) is np.ndarray and x.dtype.isnative:
                self.key.append(_tensor_key(array_layout(x.shape, x.strides, x.dtype), None))
                self.passed.append(x)
                self.operands.append(x)
            elif type(x) in FLOAT_TYPES:
                is_pinned = len(self.floats) in self.pinned
                self.key.append(setting_key(self.name, x) if is_pinned else type(x))
                self.floats.append(x)
            elif type(x) in PLAIN:
                self.key.append((type(x), x))
            elif is_container(x):
                self._add_container(x, depth)
            elif isinstance(x, WeightHandle):  # its bytes are the tensor
                self.key.append((WeightHandle, x._shape, x._format.name))
                self._add_tensor(x._panels())
            elif is_tensor(x):
                self._add_tensor(x)
            else:
                self.key.append(setting_key(self.name, x))
                self.settings.append(x)

    def _add_container(self, x: Any, depth: int) -> None:
        if not depth:
            raise too_deep()
        if type(x) is dict:
            self.key.append((dict, setting_key(self.name, tuple(x))))
            self._add_all(x.values(), depth - 1)
        else:
            self.key.append((type(x), len(x)))
            self._add_all(x, depth - 1)

    def _add_tensor(self, x: Tensor) -> None:
        operand = as_operand(x)
        if isinstance(operand, Handle):
            operand._check_readable(self.name)
        self.key.append(_tensor_key(locate(operand)[0], device_of(operand)))
        self.passed.append(x)
        self.operands.append(operand)
