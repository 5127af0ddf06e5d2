"""Puts the endpoints and their guards together."""

import re
from collections.abc import Collection, Mapping

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware

import ndview as nd

from . import _encoding, _generation, _status
from ._access import LOOPBACK, Access
from ._catalog import Catalog, Model
from ._errors import HANDLERS
from ._gate import Gate
from ._metrics import Metrics
from ._responses import Failure


class SettingError(nd.Error, ValueError):
    """The server cannot run as it is asked to."""


def create_app(
    models: Mapping[str, Model],
    *,
    api_keys: Collection[str] = (),
    allowed_hosts: Collection[str] | None = LOOPBACK,
    cors_origins: Collection[str] = (),
    max_requests: int = 256,
) -> FastAPI:
    """The ASGI app that serves open models by their names. The caller closes them.

    With any `api_keys`, a request needs one. Its Host header must name one of `allowed_hosts`,
    unless that is None. Pages from `cors_origins` may call it. Beyond `max_requests` that are
    running or waiting, it answers 429.
    """
    _check_words(api_keys=api_keys, allowed_hosts=allowed_hosts or (), cors_origins=cors_origins)
    if max_requests < 1:
        raise SettingError(f"max_requests must be at least 1, not {max_requests}")
    app = FastAPI(
        title="ndview",
        version=nd.__version__,
        docs_url=None,  # these pages load scripts from elsewhere
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"logs": False},  # which would quote a refused request
        exception_handlers=HANDLERS,
        responses={"4XX": {"model": Failure, "description": "The request was refused"}},
    )
    app.state.catalog, app.state.metrics = Catalog(models), Metrics()
    for endpoints in _generation, _encoding, _status:
        app.include_router(endpoints.router)
    app.add_middleware(Gate, Access(api_keys, allowed_hosts), app.state.metrics, max_requests)
    if cors_origins:  # added last, so that it comes first: a browser's preflight has no key
        app.add_middleware(
            CORSMiddleware, [*cors_origins], allow_methods=["GET", "POST"], allow_headers=["*"]
        )
    return app


def _check_words(**lists: Collection[str]) -> None:
    """Taken as a list, a str would make a key of each of its letters."""
    for name, words in lists.items():
        if isinstance(words, str):
            raise SettingError(f"{name} must be a list, and not one str")
        if not all(re.fullmatch("[!-~]+", word) for word in words):
            raise SettingError(f"each of {name} must be a word of ASCII characters, with no space")
