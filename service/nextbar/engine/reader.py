"""Where the engine reads bars: the store, or updates that are not stored yet."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

from nextbar.bars import Bars, Feed
from nextbar.ingest.sanity import stale_runs
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market
from nextbar.timeframes import Timeframe


class BarReader(Protocol):
    """Gives the `last` few of a feed's bars from `start` to `end`, both included."""

    def bars(
        self,
        feed: Feed,
        *,
        start: int | None = None,
        end: int | None = None,
        last: int | None = None,
    ) -> Bars: ...

    def market(self, feed: Feed) -> Market | None: ...


def stale_spans(
    bars: Bars, timeframe: Timeframe, through: int | None
) -> tuple[tuple[int, int], ...]:
    """The spans of stale closes in a series' bars. Those up to `through` are known to be stale."""
    known = bars.between(None, through) if through is not None else bars[:0]
    runs = [known, *(bars[run] for run in stale_runs(bars, timeframe))]
    return tuple((int(run.time[0]), int(run.time[-1])) for run in runs if len(run))


def market_in(reader: BarReader, feed: Feed) -> Market:
    return reader.market(feed) or Market()


class PendingBars:
    """The bars as they will be once some updates are stored. A replay has only updates."""

    def __init__(
        self,
        updates: Iterable[BarUpdate],
        stored: BarReader | None = None,
        newest: Mapping[Feed, int] | None = None,
    ) -> None:
        """`newest` has the last stored bar of some feeds, which spares queries for later ones."""
        self._newest = newest or {}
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
        stored, update = self._stored, self._updates.get(feed)
        most = None if update and update.deleted else last
        if start is not None and start > self._newest.get(feed, start):
            stored = None
        bars = stored.bars(feed, start=start, end=end, last=most) if stored else Bars.empty()
        if update is None:
            return bars
        bars = update.applied(bars).merged(update.bars.between(start, end, last))
        return bars.between(None, None, last)

    def market(self, feed: Feed) -> Market | None:
        if feed in self._updates:
            return self._updates[feed].market
        return self._stored.market(feed) if self._stored else None


@dataclass(frozen=True)
class SeriesBars:
    """A reader in which one feed lacks the spans `left_out`, and has its inferred market."""

    reader: BarReader
    feed: Feed
    left_out: tuple[tuple[int, int], ...]
    inferred_market: Market | None

    def bars(
        self,
        feed: Feed,
        *,
        start: int | None = None,
        end: int | None = None,
        last: int | None = None,
    ) -> Bars:
        if feed != self.feed or not self.left_out:
            return self.reader.bars(feed, start=start, end=end, last=last)
        bars = self.reader.bars(feed, start=start, end=end)
        for span in self.left_out:
            bars = bars.without(*span)
        return bars.between(None, None, last)

    def market(self, feed: Feed) -> Market | None:
        return (feed == self.feed and self.inferred_market) or self.reader.market(feed)
