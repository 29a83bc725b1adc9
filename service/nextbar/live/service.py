"""The parts of a running service, and the one function that wires them together."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from prometheus_client import generate_latest

from nextbar.bars import Bars, Feed
from nextbar.clock import Clock
from nextbar.engine.covariance import WINDOW_BARS, covariance
from nextbar.errors import NextbarError
from nextbar.ingest.fetching.collector import Collector
from nextbar.ingest.gate import batch_update
from nextbar.ingest.update import BarUpdate
from nextbar.live.cache import CachedForecast
from nextbar.live.gauges import SeriesGauges, ServiceGauges
from nextbar.live.jobs import Jobs
from nextbar.live.metrics import Metrics
from nextbar.live.nightly import Cluster, NightlyTrainer
from nextbar.live.pipeline import Pipeline
from nextbar.live.registry import Registry
from nextbar.live.scheduler import Scheduler
from nextbar.live.status import Monitor, Readiness, SeriesStatus, SeriesSummary
from nextbar.live.watchlist_manager import WatchlistManager
from nextbar.markets import Market
from nextbar.schema import Cells
from nextbar.settings import Settings
from nextbar.sources.protocol import Source
from nextbar.store.added_series import SeriesName
from nextbar.store.opening import open_store
from nextbar.store.records import Promotion
from nextbar.store.store import Store
from nextbar.system.pool import CORES
from nextbar.timeframes import DAY
from nextbar_models import TRAINING_BARS

log = logging.getLogger(__name__)

ROW_SECONDS = 45  # how long a push waits for its row; clients give up after a minute
PAGE_EVENTS = 500  # read from the store at once, for a stream that resumes


class Service:
    """The running service. It does nothing by itself until `scheduler.running()` is entered."""

    def __init__(
        self,
        settings: Settings,
        clock: Clock,
        sources: Mapping[str, Source],
        store: Store,
        cluster: Cluster | None,
        tick_seconds: float,
    ) -> None:
        self.clock, self.store = clock, store
        self.metrics = Metrics()
        workers = settings.workers or CORES
        self.trainer = NightlyTrainer(workers, cluster, clock, self.metrics.trained)
        self.registry = Registry(store, self.trainer, self.metrics, clock)
        self.jobs = Jobs(self.registry, workers)
        self.pipeline = Pipeline(self.registry, self.jobs)
        self.cache = self.registry.cache
        self.collector = Collector(sources, self.pipeline, clock)
        self.scheduler = Scheduler(
            {
                "fetch": (self.collector.poll, tick_seconds),
                "rebuild": (self.pipeline.tend, tick_seconds),
                "nightly": (self.jobs.train_what_is_due, 5 * tick_seconds),
                "upkeep": (self.upkeep, 20 * tick_seconds),
            },
            lambda job: self.metrics.missed_jobs[job].inc(),
        )
        self.manager = WatchlistManager(settings, sources, self.registry, self.jobs, self.collector)
        self.follow, self.reload = self.manager.follow, self.manager.reload
        self.monitor = Monitor(self.registry, self.collector, self.manager, self.scheduler)
        self.metrics.registry.register(ServiceGauges(self.monitor))
        self._series_gauges = SeriesGauges(self.monitor)
        self._pruned_on: int | None = None

    @property
    def settings(self) -> Settings:
        return self.manager.settings

    @property
    def feeds(self) -> Mapping[SeriesName, Feed]:
        return self.manager.feeds

    def feed_with_history(self, symbol: str, timeframe: str) -> Feed | None:
        """The series of that name, be it followed or removed."""
        return self.feeds.get((symbol, timeframe)) or self.store.former_series(symbol, timeframe)

    def add_series(self, symbol: str, timeframe: str, keys: dict[str, Any]) -> SeriesStatus:
        with self.manager.lock:
            self.manager.add((symbol, timeframe), keys)
            return self.status(self.feeds[symbol, timeframe])

    def remove_series(self, symbol: str, timeframe: str) -> bool:
        return self.manager.remove((symbol, timeframe))

    def horizons(self, feed: Feed) -> tuple[int, ...]:
        live = self.registry.series.get(feed)
        return live.configured.config.horizons if live else ()

    def stored_horizons(self, feed: Feed) -> tuple[int, ...]:
        """Those that it has, or had when it was removed."""
        return self.horizons(feed) or tuple(row.horizon for row in self.store.latest(feed)) or (1,)

    def features(self, feed: Feed) -> tuple[str, ...]:
        live = self.registry.series.get(feed)
        return live.configured.features if live else ()

    def note_offered(self, feed: Feed, names: Iterable[str]) -> None:
        """Mentions the extra keys of pushed bars that the series does not use."""
        with self.registry.lock:
            if live := self.registry.series.get(feed):
                live.note_offered(names)

    def latest(self, feed: Feed, horizon: int, after: int | None = None) -> CachedForecast | None:
        """A series' latest forecast, if it has one with a `bar_time` later than `after`."""
        cached = self.cache.get(feed, horizon) if horizon in self.horizons(feed) else None
        return cached if cached and (after is None or cached.forecast.bar_time > after) else None

    def latest_of_all(self, horizon: int) -> list[CachedForecast]:
        return list(filter(None, (self.latest(feed, horizon) for feed in self.feeds.values())))

    def covariance(self, rows: Sequence[CachedForecast]) -> NDArray[np.float64]:
        """The matrix as of these rows. The store is free for pushes after each series is read."""
        bars = [self.store.bars(r.feed, end=r.forecast.bar_time, last=WINDOW_BARS) for r in rows]
        if not all(bars):
            raise NextbarError("a series' bars were just deleted")
        return covariance(bars, np.array([row.forecast.volatility for row in rows]))

    def history(self, feed: Feed, horizon: int, start: int, end: int) -> list[Cells]:
        return self.store.forecast_cells(feed, start, end, horizon)

    def history_times(
        self, feed: Feed, horizon: int, start: int | None, end: int | None, limit: int
    ) -> list[int]:
        return self.store.forecast_times(feed, start, end, limit, horizon)

    async def wait_for_forecast(self, feed: Feed, horizon: int, after: int | None) -> None:
        with self.cache.listening(feed) as published:
            while not (self.latest(feed, horizon, after) or self.cache.closed):
                await published.wait()
                published.clear()

    async def events(
        self, wanted: Callable[[Feed], bool], removed: Iterable[Feed], horizon: int, position: int
    ) -> AsyncGenerator[tuple[int, CachedForecast]]:
        """The numbered forecasts after an event, of the wanted feeds, as they are issued.

        The missed rows of series that are no longer followed come only for those in `removed`.
        """
        with self.cache.listening() as published:
            while not self.cache.closed:
                published.clear()
                newest = self.last_event
                if (found := self.cache.after(position)) is None:
                    feeds = [*filter(wanted, self.feeds.values()), *removed]
                    missed = self.registry.missed
                    found = await asyncio.to_thread(missed, feeds, position, PAGE_EVENTS)
                position = found[-1][0] if found else max(position, newest)
                for number, cached in found:
                    if cached.forecast.horizon == horizon and wanted(cached.feed):
                        yield number, cached
                if position >= self.last_event:
                    await published.wait()

    @property
    def last_event(self) -> int:
        return self.cache.last_event

    @property
    def listeners(self) -> int:
        return self.cache.listeners

    def end_listeners(self) -> None:
        self.cache.close()

    def bars(self, feed: Feed, start: int | None, end: int | None, limit: int) -> Bars:
        return self.store.bars(feed, start=start, end=end, first=limit)

    def newest_bars(self, feed: Feed, limit: int) -> Bars:
        return self.store.bars(feed, last=limit)

    def push_bars(
        self,
        feed: Feed,
        stamps: tuple[NDArray[np.int64], NDArray[np.int64]],
        values: NDArray[np.float64],
        features: Mapping[str, NDArray[np.float64]],
        *,
        replace: bool,
    ) -> None:
        """Checks and stores a batch, all or none. `stamps` are its instants and UTC offsets."""

        def checked() -> BarUpdate:
            market, read = self.pushed_market(feed), partial(self.store.bars, feed)
            instrument = self.manager.watchlist.instruments.get(feed)
            return batch_update(
                feed,
                market,
                stamps,
                values,
                read,
                self.clock(),
                overwrite=replace,
                edge=instrument.stamps if instrument else None,
                features=features,
            )

        self.change_bars(checked)

    def delete_bars(self, feed: Feed, start: int, end: int) -> int:
        """Deletes the bars of a span, both ends included, and returns how many there were."""
        count = 0

        def deletion() -> BarUpdate:
            nonlocal count
            count = len(self.store.bars(feed, start=start, end=end))
            span = (start, end) if count else None  # an empty span must not set off a rebuild
            return BarUpdate(feed, self.pushed_market(feed), Bars.empty(), deleted=span)

        self.change_bars(deletion)
        return count

    def change_bars(self, checked: Callable[[], BarUpdate]) -> None:
        """Stores the update that `checked` returns, and waits for the row of the newest bar.

        The stored bars stand still while `checked` runs.
        """
        with self.registry.lock:
            update = checked()
            if len(update.bars) or update.deleted or update.adjustment:
                self.pipeline.write([update])
        self.pipeline.wait_for(update.feed, ROW_SECONDS)

    def status(self, feed: Feed) -> SeriesStatus:
        return self.monitor.status(self.registry.series[feed])

    def statuses(self, feeds: Iterable[Feed], *, brief: bool) -> list[SeriesSummary]:
        """Of those that are still followed."""
        describe = self.monitor.summary if brief else self.monitor.status
        return [describe(live) for live in map(self.registry.series.get, feeds) if live]

    def why_no_forecast(self, feed: Feed) -> str | None:
        live = self.registry.series.get(feed)
        return self.monitor.summary(live).detail if live else "it was just removed"

    def promotions(self, feed: Feed, limit: int) -> list[Promotion]:
        return self.store.promotions(feed, limit)

    @property
    def alive(self) -> bool:
        return not self.scheduler.stalled

    def readiness(self, *, causes: bool) -> Readiness:
        return self.monitor.readiness(causes=causes)

    def scrape(self) -> bytes:
        """The metrics, as Prometheus reads them."""
        return b"".join([generate_latest(self.metrics.registry), *self._series_gauges.text()])

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self.metrics.requests(route, status).observe(seconds)

    def pushed_market(self, feed: Feed) -> Market:
        return self.manager.watchlist.markets.get(feed) or Market()

    def upkeep(self) -> None:
        self.store.probe()
        if self.store.write_error:
            return
        self.jobs.retry()
        today = int(self.clock() // DAY)
        if self.settings.retention_days and today != self._pruned_on:
            before = (today - self.settings.retention_days) * DAY
            with self.manager.lock:
                for feed in self.manager.watchlist.instruments:
                    self.jobs.prune(feed, before)
                self.store.prune_removed(before, TRAINING_BARS, self.manager.skipped)
            self._pruned_on = today

    def close(self) -> None:
        self.collector.close()
        self.jobs.close()
        self.trainer.pool.close()


@contextmanager
def open_service(
    settings: Settings, clock: Clock, sources: Mapping[str, Source], tick_seconds: float
) -> Iterator[Service]:
    with ExitStack() as stack:
        store = stack.enter_context(open_store(settings.data_dir, settings.database))
        address = settings.dask_address
        cluster = stack.enter_context(Cluster(address)) if address else None
        service = Service(settings, clock, sources, store, cluster, tick_seconds)
        stack.enter_context(closing(service))
        service.manager.start()
        yield service
