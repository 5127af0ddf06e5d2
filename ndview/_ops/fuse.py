"""Chains of elementwise ops as one pass over memory."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable
from typing import Any, SupportsIndex

import numpy as np

from .._core.handle import Handle, Tensor, constant, device_of, dtype_of
from .._core.program import Plan, rule
from .._core.sharing import freeze
from .._dispatch.conversion import as_operand, is_tensor
from .._dispatch.execute import Outputs, each, execute
from .._dispatch.scalars import as_scalar, is_scalar
from .._dtypes import DType
from .._errors import ArgumentError, TraceError
from .._expressions.bytecode import plan_expressions
from .._expressions.nodes import Node, in_order
from .._expressions.pickling import reduce_decorated
from .._expressions.settings import Setting, as_setting
from .._expressions.tracer import (
    Source,
    Symbol,
    Trace,
    TracedScalar,
    TracedTensor,
    current_trace,
    overwrite,
)
from .copy import copy_to, require_no_loss_of_kind
from .overlap import execute_in_steps

_MOST_SIGNATURES = 128


class _Body:
    """What a function computes for one signature, and where each call finds the inputs."""

    def __init__(self, trace: Trace, results: list[Node], returns_tuple: bool) -> None:
        used = set(in_order(results))
        self.inputs = [node for node in trace.inputs if node in used]
        self.sources: list[Source] = [trace.inputs[node] for node in self.inputs]
        self.derived = trace.derived
        self.results = results
        self.returns_tuple = returns_tuple


class Fused:
    """What `fuse` returns."""

    __name__: str

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.__name__ = getattr(function, "__name__", type(function).__name__)
        self._function = function
        self._body_for = functools.lru_cache(_MOST_SIGNATURES)(self._trace)
        self._by_result_dtype: dict[DType, Fused] = {}

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else functools.partial(self, instance)

    def __repr__(self) -> str:
        return f"<fused function {self.__name__}>"

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        return reduce_decorated(self, fuse, protocol)

    def __call__(self, *positional: Any, out: Any = None, **named: Any) -> Any:
        given = (*positional, *named.values())
        for x in given:
            if isinstance(x, Symbol):
                return self._inline(positional, named, out)
        arguments, signature = zip(*map(self._classify, given), strict=True) if given else ((), ())
        body = self._body_for(signature, tuple(named))
        values = list(arguments)
        for derive in body.derived:
            values.append(derive(values))
        inputs = [source(values) for source in body.sources]
        if not body.returns_tuple:
            return execute(self.__name__, _plan, inputs, (body,), out)
        outs = None if out is None else self._as_outputs(out, len(body.results))
        return tuple(each(execute_in_steps(self.__name__, _plan, inputs, (body,), outs)))

    def _inline(self, positional: tuple[Any, ...], named: dict[str, Any], out: Any) -> Any:
        """Becomes part of the fused function that is being traced."""
        trace = current_trace([*positional, *named.values()])

        def stand_in(x: Any) -> Any:
            if isinstance(x, Symbol) or not (isinstance(x, list) or is_tensor(x)):
                return x
            x = as_operand(x)
            return TracedTensor(trace.node_for(self.__name__, x, dtype_of(x)), is_argument=True)

        returned = self._function(
            *map(stand_in, positional), **{name: stand_in(x) for name, x in named.items()}
        )
        if not isinstance(returned, (tuple, list)):
            return returned if out is None else overwrite(self.__name__, out, returned.node)
        if out is None:
            return tuple(returned)
        nodes = [x.node for x in returned]  # first, since a result may be one of the targets
        for target, node in zip(self._as_outputs(out, len(nodes)), nodes, strict=True):
            overwrite(self.__name__, target, node)
        return tuple(out)

    def _as_outputs(self, out: Any, count: int) -> Outputs:
        if not (isinstance(out, (tuple, list)) and len(out) == count):
            raise ArgumentError(f"{self.__name__}: out must be a tuple of {count} tensors")
        return Outputs(out)

    def _with_result_dtype(self, dtype: DType) -> Fused:
        """The same function, with its one result cast as an assignment would."""

        def cast(*inputs: Any) -> Any:
            result = self(*inputs)
            if not isinstance(result, TracedTensor):
                raise TraceError(f"elementwise: {self.__name__} must return one tensor")
            require_no_loss_of_kind("elementwise", result.dtype, dtype)
            return result.astype(dtype)

        if dtype not in self._by_result_dtype:
            self._by_result_dtype[dtype] = Fused(functools.wraps(self._function)(cast))
        return self._by_result_dtype[dtype]

    def _classify(self, x: Any) -> tuple[Any, Any]:
        """The argument as a call uses it, and its part of the signature."""
        if is_scalar(x) and not isinstance(x, (bool, np.bool_, enum.Enum)):
            return x, type(as_scalar(x)).__name__
        if isinstance(x, list) or is_tensor(x):
            x = as_operand(x)
            return x, (dtype_of(x),)
        return x, as_setting(self.__name__, x)

    def _trace(self, signature: tuple[Any, ...], names: tuple[str, ...]) -> _Body:
        with Trace(self.__name__, len(signature), self._snapshot) as trace:
            symbols = [_stand_in(trace, place, part) for place, part in enumerate(signature)]
            split = len(symbols) - len(names)
            returned = self._function(
                *symbols[:split], **dict(zip(names, symbols[split:], strict=True))
            )
        returns_tuple = isinstance(returned, (tuple, list))
        results = list(returned) if returns_tuple else [returned]
        nodes = [x.node for x in results if isinstance(x, TracedTensor) and x.trace is trace]
        if not results or len(nodes) < len(results):
            raise TraceError(
                f"{self.__name__}: it must return tensors computed from its arguments, or a tuple "
                "of them"
            )
        return _Body(trace, nodes, returns_tuple)

    def _snapshot(self, x: Tensor) -> tuple[Tensor, object]:
        """A fixed copy that has no say in a result's kind, and what tells it from any other."""
        device, on_host = device_of(x), copy_to(self.__name__, Handle, x, dtype_of(x), None)
        identity = device, constant(on_host).contents()
        if device is None:
            return constant(on_host), identity
        copy = copy_to(self.__name__, Handle, x, dtype_of(x), device)
        freeze(copy)
        copy._owner = None
        return copy, identity


def _stand_in(trace: Trace, place: int, part: Any) -> Any:
    if isinstance(part, Setting):
        return part.value
    if isinstance(part, str):
        return TracedScalar(int if part == "int" else float, place)
    return TracedTensor(trace.add_input(part[0], operator.itemgetter(place)), is_argument=True)


@rule
def _plan(op: str, out: Any, *layouts_and_body: Any) -> Plan:
    *layouts, body = layouts_and_body
    outs = out if isinstance(out, tuple) else [out] * len(body.results)
    return plan_expressions(op, outs, layouts, body.inputs, body.results)


def fuse(function: Callable[..., Any]) -> Fused:
    """Makes a function of elementwise ops run in one pass over memory, with the same bits.

    It is traced once for each combination of dtypes. Numbers among its arguments are read at each
    call; whatever it closes over is fixed when it is traced. The result also takes `out=`.

    >>> @nd.fuse
    ... def axpy(a, x, y):
    ...     return a * x + y
    >>> axpy(2, nd.arange(3.0), nd.ones(3)).tolist()
    [1.0, 3.0, 5.0]
    """
    if not callable(function):
        raise TraceError(f"fuse: takes a function, not {type(function).__name__}")
    return Fused(function)
