"""How a function that one of ndview's decorators wrapped is pickled."""

from __future__ import annotations

import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any, SupportsIndex

_STEP = ".__wrapped__"


def reduce_decorated(
    wrapper: Any, decorator: Callable[[Any], Any], protocol: SupportsIndex
) -> str | tuple[Any, ...]:
    """The `__reduce_ex__` of what `decorator` returned, having used `functools.update_wrapper`.

    It pickles wherever the bare function would: as its own name if that can be imported, and else
    as `decorator(function)`. So `decorator.__module__` should be "ndview". Traces are left behind.
    """
    function = wrapper.__wrapped__
    module, name = wrapper.__module__, getattr(wrapper, "__qualname__", "").split(_STEP)[0]
    found = _look_up(module, name)
    # Going by name is the only way before protocol 4, which cannot follow a dotted name such as
    # "f.__wrapped__". It is also the best, unless cloudpickle is to send the function's code.
    if found is wrapper and (operator.index(protocol) < 4 or not _may_go_by_value(module)):
        return name
    # Pickle looks a function up by its name, which now gives the wrapper. So the function is
    # renamed to the path that leads to it, such as "f.__wrapped__".
    while hasattr(found, "__wrapped__") and found is not function:
        found, name = found.__wrapped__, name + _STEP
    if found is function and isinstance(function, types.FunctionType):
        function.__qualname__ = name
    return decorator, (function,)


def _look_up(module: str, name: str) -> Any:
    try:
        return functools.reduce(getattr, name.split("."), sys.modules[module])
    except (KeyError, AttributeError):
        return None


def _may_go_by_value(module: str) -> bool:
    """Whether cloudpickle sends the code of this module's functions, rather than their names."""
    cloudpickle = sys.modules.get("cloudpickle")
    chosen = cloudpickle.list_registry_pickle_by_value() if cloudpickle else ()
    return any(f"{module}.".startswith(f"{package}.") for package in ("__main__", *chosen))
