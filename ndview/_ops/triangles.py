"""The lower and upper triangles of matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core.handle import Tensor, constant, dtype_of, zero
from .._core.layout import Layout, as_int
from .._core.program import Plan, result_layout, rule
from .._dispatch.conversion import as_operand
from .._dispatch.execute import execute
from .._dtypes import int32, int64, require_dtype
from .._errors import ShapeError
from .._expressions.nodes import OPS, Node, build
from .._expressions.planning import plan_expressions
from .._typing import of_one


@of_one
def tril(x: Tensor, k: int = 0, *, out: Tensor | None = None) -> Any:
    """Each matrix of x, with zeros above the diagonal that lies `k` places above the main one.

    >>> nd.tril(nd.ones((2, 3), nd.int32)).tolist()
    [[1, 0, 0], [1, 1, 0]]
    """
    return _triangle("tril", x, k, out)


@of_one
def triu(x: Tensor, k: int = 0, *, out: Tensor | None = None) -> Any:
    """Each matrix of x, with zeros below the diagonal that lies `k` places above the main one.

    >>> nd.triu(nd.ones((2, 3), nd.int32), k=1).tolist()
    [[0, 1, 1], [0, 0, 1]]
    """
    return _triangle("triu", x, k, out)


def _triangle(op: str, x: Tensor, k: int, out: Tensor | None) -> Any:
    """Compares each element's column with the column at which the diagonal crosses its row."""
    x = as_operand(x)
    if x.ndim < 2:
        raise ShapeError(f"{op}: needs at least two axes, not shape {x.shape}")
    rows, cols = x.shape[-2:] if x.size else (1, 1)
    k = max(-rows, min(as_int(op, k, "k"), cols))
    dtype = int32 if rows + cols < 2**31 else int64
    columns, crossings = np.arange(cols, dtype=dtype), np.arange(k, k + rows, dtype=dtype)[:, None]
    inputs = x, constant(columns), constant(crossings), zero(dtype_of(x))
    return execute(op, _plan, inputs, (), out)


@rule
def _plan(op: str, out: Layout | None, x: Layout, *constants: Layout) -> Plan:
    require_dtype(op, x.dtype, OPS["where"])
    layouts = [x, *constants]
    value, column, crossing, nothing = inputs = [Node("input", (), y.dtype) for y in layouts]
    is_kept = build("less_equal" if op == "tril" else "greater_equal", [column, crossing])
    result = result_layout(op, out, x.shape, x.dtype)
    return plan_expressions(
        op, [result], layouts, inputs, [build("where", [is_kept, value, nothing])]
    )
