"""Turns bars into the models' inputs, joining each extra series as of when it could be had."""

from typing import NamedTuple

import numpy as np

from nextbar.bars import CLOSE, OPEN, VOLUME, Bars, Feed, Float64s, Times
from nextbar.engine.arrivals import (
    Extras,
    FeatureArrivals,
    Flags,
    InputArrivals,
    earliest_closes,
    latest_closes,
    overdue,
)
from nextbar.engine.reader import BarReader, market_in
from nextbar.engine.series import Series
from nextbar_models import LogReturns

_UNSEEN = Extras()
_FORMING_BARS = 3  # an input's bars may have opened by a deadline, and not have closed


def log_returns_of(
    series: Series,
    bars: Bars,
    reader: BarReader,
    previous: Bars | None = None,
    extras: Extras = _UNSEEN,
) -> tuple[LogReturns, Extras]:
    """The bars as log changes, and how their inputs and features have arrived.

    `previous` is the bar before, and `extras` is what the call that ended on it returned.
    """
    timeframe, market = series.feed.timeframe, market_in(reader, series.feed)
    changes, lacking = np.empty((len(bars), len(series.inputs))), np.zeros(len(bars), np.bool_)
    inputs = list(extras.inputs or [InputArrivals()] * len(series.inputs))
    for column, feed in enumerate(series.inputs):
        times = np.append((previous or bars).time[0], bars.time)
        lag = series.lag_of(column)
        joined = _joined(reader, feed, earliest_closes(times, market, timeframe) - lag)
        changes[:, column] = joined.changes
        # The models also see the change before, so an absence spoils two bars.
        lacking |= joined.absent
        lacking |= np.append(inputs[column].bars_since_absent == 0, joined.absent[:-1])
        inputs[column] = inputs[column].extended(joined.seen, joined.absent, joined.delays(lag))
    own = bars.feature_table(series.features)
    features = list(extras.features or [FeatureArrivals()] * len(series.features))
    for column, values in enumerate(own.T):
        features[column], absent = features[column].extended(bars.time, values)
        lacking |= absent
    local_times = market.local_times(bars.time, timeframe)
    volume = np.ascontiguousarray(bars.values[:, VOLUME])
    upcoming = np.empty((len(bars), 0), np.int32)
    if market.calendar:
        labels = market.upcoming(bars.time, timeframe, series.config.tracked[-1])
        opens = market.local_times(labels.ravel(), timeframe).reshape(labels.shape)
        upcoming = (opens - local_times[:, None]).astype(np.int32)
    prices = log_prices(bars, previous)
    found = LogReturns(bars.time, local_times, prices, volume, changes, upcoming, own, lacking)
    return found, Extras(tuple(inputs), tuple(features))


def log_prices(bars: Bars, previous: Bars | None = None) -> Float64s:
    """ln(open, high, low, close / previous close). With no `previous`, the first open is used."""
    logs = np.log(bars.values[:, :VOLUME])
    before = np.empty((len(bars), 1))
    before[0] = np.log(previous.close) if previous else logs[0, OPEN]
    before[1:, 0] = logs[:-1, CLOSE]
    return logs - before


class _Joined(NamedTuple):
    """An input as each of the series' bars could see it."""

    changes: Float64s
    """Since the series' bar before; NaN where no new bar has closed."""
    absent: Flags
    ages: Times
    """The seconds since its newest bar closed; 0 if it has none."""
    seen: int | None

    def delays(self, lag: int) -> Times:
        return np.where(self.ages, self.ages + lag, 0)


def _joined(reader: BarReader, feed: Feed, deadlines: Times) -> _Joined:
    """`deadlines` start with that of the bar before the first."""
    others = reader.bars(feed, end=int(deadlines[0]), last=_FORMING_BARS)
    others = others.merged(reader.bars(feed, start=int(deadlines[0]) + 1, end=int(deadlines[-1])))
    closes = latest_closes(others.time, market_in(reader, feed), feed.timeframe)
    rows = closes.searchsorted(deadlines, "right") - 1
    levels = np.append(np.log(others.close), np.nan)[rows]  # row -1, no bar yet, reads the NaN
    changes = np.where(rows[1:] > rows[:-1], np.diff(levels), np.nan)
    absent, known = rows[:-1] < 0, rows[1:] >= 0
    ages = np.zeros(len(changes), np.int64)
    if not known.any():
        return _Joined(changes, absent, ages, None)
    rows, deadlines = rows[1:][known], deadlines[1:][known]
    absent[known] |= overdue(reader, feed, others.time[rows], deadlines)
    ages[known] = deadlines - closes[rows]
    return _Joined(changes, absent, ages, int(others.time[rows[-1]]))
