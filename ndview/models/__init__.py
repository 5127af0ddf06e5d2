"""Runs published models with no framework. It needs the `models` extra.

This package imports only ndview's public names, so whatever it does, a user's model can do too.
"""

import inspect as _inspect

from ._encoding.embedder import Embedder
from ._encoding.reranker import Reranker
from ._generation.generator import Generator
from ._generation.results import Completion, Delta, TokenLogprob, ToolCall
from ._generation.stream import Stream
from ._kinds import model_class

__all__ = [
    "Completion",
    "Delta",
    "Embedder",
    "Generator",
    "Reranker",
    "Stream",
    "TokenLogprob",
    "ToolCall",
    "model_class",
]

# Pickles, and tracebacks, then name only what is public.
for _name in __all__:
    _thing = globals()[_name]
    _thing.__module__ = __name__
    for _key, _method in _inspect.getmembers(_thing, _inspect.isfunction):
        _method.__module__, _method.__qualname__ = __name__, f"{_name}.{_key}"
