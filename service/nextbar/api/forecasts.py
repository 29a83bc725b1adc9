"""The routes that give forecasts."""

import asyncio
from contextlib import suppress

import orjson
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from nextbar.api.replies import CSV, TAGGED_REPLIES, next_page, series_path, tagged
from nextbar.api.routing import JSON, SERIES, Routes, admit_listener, feed_of, query_of, service_of
from nextbar.api.schemas import FormatQuery, HistoryQuery, IssuedRow, LatestQuery, Row, seconds
from nextbar.bars import Feed
from nextbar.formats import as_dict, csv_header, csv_lines
from nextbar.live.cache import CachedForecast
from nextbar.live.status import condition

routes = Routes()

_PLAIN = LatestQuery()


@routes.add(
    "GET",
    f"/v1/forecasts/{SERIES}/history",
    list[IssuedRow],
    query=HistoryQuery,
    refuses=(503,),
    responses=TAGGED_REPLIES,
)
async def history(request: Request) -> Response:
    """Rows as they were issued, oldest first. `Link: rel="next"` leads to any that remain."""
    return await run_in_threadpool(
        _history, request, feed_of(request), query_of(request, HistoryQuery)
    )


@routes.add(
    "GET",
    f"/v1/forecasts/{SERIES}",
    Row,
    query=LatestQuery,
    refuses=(429, 503),
    responses=TAGGED_REPLIES,
)
async def latest(request: Request) -> Response:
    """The latest row of a series."""
    service, feed = service_of(request), feed_of(request)
    query = query_of(request, LatestQuery) if request.scope["query_string"] else _PLAIN
    if query.wait:
        await _newer_row(request, feed, seconds(query.after), query.wait)
    if (cached := service.cache.latest.get(feed)) is None:
        live = service.registry.series.get(feed)
        reason = condition(service, live)[1] if live else "it was just removed"
        raise HTTPException(503, f"no forecast yet: {reason}", {"Retry-After": "5"})
    if query.format == "csv":
        return tagged(request, _csv([cached], service.clock()), CSV)
    return tagged(request, cached.json(service.clock()), JSON)


@routes.add("GET", "/v1/forecasts", list[Row], query=FormatQuery, responses=TAGGED_REPLIES)
async def latest_of_all(request: Request) -> Response:
    """The latest row of every series that has one."""
    service = service_of(request)
    postings = list(filter(None, map(service.cache.latest.get, service.feeds.values())))
    now = service.clock()
    if query_of(request, FormatQuery).format == "csv":
        return tagged(request, _csv(postings, now), CSV)
    return tagged(request, b"[%b]" % b",".join(cached.json(now) for cached in postings), JSON)


def _history(request: Request, feed: Feed, query: HistoryQuery) -> Response:
    store = service_of(request).store
    found = store.forecasts(feed, seconds(query.start), seconds(query.end), query.limit + 1)
    rows = found[: query.limit]
    if query.format == "csv":
        response = tagged(request, "".join([csv_header(), *csv_lines(feed, rows)]).encode(), CSV)
    else:
        response = tagged(request, orjson.dumps([as_dict(feed, row) for row in rows]), JSON)
    if len(found) > len(rows):
        path = f"v1/forecasts/{series_path(feed)}/history"
        response.headers["Link"] = next_page(request, path, query, found[-1].bar_time)
    return response


async def _newer_row(request: Request, feed: Feed, after: int | None, wait: float) -> None:
    service = service_of(request)

    def arrived() -> bool:
        cached = service.cache.latest.get(feed)
        return cached is not None and (after is None or cached.forecast.bar_time > after)

    if arrived():
        return
    admit_listener(service)
    with service.cache.listening(feed) as posted, suppress(TimeoutError):
        # A bot that hangs up must free its place among the listeners.
        hung_up = asyncio.create_task(_hanging_up(request))
        hung_up.add_done_callback(lambda _: posted.set())
        try:
            async with asyncio.timeout(wait):
                while not (arrived() or service.cache.closed or hung_up.done()):
                    await posted.wait()
                    posted.clear()
        finally:
            hung_up.cancel()


async def _hanging_up(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


def _csv(postings: list[CachedForecast], now: float) -> bytes:
    lines = [csv_header(status=True)]
    for cached in postings:
        lines += csv_lines(cached.feed, [cached.forecast], cached.status(now))
    return "".join(lines).encode()
