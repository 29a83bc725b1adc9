"""One request that is made again and again, and the feeds that are built from its replies."""

import math
from dataclasses import replace

import numpy as np

from nextbar.bars import VOLUME, Bars
from nextbar.ingest.cleaning import cleaned
from nextbar.ingest.closing import closed_bars, summed
from nextbar.ingest.lag import Lag
from nextbar.ingest.ledger import KEPT_BARS, Ledger
from nextbar.ingest.shelf import Shelf
from nextbar.markets import Market
from nextbar.sources.protocol import Reply, SourceError
from nextbar.timeframes import Timeframe
from nextbar.updates import BarUpdate

SAMPLE_BARS = 400  # enough minutes for a few hourly bars
MATCHES_NEEDED = 3


class NoBars(SourceError):  # noqa: N818
    kind = "no_bars"


class Track:
    """While `busy`, only the job at work on it may change it."""

    def __init__(
        self, source: str, symbol: str, timeframe: Timeframe, override: Market | None
    ) -> None:
        self.source, self.symbol, self.timeframe = source, symbol, timeframe
        self.override = override
        self.ledgers: list[Ledger] = []
        self.stranded: list[Ledger] = []  # those that these finer bars no longer reach back to
        self.market: Market | None = None
        self.lag = Lag()
        self.sampled = False  # whether to keep bars for comparison with the symbol's other tracks
        self.due = -math.inf
        self.asked_at = 0
        self.busy = False
        self.hung_fetches = 0
        self.failures = 0
        self.error: str | None = None
        self._sample = Bars.empty()
        self._answered_at: int | None = None
        self._newest_close = 0
        self._loaded = False

    def __str__(self) -> str:
        return f"{self.source}:{self.symbol} {self.timeframe}"

    def resume(self, shelf: Shelf, now: int) -> bool:
        """Reads what is stored, the first time. True if that leaves nothing to fetch yet."""
        if self._loaded:
            return False
        for ledger in self.ledgers:
            ledger.known = shelf.bars(ledger.feed, last=KEPT_BARS)
            ledger.market = shelf.market(ledger.feed)
            self.market = self._overridden(ledger.market) if ledger.market else self.market
        self._loaded = True
        return self.market is not None and all(
            not ledger.wants_history
            and ledger.market == self.market
            and ledger.last_close(self.market) <= now < ledger.awaited_close(self.market)
            for ledger in self.ledgers
        )

    def forget(self) -> None:
        """Has the next `resume` read the shelf again, since what it holds is in doubt."""
        self._loaded = False

    def start(self) -> int | None:
        starts = [ledger.start(self.timeframe) for ledger in self.ledgers]
        return None if None in starts else min(start for start in starts if start is not None)

    def digest(self, reply: Reply, now: int) -> list[BarUpdate]:
        """What the reply adds to each feed. Nothing counts as delivered until it is recorded."""
        reply = replace(reply, market=self._overridden(reply.market))
        self.market = market = reply.market
        self.lag.note_reply(reply, now)
        known = max((ledger.known for ledger in self.ledgers), key=len)
        bars, given = cleaned(reply, known), reply.timeframe or self.timeframe
        if not len(bars) and not len(known):
            raise NoBars(
                f"The source has no {self.timeframe} bars for {self.symbol}. "
                "Check the symbol: it may no longer be quoted there."
            )
        updates = []
        for ledger in self.ledgers:
            closed = closed_bars(bars, given, ledger.feed.timeframe, market, self.lag, now)
            if ledger.out_of_reach(closed.bars):
                if ledger.native is not self.timeframe:
                    self.stranded.append(ledger)
                    continue
                ledger.note_loss(closed.bars, market)
            if update := ledger.news(closed, reply, self.timeframe):
                updates.append(update)
        if self.sampled and given is self.timeframe:
            latest = closed_bars(bars[-SAMPLE_BARS:], given, given, market, self.lag, now).bars
            self._sample = self._sample.merged(latest)[-SAMPLE_BARS:]
        self._time_arrival(updates, now)
        return updates

    def record(self, updates: list[BarUpdate]) -> None:
        ledgers = {ledger.feed: ledger for ledger in self.ledgers}
        for update in updates:
            ledgers[update.feed].record(update)

    def next_fetch(self, poll_seconds: float | None) -> float:
        assert self.market is not None
        market, now = self.market, self.asked_at
        if poll_seconds is None:
            return min(ledger.due(market, self.lag, now) for ledger in self.ledgers)
        closes = [ledger.awaited_close(market) for ledger in self.ledgers if len(ledger.known)]
        ready = [self.lag.ready(market, close) for close in closes]
        return min([now + poll_seconds, *(instant for instant in ready if instant > now)])

    def can_carry(self, coarse: "Track") -> bool:
        """Whether summing these bars has been seen to give the source's own coarser ones."""
        if (
            self.market is None
            or (self.market, self.override) != (coarse.market, coarse.override)
            or coarse.timeframe.seconds % self.timeframe.seconds
            or any(ledger.wants_history for ledger in coarse.ledgers)
            or not len(self._sample)
        ):
            return False
        built = summed(self._sample, self.timeframe, coarse.timeframe, self.market)[1:-1]
        _, ours, theirs = np.intersect1d(built.time, coarse._sample.time, True, return_indices=True)
        mine, given = built.values[ours], coarse._sample.values[theirs]
        same = mine == given
        same[:, VOLUME] |= np.isnan(mine[:, VOLUME] + given[:, VOLUME])
        return len(ours) >= MATCHES_NEEDED and bool(same.all())

    def _overridden(self, market: Market) -> Market:
        if self.override is None:
            return market
        return Market(self.override.zone, self.override.calendar or market.calendar)

    def _time_arrival(self, updates: list[BarUpdate], now: int) -> None:
        asked_before, self._answered_at = self._answered_at, now
        closes = [
            int(update.market.close_times(update.bars.time[-1:], update.feed.timeframe)[0])
            for update in updates
            if len(update.bars)
        ]
        # Bars that are revised, or that the shelf refused before, have not just arrived.
        if closes and max(closes) > self._newest_close:
            self._newest_close = max(closes)
            if asked_before is not None:
                self.lag.note_arrival(self._newest_close, asked_before, now)
