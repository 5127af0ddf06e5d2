"""Elementwise expressions, and their dtype rules. Eager ops and fused functions both come here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .._dtypes import (
    FLOATS,
    INTEGERS,
    REALS,
    DType,
    bool_,
    float16,
    float64,
    int8,
    int64,
    promoted,
    require_dtype,
    uint64,
)
from .._errors import DTypeError


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Node:
    """One value of an expression. Nodes are equal only to themselves, and know nothing of shape."""

    op: str  # "input", "astype", or the name of a step of the bytecode
    arguments: tuple[Node, ...]
    dtype: DType


COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")

_LOGIC = ("logical_and", "logical_or", "logical_xor", "logical_not")

#: The dtypes that each op takes.
OPS: dict[str, frozenset[DType]] = {
    op: dtypes
    for ops, dtypes in [
        ("subtract negative positive sign relu", FLOATS | INTEGERS),
        ("add multiply floor_divide remainder power square abs round floor ceil trunc", REALS),
        ("maximum minimum clip where isnan isinf isfinite", REALS),
        (" ".join(COMPARISONS + _LOGIC), REALS),
        ("bitwise_and bitwise_or bitwise_xor invert", INTEGERS | {bool_}),
        ("bitwise_left_shift bitwise_right_shift", INTEGERS | {bool_}),
        ("reciprocal", FLOATS),  # NumPy's, of an integer, is an integer
    ]
    for op in ops.split()
}

#: These work in a float dtype whatever their operands are.
_OF_FLOATS = """
    divide sqrt rsqrt hypot signbit copysign nextafter exp expm1 log log1p log2 log10 logaddexp
    sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh
    erf sigmoid silu gelu gelu_tanh
""".split()  # noqa: SIM905
OPS |= dict.fromkeys(_OF_FLOATS, REALS)

#: These have no meaning for masks, which they take as int8.
_OF_NUMBERS = (
    "floor_divide", "remainder", "power", "square", "bitwise_left_shift", "bitwise_right_shift",
)  # fmt: skip

_PREDICATES = (*COMPARISONS, "isinf", "isfinite", "signbit")  # the steps that give a mask
_ROUNDINGS = ("round", "floor", "ceil", "trunc")

#: The step that does an op on masks, where it has another name.
_STEPS_ON_MASKS = {
    "add": "bitwise_or",
    "multiply": "bitwise_and",
    "logical_and": "bitwise_and",
    "logical_or": "bitwise_or",
    "logical_xor": "bitwise_xor",
    "invert": "logical_not",
}


def first_value(op: str) -> int:
    """The place from which an op's operands share one dtype. Only a condition comes before."""
    return 1 if op == "where" else 0


def working_dtype(op: str, kinds: Sequence[DType | type]) -> DType:
    """The dtype to which an op converts its values. `kinds` is as for `promoted`.

    This is the one rule for eager, fused and compiled calls, and it is NumPy's.
    """
    dtype = promoted(op, kinds)
    require_dtype(op, dtype, OPS[op])
    if op in _OF_FLOATS and dtype not in FLOATS:
        if all(isinstance(x, type) for x in kinds):
            return promoted(op, [float])
        return float64 if op == "divide" else promoted(op, [float16, *kinds])
    return int8 if dtype == bool_ and op in _OF_NUMBERS else dtype


def scalar_dtypes(op: str, kinds: Sequence[DType | type]) -> list[DType]:
    """The dtype that each operand would take if it were a scalar.

    For `where`, (bool, float, float16) gives [bool, float16, float16].
    """
    condition: list[DType] = [bool_] * first_value(op)
    values = kinds[len(condition) :]
    return condition + [working_dtype(op, values)] * len(values)


def cast(node: Node, dtype: DType) -> Node:
    return node if node.dtype == dtype else Node("astype", (node,), dtype)


def build(op: str, arguments: Sequence[Node]) -> Node:
    """The node for an op, with the casts that its arguments need."""
    condition, given = arguments[: first_value(op)], arguments[first_value(op) :]
    dtype = working_dtype(op, [node.dtype for node in given])
    if condition and condition[0].dtype != bool_:
        raise DTypeError(f"where: the condition must be bool, not {condition[0].dtype}")
    if op in COMPARISONS and dtype == float64 and all(x.dtype in INTEGERS for x in given):
        return _compare_across_signs(op, *given)
    if op in _LOGIC:
        dtype = bool_
    values = [cast(node, dtype) for node in given]

    if op == "clip":
        return build("minimum", [build("maximum", values[:2]), values[2]])
    if op == "square":
        return build("multiply", values * 2)
    changes_nothing = dtype not in FLOATS if op in _ROUNDINGS else op == "abs" and dtype == bool_
    if op == "positive" or changes_nothing:
        return values[0]
    # Only NaN differs from itself, and an integer is always finite.
    if op == "isnan" or (op in ("isinf", "isfinite") and dtype not in FLOATS):
        return build("equal" if op == "isfinite" else "not_equal", values * 2)
    if dtype == bool_:
        op = _STEPS_ON_MASKS.get(op, op)
    return Node(op, (*condition, *values), bool_ if op in _PREDICATES else dtype)


def _compare_across_signs(op: str, a: Node, b: Node) -> Node:
    """Compares uint64 with a signed integer exactly, which float64 could not.

    A negative one compares with any uint64 as it does with 0.
    """
    signed = cast(b if a.dtype == uint64 else a, int64)
    zero = build("subtract", [signed, signed])
    beside_zero = build(op, [zero, signed] if a.dtype == uint64 else [signed, zero])
    as_unsigned = build(op, [cast(a, uint64), cast(b, uint64)])
    return build("where", [build("less", [signed, zero]), beside_zero, as_unsigned])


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
