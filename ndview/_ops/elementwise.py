"""The elementwise functions. Operands broadcast, and a scalar takes the dtype of the tensors."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.handle import Handle, Tensor, dtype_of
from .._core.layout import Layout
from .._core.program import Plan, rule
from .._dispatch.conversion import as_operand
from .._dispatch.execute import execute
from .._dispatch.scalars import Rounder, as_scalar, is_scalar, require_scalar_kind, scalar_rounder
from .._dtypes import DType
from .._errors import ArgumentError
from .._expressions.nodes import Node, build, scalar_dtypes
from .._expressions.planning import plan_expressions
from .._expressions.tracer import Symbol, record
from .._expressions.wide_scalars import nominal_dtype, wide_operand
from .._typing import of_one, of_several

_TENSORS = (Handle, np.ndarray)
_NUMBERS = frozenset([bool, int, float])


def apply(
    op: str,
    operands: Sequence[Any],
    out: Tensor | None = None,
    for_arrays: type[Handle] | None = None,
) -> Any:
    """Runs the elementwise op of this name, or records it if an operand is a fused stand-in."""
    for x in operands:
        if not isinstance(x, _TENSORS):
            return _apply_to_any(op, operands, out, for_arrays)
    return execute(op, _plan, operands, (), out, for_arrays)


def _apply_to_any(
    op: str, operands: Sequence[Any], out: Tensor | None, for_arrays: type[Handle] | None
) -> Any:
    """`apply` for operands that may include numbers, lists and other libraries' tensors."""
    values = []
    kinds: list[Any] = []  # the dtype of each tensor, and the Python type of each number
    for x in operands:
        if isinstance(x, Handle):
            kinds.append(x._layout.dtype)
        elif type(x) in _NUMBERS:
            kinds.append(type(x))
        elif any(isinstance(y, Symbol) for y in operands):
            return record(op, operands, out)
        else:
            x = _as_value(x, operands)
            kinds.append(type(x) if type(x) in _NUMBERS else dtype_of(x))
        values.append(x)
    for place, dtype, rounded in _scalar_rounders(op, *kinds):
        x = values[place]
        values[place] = rounded(x) or wide_operand([(op, place)], x, dtype)
    return execute(op, _plan, values, (), out, for_arrays)


def _as_value(x: Any, operands: Sequence[Any]) -> Tensor:
    """A tensor or a Python number. With no tensor to follow, NumPy's scalars keep their dtype."""
    if not is_scalar(x):
        return as_operand(x)
    keeps_dtype = isinstance(x, np.generic) and all(map(is_scalar, operands))
    return as_operand(np.asarray(x)) if keeps_dtype else as_scalar(x)


@functools.lru_cache(maxsize=1024, typed=True)
def _scalar_rounders(op: str, *kinds: DType | type) -> list[tuple[int, DType, Rounder]]:
    """The place of each number among the operands, the dtype that it takes, and what rounds it."""
    rounders = []
    for place, (kind, dtype) in enumerate(zip(kinds, scalar_dtypes(op, kinds), strict=True)):
        if isinstance(kind, type):
            require_scalar_kind(op, kind, dtype)
            rounders.append((place, dtype, scalar_rounder(kind, dtype)))
    return rounders


@rule
def _plan(op: str, out: Layout | None, *inputs: Layout) -> Plan:
    nodes = [Node("input", (), nominal_dtype(x)) for x in inputs]
    return plan_expressions(op, [out], inputs, nodes, [build(op, nodes)])


@of_several
def add(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Any:
    """a + b.

    >>> nd.add(nd.asarray([1, 4]), 2).tolist()
    [3, 6]
    """
    return apply("add", (a, b), out)


@of_several
def subtract(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Any:
    """a - b.

    >>> nd.subtract(nd.asarray([1, 4]), 2).tolist()
    [-1, 2]
    """
    return apply("subtract", (a, b), out)


@of_several
def multiply(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Any:
    """a * b.

    >>> nd.multiply(nd.asarray([1, 4]), 2).tolist()
    [2, 8]
    """
    return apply("multiply", (a, b), out)


@of_several
def divide(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Any:
    """a / b, for floats.

    >>> nd.divide(nd.asarray([1.0, 4.0]), 2).tolist()
    [0.5, 2.0]
    """
    return apply("divide", (a, b), out)


@of_several
def maximum(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Any:
    """The greater of a and b, or NaN if either is.

    >>> nd.maximum(nd.asarray([1, 4]), 2).tolist()
    [2, 4]
    """
    return apply("maximum", (a, b), out)


@of_several
def minimum(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Any:
    """The lesser of a and b, or NaN if either is.

    >>> nd.minimum(nd.asarray([1, 4]), 2).tolist()
    [1, 2]
    """
    return apply("minimum", (a, b), out)


@of_one
def exp(x: Tensor, *, out: Tensor | None = None) -> Any:
    """e to the power x.

    >>> nd.exp(nd.asarray([0.0])).tolist()
    [1.0]
    """
    return apply("exp", (x,), out)


@of_one
def log(x: Tensor, *, out: Tensor | None = None) -> Any:
    """The natural logarithm.

    >>> nd.log(nd.asarray([1.0])).tolist()
    [0.0]
    """
    return apply("log", (x,), out)


@of_one
def sqrt(x: Tensor, *, out: Tensor | None = None) -> Any:
    """The square root.

    >>> nd.sqrt(nd.asarray([9.0])).tolist()
    [3.0]
    """
    return apply("sqrt", (x,), out)


@of_one
def rsqrt(x: Tensor, *, out: Tensor | None = None) -> Any:
    """1 / sqrt(x).

    >>> nd.rsqrt(nd.asarray([4.0])).tolist()
    [0.5]
    """
    return apply("rsqrt", (x,), out)


@of_one
def tanh(x: Tensor, *, out: Tensor | None = None) -> Any:
    """The hyperbolic tangent.

    >>> nd.tanh(nd.asarray([0.0, 99.0])).tolist()
    [0.0, 1.0]
    """
    return apply("tanh", (x,), out)


@of_one
def sin(x: Tensor, *, out: Tensor | None = None) -> Any:
    """The sine of x in radians.

    >>> nd.sin(nd.asarray([0.0])).tolist()
    [0.0]
    """
    return apply("sin", (x,), out)


@of_one
def cos(x: Tensor, *, out: Tensor | None = None) -> Any:
    """The cosine of x in radians.

    >>> nd.cos(nd.asarray([0.0])).tolist()
    [1.0]
    """
    return apply("cos", (x,), out)


@of_one
def erf(x: Tensor, *, out: Tensor | None = None) -> Any:
    """The error function.

    >>> nd.erf(nd.asarray([0.0, -9.0])).tolist()
    [0.0, -1.0]
    """
    return apply("erf", (x,), out)


@of_one
def sigmoid(x: Tensor, *, out: Tensor | None = None) -> Any:
    """1 / (1 + exp(-x)).

    >>> nd.sigmoid(nd.asarray([0.0])).tolist()
    [0.5]
    """
    return apply("sigmoid", (x,), out)


@of_one
def silu(x: Tensor, *, out: Tensor | None = None) -> Any:
    """x * sigmoid(x).

    >>> nd.silu(nd.asarray([0.0, 99.0])).tolist()
    [0.0, 99.0]
    """
    return apply("silu", (x,), out)


@of_one
def relu(x: Tensor, *, out: Tensor | None = None) -> Any:
    """maximum(x, 0).

    >>> nd.relu(nd.asarray([-1, 2])).tolist()
    [0, 2]
    """
    return apply("relu", (x,), out)


@of_one
def abs(x: Tensor, *, out: Tensor | None = None) -> Any:
    """The absolute value.

    >>> nd.abs(nd.asarray([-1, 2])).tolist()
    [1, 2]
    """
    return apply("abs", (x,), out)


@of_one
def gelu(x: Tensor, approximate: str = "none", *, out: Tensor | None = None) -> Any:
    """x times the normal distribution at x, or with `approximate="tanh"` GPT-2's form of that.

    >>> nd.gelu(nd.asarray([0.0, 99.0])).tolist()
    [0.0, 99.0]
    """
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f"gelu: approximate is 'none' or 'tanh', not {approximate!r}")
    return apply("gelu" if approximate == "none" else "gelu_tanh", (x,), out)


@of_several
def clip(
    x: Tensor, min: Tensor | None = None, max: Tensor | None = None, *, out: Tensor | None = None
) -> Any:
    """x, raised to `min` and then lowered to `max`. Either may be None.

    >>> nd.clip(nd.arange(4), 1, 2).tolist()
    [1, 1, 2, 2]
    """
    if min is None:
        return apply("positive", (x,), out) if max is None else apply("minimum", (x, max), out)
    return apply("maximum", (x, min), out) if max is None else apply("clip", (x, min, max), out)


@of_several
def where(condition: Tensor, a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Any:
    """a where the boolean `condition` is true, and b elsewhere.

    >>> x = nd.arange(3)
    >>> nd.where(x > 0, x, -1).tolist()
    [-1, 1, 2]
    """
    return apply("where", (condition, a, b), out)
