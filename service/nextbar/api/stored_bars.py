"""The routes that give stored bars back, and delete them."""

import math

import orjson
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from nextbar.api.replies import CSV, TAGGED_REPLIES, next_page, series_path, tagged
from nextbar.api.routing import JSON, SERIES, JSONReply, Routes, feed_of, query_of, service_of
from nextbar.api.schemas import NEWEST_BARS, PAGE_ROWS, Bar, BarsQuery, Deleted, SpanQuery, seconds
from nextbar.bars import COLUMNS, Bars, Feed
from nextbar.clock import iso
from nextbar.formats import bars_csv
from nextbar.ingest.update import BarUpdate
from nextbar.live.service import Service

routes = Routes()


@routes.add(
    "GET",
    f"/v1/bars/{SERIES}",
    list[Bar],
    query=BarsQuery,
    refuses=(503,),
    responses=TAGGED_REPLIES,
)
async def stored_bars(request: Request) -> Response:
    """Stored bars, oldest first: the newest, or with `start` or `end` the first of that span.

    `Link: rel="next"` leads to any of the span that remain.
    """
    return await run_in_threadpool(_page, request, feed_of(request), query_of(request, BarsQuery))


@routes.add("DELETE", f"/v1/bars/{SERIES}", Deleted, query=SpanQuery, refuses=(409, 503))
async def delete_bars(request: Request) -> Response:
    """Deletes a push series' bars from `start` to `end`, both included. Issued rows stay."""
    feed = feed_of(request)
    if feed.source != "push":
        raise HTTPException(409, f"{feed} follows its source; only pushed bars can be deleted")
    span = query_of(request, SpanQuery)
    if span.start > span.end:
        raise HTTPException(422, "start is after end; swap them")
    start, end = math.ceil(span.start.timestamp()), math.floor(span.end.timestamp())
    count = await run_in_threadpool(_delete, service_of(request), feed, start, end)
    return JSONReply({"deleted": count})


def _page(request: Request, feed: Feed, query: BarsQuery) -> Response:
    store = service_of(request).store
    if query.start is None and query.end is None:
        bars = found = store.bars(feed, last=query.limit or NEWEST_BARS)
    else:
        limit = query.limit or PAGE_ROWS
        found = store.bars(
            feed, start=seconds(query.start), end=seconds(query.end), first=limit + 1
        )
        bars = found[:limit]
    if query.format == "csv":
        response = tagged(request, "".join(bars_csv(bars)).encode(), CSV)
    else:
        response = tagged(request, _json(bars), JSON)
    if len(found) > len(bars):
        path = f"v1/bars/{series_path(feed)}"
        response.headers["Link"] = next_page(request, path, query, int(found.time[-1]))
    return response


def _json(bars: Bars) -> bytes:
    rows = zip(bars.time.tolist(), bars.values.tolist(), strict=True)
    return orjson.dumps(
        [{"time": iso(time), **dict(zip(COLUMNS, row, strict=True))} for time, row in rows]
    )


def _delete(service: Service, feed: Feed, start: int, end: int) -> int:
    count = 0

    def deletion() -> BarUpdate:
        nonlocal count
        count = len(service.store.bars(feed, start=start, end=end))
        span = (start, end) if count else None  # an empty span must not set off a rebuild
        return BarUpdate(feed, service.pushed_market(feed), Bars.empty(), deleted=span)

    service.change_bars(deletion)
    return count
