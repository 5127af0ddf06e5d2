"""NumPy's functions on views: our kernels where we have them, and otherwise NumPy's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from . import _exports
from ._dispatch import each, execute, holding
from ._dtypes import NUMBERS_AND_BOOL, bfloat16, float32
from ._graph.expression import UFUNCS
from ._graph.tracer import Symbol
from ._handle import Handle, dtype_of
from ._ops.elementwise import apply
from ._ops.matmul import plan_matmul

_WRITE_THEIR_FIRST_ARGUMENT = (
    np.copyto,
    np.put,
    np.place,
    np.putmask,
    np.put_along_axis,
    np.fill_diagonal,
)


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    if any(isinstance(x, Symbol) for x in inputs):
        return NotImplemented
    name = ufunc.__name__
    ours = (
        method == "__call__" and options.keys() <= {"out"} and (name in UFUNCS or name == "matmul")
    )
    views = [x for x in inputs if isinstance(x, Handle)]
    if not ours or any(dtype_of(x) not in NUMBERS_AND_BOOL for x in views):
        return call_on_arrays(getattr(ufunc, method), inputs, options, writes_first=method == "at")
    (out,) = options.get("out", [None])
    if name == "matmul":
        return execute(name, plan_matmul, inputs, (), out)
    return apply(UFUNCS[name], inputs, out)


def _substitute(value: Any, replace: Callable[[Handle], Any]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_substitute(item, replace) for item in value)
    return replace(value) if isinstance(value, Handle) else value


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
        targets += (*arguments[:1], options.get("dst"))
    written = tuple(x for x in targets if isinstance(x, Handle))
    views: list[Handle] = []
    _substitute([*arguments, *options.values()], views.append)

    with holding(function.__name__, views, written), ExitStack() as borrows:
        lent = {id(x): borrows.enter_context(_exports.borrow(x, writable=True)) for x in written}

        def as_array(view: Handle) -> Any:
            _exports.require_host(function.__name__, view)
            if id(view) in lent:
                return lent[id(view)]
            if (
                dtype_of(view) is bfloat16
            ):  # ml_dtypes sums in bfloat16, so 1000 ones would give 256
                return _exports.snapshot(function.__name__, view, float32)
            return _exports.to_numpy(view, None)

        # Without NumPy's dispatch, which a view in some other container would send back here.
        result = getattr(function, "__wrapped__", function)(
            *_substitute(list(arguments), as_array),
            **{name: _substitute(value, as_array) for name, value in options.items()},
        )
    lenders = {id(lent[id(x)]): x for x in written}  # a lent array must not outlive its lock
    if type(result) is tuple:
        return tuple(lenders.get(id(x), x) for x in result)
    return lenders.get(id(result), result)
