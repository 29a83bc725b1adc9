"""What has been stored of one feed, and so what to ask for and when."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nextbar.bars import Bars, Feed
from nextbar.clock import iso
from nextbar.ingest.agreement import ConflictError
from nextbar.ingest.closing import PATIENCE_SECONDS, Closed, FeedDelay
from nextbar.ingest.gate import fetched_update, history_update
from nextbar.ingest.sanity import stale_runs
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market
from nextbar.markets.expectation import certain_days, usual_hours
from nextbar.markets.market import recent
from nextbar.sources.protocol import Reply
from nextbar.timeframes import DAY, HOUR, MINUTE, WEEK, Timeframe

log = logging.getLogger(__name__)

# Rows are cheap and requests are not, so every fetch covers this many known bars again. That is
# how revisions, refilled gaps and splits are found.
KEPT_BARS = 100
KEPT_BARS_RESAMPLED = 4  # of a feed that is built from much finer bars than its own

GRACE_SECONDS = 2
RETRY_SECONDS = (0, 5, 20, 60, 100, 220, 480, 960, 1920)
DAILY_RETRY_SECONDS = (*RETRY_SECONDS, *(HOUR * 2**n for n in range(7)))
STALE_SECONDS = WEEK
OFF_HOURS_SECONDS = 4 * HOUR  # between fetches outside learned hours, which may have changed
CLOSED_DAY_SECONDS = 30 * MINUTE  # between fetches on a day that seems to be closed

FILE_REMEDY = (
    "Nothing was stored. Point `path` at an export of the same instrument that overlaps the stored "
    "bars, or give this one a `symbol` of its own."
)
SOURCE_REMEDY = "Nothing was stored. Check the source, or follow it under a new `symbol`."


class FeedPosition:
    """A feed's position in its source: its newest stored bars, and any gap after them.

    `native` is the timeframe that the source is asked for, unless a finer one is at hand.
    """

    def __init__(self, feed: Feed, native: Timeframe) -> None:
        self.feed = feed
        self.native = native
        self.known = Bars.empty()
        self.labels = self.known.time  # the last weeks', if hours must be learned from them
        self.market: Market | None = None
        self.held_close: int | None = None
        self.lost: tuple[int, int] | None = None  # the bars on each side of an unfillable gap
        self._restated = False

    @property
    def wants_history(self) -> bool:
        """After a split, so that old volumes and roundings become the source's too; and to
        replace as many bars with false closes as the source can.
        """
        unsound = bool(stale_runs(self.known, self.feed.timeframe))
        return self._restated or len(self.known) < KEPT_BARS or unsound

    def start(self, fetched: Timeframe) -> int | None:
        if self.wants_history:
            return None
        if fetched is not self.native:
            return int(self.known.time[-KEPT_BARS_RESAMPLED])
        # A thinly traded symbol's bars may spread over more time than one request covers.
        reach = max(4 * DAY, 5 * KEPT_BARS * self.feed.timeframe.seconds)
        return int(self.known.time[self.known.time.searchsorted(self.known.time[-1] - reach)])

    def new_update(
        self, closed: Closed, reply: Reply, start: int | None, read: Callable[[Feed], Bars]
    ) -> BarUpdate | None:
        """What the store lacks of the bars from `start` on. `read` gives all that it has."""
        self.held_close = closed.held_close
        feed, market, bars = self.feed, reply.market, closed.bars.between(start, None)
        stored = read(feed) if start is None and len(self.known) >= KEPT_BARS else self.known
        try:
            if reply.whole and start is None:
                update = history_update(feed, market, bars, stored, reply.bars)
            else:
                update = fetched_update(feed, market, bars, stored, reply.splits)
        except ConflictError as error:
            remedy = FILE_REMEDY if reply.whole else SOURCE_REMEDY
            raise ConflictError(f"Refused, since {error}. {remedy}") from None
        differs = len(update.bars) or update.adjustment or update.deleted
        if differs or (len(stored) and market != self.market):
            return replace(update, delay_seconds=reply.delay_seconds)
        self._restated = False
        return None

    def out_of_reach(self, fresh: Bars) -> bool:
        """Whether the source's bars begin only after ours end."""
        return bool(len(self.known) and len(fresh) and fresh.time[0] > self.known.time[-1])

    def note_loss(self, fresh: Bars, market: Market) -> None:
        timeframe, last, first = self.feed.timeframe, self.known.time[-1:], fresh.time[:1]
        gap = (int(last[0]), int(first[0]))
        skips = market.next_bars(last, timeframe)[0] < market.open_times(first, timeframe)
        if market.calendar is not None and skips[0] and gap != self.lost:
            self.lost = gap
            log.warning("%s: the source has no bars between %s and %s.", self.feed, *map(iso, gap))

    def record(self, update: BarUpdate) -> None:
        if update.adjustment is not None:
            log.info(
                "%s: the source has restated its prices, as after a split; history is multiplied "
                "by %g.",
                self.feed,
                update.adjustment.factor,
            )
        self.known = update.applied(self.known).merged(update.bars)[-KEPT_BARS:].copy()
        if update.market.calendar is None:
            self.labels = recent(np.union1d(self.labels, update.bars.time))
        self.market = update.market
        self._restated = update.adjustment is not None

    def last_close(self, market: Market) -> int:
        return int(market.close_times(self.known.time[-1:], self.feed.timeframe)[0])

    def awaited_close(self, market: Market) -> int:
        return int(market.next_bars(self.known.time[-1:], self.feed.timeframe)[1][0])

    def due(self, market: Market, delay: FeedDelay, asked_at: int) -> float:
        """When to fetch next: just after a close, or again for a bar that is late."""
        timeframe = self.feed.timeframe
        hours = usual_hours(market, self.labels, timeframe)
        due = self._due(hours, delay, asked_at)
        if hours is not market:
            return min(due, asked_at + max(OFF_HOURS_SECONDS, timeframe.seconds))
        in_doubt = market.trades_at(asked_at) and not certain_days(market).trades_at(asked_at)
        if in_doubt and timeframe.intraday and len(self.known):
            empty = not self.has_bar_on_day_of(asked_at, market)
            if empty and asked_at - self.awaited_close(market) > HOUR:
                return max(due, asked_at + CLOSED_DAY_SECONDS)
        return due

    def has_bar_on_day_of(self, instant: int, market: Market) -> bool:
        times = np.array([self.last_close(market), instant])
        return not np.ptp(market.local_times(times, Timeframe.M1) // DAY)

    def _due(self, market: Market, delay: FeedDelay, asked_at: int) -> float:
        timeframe = self.feed.timeframe
        retry = self._retry(self.held_close, market, delay, asked_at)
        if not len(self.known):
            return min(retry, asked_at + min(max(timeframe.seconds, MINUTE), HOUR))
        awaited = self.awaited_close(market)
        due = min(retry, self._retry(awaited, market, delay, asked_at))
        # A session's last bar is ready much later than the others, so it is looked for apart.
        for wait in delay.waits:
            since = max(math.floor(asked_at - wait - GRACE_SECONDS), self.last_close(market))
            close = market.close_after(since, int(self.known.time[-1]), timeframe)
            if (ready := delay.ready(market, close) + GRACE_SECONDS) > asked_at:
                due = min(due, ready)
        if self.held_close is not None and delay.clock_seems_ahead(asked_at):
            return min(due, asked_at + PATIENCE_SECONDS)
        if asked_at - awaited > STALE_SECONDS:
            return max(due, asked_at + HOUR)
        if not timeframe.intraday and market.calendar and asked_at - awaited > HOUR:
            # A day's row can stay empty well into the next session.
            return min(due, market.close_after(asked_at, awaited, Timeframe.H1))
        return due

    def _retry(self, close: int | None, market: Market, delay: FeedDelay, asked_at: int) -> float:
        if close is None:
            return math.inf
        first = delay.ready(market, close) + GRACE_SECONDS
        waits = RETRY_SECONDS if self.feed.timeframe.intraday else DAILY_RETRY_SECONDS
        return next((first + wait for wait in waits if first + wait > asked_at), math.inf)
