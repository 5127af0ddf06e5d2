"""Notes which code runs while a function is traced, so that its guard can ignore the rest."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from types import CodeType
from typing import TypeVar

T = TypeVar("T")

_TOOL = 4  # of sys.monitoring, which keeps 0 to 2 and 5 for debuggers, profilers and the like

if sys.version_info >= (3, 12):

    def run_noting_code(call: Callable[[], T], ran: set[int]) -> T:
        """Adds the `id` of each code object to `ran`, or none if another trace is noting them."""
        monitoring, name = sys.monitoring, f"ndview {id(ran)}"
        start, resume = monitoring.events.PY_START, monitoring.events.PY_RESUME

        def note(code: CodeType, offset: int) -> None:
            ran.add(id(code))

        def stop() -> None:
            if monitoring.get_tool(_TOOL) == name:
                monitoring.set_events(_TOOL, 0)
                monitoring.free_tool_id(_TOOL)

        try:
            with contextlib.suppress(ValueError):
                monitoring.use_tool_id(_TOOL, name)
                monitoring.register_callback(_TOOL, start, note)
                monitoring.register_callback(_TOOL, resume, note)
                monitoring.set_events(_TOOL, start | resume)
            return call()
        finally:
            try:
                stop()
            finally:
                stop()  # in case Ctrl-C cut the first one short

else:
    import cProfile

    def run_noting_code(call: Callable[[], T], ran: set[int]) -> T:
        """By cProfile, since a Ctrl-C could be lost in the Python hook of `sys.settrace`."""
        if sys.getprofile():
            return call()
        profile = cProfile.Profile(builtins=False)
        try:
            profile.enable()
            return call()
        finally:
            profile.disable()
            ran.update(id(entry.code) for entry in profile.getstats())
