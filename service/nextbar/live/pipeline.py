"""Takes each update of bars through the engine, into the store, and into the forecast cache."""

from collections.abc import Sequence

from nextbar.bars import Bars, Feed
from nextbar.engine import BarReader, PendingBars, State, Step
from nextbar.engine.state import Revisions
from nextbar.errors import NextbarError
from nextbar.ingest.update import BarUpdate
from nextbar.live.jobs import Jobs
from nextbar.live.registry import Registry
from nextbar.live.revisions import as_learned
from nextbar.live.series import LiveSeries
from nextbar.markets import Market
from nextbar.store.database import StoreError
from nextbar.store.records import WriteBatch


class Pipeline:
    """Forecasts new bars at once. Whatever needs a training first is left to `jobs`."""

    def __init__(self, registry: Registry, jobs: Jobs) -> None:
        self._registry, self._jobs = registry, jobs
        self._store, self._lock = registry.store, registry.lock

    def write(self, updates: Sequence[BarUpdate]) -> None:
        """Stores bars and publishes their forecasts, in one commit. Repeating it is harmless.

        Forecasts that need a training first are published later; `wait_for` waits for them.
        """
        with self._lock:
            self._registry.recover()
            updates = [
                as_learned(update, self._store, live.state)
                if (live := self._registry.series.get(update.feed))
                else update
                for update in updates
            ]
            reader = PendingBars(updates, self._store)
            batches = {update.feed: WriteBatch(update) for update in updates}
            noted: dict[LiveSeries, Revisions] = {}
            for update in updates:
                for live in self._registry.readers.get(update.feed, ()):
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
            self._registry.commit(list(batches.values()), states)
            self._jobs.start(noted)

    def wait_for(self, feed: Feed, seconds: float) -> None:
        """Waits until the series' newest bar has its row, and a moment for a rebuild to end."""

        def served() -> bool:
            if (live := self._registry.series.get(feed)) is None or self._registry.cache.closed:
                return True
            self._serve_meanwhile(live)
            if not (error := live.error or self._store.write_error):
                self._jobs.start([live])
            elif live.behind and not live.busy:
                raise NextbarError(f"the bars are stored, but have no forecast yet: {error}")
            return not (live.behind or (live.held and live.busy))

        self._jobs.wait_until(served, seconds)

    def tend(self) -> None:
        """Lets series serve whose rebuilds take long. Call it about every second."""
        with self._lock:
            for live in list(self._jobs.busy):
                self._serve_meanwhile(live)
        self._jobs.add_threads()

    def bars(self, feed: Feed, *, last: int) -> Bars:
        return self._store.bars(feed, last=last)

    def market(self, feed: Feed) -> Market | None:
        return self._store.market(feed)

    def _step(self, live: LiveSeries, reader: BarReader) -> Step | None:
        try:
            return live.step(reader)
        except StoreError:
            raise
        except Exception as error:
            live.fail(error)
            return None

    def _serve_meanwhile(self, live: LiveSeries) -> None:
        if live.behind and live.revisions.cause:
            self._registry.recover()
            if step := self._step(live, self._store):
                self._registry.commit([self._with_step(None, live, step)], {live: step.state})

    def _with_step(self, batch: WriteBatch | None, live: LiveSeries, step: Step) -> WriteBatch:
        market = self._store.market(live.feed) or Market()
        update = batch.update if batch else BarUpdate(live.feed, market, Bars.empty())
        return WriteBatch(update, live.checkpoint(step.state), step.forecasts, step.promotions)
