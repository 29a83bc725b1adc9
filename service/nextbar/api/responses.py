"""What the routes' responses share: errors, JSON, ETags and links to the next page."""

import zlib
from collections.abc import AsyncIterator, Mapping
from typing import Any
from urllib.parse import quote, urlencode

import orjson
from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from starlette.types import Scope

from nextbar.api.schemas import Problem
from nextbar.clock import iso

Documented = dict[int | str, dict[str, Any]]

JSON, CSV = "application/json", "text/csv"
_CONTENT_TYPES = {
    JSON: (b"content-type", b"application/json"),
    CSV: (b"content-type", b"text/csv; charset=utf-8"),
}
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


class Tagged(Response):
    """A response with an ETag. That comes from the body, so it changes when a row expires."""

    background = None

    def __init__(self, scope: Scope, body: bytes, media_type: str) -> None:
        # The headers are written out, since working them out takes a tenth of a latest row's time.
        tag = b'"%08x%x"' % (zlib.crc32(body), len(body))
        self.raw_headers = [(b"etag", tag), (b"cache-control", b"no-cache")]
        if tag in dict(scope["headers"]).get(b"if-none-match", b""):
            self.status_code, self.body = 304, b""
        else:
            self.status_code, self.body = 200, body
            self.raw_headers += (b"content-length", b"%d" % len(body)), _CONTENT_TYPES[media_type]


def tagged_stream(
    scope: Scope, digest: bytes, media_type: str, stream: AsyncIterator[bytes]
) -> Response:
    """The same for a body that is yet to be made; `digest` stands for it in the tag."""
    tagged = Tagged(scope, digest, media_type)
    if tagged.status_code == 304:
        return tagged
    del tagged.headers["content-length"]
    return StreamingResponse(stream, headers=tagged.headers)


async def json_array(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Joins chunks that each hold some of an array's items."""
    opening = b"["
    async for chunk in chunks:
        yield opening + chunk
        opening = b","
    yield b"]" if opening == b"," else b"[]"


def next_page(request: Request, query: BaseModel, start: int) -> str:
    """The Link header that repeats the request from a later `start`."""
    symbol = quote(request.path_params["symbol"], safe="")
    path = request.scope["route"].path_format.format(**request.path_params | {"symbol": symbol})
    rest = query.model_dump(mode="json", exclude_unset=True) | {"start": iso(start)}
    return f'<{request.base_url}{path[1:]}?{urlencode(rest)}>; rel="next"'
