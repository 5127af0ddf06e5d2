"""NumPy's functions inside `compile`, where NumPy cannot have the values.

One is recorded as our op where that gives NumPy's own bits and dtype, so that compiling a function
does not change its result. Any other is refused, with the name of ours if there is one.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core.handle import Handle, constant, dtype_of, this_thread
from .._core.storage import FROZEN, TracedStorage
from .._dispatch.conversion import as_operand, wrap
from .._dispatch.lists import LISTS
from .._dtypes import DType, as_dtype, bfloat16, bool_, is_castable, numpy_dtype
from .._errors import TraceError
from .._expressions.composed import clip_as_op
from .._expressions.nodes import APPROXIMATE, OPS, op_of_ufunc
from .._ops.concat import concat
from .._ops.elementwise import apply, apply_divmod

#: Our names for those of NumPy's functions that we call something else.
_OUR_NAMES = {
    "absolute": "abs", "amax": "max", "amin": "min", "around": "round", "concatenate": "concat",
    "conjugate": "conj", "dot": "matmul", "invert": "bitwise_invert", "power": "pow",
    "left_shift": "bitwise_left_shift", "right_shift": "bitwise_right_shift", "rint": "round",
    "transpose": "permute_dims",
}  # fmt: skip


def is_traced(view: Handle) -> bool:
    """Whether its values are unknown to a trace. Those of a frozen view from outside are known."""
    return isinstance(view._storage, TracedStorage) or view._storage.state is not FROZEN


def record_ufunc(ufunc: Any, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    op = "remainder" if ufunc is np.divmod else op_of_ufunc(ufunc)
    (out, *other_outs) = options.get("out", [None])
    is_plain_call = method == "__call__" and options.keys() <= {"out"} and not other_outs
    if op is None or not is_plain_call:
        raise _refusal(name)
    values = list(map(_as_numpy_reads_it, inputs))
    dtype = _promoted(name, values)
    if not _is_exact(ufunc, op, values, dtype):
        raise _refusal(name)
    values = _in_dtype(values, dtype)
    if ufunc is np.divmod:
        return apply_divmod(values[0], values[1])
    return apply(op, values, out)


def _is_exact(ufunc: Any, op: str, values: Sequence[Any], dtype: DType) -> bool:
    if dtype not in OPS[op] or dtype is bfloat16:  # NumPy would get bfloat16 as float32
        return False
    # int64 and uint64 promote to float64, but NumPy compares them as they are.
    if dtype.kind == "f" and (op in (*APPROXIMATE, "power") or not any(map(_is_float, values))):
        return False
    # Where a ufunc has no loop for a dtype it takes another's, as np.floor of integers once did.
    return bool(ufunc.resolve_dtypes((*[dtype] * ufunc.nin, *[None] * ufunc.nout))[0] == dtype)


def _where(condition: Any, x: Any, y: Any, /) -> Any:
    values = [_as_numpy_reads_it(x), _as_numpy_reads_it(y)]
    (mask,) = _in_dtype([_as_numpy_reads_it(condition)], bool_)
    return apply("where", [mask, *_in_dtype(values, _promoted("where", values))])


def _clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    op, operands = clip_as_op(np.asarray(a) if _is_weak(a) else a, low, high)
    values = list(map(_as_numpy_reads_it, operands))
    dtype = _promoted("clip", values)
    if dtype is bfloat16:  # which NumPy would get as float32
        raise _refusal("clip")
    return apply(op, _in_dtype(values, dtype), out)


def _concatenate(arrays: Any, /, axis: int | None = 0, out: Any = None) -> Any:
    values = list(map(_as_numpy_reads_it, arrays))
    return concat(_in_dtype(values, _promoted("concatenate", values)), axis, out=out)


_RECORDED: dict[Any, Callable[..., Any]] = {
    np.where: _where,
    np.clip: _clip,
    np.concatenate: _concatenate,
}
_OPTIONS = {"a", "a_min", "a_max", "min", "max", "axis", "out"}  # not dtype= or casting=


def record_function(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    if function is np.where and len(arguments) == 1:
        raise _refusal("nonzero")
    if function not in _RECORDED or not options.keys() <= _OPTIONS:
        raise _refusal(function.__name__)
    return _RECORDED[function](*arguments, **options)


def _refusal(name: str) -> TraceError:
    ours = _OUR_NAMES.get(name, f"a{name[3:]}" if name.startswith("arc") else name)
    is_ours = ours in sys.modules["ndview"].__all__
    tracing: Any = this_thread.recorder
    return TraceError(
        f"np.{name}: values are not known while {tracing.name} is traced, so NumPy cannot have "
        f"them; use {f'nd.{ours}' if is_ours else 'the functions of ndview'} instead"
    )


# NumPy's rules for dtypes


def _is_weak(x: Any) -> bool:
    """Whether it takes the dtype of the arrays beside it, as only Python's own numbers do."""
    return type(x) in (bool, int, float)


def _is_float(x: Any) -> bool:
    return type(x) is float if _is_weak(x) else dtype_of(x).kind == "f"


def _as_numpy_reads_it(x: Any) -> Any:
    if _is_weak(x):
        return x
    return as_operand(np.asarray(x) if isinstance(x, (*LISTS, np.generic)) else x)


def _promoted(name: str, values: Sequence[Any]) -> DType:
    dtypes = {dtype_of(x) for x in values if not _is_weak(x)}
    if dtypes == {bfloat16} and not any(map(_is_weak, values)):
        return bfloat16
    if bfloat16 in dtypes or not all(map(is_castable, dtypes)):
        raise _refusal(name)
    return as_dtype(np.result_type(*map(numpy_dtype, dtypes), *filter(_is_weak, values)))


def _in_dtype(values: Sequence[Any], dtype: DType) -> list[Any]:
    """Integers stay numbers beside integer tensors, where one that does not fit may be a bound."""
    keeps_integers = dtype.kind in "iu" and not all(map(_is_weak, values))

    def converted(x: Any) -> Any:
        if _is_weak(x):
            return x if keeps_integers else constant(np.array(x, numpy_dtype(dtype)))
        if dtype_of(x) == dtype:
            return x
        view: Any = x if isinstance(x, Handle) else wrap(x)  # so that each call casts it anew
        return view.astype(dtype)

    return list(map(converted, values))
