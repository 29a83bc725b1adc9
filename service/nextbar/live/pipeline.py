"""Takes each update of bars through the engine, into the store, and into the forecast cache."""

import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from nextbar.bars import Bars, Feed
from nextbar.clock import Clock
from nextbar.engine import BarReader, PendingBars, Series, State, Step
from nextbar.engine.state import Revisions
from nextbar.errors import NextbarError
from nextbar.ingest.update import BarUpdate
from nextbar.live.cache import CachedForecast, ForecastCache
from nextbar.live.metrics import Metrics
from nextbar.live.nightly import NightlyTrainer
from nextbar.live.rebuild import Rebuild, SupersededError
from nextbar.live.series import LiveSeries
from nextbar.markets import Market
from nextbar.store.database import StoreError
from nextbar.store.records import WriteBatch
from nextbar.store.store import Store
from nextbar.system.pool import Pool
from nextbar_models import TRAINING_BARS

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.05


class Pipeline:
    """One lock guards all series. Nothing slow is done under it: that is left to `Rebuild`."""

    def __init__(
        self, store: Store, trainer: NightlyTrainer, metrics: Metrics, clock: Clock, workers: int
    ) -> None:
        self.cache = ForecastCache(store.last_event)
        self.series: dict[Feed, LiveSeries] = {}
        self.lock = threading.Condition()
        self._store, self._trainer, self._metrics, self._clock = store, trainer, metrics, clock
        self._pool, self._workers = Pool("rebuild", workers), workers
        self._readers: dict[Feed, list[LiveSeries]] = {}  # the series that learn from each feed
        self._busy: set[LiveSeries] = set()
        self._in_doubt: set[LiveSeries] = set()  # after a commit whose outcome is unknown

    def follow(self, watchlist: Sequence[Series], pushed: Mapping[Feed, Market]) -> None:
        """Runs these series from now on, or raises and changes nothing.

        One that is dropped keeps what it has stored. `pushed` has the markets of push series.
        """
        wanted = {series.feed: series for series in watchlist}
        with self.lock:
            inputs = {feed for series in watchlist for feed in series.inputs}
            with self._store.claiming(wanted.keys(), inputs):
                added = [self._opened(wanted[feed]) for feed in wanted if feed not in self.series]
                moved = [
                    BarUpdate(feed, market, Bars.empty())
                    for feed, market in pushed.items()
                    if self._store.market(feed) not in (None, market)
                ]
                if moved:
                    self._store.commit([WriteBatch(update) for update in moved])
            for feed in self.series.keys() - wanted.keys():
                self.series[feed].generation += 1
                self._trainer.forget(feed)
                self.cache.latest.pop(feed, None)
            known = self.series | {live.feed: live for live in added}
            self.series, self._readers = {feed: known[feed] for feed in wanted}, defaultdict(list)
            for feed, live in self.series.items():
                for read in {feed, *wanted[feed].inputs}:
                    self._readers[read].append(live)
                live.configure(wanted[feed])
            for live in {live for update in moved for live in self._readers[update.feed]}:
                live.generation += 1
                live.check_settings(self._store)
            self._start(self.series.values())

    def bars(self, feed: Feed, *, last: int) -> Bars:
        return self._store.bars(feed, last=last)

    def market(self, feed: Feed) -> Market | None:
        return self._store.market(feed)

    def deliver(self, updates: Sequence[BarUpdate]) -> None:
        """Stores bars and publishes their forecasts, in one commit. Repeating it is harmless.

        Forecasts that need a training first are published later; `wait_for` waits for them.
        """
        with self.lock:
            self._recover()
            reader = PendingBars(updates, self._store)
            batches = {update.feed: WriteBatch(update) for update in updates}
            noted: dict[LiveSeries, Revisions] = {}
            for update in updates:
                for live in self._readers.get(update.feed, ()):
                    noted.setdefault(live, live.revisions)
                    live.note_update(update, reader)
            states: dict[LiveSeries, State] = {}
            for live, revisions in noted.items():
                step = self._step(live, reader) if live.feed in batches else None
                if step is None and live.state and live.revisions != revisions:
                    step = Step.empty(live.state)  # so that a restart knows of the revision
                if step:
                    batches[live.feed] = self._with_step(batches.get(live.feed), live, step)
                    states[live] = step.state
            self._commit(list(batches.values()), states)
            self._start(noted)

    def wait_for(self, feed: Feed, seconds: float) -> None:
        """Waits until the series' newest bar has its row, and a moment for a rebuild to end."""

        def served() -> bool:
            if (live := self.series.get(feed)) is None or self.cache.closed:
                return True
            self._serve_meanwhile(live)
            if live.behind and not live.busy and (error := live.error or self._store.write_error):
                raise NextbarError(f"the bars are stored, but have no forecast yet: {error}")
            return not (live.behind or (live.held and live.busy))

        self._wait(served, seconds)

    def wait(self) -> None:
        """Blocks until the background has nothing left to do."""
        self._wait(lambda: not self._busy, math.inf)

    def tend(self) -> None:
        """Lets series serve whose rebuilds take long. Call it about every second."""
        with self.lock:
            for live in list(self._busy):
                self._serve_meanwhile(live)
        self._pool.staff()
        self._trainer.pool.staff()

    def train_what_is_due(self) -> None:
        """Starts the night's trainings, and its rebuilds of series that were slightly revised."""
        everything = self.series.values()
        for live in everything:
            revised, night = live.revisions.night, live.configured.schedule.night(self._clock())
            # A few at a time, so that a rebuild that is needed now does not queue behind them.
            if revised is not None and revised < night and len(self._busy) < self._workers:
                with self.lock:
                    if not (live.busy or live.error):
                        live.revisions = replace(live.revisions, cause="bars were slightly revised")
                        self._start([live])
            live.note_night()
        # Series that can be learned go first, in case the night is too short for all.
        due = [live for live in everything if live.tonight]
        for live in sorted(due, key=LiveSeries.feasibility, reverse=True):
            live.train_tonight()

    def prune(self, feed: Feed, before: int) -> None:
        with self.lock:
            live = self.series.get(feed)
            if not (live and live.busy) and self._store.prune(feed, before, TRAINING_BARS) and live:
                # That rebuild sets the pruned rows' scores aside, so that the record keeps them.
                live.revisions = replace(live.revisions, night=0)

    def retry(self) -> None:
        """Takes up what a failure of the store or of the engine has left undone."""
        with self.lock:
            self._recover()
            self._start(self.series.values())

    def close(self) -> None:
        with self.lock:
            for live in self._busy:
                live.generation += 1
        self.cache.close()
        self._pool.close()

    def _opened(self, series: Series) -> LiveSeries:
        live = LiveSeries(series, self._store, self._trainer, self._clock)
        self._restore(live)
        return live

    def _restore(self, live: LiveSeries) -> None:
        feed, row = live.feed, self._store.latest(live.feed)
        newest = self._store.bars(feed, last=1).time
        live.restore(
            self._store.checkpoint(feed),
            int(newest[0]) if len(newest) else None,
            row.bar_time if row else None,
        )
        if row:
            self.cache.latest[feed] = CachedForecast(feed, row)
            self._check_latest(feed)

    def _recover(self) -> None:
        if self._in_doubt:
            feeds = [live.feed for live in self._in_doubt]
            self.cache.post(self._store.events(feeds, self.cache.last_event))
            for live in self._in_doubt:
                self._restore(live)
            doubted, self._in_doubt = self._in_doubt, set()
            self._start(doubted)

    def _step(self, live: LiveSeries, reader: BarReader) -> Step | None:
        try:
            return live.step(reader)
        except StoreError:
            raise
        except Exception as error:
            self._failed(live, error)
            return None

    def _serve_meanwhile(self, live: LiveSeries) -> None:
        if live.behind and live.revisions.cause:
            self._recover()
            if step := self._step(live, self._store):
                self._commit([self._with_step(None, live, step)], {live: step.state})

    def _with_step(self, batch: WriteBatch | None, live: LiveSeries, step: Step) -> WriteBatch:
        market = self._store.market(live.feed) or Market()
        update = batch.update if batch else BarUpdate(live.feed, market, Bars.empty())
        return WriteBatch(update, live.checkpoint(step.state), step.forecasts, step.promotions)

    def _commit(self, batches: list[WriteBatch], states: Mapping[LiveSeries, State]) -> None:
        try:
            events = self._store.commit(batches)
            for live, state in states.items():
                live.state, live.error = state, None
            self.cache.post(events)
            for batch in batches:
                self._note_stored(batch)
        except BaseException:
            for batch in batches:
                self._in_doubt.update(self._readers.get(batch.update.feed, ()))
            raise
        self.lock.notify_all()

    def _note_stored(self, batch: WriteBatch) -> None:
        update = batch.update
        if (live := self.series.get(update.feed)) is None:
            return
        known = [] if update.deleted or live.newest_bar is None else [live.newest_bar]
        bars = self._store.bars(live.feed, last=1) if update.deleted else update.bars
        live.newest_bar = max([*known, *bars.time[-1:].tolist()], default=None)
        rows = [row.bar_time for row in (*batch.backfill[-1:], *batch.forecasts[-1:])]
        live.newest_row = max([*rows, *filter(None, [live.newest_row])], default=None)
        if not batch.forecasts and (len(update.bars) or update.deleted or update.adjustment):
            self._check_latest(live.feed)
        closed_at = live.state.cursor.closed_at if live.state else None
        self._metrics.published(batch, closed_at, self._clock())

    def _check_latest(self, feed: Feed) -> None:
        """Withdraws the latest row if its bar is gone, or now has quite another close."""
        if cached := self.cache.latest.get(feed):
            row = cached.forecast
            bar = self._store.bars(feed, start=row.bar_time, end=row.bar_time)
            reach = (row.q95 - row.q05) / 2
            cached.withdrawn = not bar or abs(math.log(bar.close[0] / row.close)) > reach

    def _start(self, series: Iterable[LiveSeries]) -> None:
        for live in series:
            if live.unfinished and not live.busy and self.series.get(live.feed) is live:
                live.busy = True
                self._busy.add(live)
                self._pool.submit(partial(self._rebuild, live))

    def _rebuild(self, live: LiveSeries) -> None:
        def commit(live: LiveSeries, batch: WriteBatch, state: State | None) -> None:
            self._commit([batch], {live: state} if state else {})

        again = True
        try:
            with self.lock:
                self._recover()
                generation = live.generation if self.series.get(live.feed) is live else -1
            parts = self._store, self._trainer, self._clock, self.lock
            Rebuild(live, *parts, commit, generation).run()
        except SupersededError:
            pass
        except Exception as error:
            again = False  # until `retry`, or the next bar
            if not isinstance(error, StoreError):
                self._failed(live, error)
        with self.lock:
            live.busy = False
            self._busy.discard(live)
            self._start([live] if again and not self.cache.closed else [])
            self.lock.notify_all()

    def _failed(self, live: LiveSeries, error: Exception) -> None:
        message = f"the engine failed: {error!r}"
        if message != live.error:
            log.error("%s: the engine failed", live.feed, exc_info=error)
        live.error = message

    def _wait(self, done: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        with self.lock:
            while not done() and time.monotonic() < deadline:
                self.lock.wait(LOOK_SECONDS)
                self._pool.staff()
