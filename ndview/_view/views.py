"""`View`, `LocalView` and `SharedView`. Each operation is written once, on `View`."""

from __future__ import annotations

import operator
import sys
from contextlib import AbstractContextManager
from typing import Any, Self, SupportsIndex, TypeVar, cast, final

from .._core import sharing
from .._core.cuda.devices import as_device
from .._core.handle import Array, Handle, Tensor, make_handle, this_thread
from .._core.layout import ShapeLike, reshaped
from .._dispatch.conversion import as_operand
from .._dispatch.execute import execute, execute_on_two
from .._dispatch.lists import with_lists_converted
from .._dispatch.scalars import is_scalar
from .._dtypes import DType, DTypeLike, as_dtype
from .._errors import ArgumentError, DTypeError
from .._expressions.composed import clip_as_op
from .._ops import einsum, elementwise, ordering, reduce
from .._ops.axes import reshape
from .._ops.copy import copy_to, plan_copy
from .._ops.matmul import plan_matmul
from .._ops.repeating import repeat_entries
from .._ops.softmax import softmax
from .._typing import as_method, operator_of_two
from .converting import as_view
from .exporting import borrow
from .foreign import Foreign
from .indexed import Indexed, as_value
from .pickling import reduce_view
from .strided import varargs

V = TypeVar("V", bound="View")

_LARGE_COPY_BYTES = 4 << 20
API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


class View(Indexed, Foreign):
    """A shape, byte strides and a dtype over a storage: the base of `LocalView` and `SharedView`.

    >>> isinstance(nd.zeros(3), nd.View)
    True
    """

    __slots__ = ()

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        raise DTypeError("View is only a base class; use ndview.asarray, LocalView or SharedView")

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *API_VERSIONS):
            raise ArgumentError(
                f"ndview follows the Array API up to {API_VERSIONS[-1]}, not {api_version!r}"
            )
        return sys.modules["ndview"]

    # Threads

    def share(self) -> SharedView:
        """A view of the same memory that any thread may use. It never copies.

        >>> nd.arange(2).share()
        SharedView([0, 1], shape=(2,), dtype=int64)
        """
        sharing.share(self)
        return self._as_kind(SharedView, None)

    def freeze(self) -> SharedView:
        """Makes the whole storage immutable for good, so that any thread may read it unlocked.

        >>> nd.arange(2).freeze()
        SharedView([0, 1], shape=(2,), dtype=int64, frozen)
        """
        sharing.freeze(self)
        return self._as_kind(SharedView, None)

    def to_local(self) -> LocalView:
        """A private, writable, contiguous copy on the same device.

        After a large copy from a mapped file it lets go of those pages, so as not to hold both.

        >>> nd.arange(2).freeze().to_local()
        LocalView([0, 1], shape=(2,), dtype=int64)
        """
        copy = copy_to("to_local", LocalView, self, self.dtype, self._storage.device)
        if self._layout.nbytes >= _LARGE_COPY_BYTES:
            self._release_pages()
        return copy

    def borrow(self) -> AbstractContextManager[Array]:
        """Lends its memory to a `with` block as a read-only ndarray, under the read lock.

        >>> with nd.arange(3).share().borrow() as array:
        ...     print(np.median(array))
        1.0
        """
        return borrow(self, writable=False)

    def borrow_mut(self) -> AbstractContextManager[Array]:
        """Lends its memory to a `with` block as a writable ndarray, under the write lock.

        >>> view = nd.asarray([2, 1]).share()
        >>> with view.borrow_mut() as array:
        ...     array.sort()
        >>> view.tolist()
        [1, 2]
        """
        return borrow(self, writable=True)

    def _as_kind(self, cls: type[V], owner: object) -> V:
        return make_handle(cls, self._storage, self._pointer, self._layout, owner)

    # Copies

    def copy(self) -> Self:
        """A writable, contiguous copy of the same kind.

        >>> nd.arange(2).freeze().copy()
        SharedView([0, 1], shape=(2,), dtype=int64)
        """
        return self._copy("copy", self.dtype)

    def contiguous(self) -> Self:
        """The view itself if it is contiguous, and otherwise a copy.

        >>> nd.zeros((2, 3)).T.contiguous().strides
        (8, 4)
        """
        return self if self.is_contiguous else self._copy("contiguous", self.dtype)

    def astype(self, dtype: DTypeLike) -> Self:
        """A contiguous copy in another dtype.

        >>> nd.asarray([-1.5, 2.5]).astype(nd.int32).tolist()
        [-1, 2]
        """
        return self._copy("astype", as_dtype(dtype))

    def to(self, device: str) -> Self:
        """The view itself if it is on `device`, or else a contiguous copy of the same kind.

        >>> x = nd.ones(2).to("cuda" if nd.cuda.is_available() else "cpu")
        """
        target = as_device("to", device)
        if target == self._storage.device:
            return self
        copy = copy_to("to", type(self), self, self.dtype, target)
        if self._owner is None:
            return cast(Self, copy.freeze() if self.is_frozen else copy.share())
        return copy

    def to_device(self, device: str, /, *, stream: None = None) -> Self:
        """The standard's name for `to`. The copy is made on the current stream.

        >>> nd.ones(2).to_device("cpu").device
        'cpu'
        """
        if stream is not None:
            raise ArgumentError("to_device: takes no stream; call it inside `with stream:`")
        return self.to(device)

    def reshape(self, *shape: ShapeLike, copy: bool | None = None) -> Self:
        """The same elements in another shape, with at most one -1. It copies only if it must.

        >>> nd.arange(4).reshape(2, -1).tolist()
        [[0, 1], [2, 3]]
        """
        extents = varargs("reshape", shape)
        if not copy and (layout := reshaped(self._layout, extents)):  # the usual case, made quick
            return self._with_layout(layout)
        return cast(Self, reshape(self, extents, copy=copy))

    def ravel(self) -> Self:
        """The elements along one contiguous axis. It copies unless the view is contiguous.

        >>> nd.arange(4).reshape(2, 2).T.ravel().tolist()
        [0, 2, 1, 3]
        """
        return self.contiguous().reshape(-1)

    def flatten(self) -> Self:
        """A copy of the elements along one axis.

        >>> nd.zeros((2, 3)).flatten().shape
        (6,)
        """
        return self._copy("flatten", self.dtype).reshape(-1)

    def repeat(self, repeats: Any, axis: int | None = None, *, out: Tensor | None = None) -> Any:
        """Each entry several times over, as in NumPy. PyTorch's `repeat` is `ndview.tile`.

        >>> nd.arange(2).repeat(2).tolist()
        [0, 0, 1, 1]
        """
        return repeat_entries(self, repeats, axis, out, LocalView)

    def _copy(self, op: str, dtype: DType) -> Self:
        copy: Self = execute(op, plan_copy, (self,), (dtype,))
        return copy

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return reduce_view(self, operator.index(protocol))

    # Operations

    def _apply(self, op: str, *operands: Any, in_place: bool = False) -> Any:
        if not in_place:
            return elementwise.apply(op, operands, None, LocalView)
        if not self._is_value():
            return elementwise.apply(op, operands, self)
        method: Any = elementwise.as_operator(op)
        result = method(*operands)
        return result if result is NotImplemented or result._layout.shape else as_value(result)

    # The commonest operators go straight to their ops.
    __add__ = elementwise.as_operator("add")
    __sub__ = elementwise.as_operator("subtract")
    __mul__ = elementwise.as_operator("multiply")
    __truediv__ = elementwise.as_operator("divide")
    __lt__ = elementwise.as_operator("less")
    __gt__ = elementwise.as_operator("greater")

    def __divmod__(self, other: Any) -> tuple[View, View]:
        return elementwise.apply_divmod(self, other, LocalView)

    def __rdivmod__(self, other: Any) -> tuple[View, View]:
        return elementwise.apply_divmod(other, self, LocalView)

    def clip(self, min: Any = None, max: Any = None, *, out: Tensor | None = None) -> Any:
        """The elements, raised to `min` and then lowered to `max`; see `ndview.clip`.

        >>> nd.arange(4).clip(max=2).tolist()
        [0, 1, 2, 2]
        """
        return elementwise.apply(*clip_as_op(self, min, max), out, LocalView)

    round = as_method(elementwise.round)
    softmax = as_method(softmax)
    sum = as_method(reduce.sum)
    mean = as_method(reduce.mean)
    max = as_method(reduce.max)
    min = as_method(reduce.min)
    argmax = as_method(reduce.argmax)
    argmin = as_method(reduce.argmin)
    prod = as_method(reduce.prod)
    var = as_method(reduce.var)
    std = as_method(reduce.std)
    any = as_method(reduce.any)
    all = as_method(reduce.all)
    cumsum = as_method(reduce.cumsum)
    cumprod = as_method(reduce.cumprod)
    argsort = as_method(ordering.argsort)

    def nonzero(self) -> tuple[Self, ...]:
        """The indices of the nonzero elements; see `ndview.nonzero`.

        >>> nd.asarray([0, 7, 5]).nonzero()[0].tolist()
        [1, 2]
        """
        return ordering.nonzero(self)

    def matmul(self, other: Tensor, out: Tensor | None = None) -> Any:
        """`self @ other`; see `ndview.matmul`.

        >>> nd.ones((2, 3)).matmul(nd.ones(3), out=nd.empty(2)).tolist()
        [3.0, 3.0]
        """
        return execute("matmul", plan_matmul, (self, other), (), out, LocalView)

    def dot(self, other: Tensor, out: Tensor | None = None) -> Any:
        """NumPy's `dot`: sums over the last axis, and the last but one of `other`.

        >>> nd.arange(3).dot(nd.arange(3)).item()
        5
        """
        if not is_scalar(other):
            other = as_operand(with_lists_converted("dot", [self, other])[1])
            if self.ndim and other.ndim:
                return einsum.dot(self, other, out, LocalView)
        return elementwise.apply("multiply", (self, other), out, LocalView)

    @operator_of_two
    def __matmul__(self, other: Tensor) -> Any:
        if isinstance(other, Handle):
            return execute_on_two("matmul", plan_matmul, self, other)
        return execute("matmul", plan_matmul, (self, other), (), None, LocalView)

    def __rmatmul__(self, other: Tensor) -> Any:
        return execute("matmul", plan_matmul, (other, self), (), None, LocalView)

    def __imatmul__(self, other: Tensor) -> Self:  # type: ignore[misc]
        self.matmul(other, out=self)
        return self


@final
class LocalView(View):
    """A view for the thread that made it, with no locking. `LocalView(obj)` copies only if it must.

    >>> nd.LocalView([[1.0, 2.0]])
    LocalView([[1., 2.]], shape=(1, 2), dtype=float32)
    """

    __slots__ = ()

    def __new__(cls, obj: Any) -> LocalView:
        view = as_view("LocalView", obj)
        view._check_thread("LocalView")
        return view._as_kind(LocalView, this_thread.token)


@final
class SharedView(View):
    """A view that any thread may use; each op locks its storage.

    It copies `obj`, so that nothing else can reach the memory. With `copy=False` it wraps `obj`,
    and whoever still holds `obj` is outside the lock.

    >>> nd.SharedView([1, 2])
    SharedView([1, 2], shape=(2,), dtype=int64)
    """

    __slots__ = ()

    def __new__(cls, obj: Any, copy: bool | None = True) -> SharedView:
        return as_view("SharedView", obj, copy=copy).share()


Handle._local_class = LocalView
