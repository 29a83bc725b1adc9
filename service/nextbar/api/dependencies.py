"""What FastAPI hands to the routes: the service, and the feed that a path names."""

from collections.abc import Collection
from typing import Annotated

from fastapi import Depends, HTTPException, Path, Request

from nextbar.bars import Feed
from nextbar.live.service import Service
from nextbar.timeframes import Timeframe

SERIES = "{symbol:path}/{timeframe}"  # a symbol may hold slashes
MAX_LISTENERS = 2_000


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _feed(
    request: Request,
    # Documented but not validated: whatever names no series is a 404, not a 422.
    symbol: Annotated[str, Path(json_schema_extra={"minLength": 1})],
    timeframe: Annotated[str, Path(json_schema_extra={"enum": list(Timeframe)})],
) -> Feed:
    if feed := (await _service(request)).feeds.get((symbol, timeframe)):
        return feed
    raise HTTPException(404, f"{symbol} {timeframe} is not configured; /v1/series lists what is")


ServiceDep = Annotated[Service, Depends(_service)]
FeedDep = Annotated[Feed, Depends(_feed)]


def check_horizon(service: Service, horizon: int, feeds: Collection[Feed]) -> None:
    """A 404 unless one of the series has the horizon."""
    if feeds and not any(horizon in service.horizons(feed) for feed in feeds):
        offered = sorted({n for feed in feeds for n in service.horizons(feed)})
        name = f"{next(iter(feeds))} has no" if len(feeds) == 1 else "no series has the"
        raise HTTPException(
            404, f"{name} horizon {horizon}; the horizons are {', '.join(map(str, offered))}"
        )


def admit_listener(service: Service) -> None:
    if service.listeners >= MAX_LISTENERS:
        raise HTTPException(429, f"{MAX_LISTENERS} are listening already", {"Retry-After": "30"})
