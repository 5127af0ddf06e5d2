"""Each thread's current GPU and streams, which `with stream:` changes for the length of a block."""

from __future__ import annotations

import queue
import threading
from dataclasses import dataclass
from typing import Any


@dataclass(slots=True)
class Scope:
    device: int  # what "cuda" means; `set_device` changes it
    streams: dict[int, Any]  # by device; any other has its default stream


class _Current(threading.local):
    """A stack of scopes, which Ctrl-C cannot leave unbalanced.

    A block's `__exit__` is `ended.put`, which is written in C and happens to take three arguments.
    So no scope is removed: the last `ended.qsize()` no longer count, and later ones overwrite them.
    """

    def __init__(self) -> None:
        self._scopes = [Scope(0, {})]
        self.ended: queue.SimpleQueue[object] = queue.SimpleQueue()

    @property
    def scope(self) -> Scope:
        return self._scopes[-1 - self.ended.qsize()]

    def enter(self, scope: Scope) -> None:
        """In either case, only the last step has any effect."""
        if ended := self.ended.qsize():
            self._scopes[-ended] = scope
            self.ended.get()
        else:
            self._scopes.append(scope)


current = _Current()
