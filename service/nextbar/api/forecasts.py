"""The routes that give forecasts."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import suppress
from typing import Annotated

import orjson
from fastapi import APIRouter, HTTPException, Query, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from nextbar.api.dependencies import (
    SERIES,
    FeedDep,
    ServiceDep,
    StoredFeedDep,
    admit_listener,
    check_horizon,
)
from nextbar.api.responses import (
    CSV,
    JSON,
    TAGGED,
    Tagged,
    errors,
    json_array,
    next_page,
    tagged_stream,
)
from nextbar.api.schemas import HistoryQuery, IssuedRow, LatestQuery, Row, RowQuery, seconds
from nextbar.api.workers import HISTORY, LISTS
from nextbar.bars import Feed
from nextbar.formats import csv_header, csv_text, json_items
from nextbar.live.cache import CachedForecast
from nextbar.live.service import Service

router = APIRouter(prefix="/v1/forecasts", responses=TAGGED | errors(422))

CHUNK_ROWS = 500  # of history; a new bar waits for the store no longer than one chunk takes
_PLAIN_QUERY = re.compile(rb"(?:(?:horizon=(\d{1,3})|format=(csv|json))(?:&|\Z)){0,2}")
_LATEST_HEADER = csv_header(status=True).encode()


@router.get(f"/{SERIES}/history", response_model=list[IssuedRow], responses=errors(404, 503))
async def history(
    request: Request,
    service: ServiceDep,
    feed: StoredFeedDep,
    query: Annotated[HistoryQuery, Query()],
) -> Response:
    """Rows as they were issued, oldest first. `Link: rel="next"` leads to any that remain."""
    await HISTORY.run(check_horizon, service.stored_horizons, query.horizon, [feed])
    as_csv, span = query.format == "csv", (seconds(query.start), seconds(query.end))

    def chunk(times: Sequence[int]) -> bytes:
        rows = service.history(feed, query.horizon, times[0], times[-1]) if times else []
        return (csv_text if as_csv else json_items)(feed, rows)

    found = await HISTORY.run(service.history_times, feed, query.horizon, *span, query.limit + 1)
    times = found[: query.limit]
    # Rows never change, so their times and the last of them stand for the whole body.
    digest = orjson.dumps(times) + await HISTORY.run(chunk, times[-1:])
    chunks = HISTORY.chunks(times, CHUNK_ROWS, chunk)
    body = _under_header(chunks) if as_csv else json_array(chunks)
    response = tagged_stream(request.scope, digest, CSV if as_csv else JSON, body)
    if len(found) > len(times):
        response.headers["Link"] = next_page(request, query, found[-1])
    return response


@router.get(f"/{SERIES}", response_model=Row, responses=errors(404, 429, 503))
async def latest(
    request: Request, service: ServiceDep, feed: FeedDep, query: Annotated[LatestQuery, Query()]
) -> Response:
    """The latest row of a series."""
    check_horizon(service.horizons, query.horizon, [feed])
    if query.wait:
        await _long_poll(request, service, feed, query)
    if (cached := service.latest(feed, query.horizon)) is None:
        reason = service.why_no_forecast(feed)
        raise HTTPException(503, f"no forecast yet: {reason}", {"Retry-After": "5"})
    return _latest_row(request.scope, cached, service.clock(), as_csv=query.format == "csv")


@router.get("", response_model=list[Row], responses=errors(404))
async def latest_of_all(
    request: Request, service: ServiceDep, query: Annotated[RowQuery, Query()]
) -> Response:
    """The latest row of every series that has one for the horizon."""
    check_horizon(service.horizons, query.horizon, service.feeds.values())

    def response() -> Response:
        rows, now = service.latest_of_all(query.horizon), service.clock()
        if query.format == "csv":
            lines = b"".join(cached.csv(now) for cached in rows)
            return Tagged(request.scope, _LATEST_HEADER + lines, CSV)
        return Tagged(request.scope, b"[%b]" % b",".join(row.json(now) for row in rows), JSON)

    return await LISTS.run(response)


class LatestRowMiddleware:
    """ASGI middleware that answers a plain request for a latest row, and passes on all others.

    FastAPI's layers and parameters cost more than all the rest of that request.
    """

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        app, service = self._app, self._service
        before, _, name = scope["path"].partition("/v1/forecasts/")
        query = _PLAIN_QUERY.fullmatch(scope["query_string"])
        if scope["method"] == "GET" and not before and query:
            symbol, _, timeframe = name.rpartition("/")
            feed = service.feeds.get((symbol, timeframe))
            if feed and (row := service.latest(feed, int(query[1] or 1))):
                scope["endpoint"] = latest  # names the route in the metrics
                app = _latest_row(scope, row, service.clock(), as_csv=query[2] == b"csv")
        return app(scope, receive, send)


def _latest_row(scope: Scope, cached: CachedForecast, now: float, *, as_csv: bool) -> Response:
    if as_csv:
        return Tagged(scope, _LATEST_HEADER + cached.csv(now), CSV)
    return Tagged(scope, cached.json(now), JSON)


async def _under_header(lines: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield csv_header().encode()
    async for chunk in lines:
        yield chunk


async def _long_poll(request: Request, service: Service, feed: Feed, query: LatestQuery) -> None:
    after = seconds(query.after)
    if service.latest(feed, query.horizon, after):
        return
    admit_listener(service)
    with suppress(TimeoutError):
        async with asyncio.timeout(query.wait) as timeout:
            watcher = asyncio.create_task(_expire_on_disconnect(request, timeout))
            try:
                await service.wait_for_forecast(feed, query.horizon, after)
            finally:
                watcher.cancel()


async def _expire_on_disconnect(request: Request, timeout: asyncio.Timeout) -> None:
    """A client that hangs up must free its place among the listeners."""
    while (await request.receive())["type"] != "http.disconnect":
        pass
    if not timeout.expired():
        timeout.reschedule(0)
