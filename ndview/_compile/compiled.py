"""What `compile` returns."""

from __future__ import annotations

import functools
import itertools
import types
import warnings
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Generic, ParamSpec, SupportsIndex, TypeVar

from .._core.handle import this_thread
from .._expressions.cache import WARN_AT_TRACE, TraceCache
from .._expressions.pickling import reduce_decorated
from .graph import Graph
from .replay import Result
from .signature import Signature
from .tracing import Traced, trace
from .trees import put_together

P = ParamSpec("P")
R = TypeVar("R")

_MOST_SIGNATURES = 64


class _Traces:
    """Those of one function, or of a method for one instance. It refers to neither."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.cache: TraceCache[Traced] = TraceCache(_MOST_SIGNATURES)
        self._numbers = itertools.count(1)
        self._reads_strides = False
        self._pinned: frozenset[int] = frozenset()

    def call(
        self, function: Callable[..., R], positional: tuple[Any, ...], named: dict[str, Any]
    ) -> R:
        thread = this_thread.__dict__
        if thread["recorder"] or thread["trace"]:  # it becomes part of the outer function
            return function(*positional, **named)
        signature = Signature(self.name, positional, named, self._pinned)
        traced = self.cache.get(tuple(signature.key), function, signature.settings)
        replay, form, _, _ = traced or self._find_or_trace(function, positional, named, signature)
        numbers = replay.numbers(signature.floats) if signature.floats else []
        if numbers is None:  # a dtype cannot hold one, so the ops must be planned for its value
            self._pinned |= frozenset(range(len(signature.floats)))
            return self.call(function, positional, named)
        results = replay.run(signature.passed, signature.operands, numbers)
        returned: R
        if type(form) is Result:
            returned = results[0]
        else:
            unused = iter(results)
            returned = put_together(form, lambda x: next(unused) if type(x) is Result else x)
        return returned

    def graph(
        self, function: Callable[..., Any], positional: tuple[Any, ...], named: dict[str, Any]
    ) -> Graph:
        signature = Signature(self.name, positional, named, self._pinned)
        return self._find_or_trace(function, positional, named, signature).replay.graph

    def _find(self, function: Callable[..., Any], signature: Signature) -> Traced | None:
        key = tuple(signature.key)
        traced = self.cache.get(key, function, signature.settings)
        if traced is None and self._reads_strides:
            return self.cache.get((key, signature.all_strides()), function, signature.settings)
        return traced

    def _find_or_trace(
        self,
        function: Callable[..., Any],
        positional: tuple[Any, ...],
        named: dict[str, Any],
        signature: Signature,
    ) -> Traced:
        if traced := self._find(function, signature):
            return traced
        try:
            traced, guard = trace(function, positional, named, signature)
        except Exception:  # some code takes only a real float, and no stand-in
            every_float = frozenset(range(len(signature.floats)))
            if every_float <= signature.pinned:
                raise
            traced = None
        if traced is None:
            signature = Signature(self.name, positional, named, every_float)
            traced, guard = trace(function, positional, named, signature)
            traced.pinned.update(every_float)
        pinned = self._pinned = self._pinned | traced.pinned
        signature = Signature(self.name, positional, named, pinned)
        key: Hashable = tuple(signature.key)
        if traced.reads_strides:
            key, self._reads_strides = (key, signature.all_strides()), True
        if self._find(function, signature):  # another thread has traced it meanwhile
            return traced
        if guard:
            self.cache.add(key, traced, guard, traced.replay.nbytes, traced.replay.arrays())
        if next(self._numbers) == WARN_AT_TRACE:
            warnings.warn(
                f"{self.name} has been traced {WARN_AT_TRACE} times, once for each layout of its "
                "tensors and each value of the other arguments, variables and attributes that it "
                "reads; pass what changes as a tensor",
                RuntimeWarning,
                stacklevel=4,
            )
        return traced


class Compiled(Generic[P, R]):
    __name__: str

    def __init__(self, function: Callable[P, R], decorator: Callable[[Any], Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__name__ = getattr(function, "__name__", type(function).__name__)
        self._function = function
        self._decorator = decorator  # `compile` itself, which pickles name
        self._traces = _Traces(self.__name__)
        # By the `id` of the instance, with the reference whose callback removes the entry.
        self._methods: dict[int, tuple[_Traces, weakref.ref[Any]]] = {}

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        traces, _ = self._methods.get(id(instance)) or self._add_instance(instance)
        return _BoundMethod(self, instance, traces)

    def _add_instance(self, instance: object) -> tuple[_Traces | None, object]:
        """Gives an instance traces of its own, unless nothing can tell when it dies."""
        # The callback runs no Python code, in which a Ctrl-C would be printed and then lost.
        forget = functools.partial(self._methods.pop, id(instance))
        try:
            watcher = weakref.ref(instance, forget)
        except TypeError:
            return None, None
        return self._methods.setdefault(id(instance), (_Traces(self.__name__), watcher))

    def __repr__(self) -> str:
        return f"<compiled function {self.__name__}>"

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        return reduce_decorated(self, self._decorator, protocol)

    def __call__(self, *positional: P.args, **named: P.kwargs) -> R:
        return self._traces.call(self._function, positional, named)

    def graph(self, *positional: P.args, **named: P.kwargs) -> Graph:
        """The graph that a call with these arguments runs. It runs nothing.

        >>> nd.compile(nd.exp).graph(nd.ones(2)).ops
        [GraphOp(name='exp', shape=(2,))]
        """
        return self._traces.graph(self._function, positional, named)


class _BoundMethod:
    """A compiled method with its instance. One that has no traces of its own is an argument."""

    __slots__ = ("__func__", "__self__", "__weakref__", "__wrapped__", "_traces")

    def __init__(
        self, compiled: Compiled[..., Any], instance: object, traces: _Traces | None
    ) -> None:
        self.__func__ = compiled
        self.__self__ = instance
        self.__wrapped__ = types.MethodType(compiled._function, instance)
        self._traces = traces

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        if self._traces is None:
            return self.__func__(self.__self__, *positional, **named)
        return self._traces.call(self.__wrapped__, positional, named)

    def graph(self, /, *positional: Any, **named: Any) -> Graph:
        if self._traces is None:
            return self.__func__.graph(self.__self__, *positional, **named)
        return self._traces.graph(self.__wrapped__, positional, named)

    def __repr__(self) -> str:
        return f"<compiled method {self.__func__.__name__} of {self.__self__!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """As Python's methods do, so that a copy is bound to the copy of its instance."""
        return getattr, (self.__self__, self.__func__.__name__)
