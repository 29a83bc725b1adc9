"""Decides when background work runs: rebuilds, nightly training and pruning."""

import math
import time
from collections.abc import Callable, Iterable
from functools import partial

from nextbar.bars import Feed
from nextbar.engine import State
from nextbar.live import events
from nextbar.live.owner import LiveSeries
from nextbar.live.rebuild import Rebuild, SupersededError
from nextbar.live.registry import Registry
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
            if live.unfinished and not live.busy and live.followed:
                live.handle(events.JobQueued())
                self.busy.add(live)
                self._pool.submit(partial(self._rebuild, live))

    def train_what_is_due(self) -> None:
        """Starts the night's trainings, and its rebuilds of series that were slightly revised."""
        trainer, due = self._registry.trainer, []
        for live in self._registry.series.values():
            night = live.configured.schedule.night(self._registry.clock())
            revised = live.revisions.night
            # A few at a time, so that a rebuild that is needed now does not queue behind them.
            if revised is not None and revised < night and len(self.busy) < self._workers:
                with self._lock:
                    if not (live.busy or live.error):
                        live.handle(events.NightCame())
                        self.start([live])
            state = live.state if live.phase == "serving" else None
            if state and (training := trainer.due(state, self._store, night)):
                due.append((state, training))
        # Series that can be learned go first, in case the night is too short for all.
        for state, training in sorted(due, key=lambda item: _feasibility(item[0]), reverse=True):
            trainer.start(state.series, state.view(self._store), training)

    def prune(self, feed: Feed, before: int) -> None:
        with self._lock:
            live = self._registry.series.get(feed)
            if live and live.busy:
                return
            if self._store.prune(feed, before, TRAINING_BARS) and live:
                live.handle(events.Pruned())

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
            for live in self._registry.series.values():
                live.handle(events.Unfollowed())
        self._registry.cache.close()
        self._pool.close()

    def _rebuild(self, live: LiveSeries) -> None:
        failure = None
        try:
            with self._lock:
                self._registry.recover()
                job = Rebuild(live, self._registry)
            job.run()
        except SupersededError:
            pass
        except Exception as error:
            failure = error
        with self._lock:
            if failure and not isinstance(failure, StoreError):
                live.handle(events.Failed(failure))
            live.handle(events.JobEnded())
            self.busy.discard(live)
            if not failure:  # after one, the series waits for `retry` or for its next bar
                self.start([live])
            self._lock.notify_all()


def _feasibility(state: State) -> tuple[bool, bool]:
    verdicts = state.forecaster.verdicts()
    return verdicts.returns.feasible, verdicts.height.feasible
