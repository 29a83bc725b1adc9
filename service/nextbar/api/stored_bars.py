"""The routes that give stored bars back, and delete them."""

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from nextbar.api.routing import SERIES, JSONReply, Routes, feed_of, query_of, service_of
from nextbar.api.schemas import Bar, BarsQuery
from nextbar.bars import COLUMNS
from nextbar.clock import iso

routes = Routes()


@routes.add("GET", f"/v1/bars/{SERIES}", list[Bar], query=BarsQuery, refuses=(503,))
async def stored_bars(request: Request) -> Response:
    """The newest stored bars, oldest first."""
    feed, limit = feed_of(request), query_of(request, BarsQuery).limit
    bars = await run_in_threadpool(service_of(request).store.bars, feed, last=limit)
    rows = zip(bars.time.tolist(), bars.values.tolist(), strict=True)
    return JSONReply(
        [{"time": iso(time), **dict(zip(COLUMNS, row, strict=True))} for time, row in rows]
    )
