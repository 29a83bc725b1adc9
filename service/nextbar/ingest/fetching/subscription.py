"""One repeated request to a source, and the feeds that are built from its replies."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nextbar.bars import VOLUME, Bars, Feed, Times
from nextbar.ingest.closing import FeedDelay, closed_bars, resampled
from nextbar.ingest.fetching.position import KEPT_BARS, FeedPosition
from nextbar.ingest.fetching.writer import BarStore
from nextbar.ingest.gate import reply_bars
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market
from nextbar.markets.calendars import ALWAYS
from nextbar.markets.market import FITTED_BARS, LEARNED_SECONDS, recent
from nextbar.sources.protocol import Reply, Source, SourceError, native_timeframe
from nextbar.timeframes import DAY, Timeframe

SAMPLE_BARS = 400  # enough minutes for a few hourly bars
MATCHES_NEEDED = 3


class NoBars(SourceError):  # noqa: N818
    """The source answered, but has no bars for the symbol."""

    kind = "no_bars"


class Subscription:
    """A symbol and timeframe that a source is asked for, with a position for each feed it serves.

    While `busy`, only the job at work on it may change it.
    """

    def __init__(
        self, source: str, symbol: str, timeframe: Timeframe, override: Market | None
    ) -> None:
        self.source, self.symbol, self.timeframe = source, symbol, timeframe
        self.override = override
        self.positions: list[FeedPosition] = []
        self.unreached: list[
            FeedPosition
        ] = []  # positions that these finer bars do not reach back to
        self.market: Market | None = None  # as fitted to the bars
        self._given: Market | None = None
        self.delay = FeedDelay()
        self.sampled = False  # whether to keep bars to compare with the symbol's other timeframes
        self.due = -math.inf
        self.asked_at = 0
        self.busy = False
        self.hung_fetches = 0
        self.failures = 0
        self.error: str | None = None
        self.queued_seconds = 0.0  # how long its source's rate limit held up the latest fetch
        self._sample = Bars.empty()
        self._answered_at: int | None = None
        self._newest_close = 0
        self._loaded = False
        # A whole history as last recorded, and as last received.
        self._history: Bars | None = None
        self._received: Bars | None = None

    def __str__(self) -> str:
        return f"{self.source}:{self.symbol} {self.timeframe}"

    @property
    def whole(self) -> bool:
        """Whether the source gives whole histories, which need not reach the present."""
        return self._received is not None

    def resume(self, store: BarStore, now: int) -> bool:
        """Reads what is stored, the first time. True if that leaves nothing to fetch yet."""
        if self._loaded:
            return False
        for position in self.positions:
            position.known = store.bars(position.feed, last=KEPT_BARS)
            position.market = store.market(position.feed)
            if position.market and not position.market.calendar:
                count = LEARNED_SECONDS // position.feed.timeframe.seconds + 1
                position.labels = recent(store.bars(position.feed, last=count).time.copy())
            if position.market:
                pauses = position.feed.timeframe.intraday and position.market.calendar != ALWAYS
                seen = store.bars(position.feed, last=FITTED_BARS) if pauses else position.known
                self._fit(self._overridden(position.market), seen.time, position.feed.timeframe)
        self._loaded = True
        return self.market is not None and all(
            not position.wants_history
            and position.market == self._given
            and position.last_close(self.market) <= now < position.awaited_close(self.market)
            for position in self.positions
        )

    def forget(self) -> None:
        """Has the next `resume` read the store again, since what it holds is in doubt."""
        self._loaded, self._history = False, None

    def start(self) -> int | None:
        starts = [position.start(self.timeframe) for position in self.positions]
        return None if None in starts else min(start for start in starts if start is not None)

    def updates_from(self, reply: Reply, now: int, read: Callable[[Feed], Bars]) -> list[BarUpdate]:
        """What the reply adds to each feed. Nothing counts as stored until it is recorded."""
        given = reply.timeframe or self.timeframe
        self._received = reply.bars if reply.whole else None
        rewritten = reply.whole and not _extends(reply.bars, self._history)
        if reply.whole and not rewritten and (first := self.start()) is not None:
            # A day's first bars may open on its eve.
            reply = replace(reply, bars=reply.bars.between(first - DAY, None))
        known = max((position.known for position in self.positions), key=len)
        bars = reply_bars(reply, given, known)
        reply = replace(reply, market=self._overridden(reply.market))
        market = self._fit(reply.market, bars.time, given)
        self.delay.note_reply(reply, now)
        if not len(bars) and not len(known):
            raise NoBars(
                f"The source has no {self.timeframe} bars for {self.symbol}. "
                "Check the symbol: it may no longer be quoted there."
            )
        updates = []
        for position in self.positions:
            closed = closed_bars(bars, given, position.feed.timeframe, market, self.delay, now)
            if position.out_of_reach(closed.bars):
                if position.native is not self.timeframe:
                    self.unreached.append(position)
                    continue
                position.note_loss(closed.bars, market)
            start = None if rewritten else position.start(self.timeframe)
            if update := position.new_update(closed, reply, start, read):
                updates.append(update)
        if self.sampled and given is self.timeframe:
            latest = closed_bars(bars[-SAMPLE_BARS:], given, given, market, self.delay, now).bars
            self._sample = self._sample.merged(latest)[-SAMPLE_BARS:]
        self._time_arrival(updates, now)
        return updates

    def record(self, updates: list[BarUpdate]) -> None:
        positions = {position.feed: position for position in self.positions}
        for update in updates:
            positions[update.feed].record(update)
        self._history = self._received

    def next_fetch(self, poll_seconds: float | None) -> float:
        assert self.market is not None
        market, now = self.market, self.asked_at
        if poll_seconds is None:
            return min(position.due(market, self.delay, now) for position in self.positions)
        closes = [
            position.awaited_close(market) for position in self.positions if len(position.known)
        ]
        ready = [self.delay.ready(market, close) for close in closes]
        return min([now + poll_seconds, *(instant for instant in ready if instant > now)])

    def can_build(self, coarse: "Subscription") -> bool:
        """Whether summing these bars has been seen to give the source's own coarser ones."""
        if (
            self.market is None
            or (self.market, self.override) != (coarse.market, coarse.override)
            or coarse.timeframe.seconds % self.timeframe.seconds
            or any(position.wants_history for position in coarse.positions)
            or not len(self._sample)
        ):
            return False
        built = resampled(self._sample, self.timeframe, coarse.timeframe, self.market)[1:-1]
        _, ours, theirs = np.intersect1d(built.time, coarse._sample.time, True, return_indices=True)
        mine, given = built.values[ours], coarse._sample.values[theirs]
        same = mine == given
        same[:, VOLUME] |= np.isnan(mine[:, VOLUME] + given[:, VOLUME])
        return len(ours) >= MATCHES_NEEDED and bool(same.all())

    def _fit(self, given: Market, times: Times, timeframe: Timeframe) -> Market:
        """Hours that earlier bars showed are kept, since one reply may hold too few pauses."""
        kept = self.market if given == self._given else None
        self._given, self.market = given, (kept or given).fitted(times, timeframe)
        return self.market

    def _overridden(self, market: Market) -> Market:
        if self.override is None:
            return market
        calendar = self.override.calendar or market.calendar
        return replace(market, zone=self.override.zone, calendar=calendar)

    def _time_arrival(self, updates: list[BarUpdate], now: int) -> None:
        asked_before, self._answered_at = self._answered_at, now
        closes = [
            int(update.market.close_times(update.bars.time[-1:], update.feed.timeframe)[0])
            for update in updates
            if len(update.bars)
        ]
        # Bars that are revised, or that the store refused before, have not just arrived.
        if closes and max(closes) > self._newest_close:
            self._newest_close = max(closes)
            if asked_before is not None:
                self.delay.note_arrival(self._newest_close, asked_before, now)


def _extends(bars: Bars, earlier: Bars | None) -> bool:
    """Whether the bars are the earlier ones, but for the last of those and any that follow."""
    if earlier is None or bars is earlier:
        return earlier is not None
    kept, names = len(earlier) - 1, list({**earlier.features, **bars.features})
    return (
        0 < kept < len(bars)
        and np.array_equal(bars.time[: kept + 1], earlier.time)
        and np.array_equal(bars.values[:kept], earlier.values[:kept], equal_nan=True)
        and np.array_equal(
            bars.feature_table(names)[:kept], earlier.feature_table(names)[:kept], equal_nan=True
        )
    )


def fetch_history(
    source: Source, symbol: str, timeframe: Timeframe, now: int, market: Market | None = None
) -> BarUpdate:
    """The closed bars that a collector would first store. `market` is as in `Watch`."""
    native = native_timeframe(source, timeframe)
    subscription = Subscription("", symbol, native, market)
    subscription.positions.append(FeedPosition(Feed("", symbol, timeframe), native))
    updates = subscription.updates_from(
        source.fetch(symbol, native, None, now), now, lambda feed: Bars.empty()
    )
    if not updates:
        raise NoBars(f"No {timeframe} bar of {symbol} has closed yet. Try a shorter timeframe.")
    return updates[0]
