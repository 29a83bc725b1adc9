"""Decides when background work runs: rebuilds, nightly training and pruning."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from nextbar.bars import Feed
from nextbar.live.rebuild import Rebuild, SupersededError
from nextbar.live.registry import Registry
from nextbar.live.series import LiveSeries
from nextbar.store.database import StoreError
from nextbar.system.pool import Pool
from nextbar_models import TRAINING_BARS

LOOK_SECONDS = 0.05


class Jobs:
    """Runs one `Rebuild` at a time for each series that needs it."""

    def __init__(self, registry: Registry, workers: int) -> None:
        self._registry, self._workers = registry, workers
        self._store, self._lock = registry.store, registry.lock
        self._pool = Pool("rebuild", workers)
        self.busy: set[LiveSeries] = set()

    def start(self, series: Iterable[LiveSeries]) -> None:
        for live in series:
            if live.unfinished and not live.busy and self._registry.series.get(live.feed) is live:
                live.busy = True
                self.busy.add(live)
                self._pool.submit(partial(self._rebuild, live))

    def train_what_is_due(self) -> None:
        """Starts the night's trainings, and its rebuilds of series that were slightly revised."""
        everything = self._registry.series.values()
        for live in everything:
            night = live.configured.schedule.night(self._registry.clock())
            revised = live.revisions.night
            # A few at a time, so that a rebuild that is needed now does not queue behind them.
            if revised is not None and revised < night and len(self.busy) < self._workers:
                with self._lock:
                    if not (live.busy or live.error):
                        live.revisions = replace(live.revisions, cause="bars were slightly revised")
                        self.start([live])
            live.note_night()
        # Series that can be learned go first, in case the night is too short for all.
        due = [live for live in everything if live.tonight]
        for live in sorted(due, key=LiveSeries.feasibility, reverse=True):
            live.train_tonight()

    def prune(self, feed: Feed, before: int) -> None:
        with self._lock:
            live = self._registry.series.get(feed)
            if live and live.busy:
                return
            if self._store.prune(feed, before, TRAINING_BARS) and live:
                # That rebuild sets the pruned rows' scores aside, so that the record keeps them.
                live.revisions = replace(live.revisions, night=0)

    def retry(self) -> None:
        """Takes up what a failure of the store or of the engine has left undone."""
        with self._lock:
            self._registry.recover()
            self.start(self._registry.series.values())

    def wait(self) -> None:
        """Blocks until the background has nothing left to do."""
        self.wait_until(lambda: not self.busy, math.inf)

    def wait_until(self, done: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        with self._lock:
            while not done() and time.monotonic() < deadline:
                self._lock.wait(LOOK_SECONDS)
                self._pool.add_threads()

    def add_threads(self) -> None:
        """Makes up for workers that long tasks hold. Call it about every second."""
        self._pool.add_threads()
        self._registry.trainer.pool.add_threads()

    def close(self) -> None:
        with self._lock:
            for live in self.busy:
                live.generation += 1
        self._registry.cache.close()
        self._pool.close()

    def _rebuild(self, live: LiveSeries) -> None:
        again = True
        try:
            with self._lock:
                self._registry.recover()
                generation = live.generation if self._registry.series.get(live.feed) is live else -1
            Rebuild(live, self._registry, generation).run()
        except SupersededError:
            pass
        except Exception as error:
            again = False  # until `retry`, or the next bar
            if not isinstance(error, StoreError):
                live.fail(error)
        with self._lock:
            live.busy = False
            self.busy.discard(live)
            self.start([live] if again and not self._registry.cache.closed else [])
            self._lock.notify_all()
