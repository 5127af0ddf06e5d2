"""Runs a function once on stand-ins for its tensors, and makes a replay of what it did."""

from __future__ import annotations

import inspect
import itertools
import os
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._core.handle import Handle, device_of, locate
from .._core.storage import LOCAL
from .._core.weight import WeightHandle
from .._dispatch.conversion import as_operand, is_tensor
from .._dtypes import BFloat16
from .._errors import Error, TraceError
from .._expressions.floats import value_of
from .._expressions.guards import Guard, Observer
from .ops import Access
from .recorder import Recorder
from .replay import Replay, Result
from .signature import FLOAT_TYPES, Signature
from .trees import Branch, named_leaves, put_together, take_apart

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PLAIN_RESULTS = (type(None), int, float, complex, str, bytes, np.generic, np.dtype, BFloat16)


class Traced(NamedTuple):
    replay: Replay
    form: Any  # of what the function returns, with a `Result` for each tensor
    reads_strides: bool
    pinned: set[int]  # the float arguments whose values it needed


def trace(
    function: Callable[..., Any],
    positional: tuple[Any, ...],
    named: dict[str, Any],
    signature: Signature,
) -> tuple[Traced, Guard | None]:
    forms = [take_apart(x, lambda leaf: leaf) for x in (positional, named)]
    observer = Observer(signature.name, function, signature.settings)
    recorder = Recorder(signature.name, observer, len(signature.floats))
    if observer.asks_for_types():
        recorder.floats.pinned.update(range(len(signature.floats)))
    try:
        arguments, results, form = recorder.run(_record, recorder, function, forms, signature)
    except Error as error:
        raise _located(error) from None
    guard = observer.finish(recorder.buffers.is_stand_in)
    replay = Replay(recorder, arguments, results)
    return Traced(replay, form, recorder.reads_strides, recorder.floats.pinned), guard


def _record(
    recorder: Recorder, function: Callable[..., Any], forms: list[Branch], signature: Signature
) -> tuple[list[Access], list[Result], Any]:
    names = [name for name, x in _named_arguments(function, *forms) if _is_read_each_call(x)]
    stand_ins = [
        recorder.buffers.stand_in(name, locate(x)[0], device_of(x))
        for name, x in zip(names, signature.operands, strict=True)
    ]
    unused, floats = iter(stand_ins), itertools.count()
    pinned = signature.pinned | recorder.floats.pinned

    def replace(x: Any) -> Any:
        if type(x) in FLOAT_TYPES:
            place = next(floats)
            return x if place in pinned else recorder.floats.stand_in(place, x)
        if isinstance(x, WeightHandle):
            return x._over(next(unused))
        return next(unused) if is_tensor(x) else x

    given = [put_together(form, replace) for form in forms]
    before = [take_apart(x, id) for x in given]
    returned = recorder.observer.run(function, *given[0], **given[1])
    if [take_apart(x, id) for x in given] != before:
        raise TraceError(
            f"{recorder.name}: it changes a list or dict that it was given, which a replay could "
            "not repeat; return a new one"
        )
    results: list[Result] = []

    def describe(x: Any) -> Any:
        if isinstance(x, _PLAIN_RESULTS):
            return value_of(x)
        results.append(_as_result(recorder, x))
        return results[-1]

    form = take_apart(returned, describe)
    return [recorder.buffers.access(x) for x in stand_ins], results, form


def _is_read_each_call(x: Any) -> bool:
    return isinstance(x, WeightHandle) or is_tensor(x)


def _as_result(recorder: Recorder, x: Any) -> Result:
    if isinstance(x, WeightHandle) or not is_tensor(x):
        raise TraceError(
            f"{recorder.name}: it may return tensors, numbers, strings and None, and tuples, lists "
            f"and dicts of those, but not {type(x).__name__}"
        )
    state = x._storage.state if isinstance(x, Handle) else LOCAL
    return Result(recorder.result(as_operand(x)), state)


def _named_arguments(
    function: Callable[..., Any], positional: Branch, named: Branch
) -> Iterator[tuple[str, Any]]:
    """Each leaf of the arguments, with the name that a graph shows for it."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # a built-in function may have no signature
        parameters = []
    known = [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]
    names = itertools.chain(known, (f"argument{place}" for place in itertools.count(len(known))))
    for keys, form in [(names, positional), (named.keys or (), named)]:
        for name, child in zip(keys, form.children, strict=False):
            yield from named_leaves(child, str(name))


def _located(error: Error) -> Error:
    """The error, with the user's line in its message."""
    frames = traceback.extract_tb(error.__traceback__)
    # A TraceError is a TypeError, so a check for an integer may have caught it and raised its own.
    if isinstance(error.__context__, TraceError):
        error = error.__context__.with_traceback(error.__traceback__)
    frame = next((x for x in reversed(frames) if not x.filename.startswith(_PACKAGE)), None)
    if frame:
        error.args = (f"{error}\n  at {frame.filename}, line {frame.lineno}: {frame.line}",)
    return error
