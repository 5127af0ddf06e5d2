"""Makes pickles and tracebacks name only what is public, so that private modules can move."""

import types
from typing import Any


def publish(namespace: dict[str, Any]) -> None:
    """Takes a public module's globals. All that it exports becomes its own, methods too."""
    module = namespace["__name__"]
    things = {name: x for name in namespace["__all__"] if callable(x := namespace[name])}
    things = {name: x for name, x in things.items() if "._" in x.__module__}
    for thing in things.values():
        thing.__module__ = module
    # Bases first, so that a method is named after the most general class that has it.
    for cls in sorted(filter(lambda x: isinstance(x, type), things.values()), key=_depth):
        for name in dir(cls):
            method = getattr(cls, name, None)
            if type(method) is types.FunctionType and method.__module__.startswith("ndview._"):
                method.__module__, method.__qualname__ = module, f"{cls.__name__}.{name}"


def _depth(cls: type) -> int:
    return len(cls.__mro__)
