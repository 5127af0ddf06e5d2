"""What `compile` returns."""

from __future__ import annotations

import functools
import inspect
import itertools
import os
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, ParamSpec, SupportsIndex, TypeVar

import numpy as np

from .._cuda.devices import Device, current
from .._dtypes import DType
from .._errors import Error, TraceError
from .._graph.tracer import Setting, as_setting, is_tensor
from .._handle import Handle, Tensor, as_operand, device_of, locate, recording, this_thread
from .._layout import Shape, layout_of
from .._pickling import reduce_decorated
from .graph import Graph
from .ops import Access
from .recorder import Recorder
from .replay import Replay
from .trees import Branch, named_leaves, put_together, take_apart

P = ParamSpec("P")
R = TypeVar("R")

_MOST_SIGNATURES = 64
_WARN_AT_TRACE = 16
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PLAIN_RESULTS = (type(None), bool, int, float, complex, str, bytes, np.generic, np.dtype)


class _TensorType(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: DType
    device: Device


class Compiled(Generic[P, R]):
    __name__: str

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__name__ = getattr(function, "__name__", type(function).__name__)
        self._function: Callable[..., Any] = function
        self._replay_for = functools.lru_cache(_MOST_SIGNATURES)(self._trace)
        self._traces = itertools.count(1)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        unbound: Compiled[..., R] = self
        bound = functools.partial(unbound, instance)
        vars(bound)["graph"] = functools.partial(unbound.graph, instance)
        return bound

    def __repr__(self) -> str:
        return f"<compiled function {self.__name__}>"

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        return reduce_decorated(self, compile, protocol)

    def __call__(self, *positional: P.args, **named: P.kwargs) -> R:
        returned: R
        if this_thread.recorder or this_thread.trace:  # it becomes part of the outer function
            returned = self._function(*positional, **named)
            return returned
        tensors: list[Tensor] = []
        replay, form = self._replay_for(*self._signature(positional, named, tensors))
        results = iter(replay(tensors))
        returned = put_together(form, lambda x: next(results) if type(x) is Access else x)
        return returned

    def graph(self, *positional: P.args, **named: P.kwargs) -> Graph:
        """The graph that a call with these arguments runs. It runs nothing."""
        return self._replay_for(*self._signature(positional, named, []))[0].graph

    def _signature(
        self, positional: tuple[Any, ...], named: dict[str, Any], tensors: list[Tensor]
    ) -> tuple[Branch, Branch, int]:
        """It also collects the tensors. The current device matters to whatever says "cuda"."""

        def describe(x: Any) -> _TensorType | Setting:
            if not is_tensor(x):
                return as_setting(self.__name__, x)
            x = as_operand(x)
            if isinstance(x, Handle):
                x._check_readable(self.__name__)
            tensors.append(x)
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
        stand_ins = [
            recorder.stand_in(name, layout_of(x.shape, x.strides, x.dtype), x.device)
            for name, x in self._named_leaves(positional, named)
            if type(x) is _TensorType
        ]
        unused = iter(stand_ins)
        arguments, options = (
            put_together(form, lambda x: next(unused) if type(x) is _TensorType else x.value)
            for form in (positional, named)
        )
        results: list[Access] = []

        def describe(x: Any) -> Any:
            if isinstance(x, _PLAIN_RESULTS):
                return x
            if not isinstance(x, (Handle, np.ndarray)):
                raise TraceError(
                    f"{self.__name__}: it may return tensors, numbers, strings and None, and "
                    f"tuples, lists and dicts of those, but not {type(x).__name__}"
                )
            results.append(recorder.final_access(x))
            return results[-1]

        with recording(recorder):
            try:
                returned = self._function(*arguments, **options)
            except Error as error:
                raise _located(error) from None
            form = take_apart(returned, describe)
        recorder.require_arrays_unchanged()
        return Replay(recorder, [recorder.access(x).buffer for x in stand_ins], results), form

    def _named_leaves(self, positional: Branch, named: Branch) -> Iterator[tuple[str, Any]]:
        try:
            parameters = list(inspect.signature(self._function).parameters.values())
        except (TypeError, ValueError):
            parameters = []
        names = [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]
        names += [f"argument{place}" for place in range(len(names), len(positional.children))]
        for keys, form in [(names, positional), (named.keys or (), named)]:
            for name, child in zip(keys, form.children, strict=False):
                yield from named_leaves(child, str(name))


def _located(error: Error) -> Error:
    """The error, with the user's line in its message."""
    frames = traceback.extract_tb(error.__traceback__)
    if isinstance(error.__context__, TraceError):  # a check for an integer took it for a TypeError
        error = error.__context__.with_traceback(error.__traceback__)
    frame = next((x for x in reversed(frames) if not x.filename.startswith(_PACKAGE)), None)
    if frame:
        error.args = (f"{error}\n  at {frame.filename}, line {frame.lineno}: {frame.line}",)
    return error


def compile(function: Callable[P, R]) -> Compiled[P, R]:
    """Makes a function of ndview's ops run as one native call, with the same bits on the CPU.

    It is traced once for each layout of its tensors and each value of its other arguments. Views
    that it closes over are used by reference, and each call is atomic. `.graph(...)` shows what a
    call would run.

    >>> @nd.compile
    ... def layer(x, weight):
    ...     return nd.relu(x @ weight.T + 1) * 2
    >>> x = nd.ones((4, 3))
    >>> [op.name for op in layer.graph(x, x).ops]
    ['matmul', 'fused']
    >>> layer(x, x)[0].tolist()
    [8.0, 8.0, 8.0, 8.0]
    """
    if not callable(function):
        raise TraceError(f"compile: takes a function, not {type(function).__name__}")
    return Compiled(function)
