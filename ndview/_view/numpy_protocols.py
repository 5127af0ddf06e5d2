"""NumPy's functions on views: our kernels where we have them, and otherwise NumPy's own."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core.handle import Array, Handle, dtype_of, require_host, this_thread
from .._core.sharing import export_array
from .._dispatch.execute import each, execute, holding
from .._dtypes import NUMBERS_AND_BOOL, bfloat16
from .._expressions.nodes import op_of_ufunc
from .._expressions.tracer import Symbol
from .._native import CData
from .._ops.copy import assign
from .._ops.elementwise import apply
from .._ops.matmul import plan_matmul
from .._ops.snapshots import values
from .exporting import to_numpy
from .numpy_tracing import is_traced, record_function, record_ufunc

#: The ops that NumPy's ufuncs run, on views of the dtypes NUMBERS_AND_BOOL. Programs rely on the
#: bits, the dtype and the kind that every other ufunc gives them, so neither set may grow.
_ROUTED_OPS = {
    "add", "subtract", "multiply", "divide", "floor_divide", "remainder", "power", "square",
    "negative", "positive", "abs", "maximum", "minimum", "matmul",
    "equal", "not_equal", "less", "less_equal", "greater", "greater_equal",
    "bitwise_and", "bitwise_or", "bitwise_xor", "invert",
    "sqrt", "exp", "log", "sin", "cos", "tanh", "erf", "sigmoid",
}  # fmt: skip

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
    """`__array_ufunc__`: our op for a plain call of one of the routed ufuncs, and else NumPy's."""
    if any(isinstance(x, Symbol) for x in inputs):
        return NotImplemented
    op = "matmul" if ufunc is np.matmul else op_of_ufunc(ufunc)
    is_plain_call = method == "__call__" and options.keys() <= {"out"}
    dtypes = {dtype_of(x) for x in inputs if isinstance(x, Handle)}
    if op not in _ROUTED_OPS or not is_plain_call or not dtypes <= NUMBERS_AND_BOOL:
        if this_thread.recorder and _has_traced_view(inputs, options):
            return record_ufunc(ufunc, method, inputs, options)
        return call_on_arrays(getattr(ufunc, method), inputs, options, writes_first=method == "at")
    (out,) = options.get("out", [None])
    if op == "matmul":
        return execute(op, plan_matmul, inputs, (), out)
    return apply(op, inputs, out)


def call_function(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """`__array_function__`: NumPy's own, unless `compile` is tracing and the values are unknown."""
    needs_values = function not in _READ_NO_ELEMENT
    if this_thread.recorder and needs_values and _has_traced_view(arguments, options):
        return record_function(function, arguments, options)
    return call_on_arrays(function, arguments, options)


def _views_among(arguments: Sequence[Any], options: dict[str, Any]) -> list[Handle]:
    views: list[Handle] = []
    _substitute([*arguments, *options.values()], views.append)
    return views


def _has_traced_view(arguments: Sequence[Any], options: dict[str, Any]) -> bool:
    return any(map(is_traced, _views_among(arguments, options)))


def _substitute(value: Any, replace: Callable[[Handle], Any]) -> Any:
    """`value` with `replace(view)` in place of each view, in lists and tuples at any depth."""
    if type(value) in (list, tuple):
        return type(value)(_substitute(item, replace) for item in value)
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


def _written_views(
    function: Any, arguments: Sequence[Any], options: dict[str, Any], writes_first: bool
) -> tuple[Handle, ...]:
    targets = each(options.get("out"))
    if writes_first or function in _WRITE_THEIR_FIRST_ARGUMENT:
        targets += (*arguments[:1], *map(options.get, ["a", "arr", "dst"]))  # its names in NumPy
    return tuple(x for x in targets if isinstance(x, Handle))


def call_on_arrays(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    options: dict[str, Any],
    writes_first: bool = False,
) -> Any:
    """Calls a NumPy function on ndarrays of the views, under all their locks."""
    if any(isinstance(x, Symbol) for x in arguments):
        return NotImplemented
    op, written = function.__name__, _written_views(function, arguments, options, writes_first)
    views = _views_among(arguments, options)
    widened = [x for x in written if _is_widened(function, x)]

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
            *_substitute(list(arguments), as_array),
            **{name: _substitute(value, as_array) for name, value in options.items()},
        )
        for view in widened:
            assign(op, view, lent[id(view)])
    # Where NumPy returns its `out`, give the view: the array must not outlive the lock.
    lenders = {id(lent[id(x)]): x for x in written}
    if type(result) is tuple:
        return tuple(lenders.get(id(x), x) for x in result)
    return lenders.get(id(result), result)
