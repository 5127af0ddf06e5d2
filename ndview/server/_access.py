"""Who may ask. It is settled from the headers, before any of the body is read."""

import hashlib
import hmac
import re
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.types import Scope

from ._errors import ApiError

LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_OPEN_PATHS = ("/", "/health")


class Access:
    def __init__(self, keys: Collection[str], hosts: Collection[str] | None) -> None:
        self._digests = [_digest(key) for key in keys]
        self._hosts = None if hosts is None else sorted({host.lower() for host in hosts})

    def tenant(self, scope: Scope) -> str:
        """Names the caller by a digest of its key, or raises."""
        headers = Headers(scope=scope)
        self._check_host(headers.get("host", ""))
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        if not self._digests or (scope["method"] == "GET" and path in _OPEN_PATHS):
            return ""
        scheme, _, key = headers.get("authorization", "").partition(" ")
        digest = _digest(key.strip())
        matches = sum(hmac.compare_digest(digest, known) for known in self._digests)
        if not (matches and scheme.lower() == "bearer"):
            problem = "the key is wrong" if key else "a key is needed"
            raise ApiError(
                401,
                f"{problem}; send the header Authorization: Bearer KEY",
                code="invalid_api_key",
                headers={"WWW-Authenticate": "Bearer"},
            )
        return digest

    def _check_host(self, host: str) -> None:
        """A web page can point its own name at this machine, but cannot change what it sends."""
        if self._hosts is not None and re.sub(r":\d+$", "", host.lower()) not in self._hosts:
            raise ApiError(403, f"the Host header is {host!r:.100}, and not one of {self._hosts}")


def _digest(key: str) -> str:
    """Digests are equally long, so comparing them does not even tell a key's length."""
    return hashlib.sha256(key.encode()).hexdigest()
