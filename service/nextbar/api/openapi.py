"""The OpenAPI document, and the page that shows it."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from fastapi import Security
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from starlette.responses import JSONResponse, Response

from nextbar.api.routing import JSON, OPEN_PATHS, SERIES, Operation
from nextbar.api.schemas import Problem
from nextbar.timeframes import Timeframe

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
    409: "The series is not a push series, or the bars contradict many that are stored",
    413: "The body is too large",
    422: "A parameter or a bar is wrong",
    429: "Too many are listening already",
    503: "There is nothing to give yet, or the store is in trouble; see Retry-After",
}


def document(operations: Sequence[Operation]) -> dict[str, Any]:
    return get_openapi(
        title="nextbar",
        version=version("nextbar"),
        summary="Next-bar forecasts. Times are UTC; returns and heights are natural logarithms.",
        routes=list(map(_route, operations)),
    )


def viewer() -> Response:
    return get_swagger_ui_html(
        openapi_url="openapi.json", title="nextbar", swagger_favicon_url="static/icon.svg"
    )


def _route(operation: Operation) -> APIRoute:
    guarded, of_series = operation.path not in OPEN_PATHS, SERIES in operation.path
    usual = {400: True, 401: guarded, 404: of_series, 422: operation.query is not None}
    refusals: dict[int | str, dict[str, Any]] = {
        status: {"model": Problem, "description": description}
        for status, description in _REFUSALS.items()
        if usual.get(status) or status in operation.refuses
    }
    parameters = [*(_SERIES_PARAMETERS if of_series else []), *_described(operation.query)]
    extra: dict[str, Any] = {"parameters": parameters}
    if operation.body:
        extra["requestBody"] = {"required": True, "content": {JSON: {"schema": operation.body}}}
    return APIRoute(
        operation.path,
        operation.handler,
        methods=[operation.method],
        operation_id=operation.handler.__name__,
        response_model=operation.reply,
        response_class=JSONResponse if operation.reply else Response,
        responses=refusals | operation.responses,
        dependencies=[_BEARER] if guarded else [],
        openapi_extra=extra,
    )


def _described(query: type[BaseModel] | None) -> list[dict[str, Any]]:
    if query is None:
        return []
    return [
        {
            "name": name,
            "in": "query",
            "required": query.model_fields[name].is_required(),
            "description": schema.get("description", ""),
            # A parameter that is left out is not null: it is absent.
            "schema": schema.get("anyOf", [schema])[0],
        }
        for name, schema in query.model_json_schema()["properties"].items()
    ]
