"""The application: request metrics, then the access check, then the routes and the web page."""

import os
import time
from collections.abc import Awaitable
from functools import partial
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from nextbar.api import (
    bar_routes,
    covariance_route,
    forecasts,
    monitoring,
    stream,
    watchlist_routes,
)
from nextbar.api.auth import BEARER, AuthMiddleware
from nextbar.api.responses import error_response, errors
from nextbar.errors import NextbarError
from nextbar.live.service import Service
from nextbar.live.watchlist_manager import InvalidSeriesError, WatchlistConflictError

_STATIC = Path(__file__).with_name("static")
_PAGE_FILES = {"/": _STATIC / "index.html"} | {
    f"/static/{file.name}": file for file in _STATIC.iterdir()
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'none'",
    "Cache-Control": "no-cache",
}
# These hold no data, so they need no token: the page asks for one.
_PUBLIC_PATHS = {"/healthz", "/readyz", *_PAGE_FILES}


def create_app(service: Service, token: str) -> ASGIApp:
    app = FastAPI(
        title="nextbar",
        version=version("nextbar"),
        summary="Next-bar forecasts. Times are UTC; returns and heights are natural logarithms.",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses=errors(400),
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={
            RequestValidationError: _bad_parameter,
            InvalidSeriesError: partial(_refused, 422),
            WatchlistConflictError: partial(_refused, 409),
            NextbarError: _unavailable,
        },
    )
    app.state.service = service
    for router in (
        bar_routes.router,
        forecasts.router,
        covariance_route.router,
        stream.router,
        monitoring.router,
        watchlist_routes.router,
    ):
        app.include_router(router, dependencies=[Security(BEARER)], responses=errors(401))
    app.include_router(monitoring.probes)
    app.add_route("/docs", docs, include_in_schema=False)
    for path in _PAGE_FILES:
        app.add_route(path, page, include_in_schema=False)
    # Only links need a proxy's word on the scheme, so the fast path is spared uvicorn's look at it.
    proxies = os.environ.get("FORWARDED_ALLOW_IPS", "127.0.0.1,::1")
    app.add_middleware(ProxyHeadersMiddleware, trusted_hosts=proxies)
    # They wrap the app, since add_middleware would put FastAPI's own layers before the fast path.
    routes = forecasts.LatestRowMiddleware(app, service)
    guarded = AuthMiddleware(routes, service.settings.host, token, _PUBLIC_PATHS)
    return MetricsMiddleware(guarded, service)


class MetricsMiddleware:
    """ASGI middleware that times each request to its first byte, by route and status."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        began = time.perf_counter()

        def timed(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                status, endpoint = message["status"], scope.get("endpoint")
                route = endpoint.__name__ if endpoint and status != 405 else "other"
                self._service.count_request(route, status, time.perf_counter() - began)
            return send(message)

        return self._app(scope, receive, timed)


async def page(request: Request) -> Response:
    return FileResponse(_PAGE_FILES[request.scope["path"]], headers=_PAGE_HEADERS)


async def docs(request: Request) -> Response:
    """FastAPI's own page would take its icon from another site, and fail under a proxy's prefix."""
    return get_swagger_ui_html(
        openapi_url="openapi.json", title="nextbar", swagger_favicon_url="static/icon.svg"
    )


async def _bad_parameter(request: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    return error_response(422, f"{first['loc'][1]}: {first['msg']}")


async def _refused(status: int, request: Request, error: NextbarError) -> Response:
    return error_response(status, str(error))


async def _unavailable(request: Request, error: NextbarError) -> Response:
    return error_response(503, str(error), {"Retry-After": "5"})
