"""Turns bars into the models' inputs, joining each extra series as of when it could be had."""

import numpy as np

from nextbar.bars import CLOSE, OPEN, VOLUME, Bars, Float64s, Times
from nextbar.engine.reader import BarReader, market_in
from nextbar.engine.series import Series
from nextbar.markets import Market
from nextbar.timeframes import HOUR, WEEK, Timeframe
from nextbar_models import LogReturns

# Without a calendar, all we know of a daily bar is its date. By 03:00Z every market has closed
# the day before, and none has closed the new one.
DATE_LINE_SECONDS = 3 * HOUR


def log_returns_of(
    series: Series,
    bars: Bars,
    reader: BarReader,
    previous: Bars | None = None,
    inputs_seen: tuple[int | None, ...] = (),
) -> tuple[LogReturns, tuple[int | None, ...]]:
    """The bars as log changes, and the time of each input's last bar that they have seen.

    `previous` is the bar before, and `inputs_seen` is what the call that ended on it returned.
    """
    timeframe, market = series.feed.timeframe, market_in(reader, series.feed)
    changes = np.empty((len(bars), len(series.inputs)))
    seen = list(inputs_seen or [None] * len(series.inputs))
    for column, feed in enumerate(series.inputs):
        deadlines = earliest_closes(bars.time, market, timeframe) - series.lag_of(column)
        start = seen[column] or int((previous or bars).time[0]) - 2 * WEEK
        others = reader.bars(feed, start=start, end=int(deadlines[-1]))
        closes = latest_closes(others.time, market_in(reader, feed), feed.timeframe)
        rows = closes.searchsorted(deadlines, "right") - 1
        changes[:, column], seen[column] = _changes(others, rows, seen[column])
    local_times = market.local_times(bars.time, timeframe)
    volume = np.ascontiguousarray(bars.values[:, VOLUME])
    upcoming = np.empty((len(bars), 0), np.int32)
    if market.calendar:
        labels = market.upcoming(bars.time, timeframe, series.config.tracked[-1])
        opens = market.local_times(labels.ravel(), timeframe).reshape(labels.shape)
        upcoming = (opens - local_times[:, None]).astype(np.int32)
    prices = log_prices(bars, previous)
    own = bars.feature_table(series.features)
    return LogReturns(bars.time, local_times, prices, volume, changes, upcoming, own), tuple(seen)


def log_prices(bars: Bars, previous: Bars | None = None) -> Float64s:
    """ln(open, high, low, close / previous close). With no `previous`, the first open is used."""
    logs = np.log(bars.values[:, :VOLUME])
    before = np.empty((len(bars), 1))
    before[0] = np.log(previous.close) if previous else logs[0, OPEN]
    before[1:, 0] = logs[:-1, CLOSE]
    return logs - before


def earliest_closes(times: Times, market: Market, timeframe: Timeframe) -> Times:
    """For each bar, an instant before which it cannot have closed."""
    if market.calendar or timeframe.intraday:
        return market.close_times(times, timeframe)
    return times + DATE_LINE_SECONDS


def latest_closes(times: Times, market: Market, timeframe: Timeframe) -> Times:
    """For each bar, an instant by which it must have closed."""
    if market.calendar or timeframe.intraday:
        return market.close_times(times, timeframe)
    return times + timeframe.seconds + DATE_LINE_SECONDS


def _changes(bars: Bars, rows: Times, seen: int | None) -> tuple[Float64s, int | None]:
    """The log change from each row of `bars` to the next; NaN where no new bar has closed.

    A bar that arrives late is not lost: its change joins the next one.
    """
    first = -1 if seen is None else int(bars.time.searchsorted(seen, "right")) - 1
    path = np.maximum.accumulate(np.concatenate([[first], rows]))
    levels = np.append(np.log(bars.close), np.nan)[path]  # row -1, no bar yet, reads the NaN
    changes = np.where(path[1:] > path[:-1], np.diff(levels), np.nan)
    return changes, int(bars.time[path[-1]]) if path[-1] >= 0 else seen
