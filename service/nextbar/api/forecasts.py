"""The routes that give forecasts."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Annotated, TypeVar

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
from nextbar.api.responses import CSV, JSON, TAGGED, errors, next_page, tagged
from nextbar.api.schemas import HistoryQuery, IssuedRow, LatestQuery, Row, RowQuery, seconds
from nextbar.bars import Feed
from nextbar.formats import as_dict, csv_header, csv_lines
from nextbar.live.cache import CachedForecast
from nextbar.live.service import Service

router = APIRouter(prefix="/v1/forecasts", responses=TAGGED | errors(422))

T = TypeVar("T")

# History is read and sent a little at a time, on one thread. However many ask for it, they then
# take little memory, and a new bar waits for the store no longer than one chunk takes.
CHUNK_ROWS = 500
_HISTORY_THREAD = ThreadPoolExecutor(1, "history")
_HORIZON_ALONE = re.compile(rb"(?:horizon=(\d{1,3}))?")


@router.get(f"/{SERIES}/history", response_model=list[IssuedRow], responses=errors(404, 503))
async def history(
    request: Request,
    service: ServiceDep,
    feed: StoredFeedDep,
    query: Annotated[HistoryQuery, Query()],
) -> Response:
    """Rows as they were issued, oldest first. `Link: rel="next"` leads to any that remain."""
    await _in_turn(check_horizon, service.stored_horizons, query.horizon, [feed])
    as_csv, span = query.format == "csv", (seconds(query.start), seconds(query.end))

    def chunk(times: list[int]) -> bytes:
        rows = service.history(feed, query.horizon, times[0], times[-1]) if times else []
        if as_csv:
            return "".join(csv_lines(feed, rows)).encode()
        return orjson.dumps([as_dict(feed, row) for row in rows])[1:-1]

    async def body() -> AsyncIterator[bytes]:
        yield csv_header().encode() if as_csv else b"["
        separator = b""
        for start in range(0, len(times), CHUNK_ROWS):
            if text := await _in_turn(chunk, times[start : start + CHUNK_ROWS]):
                yield separator + text
                separator = b"" if as_csv else b","
        yield b"" if as_csv else b"]"

    found = await _in_turn(service.history_times, feed, query.horizon, *span, query.limit + 1)
    times = found[: query.limit]
    # Rows never change, so their times and the last of them stand for the whole body.
    digest = orjson.dumps(times) + await _in_turn(chunk, times[-1:])
    response = tagged(request, digest, CSV if as_csv else JSON, body())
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
    if query.format == "csv":
        return tagged(request, _csv([cached], service.clock()), CSV)
    return tagged(request, cached.json(service.clock()), JSON)


@router.get("", response_model=list[Row], responses=errors(404))
async def latest_of_all(
    request: Request, service: ServiceDep, query: Annotated[RowQuery, Query()]
) -> Response:
    """The latest row of every series that has one for the horizon."""
    check_horizon(service.horizons, query.horizon, service.feeds.values())
    rows, now = service.latest_of_all(query.horizon), service.clock()
    if query.format == "csv":
        return tagged(request, _csv(rows, now), CSV)
    return tagged(request, b"[%b]" % b",".join(cached.json(now) for cached in rows), JSON)


class LatestRowMiddleware:
    """ASGI middleware that answers a plain request for a latest row, and passes on all others.

    FastAPI's layers and parameters cost more than all the rest of that request.
    """

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app, service = self._app, self._service
        before, _, name = scope["path"].partition("/v1/forecasts/")
        query = _HORIZON_ALONE.fullmatch(scope["query_string"])
        if scope["method"] == "GET" and not before and query:
            symbol, _, timeframe = name.rpartition("/")
            feed = service.feeds.get((symbol, timeframe))
            if feed and (row := service.latest(feed, int(query[1] or 1))):
                scope["endpoint"] = latest  # names the route in the metrics
                app = tagged(Request(scope), row.json(service.clock()), JSON)
        await app(scope, receive, send)


async def _in_turn(work: Callable[..., T], *arguments: object) -> T:
    return await asyncio.wrap_future(_HISTORY_THREAD.submit(work, *arguments))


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


def _csv(rows: list[CachedForecast], now: float) -> bytes:
    lines = [csv_header(status=True)]
    for cached in rows:
        lines += csv_lines(cached.feed, [cached.forecast], cached.status(now))
    return "".join(lines).encode()
