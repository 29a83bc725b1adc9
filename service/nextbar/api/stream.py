"""Server-sent events: each new row once, in order, resumable."""

from collections.abc import AsyncIterator

from sse_starlette import EventSourceResponse
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from nextbar.api.routing import Routes, admit_listener, service_of
from nextbar.api.schemas import StreamQuery
from nextbar.bars import Feed
from nextbar.live.cache import CachedForecast
from nextbar.live.service import Service
from nextbar.store.database import StoreError

routes = Routes()

PING_SECONDS = 15
STALLED_SECONDS = 30  # a listener that takes nothing for so long is dropped, and may resume
PAGE_EVENTS = 500


@routes.add(
    "GET",
    "/v1/stream",
    query=StreamQuery,
    refuses=(404, 429),
    responses={200: {"content": {"text/event-stream": {}}}},
)
async def stream(request: Request) -> Response:
    """A row for each event. Send the last `id` as `Last-Event-ID` to get what you missed."""
    service, chosen = service_of(request), _chosen(request)
    admit_listener(service)
    start = service.cache.last_event
    if resumed := request.headers.get("last-event-id"):
        if not (resumed.isascii() and resumed.isdigit() and len(resumed) < 19):
            raise HTTPException(400, "Last-Event-ID must be the id of an event")
        start = min(start, int(resumed))
    events = _events(service, chosen, start)
    return EventSourceResponse(events, ping=PING_SECONDS, send_timeout=STALLED_SECONDS, sep="\n")


def _chosen(request: Request) -> set[Feed] | None:
    """The series that the query names; None for all, also those added later."""
    symbols, timeframes, names = map(request.query_params.getlist, StreamQuery.model_fields)
    if not (symbols or timeframes or names):
        return None
    feeds = service_of(request).feeds.values()
    chosen = {
        feed
        for feed in feeds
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
    service: Service, chosen: set[Feed] | None, position: int
) -> AsyncIterator[bytes]:
    with service.cache.listening() as posted:
        # With this id, a listener that is cut off before its first row can still resume.
        yield b"id: %d\nretry: 2000\n\n" % position
        while not service.cache.closed:
            posted.clear()
            try:
                postings, position = await _after(service, chosen, position)
            except StoreError:
                return  # the listener reconnects, and loses nothing
            for number, cached in postings:
                if chosen is None or cached.feed in chosen:
                    yield b"id: %d\ndata: %b\n\n" % (number, cached.json(service.clock()))
            if position >= service.cache.last_event:
                await posted.wait()


async def _after(
    service: Service, chosen: set[Feed] | None, position: int
) -> tuple[list[tuple[int, CachedForecast]], int]:
    """Some of the postings after a position, and the position that they lead to."""
    newest = service.cache.last_event
    if (recent := service.cache.after(position)) is not None:
        return recent, recent[-1][0] if recent else position
    feeds = chosen or service.feeds.values()
    events = await run_in_threadpool(service.store.events, feeds, position, PAGE_EVENTS)
    postings = [(event.number, CachedForecast(event.feed, event.forecast)) for event in events]
    return postings, events[-1].number if events else newest
