"""Serves models over HTTP, to any client of OpenAI's API."""

from __future__ import annotations

import argparse
import contextlib
import errno
import ipaddress
import logging
import os
import socket
import sys
from typing import TYPE_CHECKING

from .._errors import ArgumentError
from .options import (
    GENERATOR_OPTIONS,
    MODEL_OPTIONS,
    add_generator_options,
    add_model_options,
    given,
)

if TYPE_CHECKING:
    from ..models import Embedder, Generator, Reranker

#: Longer than a proxy keeps an idle connection, so that it never sends on one as it is closed.
_KEEP_ALIVE_SECONDS = 75


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models",
        metavar="[NAME=]MODEL",
        nargs="+",
        help="a folder, a .gguf file, or a name on Hugging Face; clients ask for it by NAME",
    )
    add_model_options(parser)
    add_generator_options(parser)
    add = parser.add_argument_group("serving").add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (default %(default)s)")
    add("--port", type=int, default=8000, help="0 takes any that is free (default %(default)s)")
    add(
        "--api-key",
        action="append",
        metavar="KEY",
        help="a key that clients must send; may be repeated, or be in NDVIEW_API_KEY",
    )
    add("--no-auth", action="store_true", help="listen beyond loopback with no key")
    add(
        "--cors-origin",
        action="append",
        metavar="ORIGIN",
        dest="cors_origins",
        help="let this site's pages call the server; may be repeated",
    )
    add("--max-requests", type=int, metavar="N", help="answer 429 past so many (default 256)")
    add(
        "--shutdown-timeout",
        type=int,
        default=30,
        metavar="SECONDS",
        help="how long replies may go on after SIGTERM (default %(default)s)",
    )


def run(options: argparse.Namespace) -> None:
    from ..server import create_app  # first, since it reports a missing extra

    # isort: split
    import uvicorn

    keys = [*(options.api_key or ()), *os.environ.get("NDVIEW_API_KEY", "").split()]
    settings = {"api_keys": keys, **given(options, "cors_origins", "max_requests")}
    create_app({}, **settings)  # a wrong setting is refused before the models take their time
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(_bind(options.host, options.port))
        address, port = listener.getsockname()[:2]
        is_local = ipaddress.ip_address(address).is_loopback
        _check_exposure(options, is_local, bool(keys))
        host = f"[{address}]" if ":" in address else address
        hosts = ["localhost", host, options.host] if is_local else None
        app = create_app(_open(options, stack), allowed_hosts=hosts, **settings)
        config = uvicorn.Config(
            app,
            loop="uvloop",
            http="h11",  # which, unlike httptools, bounds the headers
            ws="none",
            log_config=None,
            access_log=False,  # it would print the query, where a client may have put a key
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=options.shutdown_timeout,
        )
        logging.basicConfig(format="%(asctime)s %(message)s")
        logging.getLogger("ndview.server").setLevel(logging.INFO)
        listener.listen()
        print(f"Chat at http://{host}:{port}/; the API is at /v1", file=sys.stderr)
        uvicorn.Server(config).run([listener])


def _bind(host: str, port: int) -> socket.socket:
    """It does not listen yet, so a proxy goes to another replica while the models load."""
    if not 0 <= port < 1 << 16:
        raise ArgumentError(f"--port must be from 0 to 65535, not {port}")
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        flag = "--port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host"
        raise ArgumentError(
            f"cannot listen on {host}, port {port}: {error.strerror}; choose another {flag}"
        ) from None
    return listener


def _check_exposure(options: argparse.Namespace, is_local: bool, has_keys: bool) -> None:
    if has_keys and options.no_auth:
        raise ArgumentError("--no-auth cannot go with --api-key or NDVIEW_API_KEY")
    if not (is_local or has_keys or options.no_auth):
        raise ArgumentError(
            f"other machines could reach {options.host!r}; set NDVIEW_API_KEY or --api-key, or "
            "pass --no-auth to let anyone in"
        )


def _open(
    options: argparse.Namespace, stack: contextlib.ExitStack
) -> dict[str, Generator | Embedder | Reranker]:
    """Every model is found before any is loaded."""
    from ..models import Generator, model_class

    sources = _named(options.models)
    classes = {name: model_class(x, revision=options.revision) for name, x in sources.items()}
    if (unused := given(options, *GENERATOR_OPTIONS)) and Generator not in classes.values():
        raise ArgumentError(f"--{min(unused)} is for a language model, and none is served")
    models: dict[str, Generator | Embedder | Reranker] = {}
    for name, cls in classes.items():
        print(f"Opening the {cls.__name__.lower()} {name}", file=sys.stderr)
        own = GENERATOR_OPTIONS if cls is Generator else ()
        models[name] = cls(sources[name], **given(options, *MODEL_OPTIONS, *own))
        stack.callback(models[name].close)
    return models


def _named(arguments: list[str]) -> dict[str, str]:
    sources: dict[str, str] = {}
    for argument in arguments:
        has_name = "=" in argument and not os.path.exists(argument)
        name, source = argument.split("=", 1) if has_name else (argument, argument)
        if not (name and source) or name in sources:
            raise ArgumentError(f"{argument!r} needs a NAME of its own and a MODEL, as NAME=MODEL")
        sources[name] = source
    return sources
