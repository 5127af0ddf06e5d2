"""Runs published models with no framework. It needs the `models` extra.

This package imports only ndview's public names, so whatever it does, a user's model can do too.
"""

from ._encoding.embedder import Embedder
from ._encoding.reranker import Reranker
from ._generation.generator import Generator
from ._generation.requests import Completion

__all__ = ["Completion", "Embedder", "Generator", "Reranker"]

# Pickles, and tracebacks, then name only what is public.
for _name in __all__:
    globals()[_name].__module__ = __name__
