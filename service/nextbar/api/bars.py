"""The route that takes bars."""

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from nextbar.api.pushed import BODY_SCHEMA, PushQuery, store_pushed
from nextbar.api.routing import JSON, SERIES, Routes, feed_of, query_of, service_of
from nextbar.api.schemas import Row

routes = Routes()

MAX_BODY_BYTES = 8 * 2**20


@routes.add(
    "POST",
    f"/v1/bars/{SERIES}",
    Row | None,
    refuses=(409, 413, 422, 503),
    body=BODY_SCHEMA,
    query=PushQuery,
)
async def push(request: Request) -> Response:
    """Stores closed bars, all or none, and gives the latest row; null while there is none yet."""
    service, feed = service_of(request), feed_of(request)
    if feed.source != "push":
        raise HTTPException(409, f'{feed} is fetched; set source = "push" to send it bars')
    replace = query_of(request, PushQuery).replace
    await run_in_threadpool(store_pushed, service, feed, await _body(request), replace=replace)
    cached = service.cache.latest.get(feed)
    return Response(cached.json(service.clock()) if cached else b"null", media_type=JSON)


async def _body(request: Request) -> bytes:
    too_large = HTTPException(
        413, f"the body is over {MAX_BODY_BYTES >> 20} MiB; send less at once"
    )
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short") from None
    return bytes(body)
