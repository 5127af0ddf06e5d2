"""The part of a view that hands its values to Python, NumPy and other libraries."""

from __future__ import annotations

import operator
import struct
from typing import Any, NoReturn

import numpy as np

from .._core.handle import Array, require_host, this_thread
from .._core.storage import VALUE
from .._dtypes import REALS, DType, DTypeLike
from .._errors import ArgumentError, DTypeError, ShapeError, ThreadOwnershipError, TraceError
from .._native import ffi
from .._native.float_mode import in_default_float_mode, is_default_float_mode
from .._ops.snapshots import snapshot, values
from . import exporting, numpy_protocols
from .printing import describe
from .strided import Strided

_UNPACKERS: dict[DType, Any] = {
    x: struct.Struct(x.char).unpack for x in REALS if isinstance(x, np.dtype)
}


@in_default_float_mode
def _as_python(array: Array) -> Any:
    """Under flush-to-zero, a subnormal float32 would otherwise widen to 0.0."""
    return array.tolist()


@in_default_float_mode
def _as_dtype(array: Array, dtype: DTypeLike) -> Array:
    return array.astype(dtype, copy=False)


class Readable(Strided):
    __slots__ = ()
    __array_priority__ = 0.0  # an ndarray's; Dask's tensordot reads it

    def numpy(self, *, copy: bool | None = None) -> Array:
        """An ndarray on the same memory, or a read-only snapshot if that is shared and not frozen.

        `copy=True` always gives a writable copy; `copy=False` raises rather than copy.

        >>> nd.ones(2).numpy()
        array([1., 1.], dtype=float32)
        """
        return exporting.to_numpy(self, copy)

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> Array:
        if dtype is None or self.dtype == dtype:
            return self.numpy(copy=copy)
        if copy is not None and not copy:
            raise ArgumentError(f"a {self.dtype} view needs a copy to become {np.dtype(dtype)}")
        require_host("numpy", self)
        return _as_dtype(values("numpy", self), dtype)

    @property
    def __array_interface__(self) -> NoReturn:
        """NumPy would prefer this to `__array__`, and go around the locks. Pillow asks for it."""
        raise AttributeError("a view has no __array_interface__; pass view.numpy() instead")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return numpy_protocols.call_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return numpy_protocols.call_function(function, arguments, options)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A capsule of bools, integers, floats or complex numbers.

        It holds a copy, or under `copy=False` is refused, if the memory is shared or misaligned, or
        a stride is negative or not a whole number of elements. Read-only memory is lent only under
        `copy=False`, and never in a legacy capsule, which has no flag for it.
        """
        return exporting.to_dlpack(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return exporting.dlpack_device(self)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return exporting.cuda_interface(self)

    def tolist(self) -> Any:
        """The elements as nested lists of Python values.

        >>> nd.ones((2, 1)).tolist()
        [[1.0], [1.0]]
        """
        return _as_python(values("tolist", self))

    def item(self) -> Any:
        """The only element, as a Python value.

        >>> nd.arange(5)[-1].item()
        4
        """
        storage, layout = self._storage, self._layout
        if storage.read_only is VALUE and storage.is_host_memory and layout.size == 1:
            unpack = _UNPACKERS.get(layout.dtype)  # a shortcut, since a value needs no lock
            is_readable = self._owner is None or self._owner is this_thread.token
            if unpack and is_readable and is_default_float_mode():
                return unpack(ffi.buffer(self._pointer, layout.nbytes))[0]
        if self.size != 1:
            raise ShapeError(
                f"only a view of one element is a single value, not shape {self.shape}"
            )
        return _as_python(values("item", self).reshape(()))

    def tobytes(self) -> bytes:
        """The elements' bytes, in row-major order.

        >>> nd.asarray([[1, 2], [3, 4]], nd.uint8).T.tobytes().hex()
        '01030204'
        """
        return snapshot("tobytes", self.view(f"V{self.itemsize}")).tobytes()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __bytes__(self) -> bytes:
        if not self.ndim and self.dtype.kind in "iu":
            return bytes(self.item())  # that many zeros, as for an int or a 0-d ndarray
        return self.tobytes()

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self.item(), ndigits)

    def __format__(self, spec: str) -> str:
        if spec:
            return format(self.item(), spec)
        try:
            return repr(self) if self.ndim else format(self.item())
        except (ThreadOwnershipError, TraceError):  # the repr says why there is no value
            return repr(self)

    def __index__(self) -> int:
        if self.ndim == 1 and self.dtype.kind in "iu" and self.itemsize > 1:
            # After a TypeError, bytearray() would go on to take one byte from each element.
            raise ShapeError(
                f"a view of shape {self.shape} is not one integer; for its bytes, use .tobytes()"
            )
        if self.ndim or self.dtype.kind not in "iu":
            raise DTypeError(f"only a 0-d integer view is an index, not {self.dtype} {self.shape}")
        return operator.index(self.item())

    def __repr__(self) -> str:
        return describe(self)
