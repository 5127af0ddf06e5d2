"""The elementwise functions. Operands broadcast, and a scalar takes the dtype of the tensors."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.handle import Constant, Handle, Tensor, constant, dtype_of
from .._core.layout import Layout
from .._core.program import Plan, rule
from .._dispatch.conversion import as_operand
from .._dispatch.execute import execute, execute_on_two, holding
from .._dispatch.lists import LISTS, with_lists_converted
from .._dispatch.scalars import Rounder, as_scalar, is_scalar, require_scalar_kind, scalar_rounder
from .._dtypes import INTEGERS, DType
from .._errors import ArgumentError, DTypeError
from .._expressions.composed import as_decimals, clip_as_op
from .._expressions.floats import TracedFloat, example_of, value_of, varying_operand
from .._expressions.nodes import Node, build, first_value, scalar_dtypes
from .._expressions.planning import plan_expressions
from .._expressions.tracer import Symbol, TracedTensor, record
from .._expressions.ufuncs import keeps_own_dtypes, op_of_ufunc
from .._expressions.wide_scalars import nominal_dtype, wide_operand
from .._typing import of_one, of_several, operator_of_two
from .fuse import Fused
from .ordering import nonzero

if TYPE_CHECKING:
    from .._typing import Operator, OpOfOne, OpOfSeveral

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


@functools.cache
def as_operator(op: str) -> Operator:
    """`view <op> other`. It gives what `apply` would, in fewer steps for a view or a number."""

    def method(view: Any, other: Any) -> Any:
        if isinstance(other, Handle):
            return execute_on_two(op, _plan, view, other)
        if type(other) in _NUMBERS and other and (known := _known(op, view._layout.dtype, other)):
            return execute_on_two(op, _plan, view, known)
        if other is None:  # so that `view == None` is simply false
            return NotImplemented
        return apply(op, (view, other), None, view._local_class)

    return operator_of_two(method)


@functools.lru_cache(maxsize=256, typed=True)
def _known(op: str, dtype: DType, number: Any) -> Constant | None:
    """A number as a second operand. Zero is never cached, since -0.0 would be the same key."""
    kind: type = type(number)
    ((_, _, rounded),) = _scalar_rounders(op, dtype, kind)
    return rounded(number)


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
        elif type(x) is TracedFloat and not all(map(is_scalar, operands)):
            kinds.append(float)
        elif isinstance(x, LISTS):
            return apply(op, _without_lists(op, operands), out, for_arrays)
        else:
            x = _as_value(x, operands)
            kinds.append(type(x) if type(x) in _NUMBERS else dtype_of(x))
        values.append(x)
    if op == "power" and kinds[1] is int and values[1] == 2 and kinds[0] in INTEGERS:
        return execute("square", _plan, values[:1], (), out, for_arrays)  # with no loop on its bits
    for place, dtype, rounded in _scalar_rounders(op, *kinds):
        x = values[place]
        operand = varying_operand(x, rounded) if type(x) is TracedFloat else rounded(x)
        values[place] = operand or _careful_operand(op, place, value_of(x), dtype, rounded)
    return execute(op, _plan, values, (), out, for_arrays)


def _careful_operand(op: str, place: int, x: Any, dtype: DType, rounded: Rounder) -> Tensor:
    return rounded(x) or wide_operand([(op, place)], x, dtype)


def _without_lists(op: str, operands: Sequence[Any]) -> list[Any]:
    first = first_value(op)
    converted = [*operands[:first], *with_lists_converted(op, operands[first:])]
    return [as_operand(x) if isinstance(x, LISTS) else x for x in converted]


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
            require_scalar_kind(op, kind, dtype)  # of a condition
            rounders.append((place, dtype, scalar_rounder(kind, dtype)))
    return rounders


@rule
def _plan(op: str, out: Layout | None, *inputs: Layout) -> Plan:
    nodes = [Node("input", (), nominal_dtype(x)) for x in inputs]
    return plan_expressions(op, [out], inputs, nodes, [build(op, nodes)])


def apply_ufunc(ufunc: Any, inputs: Sequence[Any], out: Tensor | None) -> Any:
    """Runs the op that stands for a ufunc. It raises `DTypeError` if there is none."""
    dtypes = [x.dtype for x in inputs if type(x) is np.ndarray or isinstance(x, Handle)]  # type: ignore[union-attr]
    if len(dtypes) == len(inputs) and (op := op_of_ufunc(ufunc, *dtypes)):  # the usual case
        return execute(op, _plan, inputs, (), out)
    values = [x if is_scalar(x) or isinstance(x, LISTS) else as_operand(x) for x in inputs]
    tensors = [x for x in values if not (is_scalar(x) or isinstance(x, LISTS))]
    if keeps_own_dtypes(ufunc, [*map(dtype_of, tensors)]):
        values = [
            constant(np.array(x)) if isinstance(x, (np.generic, *LISTS)) else x for x in values
        ]
    values = with_lists_converted(ufunc.__name__, values)
    kinds: list[Any] = [
        type(as_scalar(example_of(x))) if is_scalar(x) else dtype_of(x) for x in values
    ]
    if op := op_of_ufunc(ufunc, *kinds):
        return apply(op, values, out)
    raise DTypeError(f"{ufunc.__name__}: ndview has no kernel for {' and '.join(map(str, kinds))}")


def apply_divmod(a: Any, b: Any, for_arrays: type[Handle] | None = None) -> tuple[Any, Any]:
    """`a // b` and `a % b`, with no write by another thread between them."""
    with holding("divmod", [a, b], None):
        quotient = apply("floor_divide", (a, b), None, for_arrays)
        return quotient, apply("remainder", (a, b), None, for_arrays)


# Most of the functions differ only in their op and their words, so `_unary` and `_binary` make
# them. An example is the call's arguments and then its result, and `op` defaults to the name.


def _describe(function: Callable[..., Any], name: str, summary: str, example: str) -> None:
    first, others, result = re.split(r"(?<=\])(.*?) -> ", example, maxsplit=1)
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{summary}\n\n>>> nd.{name}(nd.asarray({first}){others}).tolist()\n{result}"


def _unary(name: str, summary: str, example: str, op: str = "") -> OpOfOne[[]]:
    op = op or name

    def function(x: Tensor, *, out: Tensor | None = None) -> Any:
        return apply(op, (x,), out)

    _describe(function, name, summary, example)
    return of_one(function)


def _binary(name: str, summary: str, example: str, op: str = "") -> OpOfSeveral:
    op = op or name

    def function(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Any:
        return apply(op, (a, b), out)

    _describe(function, name, summary, example)
    return of_several(function)


# Arithmetic
add = _binary("add", "a + b.", "[1, 4], 2 -> [3, 6]")
subtract = _binary("subtract", "a - b.", "[1, 4], 2 -> [-1, 2]")
multiply = _binary("multiply", "a * b.", "[1, 4], 2 -> [2, 8]")
divide = _binary("divide", "a / b. Integers give float64.", "[1.0, 4.0], 2 -> [0.5, 2.0]")
floor_divide = _binary(
    "floor_divide",
    "a // b, which rounds down. Integer division by zero gives 0.",
    "[7, -7], 2 -> [3, -4]",
)
remainder = _binary("remainder", "a % b, which has the sign of b.", "[7, -7], 3 -> [1, 2]")
pow = _binary(
    "pow",
    "a ** b. A negative power of an integer is truncated toward zero.",
    "[2, 3], 3 -> [8, 27]",
    op="power",
)
negative = _unary("negative", "-x.", "[1, -2] -> [-1, 2]")
positive = _unary("positive", "+x, which is a copy.", "[1, -2] -> [1, -2]")
conj = _unary("conj", "A copy, for a real dtype.", "[1, -2] -> [1, -2]", op="positive")
square = _unary("square", "x * x.", "[3, -2] -> [9, 4]")
reciprocal = _unary("reciprocal", "1 / x, for floats.", "[4.0] -> [0.25]")
sqrt = _unary("sqrt", "The square root.", "[9.0] -> [3.0]")
rsqrt = _unary("rsqrt", "1 / sqrt(x).", "[4.0] -> [0.5]")
hypot = _binary("hypot", "sqrt(a * a + b * b), even if the squares overflow.", "[3.0], 4 -> [5.0]")

# Signs and rounding
abs = _unary("abs", "The absolute value.", "[-1, 2] -> [1, 2]")
sign = _unary("sign", "-1, 0 or 1, or NaN for NaN.", "[-5, 0, 5] -> [-1, 0, 1]")
signbit = _unary("signbit", "Whether the sign bit is set.", "[-0.0, 0.0] -> [True, False]")
copysign = _binary("copysign", "The magnitude of a with the sign of b.", "[2.0], -1 -> [-2.0]")
nextafter = _binary("nextafter", "The float next to a, toward b.", "[2.0**24], 0 -> [16777215.0]")
floor = _unary("floor", "Rounds down.", "[-1.5, 1.5] -> [-2.0, 1.0]")
ceil = _unary("ceil", "Rounds up.", "[-1.5, 1.5] -> [-1.0, 2.0]")
trunc = _unary("trunc", "Rounds toward zero.", "[-1.5, 1.5] -> [-1.0, 1.0]")

# Comparing and classifying
equal = _binary("equal", "a == b.", "[1, 2], 2 -> [False, True]")
not_equal = _binary("not_equal", "a != b.", "[1, 2], 2 -> [True, False]")
less = _binary("less", "a < b.", "[1, 2], 2 -> [True, False]")
less_equal = _binary("less_equal", "a <= b.", "[2, 3], 2 -> [True, False]")
greater = _binary("greater", "a > b.", "[2, 3], 2 -> [False, True]")
greater_equal = _binary("greater_equal", "a >= b.", "[1, 2], 2 -> [False, True]")
maximum = _binary("maximum", "The greater of a and b, or NaN if either is.", "[1, 4], 2 -> [2, 4]")
minimum = _binary("minimum", "The lesser of a and b, or NaN if either is.", "[1, 4], 2 -> [1, 2]")
isnan = _unary("isnan", "Whether x is NaN.", "[np.nan, np.inf] -> [True, False]")
isinf = _unary("isinf", "Whether x is inf or -inf.", "[np.nan, -np.inf] -> [False, True]")
isfinite = _unary("isfinite", "Whether x is neither infinite nor NaN.", "[np.nan] -> [False]")

# Truth, which any nonzero value has, and bits
logical_and = _binary("logical_and", "a and b.", "[True, False], True -> [True, False]")
logical_or = _binary("logical_or", "a or b.", "[True, False], True -> [True, True]")
logical_xor = _binary("logical_xor", "a or b, not both.", "[True, False], True -> [False, True]")
logical_not = _unary("logical_not", "not x.", "[True, False] -> [False, True]")
bitwise_and = _binary("bitwise_and", "a & b.", "[6], 3 -> [2]")
bitwise_or = _binary("bitwise_or", "a | b.", "[6], 3 -> [7]")
bitwise_xor = _binary("bitwise_xor", "a ^ b.", "[6], 3 -> [5]")
bitwise_invert = _unary("bitwise_invert", "~x.", "[6] -> [-7]", op="invert")
bitwise_left_shift = _binary(
    "bitwise_left_shift",
    "a << b. A count below 0 or past the width shifts out every bit.",
    "[3], 2 -> [12]",
)
bitwise_right_shift = _binary("bitwise_right_shift", "a >> b.", "[-12], 2 -> [-3]")

# Exponentials and logarithms
exp = _unary("exp", "e to the power x.", "[0.0] -> [1.0]")
expm1 = _unary("expm1", "exp(x) - 1, which stays accurate near 0.", "[0.0, -99.0] -> [0.0, -1.0]")
log = _unary("log", "The natural logarithm.", "[1.0] -> [0.0]")
log1p = _unary("log1p", "log(1 + x), which stays accurate near 0.", "[0.0, -1.0] -> [0.0, -inf]")
log2 = _unary("log2", "The logarithm to base 2.", "[8.0] -> [3.0]")
log10 = _unary("log10", "The logarithm to base 10.", "[1000.0] -> [3.0]")
logaddexp = _binary("logaddexp", "log(exp(a) + exp(b)), with no overflow.", "[999.0], 0 -> [999.0]")

# Trigonometric and hyperbolic functions
sin = _unary("sin", "The sine of x in radians.", "[0.0] -> [0.0]")
cos = _unary("cos", "The cosine of x in radians.", "[0.0] -> [1.0]")
tan = _unary("tan", "The tangent of x in radians.", "[0.0] -> [0.0]")
asin = _unary("asin", "The inverse sine, from -pi/2 to pi/2.", "[0.0, 2.0] -> [0.0, nan]")
acos = _unary("acos", "The inverse cosine, from 0 to pi.", "[1.0, 2.0] -> [0.0, nan]")
atan = _unary("atan", "The inverse tangent, from -pi/2 to pi/2.", "[0.0] -> [0.0]")
atan2 = _binary("atan2", "The angle of the point (b, a), from -pi to pi.", "[0.0], 1 -> [0.0]")
sinh = _unary("sinh", "The hyperbolic sine.", "[0.0] -> [0.0]")
cosh = _unary("cosh", "The hyperbolic cosine.", "[0.0] -> [1.0]")
tanh = _unary("tanh", "The hyperbolic tangent.", "[0.0, 99.0] -> [0.0, 1.0]")
asinh = _unary("asinh", "The inverse hyperbolic sine.", "[0.0] -> [0.0]")
acosh = _unary("acosh", "The inverse hyperbolic cosine.", "[1.0, 0.0] -> [0.0, nan]")
atanh = _unary("atanh", "The inverse hyperbolic tangent.", "[0.0, 1.0] -> [0.0, inf]")

# Activations
erf = _unary("erf", "The error function.", "[0.0, -9.0] -> [0.0, -1.0]")
sigmoid = _unary("sigmoid", "1 / (1 + exp(-x)).", "[0.0] -> [0.5]")
silu = _unary("silu", "x * sigmoid(x).", "[0.0, 99.0] -> [0.0, 99.0]")
relu = _unary("relu", "maximum(x, 0).", "[-1, 2] -> [0, 2]")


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
    return apply(*clip_as_op(x, min, max), out)


@of_several
def where(
    condition: Tensor, a: Tensor = None, b: Tensor = None, *, out: Tensor | None = None
) -> Any:
    """a where the boolean `condition` is true, and b elsewhere. Alone, it gives `nonzero`.

    >>> x = nd.arange(3)
    >>> nd.where(x > 0, x, -1).tolist()
    [-1, 1, 2]
    """
    if a is None and b is None and out is None:
        return nonzero(condition)
    return apply("where", (condition, a, b), out)


@of_one
def round(x: Tensor, decimals: int = 0, *, out: Tensor | None = None) -> Any:
    """The nearest multiple of `10 ** -decimals`. A tie goes to the even one.

    >>> nd.round(nd.asarray([0.5, 1.5, -2.75])).tolist()
    [0.0, 2.0, -3.0]
    >>> nd.asarray([1234, 1250]).round(-2).tolist()
    [1200, 1200]
    """
    if decimals := as_decimals(decimals):
        return _rounder(decimals)(x, out=out)
    return apply("round", (x,), out)


@functools.lru_cache(maxsize=32)
def _rounder(decimals: int) -> Fused:
    def round(x: Any) -> Any:
        return (x if isinstance(x, TracedTensor) else positive(x)).round(decimals)

    return Fused(round)
