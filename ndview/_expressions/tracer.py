"""The stand-ins that a function gets while it is fused, which record what it does to them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from .._core.handle import dtype_of, this_thread
from .._core.program import out_mismatch
from .._dispatch.conversion import as_operand
from .._dispatch.lists import LISTS, list_operand
from .._dispatch.scalars import as_scalar, is_scalar
from .._dtypes import DType, DTypeLike, as_dtype, is_castable
from .._errors import DTypeError, TraceError
from .composed import as_decimals, clip_as_op, round_to_decimals
from .nodes import Node, build, first_value, scalar_dtypes
from .operators import Operators
from .trace import Overwrite, Trace, Use
from .ufuncs import keeps_own_dtypes, op_of_ufunc

_PYTHON_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul,
    "divide": operator.truediv, "floor_divide": operator.floordiv, "remainder": operator.mod,
    "power": operator.pow, "negative": operator.neg, "positive": operator.pos, "abs": operator.abs,
    "bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor,
    "invert": operator.invert, "equal": operator.eq, "not_equal": operator.ne, "less": operator.lt,
    "less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge,
    "bitwise_left_shift": operator.lshift, "bitwise_right_shift": operator.rshift,
}  # fmt: skip


class Symbol(Operators):
    """A stand-in for a value that differs from call to call."""

    __slots__ = ("trace",)

    def __init__(self, trace: Trace) -> None:
        self.trace = trace

    def _has_no_value(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TraceError(
            f"{self.trace.name}: values are not known while it is traced, so it can only apply "
            "elementwise functions to them; use nd.where to choose between values"
        )

    __bool__ = __int__ = __float__ = __index__ = __array__ = __len__ = _has_no_value
    __getitem__ = __setitem__ = __iter__ = __matmul__ = __rmatmul__ = _has_no_value
    __round__ = _has_no_value

    def __divmod__(self, other: Any) -> Any:
        return _divmod(self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return _divmod(other, self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise TraceError(
            f"{self.trace.name}: .{name} cannot be traced; a traced tensor has only .dtype, "
            ".astype(), .clip() and .round()"
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and _is_among_numbers(inputs, options):
            return derive(functools.partial(ufunc, **options), inputs)
        if method != "__call__" or options:
            raise _cannot_be_traced(self.trace, ufunc)
        if ufunc is np.divmod:
            return np.floor_divide(*inputs), np.remainder(*inputs)
        return _record_ufunc(ufunc, inputs)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if _is_among_numbers(arguments, options):
            return derive(_by_position(function, list(options)), [*arguments, *options.values()])
        has_three = len(arguments) == 3 and not options and all(x is not None for x in arguments)
        if function not in (np.where, np.clip) or not has_three:
            raise _cannot_be_traced(self.trace, function)
        return record(function.__name__, arguments)


class TracedTensor(Symbol):
    """Stands for a tensor. An update in place points it at a new node, which its aliases see."""

    __slots__ = ("is_argument", "node")

    def __init__(self, trace: Trace, node: Node, is_argument: bool = False) -> None:
        super().__init__(trace)
        self.node = node
        self.is_argument = is_argument

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    def astype(self, dtype: DTypeLike) -> TracedTensor:
        target, trace = as_dtype(dtype), current_trace([self])
        if not (is_castable(self.dtype) and is_castable(target)):
            raise DTypeError(f"astype: there is no cast from {self.dtype} to {target}")
        return TracedTensor(trace, trace.add_computed(Node("astype", (self.node,), target)))

    def clip(self, min: Any = None, max: Any = None, *, out: Any = None) -> TracedTensor:
        return record(*clip_as_op(self, min, max), out)

    def round(self, decimals: int = 0, *, out: Any = None) -> TracedTensor:
        rounded: TracedTensor = round_to_decimals(self, as_decimals(decimals))
        return rounded if out is None else overwrite("round", out, rounded.node)

    def _apply(self, op: str, *operands: Any, in_place: bool = False) -> Any:
        return record(op, operands, self if in_place else None)


def _redone_by_python(function: Callable[..., Any]) -> Any:
    """A special method of a traced number, for a function that tensors do not have."""

    def method(self: TracedScalar, *others: Any) -> Any:
        operands = (self, *others)
        return derive(function, operands) if _is_among_numbers(operands) else self._has_no_value()

    return method


class TracedScalar(Symbol):
    """Stands for a number among the arguments, or for what Python or NumPy makes of such numbers.

    That arithmetic is no part of the kernel. Each call does it again, as the plain function would.
    """

    __slots__ = ("_example", "_place")

    def __init__(self, trace: Trace, place: int, example: Any) -> None:
        super().__init__(trace)
        self._place = place  # among the values of a call
        self._example = example  # its value in the call that is being traced, which shows its type

    __round__, __trunc__ = _redone_by_python(round), _redone_by_python(math.trunc)
    __floor__, __ceil__ = _redone_by_python(math.floor), _redone_by_python(math.ceil)

    def __getattr__(self, name: str) -> Any:
        if _is_from_numpy(self) and name == "dtype":
            return self._example.dtype
        if _is_from_numpy(self) and name == "astype":
            return lambda dtype: derive(operator.methodcaller("astype", dtype), [self])
        return super().__getattr__(name)

    def _apply(self, op: str, *operands: Any, in_place: bool = False) -> Any:
        if not _is_among_numbers(operands):
            if _is_from_numpy(operands[0]):  # whose operators call ufuncs
                return _record_ufunc(getattr(np, op), operands)
            return record(op, operands)
        if not (in_place and isinstance(self._example, np.ndarray)):
            return derive(_PYTHON_OPERATORS[op], operands)
        # A 0-d array does change in place, but the ops recorded so far need its old value.
        updated = derive(lambda a, b: getattr(np, op)(a, b, out=a.copy()), operands)
        self._place, self._example = updated._place, updated._example
        return self


def current_trace(operands: Sequence[Any]) -> Trace:
    trace: Trace = this_thread.trace
    for x in operands:
        if isinstance(x, Symbol) and x.trace is not trace:
            raise TraceError(f"a value traced in {x.trace.name} was used outside that call")
    return trace


# Arithmetic among numbers


def _example_of(x: Any) -> Any:
    return x._example if isinstance(x, TracedScalar) else x


def _is_from_numpy(x: Any) -> bool:
    return isinstance(_example_of(x), (np.generic, np.ndarray))


def _is_among_numbers(operands: Sequence[Any], options: dict[str, Any] | None = None) -> bool:
    """Whether a call has no tensor in it, and writes to no array."""

    def is_number(x: Any) -> bool:
        is_0d = isinstance(x, np.ndarray) and not x.ndim  # as NumPy's scalars pass themselves
        return is_0d or isinstance(x, (TracedScalar, int, float, complex, np.generic, type(None)))

    named = [x for name, x in (options or {}).items() if name != "dtype"]
    return "out" not in (options or ()) and all(map(is_number, [*operands, *named]))


def _by_position(function: Callable[..., Any], names: list[str]) -> Callable[..., Any]:
    """The function, taking the arguments of these names after its positional ones."""

    def call(*arguments: Any) -> Any:
        split = len(arguments) - len(names)
        return function(*arguments[:split], **dict(zip(names, arguments[split:], strict=True)))

    return call


def derive(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """Stands for `function(*operands)`, which each call will compute from its own numbers."""
    trace = current_trace(operands)
    places = {at: x._place for at, x in enumerate(operands) if isinstance(x, TracedScalar)}
    examples = [x.copy() if isinstance(x, np.ndarray) else x for x in map(_example_of, operands)]

    def compute(call: Sequence[Any]) -> Any:
        arguments = examples.copy()
        for at, place in places.items():
            arguments[at] = call[place]
        return function(*arguments)

    with np.errstate(all="ignore"):  # the call that follows the trace gives any warning
        example = function(*examples)
    result = TracedScalar(trace, trace.add_derived(compute, example), example)
    if isinstance(example, tuple):  # as from divmod
        return tuple(derive(operator.itemgetter(at), [result]) for at in range(len(example)))
    return result


# Ops on tensors


def as_traced_tensor(trace: Trace, x: Any) -> TracedTensor:
    """For any stand-in or real operand. One of NumPy's scalars becomes a 0-d tensor."""
    if isinstance(x, TracedTensor):
        return x
    if isinstance(x, TracedScalar):
        node = trace.numpy_value(x._place, dtype_of(as_operand(np.asarray(x._example))))
    else:
        node = trace.real_tensor(as_operand(x))
    return TracedTensor(trace, node, is_argument=True)


def result_node(trace: Trace, x: Any) -> Node:
    """The node of something that a fused function returned."""
    is_tensor = isinstance(x, TracedTensor) or (isinstance(x, TracedScalar) and _is_from_numpy(x))
    if not (is_tensor and x.trace is trace):
        raise TraceError(
            f"{trace.name}: it must return tensors computed from its arguments, or a tuple of them"
        )
    return as_traced_tensor(trace, x).node


def record(op: str, operands: Sequence[Any], out: Any = None) -> TracedTensor:
    """Adds an elementwise op to the current trace, by the dtype rules of the eager op."""
    trace = current_trace([*operands, out])
    operands = _with_lists_converted(trace, op, operands)
    has_tensor = not all(is_scalar(_example_of(x)) for x in operands)

    def takes_a_dtype(x: Any) -> bool:
        """With no tensor to follow, NumPy's scalars keep their own."""
        return is_scalar(_example_of(x)) and (has_tensor or not _is_from_numpy(x))

    values = [x if takes_a_dtype(x) else as_traced_tensor(trace, x) for x in operands]
    kinds = [x.dtype if isinstance(x, TracedTensor) else _python_type(x) for x in values]
    arguments = [
        _node_of(trace, (op, position), values[position], dtype)
        for position, dtype in enumerate(scalar_dtypes(op, kinds))
    ]
    node = trace.add_computed(build(op, arguments))
    return TracedTensor(trace, node) if out is None else overwrite(op, out, node)


def _record_ufunc(ufunc: Any, inputs: Sequence[Any]) -> TracedTensor:
    trace = current_trace(inputs)

    def kind_of(x: Any) -> DType | type:
        return x.dtype if isinstance(x, TracedTensor) else _python_type(x)

    def traced(x: Any) -> Any:
        return (
            x if is_scalar(_example_of(x)) or isinstance(x, LISTS) else as_traced_tensor(trace, x)
        )

    values = [*map(traced, inputs)]
    if keeps_own_dtypes(ufunc, [x.dtype for x in values if isinstance(x, TracedTensor)]):
        values = [np.array(x) if isinstance(x, LISTS) else x for x in values]
        values = [as_traced_tensor(trace, x) if _is_from_numpy(x) else x for x in values]
    values = [*map(traced, _with_lists_converted(trace, ufunc.__name__, values))]
    if op := op_of_ufunc(ufunc, *map(kind_of, values)):
        return record(op, values)
    raise _cannot_be_traced(trace, ufunc)


def _cannot_be_traced(trace: Trace, function: Any) -> TraceError:
    return TraceError(f"{trace.name}: this use of np.{function.__name__} cannot be traced")


def _divmod(a: Any, b: Any) -> Any:
    return derive(divmod, [a, b]) if _is_among_numbers([a, b]) else (a // b, a % b)


def _with_lists_converted(trace: Trace, op: str, operands: Sequence[Any]) -> list[Any]:
    """As in an eager op, a list among the values follows the dtypes of the tensors there."""
    first = first_value(op)
    if not any(isinstance(x, LISTS) for x in operands[first:]):
        return list(operands)
    dtypes = [
        as_traced_tensor(trace, x).dtype
        for x in operands[first:]
        if not (isinstance(x, LISTS) or is_scalar(_example_of(x)))
    ]
    return [*operands[:first], *(list_operand(op, x, dtypes) for x in operands[first:])]


def _python_type(scalar: Any) -> type:
    return type(as_scalar(_example_of(scalar)))


def _node_of(trace: Trace, use: Use, x: Any, dtype: DType) -> Node:
    """`dtype` is the one that the operand takes if it is a scalar."""
    if isinstance(x, TracedTensor):
        return x.node
    if isinstance(x, TracedScalar):
        return trace.varying_scalar(use, x._place, _python_type(x), dtype)
    return trace.fixed_scalar(use, as_scalar(x), dtype)


def overwrite(op: str, out: Any, node: Node) -> TracedTensor:
    """Records `out=`, or an operator such as `+=`."""
    trace = current_trace([out])
    if not isinstance(out, TracedTensor) or out.is_argument:
        raise trace.stray_write()
    if out.dtype != node.dtype:
        raise out_mismatch(op, out.dtype, node.dtype)
    trace.overwrites.append(Overwrite(op, out.node, node))
    out.node = node
    return out
