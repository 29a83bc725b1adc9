"""Checks a pushed batch of bars. One bad row refuses all of it, and the refusal names the row."""

from datetime import UTC, datetime, time
from typing import Annotated, NotRequired

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError
from starlette.exceptions import HTTPException
from typing_extensions import TypedDict

from nextbar.api.schemas import MAX_ROWS
from nextbar.bars import COLUMNS, HIGH, LOW, Bars, Times, widened
from nextbar.clock import iso
from nextbar.markets import Market
from nextbar.timeframes import DAY, MINUTE, Timeframe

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


def pushed_bars(body: bytes, timeframe: Timeframe, market: Market, now: float) -> Bars:
    rows = _parsed(body)
    if not rows:
        return Bars.empty()
    times = np.array([_label(row["time"], at, timeframe, market) for at, row in enumerate(rows)])
    values = np.array([list(map(row.get, COLUMNS)) for row in rows], float)
    _refuse(values[:, HIGH] < values[:, LOW], times, "high is below low")
    _refuse(times % MINUTE != 0, times, "time must be the bar's open, which is on a whole minute")
    _refuse(market.close_times(times, timeframe) > now, times, "this bar has not closed yet")
    return Bars(times, widened(values)) if len(rows) == 1 else _in_order(times, values, timeframe)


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


def _label(stamp: datetime, row: int, timeframe: Timeframe, market: Market) -> int:
    if stamp.tzinfo is None and timeframe.intraday:
        raise _bad_row(row, "time has no offset; end it with Z if it is UTC")
    seconds = int(stamp.replace(tzinfo=stamp.tzinfo or UTC).timestamp())
    if not EARLIEST <= seconds < LATEST:
        raise _bad_row(row, "time is not between the years 1900 and 2200")
    if timeframe.intraday:
        return seconds
    # A daily bar is known by its date: as written if that is a midnight, else the market's.
    if stamp.tzinfo is None or stamp.time() == time():
        return int(datetime.combine(stamp.date(), time(), UTC).timestamp())
    return int(market.local_times(np.array([seconds]), Timeframe.M1)[0]) // DAY * DAY


def _in_order(times: Times, values: NDArray[np.float64], timeframe: Timeframe) -> Bars:
    unique, first, copy_of = np.unique(times, return_index=True, return_inverse=True)
    original = values[first][copy_of]
    differs = (values != original) & ~(np.isnan(values) & np.isnan(original))
    _refuse(differs.any(axis=1), times, "an earlier row has the same time and other values")
    # A bar before a pause may be short, but most cannot be.
    crowded = np.diff(unique) < timeframe.seconds
    if crowded.sum() > max(1, len(crowded) / 2):
        row = int(first[crowded.argmax() + 1])
        raise _bad_row(row, f"these bars are closer together than {timeframe}")
    return Bars(unique, widened(values[first]))


def _refuse(wrong: NDArray[np.bool_], times: Times, cause: str) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        raise _bad_row(row, f"{iso(times[row])}: {cause}")


def _bad_row(index: int, cause: str) -> HTTPException:
    return HTTPException(422, f"row {index + 1} (index {index}): {cause}; nothing was stored")
