"""Any tensor, number or nested list as a view, copied only if it must be."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from .._core.cuda.devices import as_device
from .._core.handle import Array, Handle, this_thread
from .._dispatch.conversion import as_operand, expose, expose_itself, leaf_types, wrap
from .._dispatch.python_data import from_python, in_default_dtype
from .._dtypes import DType, bfloat16
from .._errors import ArgumentError
from .._ops.copy import copy_to

if TYPE_CHECKING:
    from .views import View


def as_view(
    op: str,
    obj: Any,
    dtype: DType | None = None,
    copy: bool | None = None,
    device: str | None = None,
) -> View:
    """`obj` itself if it is a view that will do, and otherwise a LocalView.

    As in NumPy, `copy=True` always copies, None copies only if it must, and False raises instead.
    """
    must_share = copy is not None and not copy
    exposed = expose_itself(op, obj) if must_share else expose(obj)
    copied = exposed is None or (not isinstance(exposed, Handle) and not exposed.dtype.isnative)
    if exposed is None:
        exposed, dtype = _from_data(obj, dtype)
    operand = as_operand(exposed)
    view = cast("View", operand if isinstance(operand, Handle) else wrap(operand))
    dtype = view.dtype if dtype is None else dtype
    place = view._storage.device if device is None else as_device(op, device)
    converts = dtype != view.dtype or place != view._storage.device
    if must_share and (copied or converts):
        raise ArgumentError(
            f"{op}: this {type(obj).__name__} needs a copy to become native {dtype} on "
            f"{device or view.device}"
        )
    # What was just converted is a copy already. But a trace converts it only once, and each call of
    # the compiled function needs memory of its own.
    needs_copy = bool(this_thread.recorder) if copied else copy
    if converts or needs_copy:
        return cast("View", copy_to(op, view._local_class, view, dtype, place))
    return view


def _from_data(obj: Any, dtype: DType | None) -> tuple[Array, DType | None]:
    """Numbers or nested lists as an ndarray, and the dtype that it is to have in the end."""
    if dtype is None:
        leaves = leaf_types(obj)
        if leaves != {bfloat16}:
            return in_default_dtype(obj, leaves), None
        dtype = bfloat16  # by way of float64, which needs no ml_dtypes
    return from_python(obj, dtype), dtype
