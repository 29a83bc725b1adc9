"""Puts the routes behind the gate."""

from functools import cache
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from nextbar.api import bars, forecasts, monitoring, page, stored_bars, stream
from nextbar.api.gate import Gate
from nextbar.api.routing import JSONReply, Operation, refusal
from nextbar.errors import NextbarError
from nextbar.live.gauges import Gauges
from nextbar.live.service import Service

_DOCUMENTED = [
    *forecasts.routes,
    *bars.routes,
    *stored_bars.routes,
    *stream.routes,
    *monitoring.routes,
]


def create_app(service: Service, token: str) -> ASGIApp:
    about = Operation("GET", "/openapi.json", openapi), Operation("GET", "/docs", docs)
    operations = [*_DOCUMENTED, *page.routes, *about]
    routes = [Route(item.path, item, methods=[item.method]) for item in operations]
    router = Router(routes, redirect_slashes=False)

    async def routed(scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = service
        try:
            await router(scope, receive, send)
        except HTTPException as error:
            await refusal(error.status_code, error.detail, error.headers)(scope, receive, send)
        except NextbarError as error:
            await refusal(503, str(error), {"Retry-After": "5"})(scope, receive, send)

    service.metrics.registry.register(Gauges(service))
    return Gate(routed, service.settings.host, token, service.metrics.requests)


async def openapi(request: Request) -> Response:
    return JSONReply(await run_in_threadpool(_document))


async def docs(request: Request) -> Response:
    from nextbar.api.openapi import viewer

    return viewer()


@cache
def _document() -> dict[str, Any]:
    from nextbar.api.openapi import document  # FastAPI is slow to import, and only this needs it

    return document(_DOCUMENTED)
