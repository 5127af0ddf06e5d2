"""What `compile` returns."""

from __future__ import annotations

import functools
import inspect
import itertools
import os
import traceback
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, ParamSpec, SupportsIndex, TypeVar

import numpy as np

from .._core.cuda.devices import Device, current
from .._core.handle import Handle, Tensor, device_of, locate, this_thread
from .._core.layout import Shape, layout_of
from .._core.storage import LOCAL
from .._dispatch.conversion import as_operand, is_tensor
from .._dtypes import BFloat16, DType
from .._errors import Error, TraceError
from .._expressions.pickling import reduce_decorated
from .._expressions.settings import Setting, as_setting
from .graph import Graph
from .ops import Buffer
from .recorder import Recorder
from .replay import Replay, Result
from .trees import Branch, named_leaves, put_together, take_apart

P = ParamSpec("P")
R = TypeVar("R")

_MOST_SIGNATURES = 64
_WARN_AT_TRACE = 16
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PLAIN_RESULTS = (type(None), int, float, complex, str, bytes, np.generic, np.dtype, BFloat16)


class _TensorType(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: DType
    device: Device


class _BoundMethod(functools.partial[Any]):
    func: Compiled[..., Any]
    graph: Callable[..., Graph]
    __self__: object

    def __reduce__(self) -> tuple[Any, ...]:
        """As Python's methods do, so that a copy is bound to the copy of its instance."""
        return getattr, (self.__self__, self.func.__name__)


class Compiled(Generic[P, R]):
    __name__: str

    def __init__(self, function: Callable[P, R], decorator: Callable[[Any], Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__name__ = getattr(function, "__name__", type(function).__name__)
        self._function: Callable[..., Any] = function
        self._decorator = decorator  # which pickles name
        self._replay_for = functools.lru_cache(_MOST_SIGNATURES)(self._trace)
        self._traces = itertools.count(1)
        self._parameters = _positional_names(function)
        self._methods: dict[int, Compiled[..., R]] = {}

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        own, arguments = self._for_instance(instance)
        bound = _BoundMethod(own, *arguments)
        bound.graph, bound.__self__ = functools.partial(own.graph, *arguments), instance
        return bound

    def _for_instance(self, instance: object) -> tuple[Compiled[..., R], tuple[object, ...]]:
        """Traces that go when the instance does. Among the class's, it would live for ever."""
        key, function = id(instance), self._function
        if key not in self._methods:
            try:
                reference = weakref.ref(instance, lambda _: self._methods.pop(key, None))
            except TypeError:
                return self, (instance,)

            @functools.wraps(function)
            def method(*positional: Any, **named: Any) -> Any:
                return function(reference(), *positional, **named)

            self._methods[key] = Compiled(method, self._decorator)
            self._methods[key]._parameters = self._parameters[1:]
        return self._methods[key], ()

    def __repr__(self) -> str:
        return f"<compiled function {self.__name__}>"

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        return reduce_decorated(self, self._decorator, protocol)

    def __call__(self, *positional: P.args, **named: P.kwargs) -> R:
        returned: R
        if this_thread.recorder or this_thread.trace:  # it becomes part of the outer function
            returned = self._function(*positional, **named)
            return returned
        passed: list[Tensor] = []
        operands: list[Tensor] = []
        replay, form = self._replay_for(*self._signature(positional, named, passed, operands))
        results = iter(replay(passed, operands))
        returned = put_together(form, lambda x: next(results) if type(x) is Result else x)
        return returned

    def graph(self, *positional: P.args, **named: P.kwargs) -> Graph:
        """The graph that a call with these arguments runs. It runs nothing.

        >>> nd.compile(nd.exp).graph(nd.ones(2)).ops
        [GraphOp(name='exp', shape=(2,))]
        """
        return self._replay_for(*self._signature(positional, named, [], []))[0].graph

    def _signature(
        self,
        positional: tuple[Any, ...],
        named: dict[str, Any],
        passed: list[Tensor],
        operands: list[Tensor],
    ) -> tuple[Branch, Branch, int]:
        """The key of a call's trace. It has the current device, which is what "cuda" means.

        Each tensor is appended to `passed` as it is, and to `operands` as a view or an ndarray.
        """

        def describe(x: Any) -> _TensorType | Setting:
            if not is_tensor(x):
                return as_setting(self.__name__, x)
            passed.append(x)
            x = as_operand(x)
            if isinstance(x, Handle):
                x._check_readable(self.__name__)
            operands.append(x)
            layout = locate(x)[0]
            return _TensorType(layout.shape, layout.strides, layout.dtype, device_of(x))

        return take_apart(positional, describe), take_apart(named, describe), current.device

    def _trace(self, positional: Branch, named: Branch, device: int) -> tuple[Replay, Any]:
        if next(self._traces) == _WARN_AT_TRACE:
            warnings.warn(
                f"{self.__name__} has been traced {_WARN_AT_TRACE} times, once for each layout of "
                "its tensors and each value of its other arguments; pass what changes as a tensor",
                RuntimeWarning,
                stacklevel=3,
            )
        recorder = Recorder(self.__name__)
        try:  # no context manager, whose exit Ctrl-C could skip
            this_thread.recorder = recorder
            arguments, results, form = self._record(recorder, positional, named)
        except Error as error:
            raise _located(error) from None
        finally:
            this_thread.recorder = None
        recorder.finish()
        return Replay(recorder, arguments, results), form

    def _record(
        self, recorder: Recorder, positional: Branch, named: Branch
    ) -> tuple[list[Buffer], list[Result], Any]:
        stand_ins = [
            recorder.stand_in(name, layout_of(x.shape, x.strides, x.dtype), x.device)
            for name, x in self._named_leaves(positional, named)
            if type(x) is _TensorType
        ]
        unused = iter(stand_ins)
        given = arguments, options = tuple(
            put_together(form, lambda x: next(unused) if type(x) is _TensorType else x.value)
            for form in (positional, named)
        )
        before = [take_apart(x, id) for x in given]
        returned = self._function(*arguments, **options)
        if [take_apart(x, id) for x in given] != before:
            raise TraceError(
                f"{self.__name__}: it changes a list or dict that it was given, which a replay "
                "could not repeat; return a new one"
            )
        results: list[Result] = []

        def describe(x: Any) -> Any:
            if isinstance(x, _PLAIN_RESULTS):
                return x
            if not is_tensor(x):
                raise TraceError(
                    f"{self.__name__}: it may return tensors, numbers, strings and None, and "
                    f"tuples, lists and dicts of those, but not {type(x).__name__}"
                )
            state = x._storage.state if isinstance(x, Handle) else LOCAL
            results.append(Result(recorder.result(as_operand(x)), state))
            return results[-1]

        form = take_apart(returned, describe)
        return [recorder.access(x).buffer for x in stand_ins], results, form

    def _named_leaves(self, positional: Branch, named: Branch) -> Iterator[tuple[str, Any]]:
        unnamed = (f"argument{place}" for place in itertools.count(len(self._parameters)))
        names = itertools.chain(self._parameters, unnamed)
        for keys, form in [(names, positional), (named.keys or (), named)]:
            for name, child in zip(keys, form.children, strict=False):
                yield from named_leaves(child, str(name))


def _positional_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]


def _located(error: Error) -> Error:
    """The error, with the user's line in its message."""
    frames = traceback.extract_tb(error.__traceback__)
    if isinstance(error.__context__, TraceError):  # a check for an integer took it for a TypeError
        error = error.__context__.with_traceback(error.__traceback__)
    frame = next((x for x in reversed(frames) if not x.filename.startswith(_PACKAGE)), None)
    if frame:
        error.args = (f"{error}\n  at {frame.filename}, line {frame.lineno}: {frame.line}",)
    return error
