"""Server-sent events: each new row once, in order, resumable."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Query, Response
from fastapi.concurrency import run_in_threadpool
from sse_starlette import EventSourceResponse

from nextbar.api.dependencies import ServiceDep, admit_listener, check_horizon
from nextbar.api.responses import errors
from nextbar.api.schemas import StreamQuery
from nextbar.bars import Feed
from nextbar.live.service import Service
from nextbar.store.database import StoreError
from nextbar.timeframes import Timeframe

router = APIRouter()

PING_SECONDS = 15


@router.get(
    "/v1/stream",
    response_class=Response,
    responses={200: {"content": {"text/event-stream": {}}}} | errors(404, 422, 429, 503),
)
async def stream(
    service: ServiceDep,
    query: Annotated[StreamQuery, Query()],
    last_event_id: Annotated[str, Header()] = "",
) -> Response:
    """A row for each event. Send the last `id` as `Last-Event-ID` to get what you missed."""
    start = service.last_event
    removed = await run_in_threadpool(_check_filters, service, query, resumed=bool(last_event_id))
    admit_listener(service)
    if last_event_id:
        if not (last_event_id.isascii() and last_event_id.isdigit() and len(last_event_id) < 19):
            raise HTTPException(400, "Last-Event-ID must be the id of an event")
        start = min(start, int(last_event_id))
    events = _events(service, query, removed, start)
    return EventSourceResponse(events, ping=PING_SECONDS, sep="\n")


def _matches(query: StreamQuery) -> Callable[[Feed], bool]:
    """Series that are added later, or change their source, match too."""
    symbols, timeframes, names = set(query.symbol), set(query.timeframe), set(query.series)
    return lambda feed: (
        (not symbols or feed.symbol in symbols)
        and (not timeframes or feed.timeframe in timeframes)
        and (not names or f"{feed.symbol}/{feed.timeframe}" in names)
    )


def _check_filters(service: Service, query: StreamQuery, *, resumed: bool) -> list[Feed]:
    """The removed series that the query names. A new stream gets a 404 for a name never known.

    One that resumes was checked when it began, and goes on with whatever series are left.
    """
    matches, timeframes = _matches(query), query.timeframe or list(Timeframe)
    names = {name.rpartition("/")[::2] for name in query.series}
    names |= {(symbol, timeframe) for symbol in query.symbol for timeframe in timeframes}
    known = (service.feed_with_history(*name) for name in names - service.feeds.keys())
    removed = [feed for feed in known if feed and matches(feed)]
    if resumed:
        return removed
    followed = list(filter(matches, service.feeds.values()))
    chosen = followed + removed
    unmatched = set(query.symbol) - {feed.symbol for feed in chosen}
    unmatched |= set(query.series) - {f"{feed.symbol}/{feed.timeframe}" for feed in chosen}
    if missing := unmatched or (() if chosen else query.timeframe):
        raise HTTPException(
            404, f"no series matches {min(missing)}; /v1/series lists what is configured"
        )
    for feeds in [[feed] for feed in followed] if query.series else [followed]:
        check_horizon(service.horizons, query.horizon, feeds)
    return removed


async def _events(
    service: Service, query: StreamQuery, removed: list[Feed], position: int
) -> AsyncIterator[bytes]:
    # With this id, a listener that is cut off before its first row can still resume.
    yield b"id: %d\nretry: 2000\n\n" % position
    with suppress(StoreError):  # the listener reconnects, and loses nothing
        async with aclosing(
            service.events(_matches(query), removed, query.horizon, position)
        ) as events:
            async for number, cached in events:
                yield b"id: %d\ndata: %b\n\n" % (number, cached.json(service.clock()))
