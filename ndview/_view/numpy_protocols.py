"""NumPy's functions on views: our kernels where we have them, and otherwise NumPy's own."""

from __future__ import annotations

import functools
import importlib.util
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core.handle import (
    Array,
    Handle,
    device_of,
    dtype_of,
    require_host,
    running_eagerly,
    this_thread,
)
from .._core.sharing import export_array
from .._core.storage import SHARED
from .._dispatch.execute import each, execute, holding
from .._dtypes import FLOATS, bfloat16, float32, float64
from .._errors import DTypeError
from .._expressions.tracer import Symbol
from .._native import CData
from .._ops.copy import assign
from .._ops.elementwise import apply_ufunc
from .._ops.matmul import plan_matmul
from .._ops.snapshots import values
from .exporting import to_numpy
from .numpy_tracing import is_traced, record_function, refusal

_WRITE_THEIR_FIRST_ARGUMENT = {
    np.copyto, np.put, np.place, np.putmask, np.put_along_axis, np.fill_diagonal
}  # fmt: skip
_READ_NO_ELEMENT = {
    np.shape, np.ndim, np.size, np.result_type, np.shares_memory, np.may_share_memory,
    np.empty_like, np.zeros_like, np.ones_like, np.full_like,
}  # fmt: skip
_DO_NO_ARITHMETIC = _WRITE_THEIR_FIRST_ARGUMENT | _READ_NO_ELEMENT | {
    np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray, np.copy, np.real,
    np.reshape, np.ravel, np.squeeze, np.expand_dims, np.atleast_1d, np.atleast_2d, np.atleast_3d,
    np.transpose, np.matrix_transpose, np.swapaxes, np.moveaxis, np.rollaxis,
    np.flip, np.fliplr, np.flipud, np.rot90, np.roll, np.tile, np.repeat, np.resize,
    np.broadcast_to, np.broadcast_arrays, np.meshgrid, np.lib.stride_tricks.sliding_window_view,
    np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack, np.block,
    np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit, np.unstack,
    np.append, np.insert, np.delete, np.take, np.take_along_axis, np.compress, np.extract, np.where,
    np.diag, np.diagflat, np.diagonal, np.tril, np.triu,
    np.max, np.min, np.amax, np.amin, np.nanmax, np.nanmin, np.sort, np.partition,
}  # fmt: skip


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    """`__array_ufunc__`: our op where that gives the ufunc's dtype and values, and else NumPy's."""
    if this_thread.trace and any(isinstance(x, Symbol) for x in inputs):
        return NotImplemented
    if this_thread.recorder and "out" not in options and _are_all_known(inputs):
        with running_eagerly():
            result = call_ufunc(ufunc, method, inputs, options)
            return result.freeze() if hasattr(result, "freeze") else result
    try:
        if method == "__call__" and (not options or options.keys() == {"out"}):
            return _run_our_op(ufunc, inputs, *options.get("out", ()))
        if method == "at" and ufunc is np.add and _adds_as_we_do(*inputs):
            return inputs[0]._add_at(*inputs[1:])
    except DTypeError:  # nothing has been written
        if any(device_of(x) is not None for x in inputs):
            raise
    if this_thread.recorder and _has_traced_view(inputs, options):
        raise refusal(ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}")
    return call_on_arrays(getattr(ufunc, method), inputs, options)


def _are_all_known(inputs: Sequence[Any]) -> bool:
    """A trace may read frozen views, and so what NumPy makes of those alone."""
    return not _has_traced_view(inputs, {}) and not any(isinstance(x, np.ndarray) for x in inputs)


def _adds_as_we_do(x: Any, index: Any, values: Any) -> bool:
    """NumPy gets bfloat16 as float32, and moves picked axes forward past an int.

    It also adds in the wider of two dtypes, where we first round the values to that of x.
    """
    items = index if isinstance(index, tuple) else ()
    mixes = any(isinstance(item, (int, np.integer)) for item in items) and len(items) > 2
    if not isinstance(x, Handle) or dtype_of(x) is bfloat16 or mixes:
        return False
    is_exact = dtype_of(x) not in FLOATS or isinstance(values, int)
    return is_exact or getattr(values, "dtype", float64) == dtype_of(x)


def _run_our_op(ufunc: np.ufunc, inputs: Sequence[Any], out: Any = None, *other_outs: Any) -> Any:
    if ufunc is np.matmul:
        return execute("matmul", plan_matmul, inputs, (), out)
    if ufunc is np.divmod and not other_outs:
        with holding("divmod", inputs, None):
            return tuple(
                apply_ufunc(part, inputs, None) for part in (np.floor_divide, np.remainder)
            )
    return apply_ufunc(ufunc, inputs, out)


def call_function(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """`__array_function__`: NumPy's own, unless `compile` is tracing and the values are unknown."""
    needs_values = function not in _READ_NO_ELEMENT
    if this_thread.recorder and needs_values and _has_traced_view(arguments, options):
        return record_function(function, arguments, options)
    if function is np.may_share_memory and _may_be_a_view_and_its_snapshot(*arguments[:2]):
        return True
    return call_on_arrays(function, arguments, options)


def _may_be_a_view_and_its_snapshot(*pair: Any) -> bool:
    """Libraries ask this of `np.asarray(x)` and x, to learn whether to copy before they write."""
    return any(isinstance(x, Handle) and x._storage.state is SHARED for x in pair) and any(
        isinstance(x, np.ndarray) and not x.flags.writeable for x in pair
    )


def _views_among(arguments: Sequence[Any], options: dict[str, Any]) -> list[Handle]:
    views: list[Handle] = []
    substitute([*arguments, *options.values()], views.append)
    return views


def _has_traced_view(arguments: Sequence[Any], options: dict[str, Any]) -> bool:
    return any(map(is_traced, _views_among(arguments, options)))


def substitute(value: Any, replace: Callable[[Handle], Any]) -> Any:
    """`value` with `replace(view)` in place of each view, in lists and tuples at any depth."""
    if type(value) in (list, tuple):
        return type(value)(substitute(item, replace) for item in value)
    return replace(value) if isinstance(value, Handle) else value


def _as_array(function: Any, view: Handle, written: bool, ticket: CData) -> Array:
    """What a NumPy function gets in place of a view. `ticket` is that of the call's locks."""
    op = function.__name__
    require_host(op, view)
    if written:
        view._check_writable(op)
    if _is_widened(function, view):
        array = values(op, view)
        array.flags.writeable = written  # an unforeseen write would otherwise be lost in silence
        return array
    if written or function in _READ_NO_ELEMENT:
        view._check_readable(op)
        return export_array(view, written, ticket)
    # The result may be a view of this array, and outlive the locks. So shared memory is copied.
    return to_numpy(view, None)


def _is_widened(function: Any, view: Handle) -> bool:
    """Whether NumPy gets float32 for bfloat16. In ml_dtypes' own, 1000 ones would sum to 256."""
    if dtype_of(view) is not bfloat16:
        return False
    return function not in _DO_NO_ARITHMETIC or importlib.util.find_spec("ml_dtypes") is None


@functools.lru_cache(maxsize=1024)
def _positional_names(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # before NumPy 2.4, its C functions have no signatures
        return ["a", "b", "out"] if function in (np.dot, np.concatenate) else []
    return [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]


def _written_views(function: Any, named: dict[str, Any], first: Any) -> tuple[Handle, ...]:
    targets = each(named.get("out"))
    in_place = function is np.nan_to_num and not named.get("copy", True)
    if in_place or function in _WRITE_THEIR_FIRST_ARGUMENT or function.__name__ == "at":
        targets += (*first, *map(named.get, ["a", "arr", "dst", "x"]))  # its names in NumPy
    return tuple(x for x in targets if isinstance(x, Handle))


def call_on_arrays(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """Calls a NumPy function on ndarrays of the views, under all their locks."""
    if any(isinstance(x, Symbol) for x in arguments):
        return NotImplemented
    op, named = function.__name__, dict(zip(_positional_names(function), arguments, strict=False))
    written = _written_views(function, named | options, arguments[:1])
    views = _views_among(arguments, options)
    widened = [x for x in written if _is_widened(function, x)]
    if function not in _DO_NO_ARITHMETIC and bfloat16 == options.get("dtype"):  # as Dask's sum asks
        result = call_on_arrays(function, arguments, options | {"dtype": float32})
        return result if "out" in options else result.astype(options["dtype"])

    # One hold covers every view. An ExitStack of several could be interrupted as it unwinds.
    hold = holding(op, views, written)
    with hold:
        lent = {id(x): _as_array(function, x, True, hold.ticket) for x in written}

        def as_array(view: Handle) -> Array:
            if id(view) in lent:
                return lent[id(view)]
            return _as_array(function, view, False, hold.ticket)

        # Without NumPy's dispatch, which a view in some other container would send back here.
        result = getattr(function, "__wrapped__", function)(
            *substitute(list(arguments), as_array),
            **{name: substitute(value, as_array) for name, value in options.items()},
        )
        for view in widened:
            assign(op, view, lent[id(view)])
    # Where NumPy returns its `out`, give the view: the array must not outlive the lock.
    lenders = {id(lent[id(x)]): x for x in written}
    if type(result) is tuple:
        return tuple(lenders.get(id(x), x) for x in result)
    return lenders.get(id(result), result)
