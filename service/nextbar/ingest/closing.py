"""Which bars are closed and complete, and coarser bars built from those."""

from typing import NamedTuple

import numpy as np

from nextbar.bars import CLOSE, HIGH, LOW, OPEN, VOLUME, Bars, Times
from nextbar.ingest.lag import PATIENCE_SECONDS, Lag
from nextbar.markets import Market
from nextbar.sources.protocol import SourceError
from nextbar.timeframes import DAY, Timeframe


class Closed(NamedTuple):
    """The finished bars, and the close of the first one that was seen but held back."""

    bars: Bars
    held_close: int | None


def closed_bars(
    bars: Bars, given: Timeframe, wanted: Timeframe, market: Market, lag: Lag, now: int
) -> Closed:
    """The finished bars of the `wanted` timeframe, from bars of the `given` one."""
    if wanted.seconds % given.seconds:
        raise SourceError(f"The source gave {given} bars, from which {wanted} cannot be built.")
    if not len(bars):
        return Closed(bars, None)
    ready = _ready_times(bars.time, given, market, lag)
    if wanted is not given:
        bars, ready = _summed(bars, ready, given, wanted, market, lag)
    unfinished = np.flatnonzero(ready > lag.horizon(now))
    if not len(unfinished):
        return Closed(bars, None)
    row = int(unfinished[0])
    return Closed(bars[:row], int(market.close_times(bars.time[row : row + 1], wanted)[0]))


def summed(bars: Bars, given: Timeframe, wanted: Timeframe, market: Market) -> Bars:
    """Coarser bars, of which the first and the last may be partial."""
    labels, firsts = np.unique(market.enclosing(bars.time, given, wanted), return_index=True)
    values = np.empty((len(labels), bars.values.shape[1]))
    values[:, OPEN] = bars.values[firsts, OPEN]
    values[:, HIGH] = np.maximum.reduceat(bars.values[:, HIGH], firsts)
    values[:, LOW] = np.minimum.reduceat(bars.values[:, LOW], firsts)
    values[:, CLOSE] = bars.values[np.append(firsts[1:], len(bars)) - 1, CLOSE]
    values[:, VOLUME] = np.add.reduceat(bars.values[:, VOLUME], firsts)
    return Bars(labels, values)


def _ready_times(labels: Times, timeframe: Timeframe, market: Market, lag: Lag) -> Times:
    """The instant after which no trade can change each bar."""
    closes = market.close_times(labels, timeframe)
    if not lag.auction_seconds:
        return closes
    before_pause = market.next_bars(labels, timeframe)[0] > closes
    return closes + lag.auction_seconds * before_pause


def _summed(
    fine: Bars, fine_ready: Times, given: Timeframe, wanted: Timeframe, market: Market, lag: Lag
) -> tuple[Bars, Times]:
    bars = summed(fine, given, wanted, market)
    ready = _ready_times(bars.time, wanted, market, lag)
    labels = market.enclosing(fine.time, given, wanted)
    parts_ready = fine_ready[labels.searchsorted(bars.time, "right") - 1]
    # A last part that has not come may be late, or there may have been no trade in it.
    patience = PATIENCE_SECONDS if given.intraday else 2 * DAY
    ready = np.where(parts_ready < ready, ready + patience, parts_ready)
    cut_off = market.open_times(fine.time[:1], given) > market.open_times(bars.time[:1], wanted)
    first = int(cut_off[0])
    return bars[first:], ready[first:]
