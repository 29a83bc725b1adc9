"""Puts the routes behind the gate."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from nextbar.api import bars, forecasts, monitoring, page, stream
from nextbar.api.gate import Gate
from nextbar.api.routing import refusal
from nextbar.errors import NextbarError
from nextbar.live.gauges import Gauges
from nextbar.live.service import Service


def create_app(service: Service, token: str) -> ASGIApp:
    routes = [route for module in (forecasts, bars, stream, monitoring) for route in module.routes]
    app = FastAPI(
        title="nextbar",
        version=version("nextbar"),
        summary="Next-bar forecasts. Times are UTC; returns and heights are natural logarithms.",
        routes=[*routes, *page.routes],
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: _refused, NextbarError: _unavailable},
    )
    app.state.service = service
    service.meters.registry.register(Gauges(service))
    return Gate(app, service.settings.host, token, service.meters.requests)


async def _refused(request: Request, error: HTTPException) -> Response:
    return refusal(error.status_code, error.detail, error.headers)


async def _unavailable(request: Request, error: NextbarError) -> Response:
    return refusal(503, str(error), {"Retry-After": "5"})
