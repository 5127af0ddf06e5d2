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
from .._dispatch.lists import LISTS
from .._dtypes import bfloat16
from .._errors import TraceError
from .._expressions.composed import clip_as_op
from .._expressions.floats import example_of
from .._ops.concat import concat
from .._ops.elementwise import apply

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


def _where(condition: Any, x: Any, y: Any, /) -> Any:
    mask = apply("not_equal", [*_as_numpy_reads(condition), False])
    return apply("where", [mask, *_as_numpy_reads(x, y)])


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
    values = _as_numpy_reads(*operands)
    if any(not _is_weak(x) and dtype_of(x) is bfloat16 for x in values):
        raise refusal("clip")  # NumPy would get it as float32
    return apply(op, values, out)


def _concatenate(arrays: Any, /, axis: int | None = 0, out: Any = None) -> Any:
    return concat(_as_numpy_reads(*arrays), axis, out=out)


_RECORDED: dict[Any, Callable[..., Any]] = {
    np.where: _where,
    np.clip: _clip,
    np.concatenate: _concatenate,
}
_OPTIONS = {"a", "a_min", "a_max", "min", "max", "axis", "out"}  # not dtype= or casting=


def record_function(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    if function is np.where and len(arguments) == 1:
        raise refusal("nonzero")
    if function not in _RECORDED or not options.keys() <= _OPTIONS:
        raise refusal(function.__name__)
    return _RECORDED[function](*arguments, **options)


def refusal(name: str) -> TraceError:
    ours = _OUR_NAMES.get(name, f"a{name[3:]}" if name.startswith("arc") else name)
    is_ours = ours in sys.modules["ndview"].__all__
    tracing: Any = this_thread.recorder
    return TraceError(
        f"np.{name}: values are not known while {tracing.name} is traced, so NumPy cannot have "
        f"them; use {f'nd.{ours}' if is_ours else 'the functions of ndview'} instead"
    )


def _is_weak(x: Any) -> bool:
    """Whether NumPy gives it the dtype of the arrays beside it, as it does Python's numbers."""
    return type(example_of(x)) in (bool, int, float)


def _as_numpy_reads(*values: Any) -> list[Any]:
    """To NumPy, lists and its own scalars have dtypes. So have Python's numbers, with no array."""
    alone = all(map(_is_weak, values))
    return [
        constant(np.array(x)) if alone or isinstance(x, (*LISTS, np.generic)) else x for x in values
    ]
