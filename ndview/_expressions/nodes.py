"""Elementwise expressions, and their dtype rules. Eager ops and fused functions both come here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._dtypes import (
    FLOATS,
    INTEGERS,
    DType,
    bool_,
    common_dtype,
    float32,
    int64,
    require_dtype,
)
from .._errors import DTypeError


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Node:
    """One value of an expression. Nodes are equal only to themselves, and know nothing of shape."""

    op: str  # "input", "astype", or the name of a step of the bytecode
    arguments: tuple[Node, ...]
    dtype: DType


COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")

_BOOL: frozenset[DType] = frozenset({bool_})

#: The dtypes that each op takes.
OPS: dict[str, frozenset[DType]] = {
    op: dtypes
    for ops, dtypes in [
        ("add subtract multiply floor_divide remainder power square", FLOATS | INTEGERS),
        ("negative positive abs sign relu round floor ceil trunc", FLOATS | INTEGERS),
        ("maximum minimum clip where isnan isinf isfinite", FLOATS | INTEGERS | _BOOL),
        (" ".join(COMPARISONS), FLOATS | INTEGERS | _BOOL),
        ("bitwise_and bitwise_or bitwise_xor invert", INTEGERS | _BOOL),
        ("bitwise_left_shift bitwise_right_shift", INTEGERS),
        ("logical_and logical_or logical_xor logical_not", _BOOL),
        ("divide reciprocal sqrt rsqrt hypot signbit copysign nextafter", FLOATS),
        ("exp expm1 log log1p log2 log10 logaddexp", FLOATS),
        ("sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh", FLOATS),
        ("erf sigmoid silu gelu gelu_tanh", FLOATS),
    ]
    for op in ops.split()
}

#: NumPy's ufuncs for these run NumPy's own code even on views, and that rounds differently from
#: ours. So a trace may not put our op in their place.
APPROXIMATE = (
    "expm1", "log1p", "log2", "log10", "logaddexp", "hypot", "tan", "asin", "acos", "atan", "atan2",
    "sinh", "cosh", "asinh", "acosh", "atanh",
)  # fmt: skip

_PREDICATES = (*COMPARISONS, "isinf", "isfinite", "signbit")  # the steps that give a mask
_ROUNDINGS = ("round", "floor", "ceil", "trunc")

#: The step that does an op on masks, where it has another name.
_STEPS_ON_MASKS = {
    "logical_and": "bitwise_and",
    "logical_or": "bitwise_or",
    "logical_xor": "bitwise_xor",
    "invert": "logical_not",
}

_UFUNCS = {np.fabs: "abs", np.rint: "round"} | {
    ufunc: op for op in OPS if isinstance(ufunc := getattr(np, op, None), np.ufunc)
}
_SCIPY_UFUNCS = {"erf": "erf", "expit": "sigmoid"}  # by name, so that SciPy is not imported


def op_of_ufunc(ufunc: np.ufunc) -> str | None:
    """Our op for one of NumPy's or SciPy's ufuncs, or None.

    NumPy's are found by identity, since with Numba anyone can make a ufunc and call it "log".
    """
    return _UFUNCS.get(ufunc) or _SCIPY_UFUNCS.get(ufunc.__name__)


def first_value(op: str) -> int:
    """The place from which an op's operands share one dtype. Only a condition comes before."""
    return 1 if op == "where" else 0


def build(op: str, arguments: Sequence[Node]) -> Node:
    """The node for an op, once its arguments' dtypes are found to suit it."""
    values = arguments[first_value(op) :]
    dtype = common_dtype(op, [node.dtype for node in values])
    require_dtype(op, dtype, OPS[op])
    if op == "where" and arguments[0].dtype != bool_:
        raise DTypeError(f"where: the condition must be bool, not {arguments[0].dtype}")
    if op == "clip":
        return build("minimum", [build("maximum", arguments[:2]), arguments[2]])
    if op == "square":
        return build("multiply", [arguments[0]] * 2)
    if op == "positive" or (op in _ROUNDINGS and dtype in INTEGERS):
        return arguments[0]
    # Only NaN differs from itself, and an integer is always finite.
    if op == "isnan" or (op in ("isinf", "isfinite") and dtype not in FLOATS):
        return build("equal" if op == "isfinite" else "not_equal", [arguments[0]] * 2)
    if dtype == bool_:
        op = _STEPS_ON_MASKS.get(op, op)
    return Node(op, tuple(arguments), bool_ if op in _PREDICATES else dtype)


def scalar_dtypes(op: str, operands: Sequence[DType | type]) -> list[DType]:
    """The dtype that each operand would take if it were a scalar.

    `operands` has the dtype of each tensor, and the Python type of each scalar. For `where`,
    (bool, float, float16) gives [bool, float16, float16].
    """
    condition: list[DType] = [bool_] * first_value(op)
    values = operands[len(condition) :]
    if tensors := [x for x in values if not isinstance(x, type)]:
        dtype = tensors[0]
    else:
        dtype = float32 if float in values else int64 if int in values else bool_
    require_dtype(op, dtype, OPS[op])
    return condition + [dtype] * len(values)


def in_order(results: Sequence[Node]) -> list[Node]:
    """The results and all that they depend on, each after its arguments.

    It keeps a stack of its own, since a chain of ops may be deeper than Python's recursion limit.
    """
    done: dict[Node, None] = {}
    stack = list(reversed(results))
    while stack:
        waiting = [node for node in stack[-1].arguments if node not in done]
        if waiting:
            stack += reversed(waiting)
        else:
            done[stack.pop()] = None
    return list(done)
