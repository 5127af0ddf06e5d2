"""Softmax along any axis."""

from __future__ import annotations

from typing import Any

from .._core.handle import Tensor
from .._core.layout import Layout, as_int, resolve_axis
from .._core.program import Plan, result_layout, rule, single
from .._dispatch.execute import execute
from .._dtypes import FLOATS, require_dtype
from .._native import lib
from .._typing import of_one


@of_one
def softmax(x: Tensor, axis: int = -1, *, out: Tensor | None = None) -> Any:
    """exp(x) / sum(exp(x)) along an axis, with the maximum subtracted first.

    -inf gives 0. A line that holds NaN or +inf, or only -inf, gives NaN throughout.

    >>> nd.softmax(nd.asarray([3.0, 3.0, -float("inf")])).tolist()
    [0.5, 0.5, 0.0]
    """
    return execute("softmax", _plan, (x,), (as_int("softmax", axis),), out)


@of_one
def log_softmax(x: Tensor, axis: int = -1, *, out: Tensor | None = None) -> Any:
    """The logarithm of `softmax`, which stays finite where that underflows.

    Next to 0 it is accurate only absolutely: in float32, -3e-8 comes out as 0, as in PyTorch.

    >>> nd.log_softmax(nd.asarray([0.0, -1000.0])).tolist()
    [0.0, -1000.0]
    """
    return execute("log_softmax", _plan, (x,), (as_int("log_softmax", axis),), out)


@rule
def _plan(op: str, out: Layout | None, x: Layout, axis: int) -> Plan:
    require_dtype(op, x.dtype, FLOATS)
    attributes = resolve_axis(op, axis, x.shape), op == "log_softmax"
    return single(lib.NDV_OP_SOFTMAX, result_layout(op, out, x.shape, x.dtype), [x], attributes)
