"""The route that gives the covariance of a book of series."""

from collections import Counter
from typing import Annotated

import orjson
from fastapi import APIRouter, HTTPException, Query, Request, Response

from nextbar.api.dependencies import ServiceDep, check_horizon, found
from nextbar.api.responses import CSV, JSON, TAGGED, Tagged, errors
from nextbar.api.schemas import MAX_SYMBOLS, Covariance, CovarianceQuery
from nextbar.api.workers import COVARIANCE
from nextbar.bars import Feed
from nextbar.clock import iso
from nextbar.errors import NextbarError
from nextbar.formats import covariance_csv
from nextbar.live.cache import CachedForecast
from nextbar.live.service import Service

router = APIRouter(responses=TAGGED | errors(404, 422, 503))


@router.get("/v1/covariance", response_model=Covariance)
async def covariance(
    request: Request, service: ServiceDep, query: Annotated[CovarianceQuery, Query()]
) -> Response:
    """The expected covariance of the series' log returns over the horizon."""

    def response() -> Response:
        rows, notes = _rows(service, query)
        matrix, now = service.covariance(rows), service.clock()
        bar_time = iso(max(row.forecast.bar_time for row in rows))
        statuses = {row.feed.symbol: row.status(now) for row in rows}
        if query.format == "csv":
            text = covariance_csv(bar_time, query.horizon, statuses, matrix)
            return Tagged(request.scope, text, CSV)
        if expired := [symbol for symbol, status in statuses.items() if status == "expired"]:
            notes.insert(0, f"the latest row has expired for {', '.join(expired)}")
        content = {
            "bar_time": bar_time,
            "horizon": query.horizon,
            "symbols": list(statuses),
            "covariance": matrix.tolist(),
            "status": "expired" if expired else "ok",
            "detail": "; ".join(notes) or None,
        }
        return Tagged(request.scope, orjson.dumps(content), JSON)

    return await COVARIANCE.run(response)


def _rows(service: Service, query: CovarianceQuery) -> tuple[list[CachedForecast], list[str]]:
    """The latest rows, and why any series is left out. One that was asked for by name never is."""
    rows, lacking = [], []
    for feed in _feeds(service, query):
        row = service.latest(feed, query.horizon)
        if row is None:
            lacking.append(f"{feed.symbol} has no forecast yet: {service.why_no_forecast(feed)}")
        elif row.withdrawn:
            lacking.append(f"the bar of {feed.symbol}'s latest row was deleted or corrected")
        elif not row.forecast.volatility:
            lacking.append(f"{feed.symbol}'s latest row has no volatility")
        else:
            rows.append(row)
    if lacking and (query.symbol or not rows):
        raise NextbarError("; ".join(lacking))
    return rows, lacking


def _feeds(service: Service, query: CovarianceQuery) -> list[Feed]:
    known, timeframe = service.feeds, query.timeframe
    if repeated := [symbol for symbol, count in Counter(query.symbol).items() if count > 1]:
        raise HTTPException(422, f"symbol: {repeated[0]} is given more than once")
    if query.symbol:
        feeds = [found(known.get((name, timeframe)), name, timeframe) for name in query.symbol]
        for feed in feeds:
            check_horizon(service.horizons, query.horizon, [feed])
        return feeds
    if not (feeds := [feed for feed in known.values() if feed.timeframe == timeframe]):
        raise HTTPException(404, f"no series has the timeframe {timeframe}")
    check_horizon(service.horizons, query.horizon, feeds)
    feeds = [feed for feed in feeds if query.horizon in service.horizons(feed)]
    if len(feeds) > MAX_SYMBOLS:
        raise HTTPException(422, f"symbol: name up to {MAX_SYMBOLS} of the {len(feeds)} series")
    return feeds
