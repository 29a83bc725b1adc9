"""The series that are being served, kept in step with the store and the forecast cache."""

import math
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from nextbar.bars import Bars, Feed
from nextbar.clock import Clock
from nextbar.engine import Series, State
from nextbar.engine.reader import market_in
from nextbar.ingest.update import BarUpdate
from nextbar.live import events
from nextbar.live.cache import CachedForecast, ForecastCache
from nextbar.live.metrics import Metrics
from nextbar.live.nightly import NightlyTrainer
from nextbar.live.owner import LiveSeries
from nextbar.live.step import Learned
from nextbar.markets import Market
from nextbar.schema import Forecast
from nextbar.store.added_series import SeriesName
from nextbar.store.records import WriteBatch
from nextbar.store.store import Store


class Registry:
    """The live series by feed. One lock guards them all, and nothing slow is done under it."""

    def __init__(
        self, store: Store, trainer: NightlyTrainer, metrics: Metrics, clock: Clock
    ) -> None:
        self.store, self.trainer, self.clock, self._metrics = store, trainer, clock, metrics
        self.cache = ForecastCache(store.last_event)
        self.series: dict[Feed, LiveSeries] = {}
        self.readers: dict[Feed, list[LiveSeries]] = {}  # the series that learn from each feed
        self.lock = threading.Condition()
        self._in_doubt: set[LiveSeries] = set()  # after a commit whose outcome is unknown

    def follow(
        self,
        watchlist: Sequence[Series],
        pushed: Mapping[Feed, Market],
        entries: dict[SeriesName, dict[str, Any] | None],
    ) -> None:
        """Runs these series from now on, or raises and changes nothing.

        One that is dropped keeps what it has stored. `pushed` has the markets of push series,
        and `entries` the changes to the stored watchlist.
        """
        wanted = {series.feed: series for series in watchlist}
        with self.lock:
            inputs = {feed for series in watchlist for feed in series.inputs}
            with self.store.claiming(wanted.keys(), inputs):
                added = [self._opened(wanted[feed]) for feed in wanted if feed not in self.series]
                moved = [
                    BarUpdate(feed, market, Bars.empty())
                    for feed, market in pushed.items()
                    if self.store.market(feed) not in (None, market)
                ]
                if entries:
                    self.store.watchlist.write(entries)
                if moved:
                    self.store.commit([WriteBatch(update) for update in moved])
            for feed in self.series.keys() - wanted.keys():
                self.series[feed].handle(events.Unfollowed())
                self.trainer.forget(feed)
                self.cache.latest.pop(feed, None)
            known = self.series | {live.feed: live for live in added}
            self.series, self.readers = {feed: known[feed] for feed in wanted}, defaultdict(list)
            changed = {update.feed for update in moved}
            for feed, live in self.series.items():
                for read in (feeds := {feed, *wanted[feed].inputs}):
                    self.readers[read].append(live)
                if live.configured != wanted[feed] or feeds & changed:
                    live.handle(events.SettingsChanged(wanted[feed]))

    def batch(
        self, live: LiveSeries, learned: Learned, update: BarUpdate | None = None
    ) -> WriteBatch:
        update = update or BarUpdate(live.feed, market_in(self.store, live.feed), Bars.empty())
        checkpoint = live.checkpoint(learned.state) if learned.state else None
        return WriteBatch(update, checkpoint, learned.forecasts, learned.promotions)

    def commit(self, batches: list[WriteBatch], states: Mapping[Feed, State | None]) -> None:
        """Stores the batches, then moves the series to their new states and serves the rows."""
        try:
            rows = self.store.commit(batches)
            stored = [(live, new) for new in batches if (live := self.series.get(new.update.feed))]
            for live, batch in stored:
                live.handle(events.Committed(batch, states.get(live.feed)))
            self.cache.publish(rows)
            for live, batch in stored:
                update = batch.update
                if not batch.forecasts and (update.bars or update.deleted or update.adjustment):
                    self._check_latest(live.feed)
                state = states.get(live.feed)
                closed_at = state.cursor.closed_at if state else None
                self._metrics.published(batch, closed_at, self.clock())
        except BaseException:
            for batch in batches:
                self._in_doubt.update(self.readers.get(batch.update.feed, ()))
            raise
        self.lock.notify_all()

    def recover(self) -> None:
        """Reads back what a failed commit may have stored all the same, and streams it."""
        if self._in_doubt:
            feeds = [live.feed for live in self._in_doubt]
            self.cache.publish(self.store.events(feeds, self.cache.last_event))
            for live in self._in_doubt:
                self._restore(live)
            self._in_doubt = set()

    def missed(self, feeds: list[Feed], after: int, limit: int) -> list[tuple[int, CachedForecast]]:
        """The numbered rows since an event, from the store, for a stream that resumes."""
        now, found = self.clock(), []
        for number, feed, row in self.store.events(feeds, after, limit):
            found.append((number, cached := CachedForecast(feed, row)))
            if row.status(now) != "expired":
                next_bar = self.store.forecasts(feed, row.bar_time, row.bar_time)
                cached.withdrawn = any(self._is_withdrawn(feed, each) for each in next_bar)
        return found

    def _opened(self, series: Series) -> LiveSeries:
        live = LiveSeries(series, self.store, self.clock)
        self._restore(live)
        return live

    def _restore(self, live: LiveSeries) -> None:
        live.handle(events.Opened())
        for row in self.store.latest(live.feed):
            self.cache.keep(CachedForecast(live.feed, row))
        self._check_latest(live.feed)

    def _check_latest(self, feed: Feed) -> None:
        if next_bar := self.cache.get(feed):
            withdrawn = self._is_withdrawn(feed, next_bar.forecast)
            for cached in self.cache.latest[feed].values():
                cached.withdrawn = withdrawn

    def _is_withdrawn(self, feed: Feed, row: Forecast) -> bool:
        """Whether the bar of a row of horizon 1 is gone, or now has quite another close."""
        bar = self.store.bars(feed, start=row.bar_time, end=row.bar_time)
        return not bar or abs(math.log(bar.close[0] / row.close)) > (row.q95 - row.q05) / 2
