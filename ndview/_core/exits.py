"""An `__exit__` that Ctrl-C cannot skip."""

from collections.abc import Callable
from typing import Any


class NativeExit:
    """Makes `__exit__` a call straight into C: that of the function which `find(instance)` gives.

    Ctrl-C can strike at the first instruction of any Python function, before its `try`. So an
    `__exit__` written in Python would now and then do nothing, and leave a lock held for ever. This
    descriptor itself is safe, because `with` looks up `__exit__` before it calls `__enter__`.
    """

    def __init__(self, find: Callable[[Any], Any]) -> None:
        self._find = find

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:  # contextlib.ExitStack looks on the class
            return lambda instance, *exception: self._find(instance)(*exception)
        return self._find(instance)
