"""Which bars lack an input or a feature that was due. They are forecast without any.

A model that has learned to rely on an extra is confidently wrong when it reads a zero in its
place, so nothing here predicts what will come: a value has arrived or it has not.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nextbar.bars import Feed, Float64s, Times
from nextbar.engine.reader import BarReader, market_in
from nextbar.markets import Market
from nextbar.timeframes import HOUR, WEEK, Timeframe

# Without a calendar, all we know of a daily bar is its date. By 03:00Z every market has closed
# the day before, and none has closed the new one.
DATE_LINE_SECONDS = 3 * HOUR
NOTED_BARS = 20
"""For so many bars after an absence, the series' notes tell of it."""

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class InputArrivals:
    """How an input has come, up to the series' last bar."""

    seen: int | None = None
    """The time of its newest bar that the series could use."""
    bars_since_absent: int = NOTED_BARS
    delay_needed: int = 0
    """The `delay_seconds` under which none of its recent absences would have been one."""

    def extended(self, seen: int | None, absent: Flags, delays: Times) -> "InputArrivals":
        since, needed = self.bars_since_absent, self.delay_needed
        last = -1
        for row in np.flatnonzero(absent).tolist():
            recent = since + row - last - 1 < NOTED_BARS
            since, needed, last = 0, max(recent * needed, int(delays[row])), row
        return InputArrivals(seen, min(since + len(absent) - 1 - last, NOTED_BARS), needed)


@dataclass(frozen=True)
class FeatureArrivals:
    """How a feature's values have come, up to the series' last bar."""

    first: int | None = None
    """The time of the first bar that had one."""
    values: int = 0
    blanks: int = 0
    """Between the first value and the last."""
    gap: int = 0
    """The bars since the last."""
    longest_gap: int = 0
    bars_since_absent: int = NOTED_BARS

    def extended(self, times: Times, column: Float64s) -> tuple["FeatureArrivals", Flags]:
        """Also gives the bars that lack a due value. A feature is due if most bars have had one.

        The present gap does not count against that, so a feature that has stopped stays due.
        """
        given = ~np.isnan(column)
        known = np.flatnonzero(given)
        gaps = np.diff(known, prepend=-1 - self.gap) - 1
        gaps[: self.first is None] = 0
        lead = self.values - self.blanks + np.append(0, np.cumsum(1 - gaps))
        absent = ~given & (lead[np.cumsum(given)] > 0)
        since = min(_bars_since(absent, self.bars_since_absent), NOTED_BARS)
        later = replace(self, gap=_bars_since(given, self.gap), bars_since_absent=since)
        if len(known):
            later = replace(
                later,
                first=int(times[known[0]]) if self.first is None else self.first,
                values=self.values + len(known),
                blanks=self.blanks + int(gaps.sum()),
                longest_gap=max(self.longest_gap, int(gaps.max())),
            )
        return later, absent


@dataclass(frozen=True)
class Extras:
    """The arrivals of a series' inputs and features, in the order of its settings."""

    inputs: tuple[InputArrivals, ...] = ()
    features: tuple[FeatureArrivals, ...] = ()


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


def overdue(reader: BarReader, feed: Feed, seen: Times, deadlines: Times) -> Flags:
    """Whether a bar after each one that was `seen` should have closed by its deadline.

    Without a calendar that is so unless each of the two weeks before had a pause there.
    """
    market, timeframe = market_in(reader, feed), feed.timeframe
    if market.calendar:
        return market.next_bars(seen, timeframe)[1] <= deadlines
    late = latest_closes(seen + timeframe.seconds, market, timeframe) <= deadlines
    if not late.any():
        return late
    seen, deadlines = seen[late], deadlines[late]
    past = reader.bars(feed, start=int(seen[0]) - 3 * WEEK, end=int(seen[-1])).time
    closes = latest_closes(past, market, timeframe)
    expected = past[past.searchsorted(seen - 3 * WEEK)] > seen - WEEK  # too young to tell
    for shift in (WEEK, 2 * WEEK):
        expected |= closes[past.searchsorted(seen - shift, "right")] <= deadlines - shift
    late[late] = expected
    return late


def _bars_since(flags: Flags, before: int) -> int:
    return int(flags[::-1].argmax()) if flags.any() else before + len(flags)
