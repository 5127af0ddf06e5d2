"""The part of a view that reads and writes by index."""

from __future__ import annotations

import dis
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, Self, TypeVar, cast

import numpy as np

from .._core.handle import Handle, Tensor, running_eagerly, this_thread
from .._core.layout import element_of, entry_of
from .._core.storage import FROZEN, SHARED, VALUE, TracedStorage
from .._dispatch.execute import execute, holding, value_at
from .._dispatch.indexing import (
    as_index_tensor,
    element_offset,
    holds_tensors,
    select,
    split_off_tensors,
)
from .._dtypes import REALS, require_dtype
from .._errors import ArgumentError, DTypeError
from .._expressions.operators import Operators
from .._native import lib
from .._ops import gather
from .._ops.copy import assign, plan_copy
from .readable import Readable

V = TypeVar("V", bound=Handle)

_ELLIPSIS = type(...)
_NO_TENSORS: dict[int, Tensor] = {}
_ONE_PICK = np.zeros((), np.int64)


class Indexed(Readable, Operators):
    __slots__ = ()

    def __getitem__(self, index: Any) -> Self:
        layout, tensors = self._layout, _NO_TENSORS
        if type(index) is int and layout.size and layout.shape:  # shortcuts, for plain integers
            extent = layout.shape[0]
            offset = index % extent * layout.strides[0] if -extent <= index < extent else None
            if offset is not None and len(layout.shape) > 1:
                return self._with_layout(entry_of(layout), offset)
        else:
            offset = element_offset(layout, index) if type(index) is tuple else None

        if offset is not None:
            if (value := value_at(self, offset)) is not None:
                return value
            view = self._with_layout(element_of(layout), offset)
        elif holds_tensors(index):
            view, tensors = self._split_index(index)
        else:
            view = self._selected(index)
            if view._layout.shape or not _names_an_element(index):
                return view
        if self._storage.state is SHARED and _is_reading_for_an_update(sys._getframe(1)):
            return cast(Self, _AtomicUpdate(view, tensors))
        return view._picked(tensors)

    def __setitem__(self, index: Any, value: Any) -> None:
        if type(value) is _AtomicUpdate:
            return
        if holds_tensors(index):
            gather.scatter("assignment", *self._split_index(index), value)
            return
        if isinstance(value, Indexed) and value._storage is self._storage and value.ndim:
            _refuse_shuffle(sys._getframe(1))
        assign("assignment", self._selected(index), value)

    def _add_at(self, index: Any, values: Any) -> None:
        op = "add_at"
        require_dtype(op, self.dtype, REALS)
        if holds_tensors(index):
            view, tensors = self._split_index(index)
        else:  # one pick, from a new axis
            view, tensors = self._selected(index)[None], {0: _ONE_PICK}
        gather.scatter(op, view, tensors, values, lib.NDV_OP_SCATTER_ADD)

    def _picked(self, tensors: dict[int, Tensor]) -> Self:
        """A copy of what the index tensors pick. With none, the value of this 0-d view."""
        picked: Self
        if tensors:
            picked = gather.gather("indexing", self, tensors, None, self._local_class)
            return picked
        if (value := value_at(self, 0)) is not None:
            return value
        if this_thread.trace and this_thread.trace.only_reads(self):
            return self
        is_known = self._storage.state is FROZEN and not isinstance(self._storage, TracedStorage)
        if is_known and this_thread.recorder:  # so that the trace may read it
            with running_eagerly():
                return self._picked(tensors)
        picked = execute("indexing", plan_copy, (self,))
        if is_known:
            picked._storage.state = FROZEN
        return as_value(picked)

    def _split_index(self, index: Any) -> tuple[Self, dict[int, Tensor]]:
        is_one_tensor = self._layout.shape and not isinstance(index, tuple)
        if is_one_tensor and (tensor := as_index_tensor(index)).ndim:  # a shortcut, for rows
            return self, {0: tensor}
        rest, tensors = split_off_tensors(self._layout, index)
        return self._selected(rest), tensors

    def _selected(self, index: Any) -> Self:
        layout = self._layout
        if type(index) is int and layout.shape and layout.size and 0 <= index < layout.shape[0]:
            return self._with_layout(entry_of(layout), index * layout.strides[0])
        layout, offset, shifts = select(layout, index)
        view = self._with_layout(layout, offset)
        if shifts and this_thread.recorder:
            view = this_thread.recorder.shifted(view, shifts)
        return view

    def _is_value(self) -> bool:
        return self._storage.read_only is VALUE and not self._layout.shape

    def __hash__(self) -> int:
        if not self._is_value():
            raise DTypeError(f"unhashable type: {type(self).__name__!r}")
        return hash(self.item())

    def __contains__(self, value: Any) -> bool:
        return bool(self.size and value is not None and (self == value).max())

    def fill(self, x: Any) -> None:
        """Sets every element.

        >>> view = nd.arange(3)
        >>> view[1:].fill(7)
        >>> view.tolist()
        [0, 7, 7]
        """
        assign("fill", self, x)

    def __len__(self) -> int:
        if not self.shape:
            raise DTypeError("a 0-d view has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return map(self.__getitem__, range(len(self)))


def as_value(new: V) -> V:
    """Makes a new 0-d view act as NumPy's scalars do: it never changes, and `+=` rebinds it."""
    new._storage.read_only = VALUE
    return new


def _names_an_element(index: Any) -> bool:
    """For an index that leaves no axis. As in NumPy, `...` or a field's name asks for a view."""
    if not isinstance(index, tuple):
        return index is not ... and not isinstance(index, str)
    return _ELLIPSIS not in map(type, index)


def _refuse_shuffle(caller: FrameType) -> None:
    """A shuffle swaps rows by `x[i], x[j] = x[j], x[i]`, which loses one, since rows are views.

    Python's is in the caller's frame. NumPy's has no frame, so the caller is in a call of it.
    """
    code = caller.f_code
    is_assigning = dis.opname[code.co_code[caller.f_lasti]].startswith("STORE_")
    if code.co_qualname == "Random.shuffle" or ("shuffle" in code.co_names and not is_assigning):
        raise ArgumentError(
            "shuffle: rows are views, so swapping them would lose some; use "
            "v[...] = v[rng.permutation(len(v))]"
        )


# Python runs `shared[index] += x` as a read, an `__iadd__` on what was read, and a write. Where the
# read gives a copy, another thread's write before the last step would be lost. So in that statement
# the read gives an `_AtomicUpdate` instead, whose `__iadd__` does all three under the lock.

#: What comes before that read, and before no other: it keeps `shared` and `index` for the write.
_KEEP_BOTH = bytes([dis.opmap["COPY"], 2] * 2)
_CACHE = dis.opmap["CACHE"]  # the filler that follows some instructions


def _is_reading_for_an_update(caller: FrameType) -> bool:
    while caller.f_code.co_name == "__getitem__" and caller.f_back and _returns_next(caller):
        caller = caller.f_back  # a container of the user's only forwards the read
    code, at = caller.f_code.co_code, caller.f_lasti
    while code[at] == _CACHE:
        at -= 2
    return code[at - len(_KEEP_BOTH) : at] == _KEEP_BOTH


def _returns_next(frame: FrameType) -> bool:
    later = frame.f_code.co_code[frame.f_lasti + 2 :: 2]
    return later.lstrip(bytes([_CACHE]))[:1] == bytes([dis.opmap["RETURN_VALUE"]])


class _AtomicUpdate(Operators):
    __slots__ = ("_tensors", "_view")

    def __init__(self, view: Indexed, tensors: dict[int, Tensor]) -> None:
        self._view = view
        self._tensors = tensors

    def _apply(self, op: str, *operands: Any, in_place: bool = False) -> Self:
        view, x = self._view, operands[1]
        if not self._tensors and type(x) in (int, float):  # a shortcut, in one op
            view._apply(op, view, x, in_place=True)
            return self
        return self._update(op, x, lambda old: old._apply(op, old, x, in_place=True))

    def __imatmul__(self, x: Any) -> Self:
        return self._update("matmul", x, lambda old: old.__imatmul__(x))

    def _update(self, op: str, x: Any, change: Any) -> Self:
        view, tensors = self._view, self._tensors
        with holding(op, [x, *tensors.values()], view):
            new = change(view._picked(tensors))
            gather.scatter(op, view, tensors, new) if tensors else assign(op, view, new)
        return self
