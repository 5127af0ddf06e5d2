"""NumPy's functions on views: our kernels where we have them, and otherwise NumPy's own."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np

from .._core.handle import Array, Handle, dtype_of, require_host
from .._dispatch.execute import each, execute, holding
from .._dtypes import NUMBERS_AND_BOOL, bfloat16
from .._expressions.nodes import op_of_ufunc
from .._expressions.tracer import Symbol
from .._ops.copy import assign
from .._ops.elementwise import apply
from .._ops.matmul import plan_matmul
from .._ops.snapshots import values
from .exporting import borrow, to_numpy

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
    if any(isinstance(x, Symbol) for x in inputs):
        return NotImplemented
    op = "matmul" if ufunc is np.matmul else op_of_ufunc(ufunc)
    is_plain_call = method == "__call__" and options.keys() <= {"out"}
    dtypes = {dtype_of(x) for x in inputs if isinstance(x, Handle)}
    if op is None or not is_plain_call or not dtypes <= NUMBERS_AND_BOOL:
        return call_on_arrays(getattr(ufunc, method), inputs, options, writes_first=method == "at")
    (out,) = options.get("out", [None])
    if op == "matmul":
        return execute(op, plan_matmul, inputs, (), out)
    return apply(op, inputs, out)


def _substitute(value: Any, replace: Callable[[Handle], Any]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_substitute(item, replace) for item in value)
    return replace(value) if isinstance(value, Handle) else value


@contextmanager
def _in_float32(op: str, view: Handle, written: bool) -> Iterator[Array]:
    array = values(op, view)
    array.flags.writeable = written  # an unforeseen write would otherwise be lost in silence
    yield array
    if written:
        assign(op, view, array)


def _lend(function: Any, view: Handle, written: bool) -> AbstractContextManager[Array]:
    op = function.__name__
    require_host(op, view)
    if written:
        view._check_writable(op)
    # ml_dtypes rounds every step, so that 1000 ones would sum to 256.
    if dtype_of(view) is bfloat16 and not (
        function in _DO_NO_ARITHMETIC and importlib.util.find_spec("ml_dtypes")
    ):
        return _in_float32(op, view, written)
    if written or function in _READ_NO_ELEMENT:
        return borrow(view, written)
    return nullcontext(to_numpy(view, None))  # the result may be a view of it


def call_on_arrays(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    options: dict[str, Any],
    writes_first: bool = False,
) -> Any:
    """Calls a NumPy function on ndarrays of the views, under all their locks."""
    if any(isinstance(x, Symbol) for x in arguments):
        return NotImplemented
    targets = each(options.get("out"))
    if writes_first or function in _WRITE_THEIR_FIRST_ARGUMENT:
        targets += (*arguments[:1], *map(options.get, ["a", "arr", "dst"]))
    written = tuple(x for x in targets if isinstance(x, Handle))
    views: list[Handle] = []
    _substitute([*arguments, *options.values()], views.append)

    with holding(function.__name__, views, written), ExitStack() as loans:
        lent = {id(x): loans.enter_context(_lend(function, x, written=True)) for x in written}

        def as_array(view: Handle) -> Array:
            if id(view) in lent:
                return lent[id(view)]
            return loans.enter_context(_lend(function, view, written=False))

        # Without NumPy's dispatch, which a view in some other container would send back here.
        result = getattr(function, "__wrapped__", function)(
            *_substitute(list(arguments), as_array),
            **{name: _substitute(value, as_array) for name, value in options.items()},
        )
    lenders = {id(lent[id(x)]): x for x in written}  # a lent array must not outlive its lock
    if type(result) is tuple:
        return tuple(lenders.get(id(x), x) for x in result)
    return lenders.get(id(result), result)
