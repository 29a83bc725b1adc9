"""The routes that take a series' bars, give them back and delete them."""

import math
import sys
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated

import numpy as np
import orjson
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field, TypeAdapter, ValidationError

from nextbar.api.dependencies import (
    SERIES,
    FeedDep,
    ServiceDep,
    StoredFeedDep,
    check_horizon,
    limited_body,
)
from nextbar.api.responses import CSV, JSON, TAGGED, Tagged, errors, next_page
from nextbar.api.schemas import (
    MAX_ROWS,
    NEWEST_BARS,
    PAGE_ROWS,
    Bar,
    BarsQuery,
    Deleted,
    Horizon,
    PushedBar,
    Row,
    SpanQuery,
    seconds,
)
from nextbar.api.workers import HISTORY
from nextbar.bars import COLUMNS, Bars, Feed, Float64s
from nextbar.clock import iso
from nextbar.formats import bars_csv
from nextbar.ingest.agreement import ConflictError
from nextbar.ingest.sanity import BarError
from nextbar.live.service import Service
from nextbar.timeframes import Timeframe

router = APIRouter(prefix=f"/v1/bars/{SERIES}", responses=errors(404, 422, 503))

MAX_BODY_BYTES = 8 * 2**20
EARLIEST, LATEST = -2_208_988_800, 7_258_118_400  # 1900 and 2200
# Objects, arrays and values in a body. Counting them is quick, and bounds what parsing may build.
MAX_PARTS = 32 * MAX_ROWS

_RANGE = ("open", "high", "low")
_BATCH = TypeAdapter[list[PushedBar]](
    Annotated[list[PushedBar], Field(max_length=MAX_ROWS, fail_fast=True)]
)
_BODY = {"type": "array", "maxItems": MAX_ROWS, "items": TypeAdapter(PushedBar).json_schema()}


async def _pushable(feed: FeedDep) -> Feed:
    if feed.source != "push":
        raise HTTPException(409, f'{feed} is fetched; set source = "push" to send it bars')
    return feed


async def _deletable(feed: FeedDep) -> Feed:
    if feed.source != "push":
        raise HTTPException(409, f"{feed} follows its source; only pushed bars can be deleted")
    return feed


@router.post(
    "",
    response_model=Row | None,
    responses=errors(409, 413),
    # The body is read here, to limit it before parsing and to take any Content-Type.
    openapi_extra={"requestBody": {"required": True, "content": {JSON: {"schema": _BODY}}}},
)
async def push(
    request: Request,
    service: ServiceDep,
    feed: Annotated[Feed, Depends(_pushable)],
    replace: Annotated[
        bool, Query(description="First delete the stored bars in the batch's span.")
    ] = False,
    horizon: Annotated[Horizon, Query()] = 1,
) -> Response:
    """Stores closed bars, all or none, and gives the latest row; null while there is none yet."""
    check_horizon(service.horizons, horizon, [feed])
    await run_in_threadpool(
        _store, service, feed, await limited_body(request, MAX_BODY_BYTES), replace=replace
    )
    cached = service.latest(feed, horizon)
    return Response(cached.json(service.clock()) if cached else b"null", media_type=JSON)


@router.get("", response_model=list[Bar], responses=TAGGED)
async def stored_bars(
    request: Request, service: ServiceDep, feed: StoredFeedDep, query: Annotated[BarsQuery, Query()]
) -> Response:
    """Stored bars, oldest first: the newest, or with `start` or `end` the first of that span.

    `Link: rel="next"` leads to any of the span that remain.
    """
    return await HISTORY.run(_bars_response, request, service, feed, query)


@router.delete("", responses=errors(409))
def delete_bars(
    service: ServiceDep,
    feed: Annotated[Feed, Depends(_deletable)],
    span: Annotated[SpanQuery, Query()],
) -> Deleted:
    """Deletes a push series' bars from `start` to `end`, both included. Issued rows stay."""
    if span.start > span.end:
        raise HTTPException(422, "start is after end; swap them")
    start, end = math.ceil(span.start.timestamp()), math.floor(span.end.timestamp())
    return Deleted(deleted=service.delete_bars(feed, start, end))


def _bars_response(request: Request, service: Service, feed: Feed, query: BarsQuery) -> Response:
    if query.start is None and query.end is None:
        bars = found = service.newest_bars(feed, query.limit or NEWEST_BARS)
    else:
        limit = query.limit or PAGE_ROWS
        found = service.bars(feed, seconds(query.start), seconds(query.end), limit + 1)
        bars = found[:limit]
    bars = Bars(
        bars.time,
        bars.values,
        {name: bars.feature(name) for name in service.features(feed) or bars.features},
    )
    if query.format == "csv":
        response = Tagged(request.scope, "".join(bars_csv(bars)).encode(), CSV)
    else:
        response = Tagged(request.scope, _json(bars), JSON)
    if len(found) > len(bars):
        response.headers["Link"] = next_page(request, query, int(found.time[-1]))
    return response


def _store(service: Service, feed: Feed, body: bytes, *, replace: bool) -> None:
    names = service.features(feed)
    rows = _parsed(body, MAX_PARTS + len(names) * MAX_ROWS)
    if not rows:
        return
    stamps = [_stamp(row["time"], at, feed.timeframe) for at, row in enumerate(rows)]
    instants, offsets = np.array(stamps).T
    values = np.array([_values(row, at) for at, row in enumerate(rows)], float)
    features = {name: _feature(rows, name) for name in names}
    service.note_offered(feed, {key for row in rows for key in row} - {"time", *COLUMNS})
    try:
        service.push_bars(feed, (instants, offsets), values, features, replace=replace)
    except BarError as error:
        raise _bad_row(error.row, f"{iso(instants[error.row])}: {error}") from None
    except ConflictError as error:
        remedy = "if the stored bars are the wrong ones, send these with ?replace=true"
        if replace:
            remedy = (
                "to correct single bars, leave out ?replace=true; to remove the stored ones, "
                "first DELETE their span"
            )
        raise HTTPException(409, f"{error}; nothing was stored; {remedy}") from None


def _parsed(body: bytes, most_parts: int) -> list[PushedBar]:
    if body.count(b",") + body.count(b"[") + body.count(b"{") > most_parts:
        raise HTTPException(413, f"the body holds too much; send at most {MAX_ROWS} bars at once")
    try:
        return _BATCH.validate_json(body)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        if not first["loc"]:
            raise HTTPException(422, f"expected a JSON array of bars: {first['msg']}") from None
        row, *field = first["loc"]
        raise _bad_row(int(row), ": ".join([*map(str, field), first["msg"]])) from None


def _values(row: PushedBar, index: int) -> list[object]:
    """The bar's `COLUMNS`. A close that comes alone is all four prices."""
    absent = [name for name in _RANGE if name not in row]
    if 0 < len(absent) < len(_RANGE):
        raise _bad_row(index, f"{absent[0]}: Field required")
    return [*(row.get(name, row["close"]) for name in _RANGE), row["close"], row.get("volume")]


def _feature(rows: Sequence[PushedBar], name: str) -> Float64s:
    cells = [row.get(name) for row in rows]
    for index, cell in enumerate(cells):
        if not isinstance(cell, int | float | None) or abs(cell or 0) > sys.float_info.max:
            raise _bad_row(index, f"{name}: a feature must be a finite number, true, false or null")
    return np.array(cells, float)


def _stamp(stamp: datetime, row: int, timeframe: Timeframe) -> tuple[int, int]:
    """The instant, and the offset from UTC that it was written with, in seconds."""
    if stamp.tzinfo is None and timeframe.intraday:
        raise _bad_row(row, "time has no offset; end it with Z if it is UTC")
    seconds = int(stamp.replace(tzinfo=stamp.tzinfo or UTC).timestamp())
    if not EARLIEST <= seconds < LATEST:
        raise _bad_row(row, "time is not between the years 1900 and 2200")
    return seconds, int((stamp.utcoffset() or timedelta()).total_seconds())


def _bad_row(index: int, cause: str) -> HTTPException:
    return HTTPException(422, f"row {index + 1} (index {index}): {cause}; nothing was stored")


def _json(bars: Bars) -> bytes:
    names = (*COLUMNS, *bars.features)
    values = np.column_stack([bars.values, *bars.features.values()])
    rows = zip(bars.time.tolist(), values.tolist(), strict=True)
    return orjson.dumps(
        [{"time": iso(time), **dict(zip(names, row, strict=True))} for time, row in rows]
    )
