"""Parses a pushed batch of bars, and turns its refusal into a status that names the row."""

from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Annotated, NotRequired

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter, ValidationError
from starlette.exceptions import HTTPException
from typing_extensions import TypedDict

from nextbar.api.schemas import MAX_ROWS
from nextbar.bars import COLUMNS, Feed
from nextbar.clock import iso
from nextbar.ingest.check import batch_update
from nextbar.ingest.revisions import ConflictError
from nextbar.ingest.sanity import BarError
from nextbar.ingest.update import BarUpdate
from nextbar.live.service import Service
from nextbar.timeframes import Timeframe

EARLIEST, LATEST = -2_208_988_800, 7_258_118_400  # 1900 and 2200
# Objects, arrays and values in a body. Counting them is quick, and bounds what parsing may build.
MAX_PARTS = 32 * MAX_ROWS


def _not_a_flag(value: object) -> object:
    return None if isinstance(value, bool) else value


# Exchanges spell prices as strings, so those are read too.
Price = Annotated[
    float, Field(ge=1e-15, le=1e15, allow_inf_nan=False), BeforeValidator(_not_a_flag)
]


class PushedBar(TypedDict):
    """A closed bar. `time` is its open: ISO 8601 with an offset, or an epoch in s or ms."""

    time: datetime
    open: Price
    high: Price
    low: Price
    close: Price
    volume: NotRequired[Annotated[float, Field(ge=0, le=1e30, allow_inf_nan=False)] | None]


_BATCH = TypeAdapter[list[PushedBar]](
    Annotated[list[PushedBar], Field(max_length=MAX_ROWS, fail_fast=True)]
)
BODY_SCHEMA = {"type": "array", "maxItems": MAX_ROWS, "items": TypeAdapter(PushedBar).json_schema()}


class PushQuery(BaseModel):
    replace: bool = Field(False, description="First delete the stored bars in the batch's span.")


def store_pushed(service: Service, feed: Feed, body: bytes, *, replace: bool) -> None:
    rows = _parsed(body)
    if not rows:
        return
    stamps = [_stamp(row["time"], at, feed.timeframe) for at, row in enumerate(rows)]
    instants, offsets = np.array(stamps).T
    values = np.array([list(map(row.get, COLUMNS)) for row in rows], float)

    def checked() -> BarUpdate:
        market, read = service.pushed_market(feed), partial(service.store.bars, feed)
        try:
            return batch_update(
                feed, market, (instants, offsets), values, read, service.clock(), overwrite=replace
            )
        except BarError as error:
            raise _bad_row(error.row, f"{iso(instants[error.row])}: {error}") from None
        except ConflictError as error:
            remedy = "if the stored bars are the wrong ones, send these with ?replace=true"
            raise HTTPException(409, f"{error}; nothing was stored; {remedy}") from None

    service.change_bars(checked)


def _parsed(body: bytes) -> list[PushedBar]:
    if body.count(b",") + body.count(b"[") + body.count(b"{") > MAX_PARTS:
        raise HTTPException(413, f"the body holds too much; send at most {MAX_ROWS} bars at once")
    try:
        return _BATCH.validate_json(body)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        if not first["loc"]:
            raise HTTPException(422, f"expected a JSON array of bars: {first['msg']}") from None
        row, *field = first["loc"]
        raise _bad_row(int(row), ": ".join([*map(str, field), first["msg"]])) from None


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
