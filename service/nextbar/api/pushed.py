"""Checks a pushed batch of bars. One bad row refuses all of it, and the refusal names the row."""

from collections.abc import Callable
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
from nextbar.timeframes import DAY, HOUR, MINUTE, Timeframe

FEWEST_TO_TELL = 20  # bars, none next to another, that are of a coarser timeframe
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


def pushed_bars(
    body: bytes,
    timeframe: Timeframe,
    market: Market,
    now: float,
    stored: Callable[[int, int], Times],
) -> Bars:
    """`stored(start, end)` gives the times of the bars that the series has in that span."""
    rows = _parsed(body)
    if not rows:
        return Bars.empty()
    times = np.array([_label(row["time"], at, timeframe, market) for at, row in enumerate(rows)])
    values = np.array([list(map(row.get, COLUMNS)) for row in rows], float)
    _refuse(values[:, HIGH] < values[:, LOW], times, "high is below low")
    _refuse(times % MINUTE != 0, times, "time must be the bar's open, which is on a whole minute")
    _refuse(market.close_times(times, timeframe) > now, times, "this bar has not closed yet")
    bars = _in_order(times, values)
    reach = timeframe.seconds - 1
    neighbours = stored(int(bars.time[0]) - reach, int(bars.time[-1]) + reach)
    _check_spacing(np.union1d(bars.time, neighbours), times, timeframe)
    return bars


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
    if stamp.time() == time():
        return int(datetime.combine(stamp.date(), time(), UTC).timestamp())
    local = int(market.local_times(np.array([seconds]), Timeframe.M1)[0])
    date = np.array([local - local % DAY])
    if local % DAY and seconds != market.open_times(date, timeframe)[0]:
        raise _bad_row(
            row, f"time is neither a midnight nor the open; give a {timeframe} bar's date"
        )
    return int(date[0])


def _in_order(times: Times, values: NDArray[np.float64]) -> Bars:
    unique, first, copy_of = np.unique(times, return_index=True, return_inverse=True)
    original = values[first][copy_of]
    differs = (values != original) & ~(np.isnan(values) & np.isnan(original))
    _refuse(differs.any(axis=1), times, "an earlier row has the same time and other values")
    return Bars(unique, widened(values[first]))


def _check_spacing(all_times: Times, pushed: Times, timeframe: Timeframe) -> None:
    """Bars of another timeframe would issue forecasts that can never be taken back."""
    length, steps = timeframe.seconds, np.diff(all_times)
    # A clock change takes an hour off a long bar, and a holiday days off the start of a week.
    slack = {Timeframe.H4: HOUR, Timeframe.W1: 3 * DAY}.get(timeframe, 0)
    # Some vendors cut a session's first bar short, to end on the clock: 09:30, 10:00, 11:00.
    opening = (all_times[:-1] % length != 0) & (all_times[1:] % length == 0)
    crowded = np.flatnonzero((steps < length - slack) & ~opening)
    if len(crowded):
        pair = all_times[crowded[0] : crowded[0] + 2]
        cause = (
            f"the bars of {iso(pair[0])} and {iso(pair[1])} are closer together than {timeframe}"
        )
        _refuse(np.isin(pushed, pair), pushed, cause)
    if len(steps) >= FEWEST_TO_TELL and steps.min() > length + slack:
        raise _bad_row(1, f"no two of these bars are as close together as {timeframe}")


def _refuse(wrong: NDArray[np.bool_], times: Times, cause: str) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        raise _bad_row(row, f"{iso(times[row])}: {cause}")


def _bad_row(index: int, cause: str) -> HTTPException:
    return HTTPException(422, f"row {index + 1} (index {index}): {cause}; nothing was stored")
