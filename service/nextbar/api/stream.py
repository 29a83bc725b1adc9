"""Server-sent events: each new row once, in order, resumable."""

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Query, Response
from sse_starlette import EventSourceResponse

from nextbar.api.dependencies import ServiceDep, admit_listener, check_horizon
from nextbar.api.responses import errors
from nextbar.api.schemas import StreamQuery
from nextbar.bars import Feed
from nextbar.live.service import Service
from nextbar.store.database import StoreError

router = APIRouter()

PING_SECONDS = 15
STALLED_SECONDS = 30  # a listener that takes nothing for so long is dropped, and may resume


@router.get(
    "/v1/stream",
    response_class=Response,
    responses={200: {"content": {"text/event-stream": {}}}} | errors(404, 422, 429),
)
async def stream(
    service: ServiceDep,
    query: Annotated[StreamQuery, Query()],
    last_event_id: Annotated[str, Header()] = "",
) -> Response:
    """A row for each event. Send the last `id` as `Last-Event-ID` to get what you missed."""
    chosen, start = _chosen(service, query), service.last_event
    check_horizon(service, query.horizon, chosen or service.feeds.values())
    for feed in chosen if chosen and query.series else ():
        check_horizon(service, query.horizon, [feed])
    admit_listener(service)
    if last_event_id:
        if not (last_event_id.isascii() and last_event_id.isdigit() and len(last_event_id) < 19):
            raise HTTPException(400, "Last-Event-ID must be the id of an event")
        start = min(start, int(last_event_id))
    events = _events(service, chosen, query.horizon, start)
    return EventSourceResponse(events, ping=PING_SECONDS, send_timeout=STALLED_SECONDS, sep="\n")


def _chosen(service: Service, query: StreamQuery) -> set[Feed] | None:
    """The series that the query names; None for all, also those added later."""
    symbols, timeframes, names = query.symbol, query.timeframe, query.series
    if not (symbols or timeframes or names):
        return None
    chosen = {
        feed
        for feed in service.feeds.values()
        if (not symbols or feed.symbol in symbols)
        and (not timeframes or feed.timeframe in timeframes)
        and (not names or f"{feed.symbol}/{feed.timeframe}" in names)
    }
    unmatched = set(symbols) - {feed.symbol for feed in chosen}
    unmatched |= set(names) - {f"{feed.symbol}/{feed.timeframe}" for feed in chosen}
    if unmatched or not chosen:
        missing = min(unmatched or timeframes)
        raise HTTPException(
            404, f"no series matches {missing}; /v1/series lists what is configured"
        )
    return chosen


async def _events(
    service: Service, chosen: set[Feed] | None, horizon: int, position: int
) -> AsyncIterator[bytes]:
    # With this id, a listener that is cut off before its first row can still resume.
    yield b"id: %d\nretry: 2000\n\n" % position
    with suppress(StoreError):  # the listener reconnects, and loses nothing
        async with aclosing(service.events(chosen, horizon, position)) as events:
            async for number, cached in events:
                yield b"id: %d\ndata: %b\n\n" % (number, cached.json(service.clock()))
