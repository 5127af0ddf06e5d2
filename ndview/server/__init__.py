"""Serves models over HTTP, to any client of OpenAI's API. It needs the `serve` extra.

This package imports only the public names of ndview and its models.
"""

from ._extras import require_extra as _require_extra

_require_extra()

from ._app import create_app  # noqa: E402

__all__ = ["create_app"]

create_app.__module__ = __name__
