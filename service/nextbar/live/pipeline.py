"""Where bars are handed in: each goes through the engine, into the store, and onto the board."""

import logging
import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack

from nextbar.bars import Bars, Feed
from nextbar.clock import Clock
from nextbar.engine import PendingBars, Series, State, Trainer
from nextbar.entries import WriteBatch
from nextbar.errors import NextbarError
from nextbar.live.cache import CachedForecast, ForecastCache
from nextbar.live.meters import Meters
from nextbar.live.series import LiveSeries
from nextbar.markets import Market
from nextbar.store import Store, StoreError
from nextbar.updates import BarUpdate

log = logging.getLogger(__name__)


class UpdateError(NextbarError):
    """Some series could not take their bars. Those of the others are stored."""


class Pipeline:
    def __init__(self, store: Store, trainer: Trainer, meters: Meters, clock: Clock) -> None:
        self.cache = ForecastCache(store.last_event)
        self.series: dict[Feed, LiveSeries] = {}
        self._store, self._trainer, self._meters, self._clock = store, trainer, meters, clock
        self._publishing = threading.Lock()  # keeps the board in the order of the store

    def follow(self, watchlist: Sequence[Series]) -> None:
        """Runs these series from now on. One that is dropped keeps what it has stored."""
        wanted = {series.feed: series for series in watchlist}
        leaving = {item for feed, item in self.series.items() if item.series != wanted.get(feed)}
        with ExitStack() as locks:
            self._lock_all(locks, leaving)
            self._store.claim(wanted.keys())
            runners = {feed: item for feed, item in self.series.items() if item not in leaving}
            for feed in wanted.keys() - runners.keys():
                runners[feed] = LiveSeries(wanted[feed], self._store, self._trainer)
                self._restore(runners[feed])
            self.series = {feed: runners[feed] for feed in wanted}
        for runner in leaving:
            self._trainer.forget(runner.series)
            if runner.series.feed not in wanted:
                self.cache.latest.pop(runner.series.feed, None)

    def bars(self, feed: Feed, *, last: int) -> Bars:
        return self._store.bars(feed, last=last)

    def market(self, feed: Feed) -> Market | None:
        return self._store.market(feed)

    def deliver(self, updates: Sequence[BarUpdate]) -> None:
        """Stores bars and publishes their forecasts, in one commit. Repeating it is harmless."""
        with ExitStack() as locks:
            runners = self._held(locks, [update.feed for update in updates])
            past = PendingBars(updates, self._store)
            entries, states, failures = [], {}, []
            for update in updates:
                if (runner := runners.get(update.feed)) is None:
                    entries.append(WriteBatch(update))
                elif prepared := self._prepared(runner, update, past):
                    entries.append(prepared[0])
                    states[runner] = prepared[1]
                else:
                    failures.append(f"{update.feed}: {runner.error}")
            self._publish(entries, states)
        if failures:
            raise UpdateError("; ".join(failures))

    def train_what_is_due(self) -> None:
        now = self._clock()
        for runner in self.series.values():
            runner.note_night(now)
        # Series that can be learned go first, in case the night is too short for all.
        due = [runner for runner in self.series.values() if runner.tonight]
        for runner in sorted(due, key=LiveSeries.promise, reverse=True):
            runner.train_tonight()

    def repair(self) -> None:
        """Learns from stored bars where no fitting model has, so the next bar need not wait."""
        for feed, runner in self.series.items():
            if (runner.state is None or runner.must_relearn or runner.in_doubt) and (
                market := self.market(feed)
            ):
                try:
                    self.deliver([BarUpdate(feed, market, Bars.empty())])
                except UpdateError:
                    continue

    def _held(self, locks: ExitStack, feeds: list[Feed]) -> dict[Feed, LiveSeries]:
        """The runners of these feeds, locked; a reload may replace some while we wait."""
        while True:
            runners = {feed: runner for feed in feeds if (runner := self.series.get(feed))}
            self._lock_all(locks, runners.values())
            if all(self.series.get(feed) is runner for feed, runner in runners.items()):
                return runners
            locks.close()

    @staticmethod
    def _lock_all(locks: ExitStack, runners: Iterable[LiveSeries]) -> None:
        for runner in sorted(runners, key=id):  # one order for all threads, so none deadlock
            locks.enter_context(runner.lock)

    def _prepared(
        self, runner: LiveSeries, update: BarUpdate, past: PendingBars
    ) -> tuple[WriteBatch, State] | None:
        try:
            if runner.in_doubt:
                self._restore(runner)
            return runner.prepare(update, past, self._clock)
        except StoreError:
            raise
        except Exception as error:
            message = f"the engine failed: {error!r}"
            if message != runner.error:
                log.exception("%s: the engine failed", update.feed)
            runner.error = message
            return None

    def _restore(self, runner: LiveSeries) -> None:
        feed = runner.series.feed
        if forecast := self._store.latest(feed):
            self.cache.latest[feed] = CachedForecast(feed, forecast)
        runner.restore()

    def _publish(self, entries: list[WriteBatch], states: dict[LiveSeries, State]) -> None:
        with self._publishing:
            try:
                events = self._store.commit(entries)
            except BaseException:
                for runner in states:
                    runner.in_doubt = True
                raise
            for runner, state in states.items():
                runner.state, runner.error = state, None
            self.cache.post(events)
        now = self._clock()
        for entry in entries:
            self._meters.published(entry, now)
