"""What the routes' responses share: errors, JSON, ETags and links to the next page."""

import zlib
from collections.abc import AsyncIterator, Mapping
from typing import Any
from urllib.parse import quote, urlencode

import orjson
from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from nextbar.api.schemas import Problem
from nextbar.clock import iso

Documented = dict[int | str, dict[str, Any]]

JSON, CSV = "application/json", "text/csv"
TAGGED: Documented = {
    200: {"content": {CSV: {"schema": {"type": "string"}}}},
    304: {"description": "Nothing has changed since the ETag in If-None-Match"},
}
_ERRORS = {
    400: "The request cannot be understood, or names a foreign host",
    401: "The token is missing or wrong",
    404: "No such series is configured",
    409: "The series is not a push series, or the bars contradict many that are stored",
    413: "The body is too large",
    422: "A parameter or a bar is wrong",
    429: "Too many are listening already",
    503: "There is nothing to give yet, or the store is in trouble; see Retry-After",
}


def errors(*statuses: int) -> Documented:
    """These error statuses as a route's `responses`, for OpenAPI."""
    return {status: {"model": Problem, "description": _ERRORS[status]} for status in statuses}


def json_response(
    content: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(orjson.dumps(content), status, headers, JSON)


def error_response(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    return json_response({"detail": detail}, status, headers)


def tagged(
    request: Request, body: bytes, media_type: str, stream: AsyncIterator[bytes] | None = None
) -> Response:
    """A response with an ETag. That comes from the body, so it changes when a row expires.

    With a `stream`, that is sent, and `body` only stands for it in the tag.
    """
    tag = f'"{zlib.crc32(body):08x}{len(body):x}"'
    headers = {"etag": tag, "cache-control": "no-cache"}
    if tag.encode() in dict(request.scope["headers"]).get(b"if-none-match", b""):
        return Response(status_code=304, headers=headers)
    if stream:
        return StreamingResponse(stream, 200, headers, media_type)
    return Response(body, 200, headers, media_type)


def next_page(request: Request, query: BaseModel, start: int) -> str:
    """The Link header that repeats the request from a later `start`."""
    symbol = quote(request.path_params["symbol"], safe="")
    path = request.scope["route"].path_format.format(**request.path_params | {"symbol": symbol})
    rest = query.model_dump(mode="json", exclude_unset=True) | {"start": iso(start)}
    return f'<{request.base_url}{path[1:]}?{urlencode(rest)}>; rel="next"'
