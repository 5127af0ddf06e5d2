"""`Weight` and `pack`."""

from __future__ import annotations

import io
import math
import operator
import os
import pickle
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, Self, SupportsIndex, final

import numpy as np

from .._core.cuda.devices import as_device
from .._core.formats import Format, as_format
from .._core.handle import Array, Tensor, constant, dtype_of, locate, running_eagerly
from .._core.layout import Shape, ShapeLike, as_int, as_ints, contiguous
from .._core.weight import WeightHandle, is_in_panels
from .._dispatch.conversion import is_tensor
from .._dispatch.execute import holding
from .._dispatch.indexing import as_index_tensor, holds_tensors
from .._dtypes import FLOATS, DTypeLike, as_dtype, float32, require_dtype
from .._errors import ArgumentError, BoundsError, DeviceError, DTypeError, FormatError, ShapeError
from .._ops import weights
from .converting import as_view
from .packing import BYTE, into_panels, some_rows, standard_chunks
from .pickling import device_for_unpickling
from .views import LocalView, SharedView, View

_MADE_BY_PACK = ("float32", "float16", "bfloat16", "q8_0", "q4_0")

# One for all weights: a repacking uses every core anyway. A forked child cannot wait for it.
_repacking = threading.RLock()
os.register_at_fork(after_in_child=_repacking._at_fork_reinit)  # type: ignore[attr-defined]


@final
class Weight(WeightHandle):
    """An immutable matrix, laid out and perhaps quantised for `linear`. Any thread may use it.

    `pack`, `load` and `Weight.from_bytes` make one.

    >>> nd.pack(nd.ones((4, 32)), "q4_0")
    Weight(shape=(4, 32), format='q4_0')
    """

    __slots__ = ()

    _data: View

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        raise DTypeError("a Weight is made by ndview.pack, ndview.load or Weight.from_bytes")

    @staticmethod
    def from_bytes(data: Any, shape: ShapeLike, format: str) -> Weight:
        """A copy of the format's standard bytes, which may be in any buffer, array or view.

        >>> nd.Weight.from_bytes(bytes(34), (1, 32), "q8_0").unpack().sum().item()
        0.0
        """
        op = "Weight.from_bytes"
        if not (isinstance(data, bytes) or is_tensor(data)):
            raise DTypeError(f"{op}: data must be bytes, or an array, not {type(data).__name__}")
        given = as_view(op, np.frombuffer(data, BYTE) if isinstance(data, bytes) else data)
        given._check_readable(op)
        with running_eagerly():
            copy = given.to_local()
            flat = copy._with_layout(contiguous((copy.nbytes,), BYTE)).freeze()
            return weight_on(flat, as_ints(op, shape), format, op)

    @property
    def shape(self) -> Shape:
        """That of its values: (out, in) for a matrix.

        >>> nd.pack(nd.ones((4, 32))).shape
        (4, 32)
        """
        return self._shape

    @property
    def format(self) -> str:
        """The name of its format.

        >>> nd.pack(nd.ones((4, 32), nd.bfloat16)).format
        'bfloat16'
        """
        return self._format.name

    @property
    def nbytes(self) -> int:
        """The length of `tobytes()`. In memory, its rows are rounded up to a multiple of 32.

        >>> nd.pack(nd.ones((4, 32)), "q4_0").nbytes
        72
        """
        return self._rows * self._data.shape[1]

    @property
    def device(self) -> str:
        """Where it is, as for a view.

        >>> nd.pack(nd.ones((4, 32))).device
        'cpu'
        """
        return self._data.device

    def to(self, device: str) -> Weight:
        """The weight itself if it is on `device`, or else a copy there.

        >>> w = nd.pack(nd.ones((4, 32))).to("cuda" if nd.cuda.is_available() else "cpu")
        """
        if as_device("to", device) == self._data._storage.device:
            return self
        with running_eagerly():
            if is_in_panels(data := self._data) or len(self._shape) < 2:
                return self._over(data.to(device))
            return _packed("to", [self], self._shape, self._format, device)

    def reshape(self, *shape: ShapeLike) -> Weight:
        """The same rows, grouped in another way. The last axis must stay, and one size may be -1.

        >>> nd.pack(nd.ones((6, 32))).reshape(2, -1, 32).shape
        (2, 3, 32)
        """
        values = np.broadcast_to(np.False_, self._shape)  # takes no memory
        wanted = as_view("reshape", values).reshape(*shape).shape
        if wanted[-1:] != self._shape[-1:] or (len(wanted) < 2 <= len(self._shape)):
            raise ShapeError(
                f"reshape: a Weight keeps its rows, so shape {self._shape} cannot become {wanted}"
            )
        return self._of(self._data, wanted, self._format)

    def unpack(self, dtype: DTypeLike = float32) -> SharedView:
        """A new view of its values.

        >>> nd.pack(nd.asarray([[1.5, -2.0]]), "float16").unpack().tolist()
        [[1.5, -2.0]]
        """
        values: SharedView = weights.unpack("unpack", self, as_dtype(dtype))
        return values

    def tobytes(self) -> bytes:
        """Its format's standard bytes, row after row, as a GGUF file holds them.

        >>> nd.pack(nd.asarray([[1.0]]), "bfloat16").tobytes()
        b'\\x80?'
        """
        joined = io.BytesIO()
        for chunk in self._chunks():
            joined.write(chunk.data)
        return joined.getvalue()

    def _chunks(self) -> Iterator[Array]:
        """The standard bytes, a few megabytes at a time."""
        self._data._check_readable("tobytes")
        chunks = standard_chunks("tobytes", self)
        while True:
            with running_eagerly():
                if (chunk := next(chunks, None)) is None:
                    return
                array = chunk.numpy().reshape(-1)
            yield array

    def _panels(self) -> View:
        if not is_in_panels(self._data) and len(self._shape) >= 2:
            with _repacking, running_eagerly():
                if not is_in_panels(self._data):
                    packed = _packed("pack", [self], self._shape, self._format, self.device)
                    self._data = packed._data
        return self._data

    def __getitem__(self, index: Any) -> Any:
        """Rows of a matrix as float32, or one `Weight` out of a stack of them."""
        if len(self._shape) > 2:
            return self._member(index)
        if len(self._shape) < 2 or isinstance(index, tuple) or index is None or index is ...:
            raise BoundsError(
                f"indexing: a Weight gives whole rows, so one of shape {self._shape} takes no "
                f"index {index!r:.60}; index its .unpack()"
            )
        indices = as_index_tensor(range(len(self))[index] if isinstance(index, slice) else index)
        if dtype_of(indices).kind == "b":
            raise BoundsError("indexing: a Weight's rows are chosen by integers, not by a mask")
        if locate(indices)[0].reshaped((indices.size,)) is None:
            indices = indices.copy()
        if isinstance(indices, np.ndarray) and not holds_tensors(index) and indices is not index:
            indices = constant(indices)  # an int or a slice has no say in the kind
        return weights.unpack_rows("indexing", self, indices, LocalView)

    def _member(self, index: Any) -> Weight:
        place, inner = as_int("indexing", index, "the index of a stack of weights"), self._shape[1:]
        if not -len(self) <= place < len(self):
            raise BoundsError(f"index {place} is out of range for axis 0 of size {len(self)}")
        rows = math.prod(inner[:-1])
        top = place % len(self) * rows
        return self._of(some_rows("indexing", self, range(top, top + rows)), inner, self._format)

    def __len__(self) -> int:
        return self._shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        """Every op but `linear` asks for this, and so does NumPy."""
        raise DTypeError(
            f"a Weight in {self.format} is no view: multiply by it with ndview.linear, or take its "
            "values with .unpack()"
        )

    __add__ = __sub__ = __mul__ = __truediv__ = __matmul__ = __neg__ = __array__
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rmatmul__ = __array__

    def __repr__(self) -> str:
        device = "" if self.device == "cpu" else f", device={self.device!r}"
        return f"Weight(shape={self._shape}, format={self.format!r}{device})"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        data = self.tobytes()
        payload = pickle.PickleBuffer(data) if operator.index(protocol) >= 5 else data
        return _restore_weight, (self._shape, self.format, payload, self.device)


def _restore_weight(shape: Shape, format: str, data: Any, device: str) -> Weight:
    """Saved pickles call this as ndview._restore_weight, so that name and signature must stay."""
    return Weight.from_bytes(data, shape, format).to(device_for_unpickling(device, "weight"))


_restore_weight.__module__ = "ndview"


def weight_on(data: View, shape: Shape, format: str, op: str = "load") -> Weight:
    """A weight on a frozen vector of standard bytes. It reads none of them."""
    known = as_format(op, format)
    if min(shape, default=0) < 0:
        raise ShapeError(f"{op}: shape {shape} holds a negative size")
    contiguous(shape, float32)  # refuses what could not be unpacked
    layout = contiguous((math.prod(shape[:-1]), known.row_bytes(op, shape)), BYTE)
    if data.nbytes != layout.nbytes:
        raise FormatError(
            f"{op}: {known.name} of shape {shape} takes {layout.nbytes:,} bytes, not "
            f"{data.nbytes:,}"
        )
    return Weight._of(data._with_layout(layout), shape, known)


def pack(weight: Tensor | Weight | Sequence[Tensor | Weight], format: str | None = None) -> Weight:
    """Lays out a matrix of shape (out, in) for `linear`, converting it to `format` if given.

    The formats that it makes are "float32", "float16", "bfloat16", "q8_0" and "q4_0". A list of
    matrices is joined row after row, so that one product serves them all. A stack of shape
    (experts, out, in) stays a stack.

    It refuses to quantise a NaN, an infinity, or a value whose block's float16 scale would
    overflow: above about 8 million in q8_0, and half a million in q4_0. A block too small for that
    scale becomes zeros. To a half type, it rounds as `astype` does.

    >>> w = nd.pack([nd.ones((1, 32)), nd.zeros((2, 32))], "q4_0")
    >>> nd.linear(nd.full(32, 127.0), w).tolist()
    [4064.0, 0.0, 0.0]
    """
    is_list = isinstance(weight, (list, tuple)) and all(map(_is_matrix, weight))
    sources = [_as_source(each) for each in (weight if is_list else [weight])]
    if not sources:
        raise ArgumentError("pack: the list of matrices is empty")
    shapes, devices = [x.shape for x in sources], {x.device for x in sources}
    for shape in shapes:
        if len(shape) != 2 and (is_list or len(shape) != 3):  # a stack must come by itself
            raise ShapeError(f"pack: a weight must have shape (out, in), not {shape}")
    if len({shape[-1] for shape in shapes}) > 1:
        raise ShapeError(f"pack: matrices must have one width to be joined, not shapes {shapes}")
    if len(devices) > 1:
        raise DeviceError(
            f"pack: the matrices are on {' and '.join(sorted(devices))}; move them to one device "
            "with .to()"
        )
    target = _choose_format(sources, format)
    if len(sources) == 1 and isinstance(only := sources[0], Weight) and only._format == target:
        only._panels()
        return only
    shape = (sum(shape[0] for shape in shapes), *shapes[0][1:])
    with running_eagerly(), holding("pack", sources, None):
        return _packed("pack", sources, shape, target, devices.pop())


def _is_matrix(item: Any) -> bool:
    """Tells a list of matrices from one matrix that is a list of rows."""
    return isinstance(item, Weight) or (item.ndim if isinstance(item, View) else np.ndim(item)) >= 2


def _as_source(matrix: Tensor | Weight) -> View | Weight:
    source = matrix if isinstance(matrix, Weight) else as_view("pack", matrix)
    if isinstance(source, View):
        require_dtype("pack", source.dtype, FLOATS)
    (source._data if isinstance(source, Weight) else source)._check_readable("pack")
    return source


def _choose_format(sources: Sequence[View | Weight], wanted: str | None) -> Format:
    names = sorted({x.format if isinstance(x, Weight) else str(x.dtype) for x in sources})
    choices = ", ".join(_MADE_BY_PACK)
    if wanted is None and (len(names) > 1 or names == ["float64"]):
        raise DTypeError(
            f"pack: no format keeps {' and '.join(names)} as it is; give format=, one of {choices}"
        )
    format = as_format("pack", names[0] if wanted is None else wanted)
    if format.name not in _MADE_BY_PACK and names != [format.name]:
        raise ArgumentError(
            f"pack: {format.name} comes only from files, which llama.cpp's quantiser makes; pack "
            f"makes {choices}"
        )
    return format


def _packed(
    op: str, sources: Sequence[View | Weight], shape: Shape, format: Format, device: str
) -> Weight:
    return Weight._of(into_panels(op, sources, shape, format).freeze().to(device), shape, format)
