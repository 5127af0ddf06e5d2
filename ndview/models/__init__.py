"""Runs published models with no framework. It needs the `models` extra.

This package imports only ndview's public names, so whatever it does, a user's model can do too.
"""

__all__: list[str] = []
