"""How every route is declared and finds what it needs.

FastAPI's layers and its injection of parameters cost more than all the rest of a request for a
latest row. So Starlette routes, a handler takes the bare request, and FastAPI only documents.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import orjson
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from nextbar.bars import Feed
from nextbar.live.service import Service

Handler = Callable[[Request], Awaitable[Response]]
Query = TypeVar("Query", bound=BaseModel)

JSON = "application/json"
SERIES = "{symbol:path}/{timeframe}"  # a symbol may hold slashes
OPEN_PATHS = ("/healthz", "/readyz")
MAX_LISTENERS = 2_000


@dataclass(frozen=True)
class Operation:
    """A handler as an ASGI application. The fields from `reply` on are for the OpenAPI document."""

    method: str
    path: str
    handler: Handler
    reply: Any = None
    query: type[BaseModel] | None = None
    body: dict[str, Any] | None = None
    refuses: tuple[int, ...] = ()
    responses: dict[int | str, dict[str, Any]] = field(default_factory=dict)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["operation"] = self.handler.__name__
        response = await self.handler(Request(scope, receive))
        await response(scope, receive, send)


class Routes(list[Operation]):
    def add(
        self, method: str, path: str, reply: Any = None, **more: Any
    ) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self.append(Operation(method, path, handler, reply, **more))
            return handler

        return register


class JSONReply(JSONResponse):
    def render(self, content: Any) -> bytes:
        return orjson.dumps(content)


def refusal(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    return JSONReply({"detail": detail}, status, headers)


def service_of(request: Request) -> Service:
    service: Service = request.scope["app"]
    return service


def feed_of(request: Request) -> Feed:
    symbol, timeframe = request.path_params["symbol"], request.path_params["timeframe"]
    if feed := service_of(request).feeds.get((symbol, timeframe)):
        return feed
    raise HTTPException(404, f"{symbol} {timeframe} is not configured; /v1/series lists what is")


def query_of(request: Request, model: type[Query]) -> Query:
    try:
        return model.model_validate(dict(request.query_params))
    except ValidationError as error:
        first = error.errors()[0]
        raise HTTPException(422, f"{first['loc'][0]}: {first['msg']}") from None


def admit_listener(service: Service) -> None:
    if service.cache.listeners >= MAX_LISTENERS:
        raise HTTPException(429, f"{MAX_LISTENERS} are listening already", {"Retry-After": "30"})
