"""The series that are being served, kept in step with the store and the forecast cache."""

import math
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from nextbar.bars import Bars, Feed
from nextbar.clock import Clock
from nextbar.engine import Series, State
from nextbar.ingest.update import BarUpdate
from nextbar.live.cache import CachedForecast, ForecastCache
from nextbar.live.metrics import Metrics
from nextbar.live.nightly import NightlyTrainer
from nextbar.live.series import LiveSeries
from nextbar.markets import Market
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
                self.series[feed].generation += 1
                self.trainer.forget(feed)
                self.cache.latest.pop(feed, None)
            known = self.series | {live.feed: live for live in added}
            self.series, self.readers = {feed: known[feed] for feed in wanted}, defaultdict(list)
            for feed, live in self.series.items():
                for read in {feed, *wanted[feed].inputs}:
                    self.readers[read].append(live)
                live.configure(wanted[feed])
            for live in {live for update in moved for live in self.readers[update.feed]}:
                live.generation += 1
                live.check_settings(self.store)

    def commit(self, batches: list[WriteBatch], states: Mapping[LiveSeries, State]) -> None:
        """Stores the batches, then moves the series to their new states and serves the rows."""
        try:
            events = self.store.commit(batches)
            for live, state in states.items():
                live.state, live.error = state, None
            self.cache.publish(events)
            for batch in batches:
                self._note_stored(batch)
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

    def _opened(self, series: Series) -> LiveSeries:
        live = LiveSeries(series, self.store, self.trainer, self.clock)
        self._restore(live)
        return live

    def _restore(self, live: LiveSeries) -> None:
        feed, rows = live.feed, self.store.latest(live.feed)
        newest = self.store.bars(feed, last=1).time
        live.restore(
            self.store.checkpoint(feed),
            int(newest[0]) if len(newest) else None,
            rows[0].bar_time if rows else None,
        )
        for row in rows:
            self.cache.keep(CachedForecast(feed, row))
        self._check_latest(feed)

    def _note_stored(self, batch: WriteBatch) -> None:
        update = batch.update
        if (live := self.series.get(update.feed)) is None:
            return
        known = [] if update.deleted or live.newest_bar is None else [live.newest_bar]
        bars = self.store.bars(live.feed, last=1) if update.deleted else update.bars
        live.newest_bar = max([*known, *bars.time[-1:].tolist()], default=None)
        rows = [row.bar_time for row in (*batch.backfill[-1:], *batch.forecasts[-1:])]
        live.newest_row = max([*rows, *filter(None, [live.newest_row])], default=None)
        if not batch.forecasts and (len(update.bars) or update.deleted or update.adjustment):
            self._check_latest(live.feed)
        closed_at = live.state.cursor.closed_at if live.state else None
        self._metrics.published(batch, closed_at, self.clock())

    def _check_latest(self, feed: Feed) -> None:
        """Withdraws the latest rows if their bar is gone, or now has quite another close."""
        if next_bar := self.cache.get(feed):
            row = next_bar.forecast
            bar = self.store.bars(feed, start=row.bar_time, end=row.bar_time)
            reach = (row.q95 - row.q05) / 2
            for cached in self.cache.latest[feed].values():
                closed = cached.forecast.close
                cached.withdrawn = not bar or abs(math.log(bar.close[0] / closed)) > reach
