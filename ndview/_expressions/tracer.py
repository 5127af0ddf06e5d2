"""Runs a Python function on stand-ins, and records what it does to them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from .._core.handle import Tensor, dtype_of, this_thread
from .._dispatch.conversion import as_operand
from .._dispatch.scalars import as_scalar, is_scalar, require_scalar_fits, scalar_operand
from .._dtypes import DType, DTypeLike, as_dtype, is_castable
from .._errors import DTypeError, TraceError
from .nodes import Node, build, op_of_ufunc, scalar_dtypes
from .operators import Operators

MAX_OPERATIONS = 10_000

#: Gives an input of the trace from a call's values: its arguments, then the derived scalars.
Source: TypeAlias = Callable[[Sequence[Any]], Any]

#: Gives a fixed copy of a tensor, and a key that is equal for equal copies.
Capture: TypeAlias = Callable[[Tensor], tuple[Tensor, object]]

_SCALAR_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul,
    "divide": operator.truediv, "floor_divide": operator.floordiv, "remainder": operator.mod,
    "power": operator.pow, "negative": operator.neg, "positive": operator.pos, "abs": operator.abs,
    "bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor,
    "invert": operator.invert, "equal": operator.eq, "not_equal": operator.ne, "less": operator.lt,
    "less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge,
}  # fmt: skip


class Trace:
    """One run of a function on stand-ins. While it is entered, it is this thread's current one."""

    def __init__(self, name: str, arguments: int, capture: Capture) -> None:
        self.name = name
        self.inputs: dict[Node, Source] = {}
        self.derived: list[Source] = []  # how to compute each scalar that follows the arguments
        self._arguments = arguments
        self._capture = capture
        self._known: dict[object, Node] = {}
        self._operations = 0
        self._recorder = this_thread.recorder  # of a compiled function around it

    def __enter__(self) -> Trace:
        self._outer = this_thread.trace, this_thread.recorder
        if this_thread.trace and not this_thread.recorder:
            self._recorder = this_thread.trace._recorder
        this_thread.trace, this_thread.recorder = self, None
        return self

    def __exit__(self, *exception: object) -> None:
        this_thread.trace, this_thread.recorder = self._outer
        self._known.clear()

    def add_input(self, dtype: DType, source: Source) -> Node:
        node = Node("input", (), dtype)
        self.inputs[node] = source
        return node

    def count_operation(self) -> None:
        self._operations += 1
        if self._operations > MAX_OPERATIONS:
            raise TraceError(f"{self.name}: the limit is {MAX_OPERATIONS} operations")

    def node_for(self, op: str, x: Any, dtype: DType) -> Node:
        """The node of any operand. `dtype` is the one that it takes if it is a scalar."""
        if isinstance(x, TracedTensor):
            return x.node
        if isinstance(x, TracedScalar):
            require_scalar_fits(op, x.kind, dtype)
            place = x.place
            return self._once(
                (place, dtype),
                dtype,
                lambda call: scalar_operand(op, as_scalar(call[place]), dtype),
            )
        # By value, since the function may have changed a tensor since it last used it.
        if is_scalar(x):
            fixed: Tensor = scalar_operand(op, x, dtype)
            key: object = fixed.contents()
        elif self._recorder and self._recorder.has_written(x):
            raise TraceError(
                f"{self.name}: it closes over a view that {self._recorder.name} has written, whose "
                "values are not known yet; pass that as an argument"
            )
        else:
            fixed, key = self._capture(x)
        return self._once(key, dtype_of(fixed), lambda call: fixed)

    def _once(self, key: object, dtype: DType, source: Source) -> Node:
        if key not in self._known:
            self._known[key] = self.add_input(dtype, source)
        return self._known[key]

    def derive(self, function: Callable[..., Any], operands: Sequence[Any]) -> TracedScalar:
        """A scalar that each call computes from others, just as the untraced function would."""
        self.count_operation()
        with np.errstate(all="ignore"):  # a trial on ones shows the type of the result
            trial = function(*(_kind(x)(1) for x in operands))
        places = [x.place if isinstance(x, TracedScalar) else None for x in operands]

        def compute(call: Sequence[Any]) -> Any:
            pairs = zip(operands, places, strict=True)
            return function(*(x if place is None else call[place] for x, place in pairs))

        self.derived.append(compute)
        return TracedScalar(type(as_scalar(trial)), self._arguments + len(self.derived) - 1)


class Symbol(Operators):
    """What a traced function gets in place of an argument."""

    __slots__ = ("trace",)

    def __init__(self) -> None:
        self.trace: Trace = this_thread.trace

    def _has_no_value(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TraceError(
            f"{self.trace.name}: values are not known while it is traced, so it can only apply "
            "elementwise functions to them; use nd.where to choose between values"
        )

    __bool__ = __int__ = __float__ = __index__ = __array__ = __len__ = _has_no_value
    __getitem__ = __setitem__ = __iter__ = __matmul__ = __rmatmul__ = _has_no_value
    __round__ = __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _has_no_value

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise TraceError(
            f"{self.trace.name}: .{name} cannot be traced; a traced tensor has only .dtype and "
            ".astype()"
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        is_plain_call = method == "__call__" and not options
        if is_plain_call and ufunc.nout == 1 and all(map(_is_number, inputs)):
            return current_trace(inputs).derive(ufunc, inputs)
        op = op_of_ufunc(ufunc)
        if not is_plain_call or op is None:
            raise TraceError(f"{self.trace.name}: this use of np.{ufunc.__name__} cannot be traced")
        return record(op, inputs)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        bounded = len(arguments) == 3 and not options and all(x is not None for x in arguments)
        if function not in (np.where, np.clip) or not bounded:
            raise TraceError(
                f"{self.trace.name}: this use of np.{function.__name__} cannot be traced"
            )
        return record(function.__name__, arguments)


class TracedTensor(Symbol):
    __slots__ = ("is_argument", "node")

    def __init__(self, node: Node, is_argument: bool = False) -> None:
        super().__init__()
        self.node = node
        self.is_argument = is_argument

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    def astype(self, dtype: DTypeLike) -> TracedTensor:
        target = as_dtype(dtype)
        if not (is_castable(self.dtype) and is_castable(target)):
            raise DTypeError(f"astype: there is no cast from {self.dtype} to {target}")
        current_trace([self]).count_operation()
        return TracedTensor(Node("astype", (self.node,), target))

    def _apply(self, op: str, *operands: Any, in_place: bool = False) -> Any:
        return record(op, operands, self if in_place else None)


class TracedScalar(Symbol):
    """A number among the arguments. Python redoes arithmetic among such numbers at each call."""

    __slots__ = ("kind", "place")

    def __init__(self, kind: type, place: int) -> None:
        super().__init__()
        self.kind = kind
        self.place = place  # among a call's values

    def _apply(self, op: str, *operands: Any, in_place: bool = False) -> Any:
        if all(map(_is_number, operands)):
            return current_trace(operands).derive(_SCALAR_OPERATORS[op], operands)
        return record(op, operands)


def _is_number(x: Any) -> bool:
    return isinstance(x, TracedScalar) or is_scalar(x)


def _kind(x: Any) -> type:
    return x.kind if isinstance(x, TracedScalar) else type(as_scalar(x))


def current_trace(operands: Sequence[Any]) -> Trace:
    trace: Trace = this_thread.trace
    for x in operands:
        if isinstance(x, Symbol) and x.trace is not trace:
            raise TraceError(f"a value traced in {x.trace.name} was used outside that call")
    return trace


def record(op: str, operands: Sequence[Any], out: Any = None) -> TracedTensor:
    """Adds an elementwise op to the current trace."""
    trace = current_trace(operands)
    trace.count_operation()
    values: list[Any] = [
        x if isinstance(x, Symbol) else as_scalar(x) if is_scalar(x) else as_operand(x)
        for x in operands
    ]
    dtypes = scalar_dtypes(op, [_kind(x) if _is_number(x) else as_dtype(x.dtype) for x in values])
    node = build(op, [trace.node_for(op, *pair) for pair in zip(values, dtypes, strict=True)])
    return TracedTensor(node) if out is None else overwrite(op, out, node)


def overwrite(op: str, out: Any, node: Node) -> TracedTensor:
    if not isinstance(out, TracedTensor) or out.is_argument:
        raise TraceError(
            f"{this_thread.trace.name}: it may write only to its own intermediate values; return "
            "the result instead"
        )
    if out.dtype != node.dtype:
        raise DTypeError(f"{op}: out has dtype {out.dtype}, but the result has dtype {node.dtype}")
    out.node = node
    return out
