"""What is known of a series and its inputs, and the view of it that the models get."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np

from nextbar.bars import CLOSE, OPEN, VOLUME, Bars, Feed, Floats, Times
from nextbar.engine.series import Series
from nextbar.markets import Market
from nextbar.timeframes import HOUR, WEEK, Timeframe
from nextbar.updates import BarUpdate
from nextbar_models import Moves

# Without a calendar, all we know of a daily bar is its date. By 03:00Z every market has closed
# the day before, and none has closed the new one.
DATE_LINE_SECONDS = 3 * HOUR


class BarReader(Protocol):
    def bars(
        self,
        feed: Feed,
        *,
        start: int | None = None,
        end: int | None = None,
        last: int | None = None,
    ) -> Bars: ...

    def market(self, feed: Feed) -> Market | None: ...


class PendingBars:
    """The past as it will be once some updates are stored. A replay has only updates."""

    def __init__(self, updates: Iterable[BarUpdate], stored: BarReader | None = None) -> None:
        self._updates = {update.feed: update for update in updates}
        self._stored = stored

    def bars(
        self,
        feed: Feed,
        *,
        start: int | None = None,
        end: int | None = None,
        last: int | None = None,
    ) -> Bars:
        stored = self._stored
        bars = stored.bars(feed, start=start, end=end, last=last) if stored else Bars.empty()
        if (update := self._updates.get(feed)) is None:
            return bars
        if update.adjustment:
            bars = bars.adjusted(update.adjustment)
        return bars.merged(update.bars.between(start, end, last)).between(None, None, last)

    def market(self, feed: Feed) -> Market | None:
        if feed in self._updates:
            return self._updates[feed].market
        return self._stored.market(feed) if self._stored else None


def market_in(past: BarReader, feed: Feed) -> Market:
    return past.market(feed) or Market()


def last_closed(past: BarReader, feed: Feed, by: int) -> int | None:
    """The time of the last bar to have closed by an instant."""
    times = past.bars(feed, end=by, last=3).time
    closed = times[market_in(past, feed).close_times(times, feed.timeframe) <= by]
    return int(closed[-1]) if len(closed) else None


def moves_of(
    series: Series,
    bars: Bars,
    past: BarReader,
    previous: Bars | None = None,
    inputs_seen: tuple[int | None, ...] = (),
) -> tuple[Moves, tuple[int | None, ...]]:
    """The bars as log changes, and the time of each input's last bar that they have seen.

    `previous` is the bar before, and `inputs_seen` is what the call that ended on it returned.
    """
    timeframe, market = series.feed.timeframe, market_in(past, series.feed)
    logs = np.log(bars.values[:, :VOLUME])
    before = np.empty((len(bars), 1))
    before[0] = np.log(previous.close) if previous else logs[0, OPEN]
    before[1:, 0] = logs[:-1, CLOSE]

    changes = np.empty((len(bars), len(series.inputs)))
    seen = list(inputs_seen or [None] * len(series.inputs))
    for column, feed in enumerate(series.inputs):
        deadlines = _closed_no_sooner_than(bars.time, market, timeframe)
        start = seen[column] or int((previous or bars).time[0]) - 2 * WEEK
        others = past.bars(feed, start=start, end=int(deadlines[-1]))
        visible = _closed_no_later_than(others.time, market_in(past, feed), feed.timeframe)
        rows = visible.searchsorted(deadlines, "right") - 1
        changes[:, column], seen[column] = _changes(others, rows, seen[column])

    local_times = market.local_times(bars.time, timeframe)
    volume = np.ascontiguousarray(bars.values[:, VOLUME])
    return Moves(bars.time, local_times, logs - before, volume, changes), tuple(seen)


def _changes(bars: Bars, rows: Times, seen: int | None) -> tuple[Floats, int | None]:
    """The log change from each row of `bars` to the next; NaN where no new bar has closed.

    A bar that arrives late is not lost: its change joins the next one.
    """
    first = -1 if seen is None else int(bars.time.searchsorted(seen, "right")) - 1
    path = np.maximum.accumulate(np.concatenate([[first], rows]))
    levels = np.append(np.log(bars.close), np.nan)[path]  # row -1, no bar yet, reads the NaN
    changes = np.where(path[1:] > path[:-1], np.diff(levels), np.nan)
    return changes, int(bars.time[path[-1]]) if path[-1] >= 0 else seen


def _closed_no_sooner_than(times: Times, market: Market, timeframe: Timeframe) -> Times:
    if market.calendar or timeframe.intraday:
        return market.close_times(times, timeframe)
    return times + DATE_LINE_SECONDS


def _closed_no_later_than(times: Times, market: Market, timeframe: Timeframe) -> Times:
    if market.calendar or timeframe.intraday:
        return market.close_times(times, timeframe)
    return times + timeframe.seconds + DATE_LINE_SECONDS
