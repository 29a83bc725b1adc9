"""The access rules: who needs the token, and which Host is refused."""

import hmac
from collections.abc import Awaitable, Container
from functools import lru_cache
from urllib.parse import urlsplit

from fastapi import Response
from fastapi.security import HTTPBearer
from starlette.types import ASGIApp, Receive, Scope, Send

from nextbar.api.responses import error_response
from nextbar.system.hosts import is_loopback

# It only documents the token. The middleware checks it, so that no route can be left out.
BEARER = HTTPBearer(description="For writes, and for reads beyond loopback.", auto_error=False)


class AuthMiddleware:
    """ASGI middleware that wants the token for writes, and for reads beyond loopback."""

    def __init__(self, app: ASGIApp, host: str, token: str, public_paths: Container[str]) -> None:
        self._app, self._token, self._public_paths = app, token.encode(), public_paths
        self._exposed = not is_loopback(host)

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        return (self._refusal(scope) or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = dict(scope["headers"])
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        authorised = hmac.compare_digest(token.strip(), self._token) and scheme.lower() == b"bearer"
        scope["may_read"] = authorised or not self._exposed
        if authorised:
            return None
        # A web page can point its own name at 127.0.0.1, but cannot hide that name from us.
        if not self._exposed and not _names_loopback(headers.get(b"host", b"localhost")):
            return error_response(400, "this Host is foreign; use localhost, or send the token")
        reading, path = scope.get("method") in ("GET", "HEAD"), scope["path"]
        if reading and (not self._exposed or path in self._public_paths):
            return None
        return error_response(
            401, "send Authorization: Bearer TOKEN", {"WWW-Authenticate": "Bearer"}
        )


@lru_cache(maxsize=64)
def _names_loopback(header: bytes) -> bool:
    try:
        return is_loopback(urlsplit(f"//{header.decode()}").hostname or "")
    except ValueError:
        return False
