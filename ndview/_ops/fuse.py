"""Chains of elementwise ops as one pass over memory."""

from __future__ import annotations

import enum
import functools
import itertools
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, SupportsIndex

import numpy as np

from .._core.handle import (
    Handle,
    Tensor,
    constant,
    device_of,
    dtype_of,
    running_eagerly,
    this_thread,
)
from .._core.program import variadic_rule
from .._core.storage import TracedStorage
from .._dispatch.conversion import as_operand, is_tensor
from .._dispatch.execute import Outputs, each, execute
from .._dispatch.scalars import is_scalar
from .._dtypes import DType
from .._errors import ArgumentError, TraceError
from .._expressions.body import Body, plan_body
from .._expressions.cache import WARN_AT_TRACE, TraceCache
from .._expressions.floats import TracedFloat, example_of, value_of, vary
from .._expressions.guards import Guard, Observer
from .._expressions.pickling import reduce_decorated
from .._expressions.settings import setting_key
from .._expressions.trace import Trace
from .._expressions.tracer import (
    Symbol,
    TracedScalar,
    TracedTensor,
    as_traced_tensor,
    current_trace,
    overwrite,
    result_node,
)
from .copy import constant_on_gpu, copy_to, private_copy, require_no_loss_of_kind
from .overlap import execute_in_steps

_MOST_SIGNATURES = 128


class Fused:
    """What `fuse` returns."""

    __name__: str

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.__name__ = getattr(function, "__name__", type(function).__name__)
        self._function = function
        self._bodies: TraceCache[Body] = TraceCache(_MOST_SIGNATURES)
        self._rule = variadic_rule(plan_body)  # its own, so that its plans go when it does
        self._unkept = itertools.count(1)
        self._by_result_dtype: dict[DType, Fused] = {}

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else functools.partial(self, instance)

    def __repr__(self) -> str:
        return f"<fused function {self.__name__}>"

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        return reduce_decorated(self, fuse, protocol)

    def __call__(self, *positional: Any, out: Any = None, **named: Any) -> Any:
        name, thread = self.__name__, this_thread.__dict__
        arguments = [*positional, *named.values()] if named else [*positional]
        if thread["trace"] and any(isinstance(x, Symbol) for x in arguments):
            return self._inline(positional, named, out)
        signature: list[object] = []
        settings: list[Any] = []
        numbers: list[Any] = []  # if `compile` is tracing, and some of them are its floats
        for place, x in enumerate(arguments):
            if isinstance(x, Handle):
                signature.append((x._layout.dtype,))
            elif type(x) is float or _is_number_argument(x):
                if type(x) is TracedFloat:
                    numbers = numbers or [y if is_scalar(y) else None for y in arguments]
                    arguments[place] = x = example_of(x) if this_thread.recorder else value_of(x)
                signature.append(type(x))
            elif isinstance(x, Symbol):
                current_trace([x])  # raises, since its trace is over
            elif _is_tensor_argument(x):
                arguments[place] = x = as_operand(x)
                signature.append((dtype_of(x),))
            else:
                signature.append(setting_key(name, x))
                settings.append(x)

        key, values = (*signature, *named) if named else tuple(signature), arguments
        body = self._bodies.get(key, self._function, settings)
        if body is None or body.derived:
            body, values = self._body_for(key, body, arguments, named, settings)
        if outer := thread["trace"] or thread["recorder"]:
            outer.observer.also_ran |= body.codes
        inputs, attributes = body.operands(values)
        for at in body.number_inputs if numbers else ():
            vary(inputs[at], numbers, functools.partial(body.number_operand, at, inputs[at].layout))
        if not body.returns_tuple:
            return execute(name, self._rule, inputs, attributes, out)
        outs = None if out is None else self._as_outputs(out, len(body.expression.results))
        return tuple(each(execute_in_steps(name, self._rule, inputs, attributes, outs)))

    def _body_for(
        self,
        key: Hashable,
        body: Body | None,
        arguments: list[Any],
        named: dict[str, Any],
        settings: list[Any],
    ) -> tuple[Body, list[Any]]:
        """The body for a call, traced if need be, and the call's arguments and derived numbers.

        `body` is what the cache holds under `key`. The type of a derived number can depend on
        values: `2 ** n` is a float if `n` is negative. When one differs from the trace, that
        difference joins the key, which finds another body.
        """
        while True:
            if body is None:
                body, guard = self._trace(arguments, list(named), settings)
                if guard:
                    self._bodies.add(key, body, guard, body.nbytes)
                elif not this_thread.recorder and next(self._unkept) == WARN_AT_TRACE:
                    warnings.warn(
                        f"{self.__name__} is traced at each call, since it changes a variable that "
                        "it reads, or computes on a view that it closes over; do that outside it",
                        RuntimeWarning,
                        stacklevel=3,
                    )
            if not body.derived:
                return body, arguments
            values = arguments.copy()
            difference = body.derive(values)
            if difference is None:
                return body, values
            key = key, difference
            body = self._bodies.get(key, self._function, settings)

    def _trace(
        self, arguments: Sequence[Any], names: list[str], settings: list[Any]
    ) -> tuple[Body, Guard | None]:
        """`names` are those of the last arguments. With no guard, the body serves one call."""
        name, observer = self.__name__, Observer(self.__name__, self._function, settings)
        trace = Trace(name, len(arguments), observer, functools.partial(_snapshot, name))
        given = [_stand_in(trace, place, x) for place, x in enumerate(arguments)]
        split = len(given) - len(names)
        named = dict(zip(names, given[split:], strict=True))
        returned = trace.run(self._function, *given[:split], **named)
        results = [result_node(trace, x) for x in _as_sequence(returned)]
        guard = observer.finish(lambda x: isinstance(x, Symbol) and x.trace is trace)
        body = Body(trace, results, returns_tuple=isinstance(returned, (tuple, list)))
        body.codes = guard.codes if guard else set()
        return body, guard if trace.is_repeatable else None

    def _inline(self, positional: tuple[Any, ...], named: dict[str, Any], out: Any) -> Any:
        """Becomes part of the fused function that is being traced."""
        trace = current_trace([*positional, *named.values()])

        def stand_in(x: Any) -> Any:
            is_real_tensor = not isinstance(x, Symbol) and _is_tensor_argument(x)
            return as_traced_tensor(trace, x) if is_real_tensor else x

        def as_new(x: Any) -> Any:
            """A result is new memory, even if the function returned one of its arguments."""
            return TracedTensor(trace, x.node) if isinstance(x, TracedTensor) else x

        returned = self._function(
            *map(stand_in, positional), **{name: stand_in(x) for name, x in named.items()}
        )
        returns_tuple = isinstance(returned, (tuple, list))
        if out is None:
            return tuple(map(as_new, returned)) if returns_tuple else as_new(returned)
        # All the nodes are taken first, since a result may be one of the targets.
        nodes = [result_node(trace, x) for x in _as_sequence(returned)]
        targets = self._as_outputs(out, len(nodes)) if returns_tuple else [out]
        for target, node in zip(targets, nodes, strict=True):
            overwrite(self.__name__, target, node)
        return tuple(out) if returns_tuple else out

    def _as_outputs(self, out: Any, count: int) -> Outputs:
        if not (isinstance(out, (tuple, list)) and len(out) == count):
            raise ArgumentError(f"{self.__name__}: out must be a tuple of {count} tensors")
        return Outputs(out)

    def _with_result_dtype(self, dtype: DType) -> Fused:
        """The same function, with its one result cast as an assignment would, for `elementwise`."""
        name, function = self.__name__, self._function

        @functools.wraps(function)
        def cast(*inputs: Any) -> Any:
            result = function(*inputs)
            if not isinstance(result, TracedTensor):
                raise TraceError(f"elementwise: {name} must return one tensor")
            require_no_loss_of_kind("elementwise", result.dtype, dtype)
            return result.astype(dtype)

        if dtype not in self._by_result_dtype:
            self._by_result_dtype[dtype] = Fused(cast)
        return self._by_result_dtype[dtype]


def _is_number_argument(x: Any) -> bool:
    """Bools and enums are settings instead, so that the function may branch on them."""
    return is_scalar(x) and not isinstance(x, (bool, np.bool_, enum.Enum))


def _is_tensor_argument(x: Any) -> bool:
    return isinstance(x, list) or is_tensor(x)


def _stand_in(trace: Trace, place: int, x: Any) -> Any:
    if _is_number_argument(x):
        return TracedScalar(trace, place, x)
    if _is_tensor_argument(x):
        return TracedTensor(trace, trace.tensor_argument(place, dtype_of(x)), is_argument=True)
    return x


def _as_sequence(returned: Any) -> Sequence[Any]:
    """An empty tuple counts as one result, which is then refused for being no tensor."""
    return returned if isinstance(returned, (tuple, list)) and returned else [returned]


def _snapshot(op: str, x: Tensor) -> tuple[Tensor, Hashable]:
    """A fixed copy that has no say in a result's kind, and a key that is equal for equal copies."""
    if isinstance(x, Handle) and isinstance(x._storage, TracedStorage):
        return private_copy(op, x, dtype_of(x)), object()
    with running_eagerly():
        device, on_host = device_of(x), copy_to(op, Handle, x, dtype_of(x), None)
    key = device, constant(on_host).contents()
    return constant(on_host) if device is None else constant_on_gpu(op, x, device), key


def fuse(function: Callable[..., Any]) -> Fused:
    """Makes a function of elementwise ops run in one pass over memory, with the same bits.

    Tensors and numbers are read at each call. It is traced again for new dtypes, and for new values
    of the other arguments, variables and attributes that it reads. The result also takes `out=`.

    The body runs on stand-ins, which `isinstance` sees, and which have `dtype`, `astype`, `clip`
    and `round`. It may call other fused functions, update its intermediate values in place, and use
    `np.where`, `np.clip` and the ufuncs that ndview has kernels for. Several results take a tuple
    as `out`.

    Arithmetic among numbers alone, such as `1 - s`, is done by Python or NumPy at each call, and
    gives their types; an ndview function of numbers alone gives a 0-d tensor. An op on only the
    views that the body closes over makes each call trace it again, unless they are frozen.

    A trace may have 10,000 operations, 512 values alive at once, and 64 tensors, distinct scalars
    and results together. A function keeps the 128 traces that it used last.

    >>> @nd.fuse
    ... def axpy(a, x, y):
    ...     return a * x + y
    >>> axpy(2, nd.arange(3.0), nd.ones(3)).tolist()
    [1.0, 3.0, 5.0]
    """
    if not callable(function):
        raise TraceError(f"fuse: takes a function, not {type(function).__name__}")
    return Fused(function)
