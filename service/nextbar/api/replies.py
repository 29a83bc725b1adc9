"""What the replies of forecasts and of bars share: CSV, ETags and links to the next page."""

import zlib
from typing import Any
from urllib.parse import quote, urlencode

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response

from nextbar.bars import Feed
from nextbar.clock import iso

CSV = "text/csv"
TAGGED_REPLIES: dict[int | str, dict[str, Any]] = {
    200: {"content": {CSV: {"schema": {"type": "string"}}}},
    304: {"description": "Nothing has changed since the ETag in If-None-Match"},
}


def tagged(request: Request, body: bytes, media_type: str) -> Response:
    """The tag comes from the body, so it changes when a row expires."""
    tag = f'"{zlib.crc32(body):08x}{len(body):x}"'
    headers = {"etag": tag, "cache-control": "no-cache"}
    if tag.encode() in dict(request.scope["headers"]).get(b"if-none-match", b""):
        return Response(status_code=304, headers=headers)
    return Response(body, 200, headers, media_type)


def series_path(feed: Feed) -> str:
    return f"{quote(feed.symbol, safe='')}/{feed.timeframe}"


def next_page(request: Request, path: str, query: BaseModel, start: int) -> str:
    """The Link header that repeats the query from a later `start`."""
    rest = query.model_dump(mode="json", exclude_unset=True) | {"start": iso(start)}
    return f'<{request.base_url}{path}?{urlencode(rest)}>; rel="next"'
