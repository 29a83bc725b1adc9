"""How every route is declared and finds what it needs.

FastAPI's injection of parameters costs more than all the rest of a request for a latest row. So
a handler takes the bare request, and its parameters are declared for the OpenAPI document.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import orjson
from fastapi import HTTPException, Request, Response, Security
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ValidationError
from starlette.routing import request_response

from nextbar.api.schemas import Problem
from nextbar.bars import Feed
from nextbar.live.service import Service
from nextbar.timeframes import Timeframe

Handler = Callable[[Request], Awaitable[Response]]
Query = TypeVar("Query", bound=BaseModel)

JSON = "application/json"
SERIES = "{symbol:path}/{timeframe}"  # a symbol may hold slashes
OPEN_PATHS = ("/healthz", "/readyz")
MAX_LISTENERS = 2_000

_BEARER = Security(HTTPBearer(description="For writes, and for reads beyond loopback."))
_SERIES_PARAMETERS = [
    {
        "name": "symbol",
        "in": "path",
        "required": True,
        "schema": {"type": "string", "minLength": 1},
    },
    {"name": "timeframe", "in": "path", "required": True, "schema": {"enum": list(Timeframe)}},
]
_REFUSALS = {
    400: "The request cannot be understood, or names a foreign host",
    401: "The token is missing or wrong",
    404: "No such series is configured",
    409: "The series does not take pushed bars",
    413: "The body is too large",
    422: "A parameter or a bar is wrong",
    429: "Too many are listening already",
    503: "There is nothing to give yet, or the store is in trouble; see Retry-After",
}


class Routes(list[APIRoute]):
    def add(
        self,
        method: str,
        path: str,
        reply: Any = None,
        *,
        query: type[BaseModel] | None = None,
        refuses: tuple[int, ...] = (),
        responses: dict[int | str, dict[str, Any]] | None = None,
        body: dict[str, Any] | None = None,
    ) -> Callable[[Handler], Handler]:
        parameters = [*(_SERIES_PARAMETERS if SERIES in path else []), *_described(query)]
        guarded = path not in OPEN_PATHS
        statuses = {400, *refuses}
        statuses |= {401} if guarded else set()
        statuses |= {404} if SERIES in path else set()
        statuses |= {422} if query else set()
        refusals: dict[int | str, dict[str, Any]] = {
            status: {"model": Problem, "description": _REFUSALS[status]}
            for status in sorted(statuses)
        }
        extra: dict[str, Any] = {"parameters": parameters}
        if body:
            extra["requestBody"] = {"required": True, "content": {JSON: {"schema": body}}}

        def register(handler: Handler) -> Handler:
            route = APIRoute(
                path,
                handler,
                methods=[method],
                operation_id=handler.__name__,
                response_model=reply,
                response_class=JSONReply if reply else Response,
                responses=refusals | (responses or {}),
                dependencies=[_BEARER] if guarded else [],  # the gate does the checking
                openapi_extra=extra,
            )
            route.app = request_response(handler)
            self.append(route)
            return handler

        return register


class JSONReply(JSONResponse):
    def render(self, content: Any) -> bytes:
        return orjson.dumps(content)


def refusal(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    return JSONReply({"detail": detail}, status, headers)


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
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
    if service.board.listeners >= MAX_LISTENERS:
        raise HTTPException(429, f"{MAX_LISTENERS} are listening already", {"Retry-After": "30"})


def _described(query: type[BaseModel] | None) -> list[dict[str, Any]]:
    properties = query.model_json_schema()["properties"] if query else {}
    return [
        {
            "name": name,
            "in": "query",
            "description": schema.get("description", ""),
            # A parameter that is left out is not null: it is absent.
            "schema": schema.get("anyOf", [schema])[0],
        }
        for name, schema in properties.items()
    ]
