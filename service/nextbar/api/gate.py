"""Every request passes here: the access rules, and the count of replies."""

import hmac
import time
from functools import cache, lru_cache
from urllib.parse import urlsplit

from prometheus_client import Histogram
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nextbar.api.page import PUBLIC_PATHS
from nextbar.api.routing import OPEN_PATHS, refusal
from nextbar.system.hosts import is_loopback


class Gate:
    def __init__(self, app: ASGIApp, host: str, token: str, requests: Histogram) -> None:
        self._app, self._token = app, token.encode()
        self._exposed = not is_loopback(host)
        self._meter = cache(requests.labels)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()

        async def metered(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._count(scope, message["status"], began)
            await send(message)

        try:
            await (self._refusal(scope) or self._app)(scope, receive, metered)
        except Exception:
            self._count(scope, 500, began)  # the server sends it, and logs the cause
            raise

    def _count(self, scope: Scope, status: int, began: float) -> None:
        self._meter(scope.get("operation", "other"), status).observe(time.perf_counter() - began)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = dict(scope["headers"])
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        signed = hmac.compare_digest(token.strip(), self._token) and scheme.lower() == b"bearer"
        scope["may_read"] = signed or not self._exposed
        if signed:
            return None
        # A web page can point its own name at 127.0.0.1, but cannot hide that name from us.
        if not self._exposed and not _names_loopback(headers.get(b"host", b"localhost")):
            return refusal(400, "this Host is foreign; use localhost, or send the token")
        reading, path = scope.get("method") in ("GET", "HEAD"), scope["path"]
        if reading and (not self._exposed or path in OPEN_PATHS or path in PUBLIC_PATHS):
            return None
        return refusal(401, "send Authorization: Bearer TOKEN", {"WWW-Authenticate": "Bearer"})


@lru_cache(maxsize=64)
def _names_loopback(header: bytes) -> bool:
    try:
        return is_loopback(urlsplit(f"//{header.decode()}").hostname or "")
    except ValueError:
        return False
