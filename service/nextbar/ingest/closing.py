"""Which bars are closed, given their source's delay, and coarser bars built from those."""

import math
import statistics
from collections import deque
from typing import NamedTuple

import numpy as np

from nextbar.bars import CLOSE, HIGH, LOW, OPEN, VOLUME, Bars, Float64s, Times
from nextbar.markets import Market
from nextbar.sources.protocol import Reply, SourceError
from nextbar.timeframes import DAY, HOUR, MINUTE, Timeframe

PATIENCE_SECONDS = 90  # a closed bar can arrive a minute late
ASSUMED_MAX_SECONDS = 30 * MINUTE  # what a delay is taken to be at worst, until more is known
CREDIBLE_SECONDS = HOUR  # a longer delay is a halt or an outage
NEGLIGIBLE_SECONDS = 10
STEADY_SECONDS = 30
SAMPLES_NEEDED = 3


class FeedDelay:
    """How far a feed runs behind its market: as its source declares, then as its replies show."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.auction_seconds = 0
        self.pause_seconds = 0
        self._declared = 0.0
        self._as_of: int | None = None
        self._as_of_since = 0
        self._moved = False
        self._source_clock = math.inf
        self._clock_lead = 0.0  # how far our clock is ahead of the source's
        self._trade_ages: deque[float] = deque(maxlen=10)
        self._arrivals: deque[float] = deque(maxlen=5)

    @property
    def known(self) -> bool:
        return bool(self.seconds or self._trade_ages or self._arrivals)

    def note_reply(self, reply: Reply, now: int) -> None:
        self._declared, self.auction_seconds = reply.delay_seconds, reply.auction_seconds
        self._source_clock, self.pause_seconds = reply.clock or math.inf, reply.pause_seconds
        lead = now - self._source_clock - 1  # the source's clock is rounded down to a second
        self._clock_lead = min(max(0.0, lead), ASSUMED_MAX_SECONDS)
        if reply.as_of != self._as_of or now < self._as_of_since:
            self._moved = self._as_of is not None
            self._as_of, self._as_of_since = reply.as_of, now
            age = CREDIBLE_SECONDS if reply.as_of is None else max(0, now - reply.as_of)
            if age < CREDIBLE_SECONDS and reply.market.trades_at(now):
                self._trade_ages.append(age)
        self._estimate()

    def note_arrival(self, close: int, asked_before: int, now: int) -> None:
        """For sources that do not say how fresh they are: a bar has come that closed then."""
        if self._as_of is None and now - close < CREDIBLE_SECONDS:
            missed = asked_before >= close + self.seconds
            # Asking a little sooner each time is the only way to see a delay shrink.
            self._arrivals.append(now - close if missed else 0.98 * self.seconds)
            self._estimate()

    def horizon(self, now: int) -> float:
        """The instant up to which the latest reply holds every trade."""
        if self._as_of is None:
            return min(now - self.seconds, self._source_clock)
        # No trade after a bar's close: either none was made, or the feed has yet to get there.
        # A delayed feed keeps moving, so only one that stands still is taken to be quiet.
        if self.clock_seems_ahead(now):
            return self._as_of
        wait = self.seconds + PATIENCE_SECONDS if self._quiet(now) else self._longest_wait
        return min(now, self._source_clock, max(self._as_of, now - wait))

    def clock_seems_ahead(self, now: int) -> bool:
        """Whether trades keep coming that are hours old, as they do if our clock is ahead."""
        old = self._as_of is not None and now - self._as_of > 2 * CREDIBLE_SECONDS
        return old and self._moved and not self._quiet(now)

    def ready(self, market: Market, close: int) -> float:
        """When a bar that closes then should be complete at the source."""
        return close + self.waits[0 if market.trades_at(close) else -1]

    @property
    def waits(self) -> tuple[float, ...]:
        """From a close until the bar is complete; then, if it differs, the same before a pause."""
        if self.auction_seconds:
            return self.seconds, self.auction_seconds + self._longest_wait
        return (max(self.seconds, self._clock_lead),)

    @property
    def _longest_wait(self) -> float:
        """After how long a bar is complete even if no later trade shows it."""
        if self._as_of is None:
            return self.seconds
        return max(self.seconds + PATIENCE_SECONDS, ASSUMED_MAX_SECONDS)

    def _quiet(self, now: int) -> bool:
        return now - self._as_of_since >= PATIENCE_SECONDS

    def _estimate(self) -> None:
        seconds = self._declared
        if ages := sorted(self._trade_ages):
            # The last trade is never younger than the delay. It is older if trades are rare,
            # but then its age varies.
            steady = ages[len(ages) * 3 // 4] - ages[0] <= STEADY_SECONDS
            if ages[0] < seconds or (steady and len(ages) >= SAMPLES_NEEDED):
                seconds = ages[0]
        elif len(self._arrivals) >= SAMPLES_NEEDED:
            seconds = max(seconds, statistics.median(self._arrivals))
        negligible = seconds < NEGLIGIBLE_SECONDS and seconds != self._declared
        self.seconds = 0.0 if negligible else float(int(seconds))


class Closed(NamedTuple):
    """The finished bars, and the close of the first one that was seen but held back."""

    bars: Bars
    held_close: int | None


def closed_bars(
    bars: Bars, given: Timeframe, wanted: Timeframe, market: Market, delay: FeedDelay, now: int
) -> Closed:
    """The finished bars of the `wanted` timeframe, from bars of the `given` one."""
    if wanted.seconds % given.seconds:
        raise SourceError(f"The source gave {given} bars, from which {wanted} cannot be built.")
    if not len(bars):
        return Closed(bars, None)
    ready = _ready_times(bars.time, given, market, delay)
    if wanted is not given:
        bars, ready = _resampled(bars, ready, given, wanted, market, delay)
    unfinished = np.flatnonzero(ready > delay.horizon(now))
    if not len(unfinished):
        return Closed(bars, None)
    row = int(unfinished[0])
    return Closed(bars[:row], int(market.close_times(bars.time[row : row + 1], wanted)[0]))


def resampled(bars: Bars, given: Timeframe, wanted: Timeframe, market: Market) -> Bars:
    """Coarser bars, of which the first and the last may be partial."""
    labels, firsts = np.unique(market.enclosing(bars.time, given, wanted), return_index=True)
    values = np.empty((len(labels), bars.values.shape[1]))
    values[:, OPEN] = bars.values[firsts, OPEN]
    values[:, HIGH] = np.maximum.reduceat(bars.values[:, HIGH], firsts)
    values[:, LOW] = np.minimum.reduceat(bars.values[:, LOW], firsts)
    values[:, CLOSE] = bars.values[np.append(firsts[1:], len(bars)) - 1, CLOSE]
    values[:, VOLUME] = np.add.reduceat(bars.values[:, VOLUME], firsts)
    features = {name: _last_known(column, firsts) for name, column in bars.features.items()}
    return Bars(labels, values, features)


def _last_known(column: Float64s, firsts: Times) -> Float64s:
    """The last value that is not NaN in each of the runs that start at `firsts`, if any is."""
    rows = np.maximum.reduceat(np.where(np.isnan(column), -1, np.arange(len(column))), firsts)
    return np.where(rows < 0, np.nan, column[rows])


def _ready_times(labels: Times, timeframe: Timeframe, market: Market, delay: FeedDelay) -> Times:
    """The instant after which no trade can change each bar."""
    closes = market.close_times(labels, timeframe)
    if not delay.auction_seconds:
        return closes
    before_pause = market.next_bars(labels, timeframe)[0] > closes
    return closes + delay.auction_seconds * before_pause


def _resampled(
    fine: Bars,
    fine_ready: Times,
    given: Timeframe,
    wanted: Timeframe,
    market: Market,
    delay: FeedDelay,
) -> tuple[Bars, Times]:
    bars = resampled(fine, given, wanted, market)
    ready = _ready_times(bars.time, wanted, market, delay)
    labels = market.enclosing(fine.time, given, wanted)
    parts_ready = fine_ready[labels.searchsorted(bars.time, "right") - 1]
    # A last part that has not come may be late, or there may have been no trade in it.
    timeout = 0 if delay.pause_seconds else PATIENCE_SECONDS if given.intraday else 2 * DAY
    ready = np.where(parts_ready < ready, ready + timeout, parts_ready)
    cut_off = market.open_times(fine.time[:1], given) > market.open_times(bars.time[:1], wanted)
    first = int(cut_off[0])
    return bars[first:], ready[first:]
