"""What FastAPI hands to the routes: the service, the feed that a path names, and the body."""

from collections.abc import Callable, Collection
from typing import Annotated

from fastapi import Depends, HTTPException, Path, Request
from fastapi.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from nextbar.bars import Feed
from nextbar.live.service import Service
from nextbar.system.limits import most_connections
from nextbar.timeframes import Timeframe

SERIES = "{symbol:path}/{timeframe}"  # a symbol may hold slashes
MAX_LISTENERS = 2_000


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


# Documented but not validated: whatever names no series is a 404, not a 422.
_Symbol = Annotated[str, Path(json_schema_extra={"minLength": 1})]
_Timeframe = Annotated[str, Path(json_schema_extra={"enum": list(Timeframe)})]


async def _feed(request: Request, symbol: _Symbol, timeframe: _Timeframe) -> Feed:
    return found((await _service(request)).feeds.get((symbol, timeframe)), symbol, timeframe)


async def _feed_with_history(request: Request, symbol: _Symbol, timeframe: _Timeframe) -> Feed:
    service = await _service(request)
    feed = service.feeds.get((symbol, timeframe))
    feed = feed or await run_in_threadpool(service.feed_with_history, symbol, timeframe)
    return found(feed, symbol, timeframe)


def found(feed: Feed | None, symbol: str, timeframe: str) -> Feed:
    if feed is None:
        raise HTTPException(
            404, f"{symbol} {timeframe} is not configured; /v1/series lists what is"
        )
    return feed


ServiceDep = Annotated[Service, Depends(_service)]
FeedDep = Annotated[Feed, Depends(_feed)]
StoredFeedDep = Annotated[Feed, Depends(_feed_with_history)]
"""A series that is followed, or one that was and whose history stays."""


def check_horizon(
    horizons_of: Callable[[Feed], Collection[int]], horizon: int, feeds: Collection[Feed]
) -> None:
    """A 404 unless one of the series has the horizon."""
    if feeds and not any(horizon in horizons_of(feed) for feed in feeds):
        offered = sorted({n for feed in feeds for n in horizons_of(feed)})
        name = f"{next(iter(feeds))} has no" if len(feeds) == 1 else "no series has the"
        raise HTTPException(
            404, f"{name} horizon {horizon}; the horizons are {', '.join(map(str, offered))}"
        )


async def limited_body(request: Request, most_bytes: int) -> bytes:
    size = f"{most_bytes >> 20} MiB" if most_bytes >> 20 else f"{most_bytes >> 10} KiB"
    too_large = HTTPException(413, f"the body is over {size}; send less at once")
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > most_bytes:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short") from None
    return bytes(body)


def admit_listener(service: Service) -> None:
    # A quarter of the connections stay free for requests that are answered at once.
    if service.listeners >= (most := min(MAX_LISTENERS, most_connections() * 3 // 4)):
        raise HTTPException(429, f"{most} are listening already", {"Retry-After": "30"})
