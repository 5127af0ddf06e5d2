"""Tells a traced function's own code from code that Python runs in the middle of it.

A `__del__` method, a weak reference's callback or a signal handler can run between any two steps of
a trace, on the same thread. Its ops are no part of the function, so they must run at once rather
than be recorded. Python does not say when such code is running, but the stack shows it.
"""

from __future__ import annotations

import inspect
import sys
import weakref
from types import CodeType, FrameType
from typing import Any


class InterruptionDetector:
    """For one trace, which started in a frame that runs the code `root`."""

    def __init__(self, root: CodeType) -> None:
        self._root = root
        # Reading a frame's arguments is slow, so each function is judged once for each place that
        # it is called from. The values keep the `id`s in the keys from being reused.
        self._ordinary_calls: dict[tuple[int, int], CodeType] = {}

    def is_interrupted(self) -> bool:
        """Whether any frame between the caller and the root is one of those interruptions."""
        frame, root, ordinary_calls = sys._getframe(1), self._root, self._ordinary_calls
        while (code := frame.f_code) is not root and (caller := frame.f_back):
            call = id(code), caller.f_lasti
            if call not in ordinary_calls:
                if _is_interruption(frame):
                    return True
                ordinary_calls[call] = code
            frame = caller
        return False


def _is_interruption(frame: FrameType) -> bool:
    """A signal handler is passed the frame that it interrupts, and a callback a dead reference."""
    return frame.f_code.co_name == "__del__" or any(
        x is frame.f_back or (issubclass(type(x), weakref.ref) and weakref.ref.__call__(x) is None)
        for x in _positional_arguments(frame)
    )


def _positional_arguments(frame: FrameType) -> list[Any]:
    code, variables = frame.f_code, frame.f_locals
    arguments = [variables.get(name) for name in code.co_varnames[: code.co_argcount]]
    if code.co_flags & inspect.CO_VARARGS:
        rest = variables.get(code.co_varnames[code.co_argcount + code.co_kwonlyargcount])
        arguments += rest if type(rest) is tuple else ()
    return arguments
