"""The part of a view that only describes memory: its attributes, and other views of it."""

from __future__ import annotations

from typing import Any, Self, SupportsIndex

import numpy as np

from .._core.cuda.devices import device_name
from .._core.handle import Handle, make_handle, this_thread
from .._core.layout import (
    Layout,
    Shape,
    ShapeLike,
    as_axes,
    as_int,
    as_ints,
    layout_of,
    squeezed,
    swapped,
    transposed,
)
from .._core.storage import FROZEN, FileStorage, TracedStorage
from .._dtypes import DType, DTypeLike, as_dtype, bfloat16
from .._errors import DTypeError, ShapeError, TraceError
from .._native import address_of


def varargs(op: str, values: tuple[Any, ...]) -> Shape:
    """Accepts both f(2, 3) and f((2, 3))."""
    return as_ints(op, values[0] if len(values) == 1 else values)


class Strided(Handle):
    __slots__ = ()

    def _with_layout(self, layout: Layout, offset: int = 0) -> Self:
        pointer = self._pointer + offset if offset else self._pointer
        return make_handle(type(self), self._storage, pointer, layout, self._owner)

    def _release_pages(self) -> None:
        """Those of a mapped file, unless they may also hold rows that are yet to be read."""
        if isinstance(self._storage, FileStorage) and self._layout.is_contiguous():
            self._storage.release_pages(self._pointer, self._layout.nbytes)

    def _distance_from_start(self) -> int:
        return address_of(self._pointer) - address_of(self._storage.start)

    @property
    def shape(self) -> Shape:
        """The size of each axis.

        >>> nd.zeros((2, 3)).shape
        (2, 3)
        """
        return self._layout.shape

    @property
    def strides(self) -> Shape:
        """The bytes from one element to the next along each axis.

        >>> nd.zeros((2, 3))[::-1].strides
        (-12, 4)
        """
        if recorder := this_thread.recorder:
            recorder.reads_strides = True
        return self._layout.strides

    @property
    def byte_offset(self) -> int:
        """The bytes from the start of the storage to the element whose indices are all zero.

        >>> nd.zeros((2, 3))[1].byte_offset
        12
        """
        if isinstance(self._storage, TracedStorage) and self._storage.is_argument:
            raise TraceError("byte_offset: a trace serves arguments at any offset")
        return self._distance_from_start()

    @property
    def dtype(self) -> DType:
        """A NumPy dtype, or `ndview.bfloat16`.

        >>> nd.zeros(2).dtype == np.float32
        True
        """
        return self._layout.dtype

    @property
    def device(self) -> str:
        """Where the memory is: "cpu" or "cuda:N".

        >>> nd.zeros(2).device
        'cpu'
        """
        return device_name(self._storage.device)

    @property
    def ndim(self) -> int:
        """The number of axes.

        >>> nd.zeros((2, 3)).ndim
        2
        """
        return self._layout.ndim

    @property
    def size(self) -> int:
        """The number of elements.

        >>> nd.zeros((2, 3)).size
        6
        """
        return self._layout.size

    @property
    def itemsize(self) -> int:
        """The bytes in one element.

        >>> nd.zeros(6, nd.float16).itemsize
        2
        """
        return self._layout.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The size of a contiguous copy.

        >>> nd.zeros(6)[::2].nbytes
        12
        """
        return self._layout.nbytes

    @property
    def is_contiguous(self) -> bool:
        """Whether the elements lie in row-major order with no gaps.

        >>> nd.zeros((2, 3)).T.is_contiguous
        False
        """
        return self._layout.is_contiguous()

    @property
    def is_frozen(self) -> bool:
        """Whether the storage is immutable; see `freeze`.

        >>> nd.zeros(2).freeze()[0].is_frozen
        True
        """
        return self._storage.state is FROZEN

    @property
    def T(self) -> Self:
        """The view with all its axes reversed.

        >>> nd.zeros((2, 3, 4)).T.shape
        (4, 3, 2)
        """
        return self._with_layout(transposed("T", self._layout))

    @property
    def mT(self) -> Self:
        """The view with its last two axes swapped.

        >>> nd.zeros((2, 3, 4)).mT.shape
        (2, 4, 3)
        """
        if self.ndim < 2:
            raise ShapeError(f"mT: needs at least two axes, not shape {self.shape}")
        return self._with_layout(swapped("mT", self._layout, -2, -1))

    def transpose(self, *axes: ShapeLike | None) -> Self:
        """The view with its axes in the given order, or reversed.

        >>> nd.zeros((2, 3, 4)).transpose(2, 0, 1).shape
        (4, 2, 3)
        """
        if not axes or (len(axes) == 1 and axes[0] is None):
            return self.T
        return self._with_layout(transposed("transpose", self._layout, varargs("transpose", axes)))

    def swapaxes(self, axis1: SupportsIndex, axis2: SupportsIndex) -> Self:
        """The view with two axes exchanged.

        >>> nd.zeros((2, 3, 4)).swapaxes(0, 1).shape
        (3, 2, 4)
        """
        op = "swapaxes"
        return self._with_layout(swapped(op, self._layout, as_int(op, axis1), as_int(op, axis2)))

    def squeeze(self, axis: ShapeLike | None = None) -> Self:
        """The view without the given axes of size 1, or without all of them.

        >>> nd.zeros((1, 3, 1)).squeeze(0).shape
        (3, 1)
        """
        return self._with_layout(squeezed(self._layout, as_axes("squeeze", axis)))

    def broadcast_to(self, shape: ShapeLike) -> Self:
        """The view repeated along new or size-1 axes. It cannot be written.

        >>> nd.arange(2).broadcast_to((2, 2)).tolist()
        [[0, 1], [0, 1]]
        """
        op = "broadcast_to"
        return self._with_layout(self._layout.broadcast_to(op, as_ints(op, shape)))

    def view(self, dtype: DTypeLike = None) -> Self:
        """The same bytes, read as another dtype. If its size differs, the last axis is resized.

        Unlike PyTorch's `view`, it takes no shape.

        >>> hex(nd.ones(1).view(nd.int32).item())
        '0x3f800000'
        """
        first = dtype[0] if isinstance(dtype, (tuple, list)) and dtype else dtype
        if isinstance(first, int):
            raise DTypeError("view: takes a dtype; for another shape, use .reshape()")
        wanted = self.dtype if dtype is None else as_dtype(dtype)
        if wanted is not bfloat16 and dtype is not None and wanted != np.dtype(dtype):
            raise DTypeError(f"view: {np.dtype(dtype)} is not in this machine's byte order")
        shape, strides = self.shape, self._layout.strides
        if wanted.itemsize != self.itemsize:
            has_gaps = not shape or (self.size and shape[-1] > 1 and strides[-1] != self.itemsize)
            if has_gaps or shape[-1] * self.itemsize % wanted.itemsize:
                raise ShapeError(
                    f"view: {self.dtype} of shape {shape} and strides {strides} cannot be read as "
                    f"{wanted}; the last axis must be contiguous, and hold whole elements of it"
                )
            shape = (*shape[:-1], shape[-1] * self.itemsize // wanted.itemsize)
            strides = (*strides[:-1], wanted.itemsize)
        return self._with_layout(layout_of(shape, strides, wanted))

    def as_strided(
        self, shape: ShapeLike, strides: ShapeLike, byte_offset: SupportsIndex | None = None
    ) -> Self:
        """Any view that stays inside the storage.

        Strides count bytes. `byte_offset` counts from the storage's start, and defaults to this
        view's.

        >>> nd.arange(4).as_strided((3, 2), (8, 8)).tolist()
        [[0, 1], [1, 2], [2, 3]]
        """
        op = "as_strided"
        extents, steps = as_ints(op, shape), as_ints(op, strides, "strides")
        if len(extents) != len(steps):
            raise ShapeError(f"{op}: shape {extents} and strides {steps} differ in length")
        move = 0
        if byte_offset is not None:
            move = as_int(op, byte_offset, "byte_offset") - self.byte_offset
        start = self._distance_from_start() + move
        layout = layout_of(extents, steps, self.dtype)
        low, high = (start + edge for edge in layout.span())
        self._storage.require_inside(op, low, high)
        return self._with_layout(layout, move)
