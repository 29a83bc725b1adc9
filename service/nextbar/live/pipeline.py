"""Takes each update of bars through the engine, into the store, and into the forecast cache."""

from collections.abc import Iterable, Sequence

from nextbar.bars import Bars, Feed
from nextbar.engine import BarReader, PendingBars
from nextbar.errors import NextbarError
from nextbar.ingest.update import BarUpdate
from nextbar.live.events import BarsCame, Failed
from nextbar.live.jobs import Jobs
from nextbar.live.owner import LiveSeries
from nextbar.live.registry import Registry
from nextbar.live.revisions import as_learned
from nextbar.live.step import Learned, step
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
        registry = self._registry
        with self._lock:
            registry.recover()
            updates = [
                as_learned(update, self._store, live.state)
                if (live := registry.series.get(update.feed))
                else update
                for update in updates
            ]
            batches = {update.feed: WriteBatch(update) for update in updates}
            readers = [
                (live, new) for new in updates for live in registry.readers.get(new.feed, ())
            ]
            newest = {live.feed: live.newest_bar for live, _ in readers if live.newest_bar}
            reader = PendingBars(updates, self._store, newest)
            before = {live: live.revisions for live, _ in readers}
            for live, update in readers:
                if update.feed == live.feed:
                    live.note_offered(update.bars.features)
                live.handle(BarsCame(update, reader))
            states = {}
            for live, revisions in before.items():
                own = batches.get(live.feed)
                learned = (own and self._step(live, reader)) or Learned(None, [], [])
                if learned.state is None and live.revisions != revisions:
                    learned = learned._replace(state=live.state)  # so that a restart knows of it
                if any(learned):
                    batches[live.feed] = registry.batch(live, learned, own.update if own else None)
                    states[live.feed] = learned.state
            registry.commit(list(batches.values()), states)
            self._jobs.start(before)

    def wait_for(self, feed: Feed, seconds: float) -> None:
        """Waits until the series' newest bar has its row, and a moment for a rebuild to end."""

        def served() -> bool:
            if (live := self._registry.series.get(feed)) is None or self._registry.cache.closed:
                return True
            self._step_held_bars([live])
            if not (error := live.error or self._store.write_error):
                self._jobs.start([live])
            elif live.owes_rows and not live.busy:
                raise NextbarError(f"the bars are stored, but have no forecast yet: {error}")
            return not (live.owes_rows or (live.held and live.busy))

        self._jobs.wait_until(served, seconds)

    def tend(self) -> None:
        """Lets series serve whose rebuilds take long. Call it about every second."""
        self._step_held_bars(list(self._jobs.busy))
        self._jobs.add_threads()

    def bars(self, feed: Feed, *, last: int) -> Bars:
        return self._store.bars(feed, last=last)

    def market(self, feed: Feed) -> Market | None:
        return self._store.market(feed)

    def _step(self, live: LiveSeries, reader: BarReader) -> Learned | None:
        try:
            return step(live, reader, self._store, self._registry.trainer, self._registry.clock)
        except StoreError:
            raise
        except Exception as error:
            live.handle(Failed(error))
            return None

    def _step_held_bars(self, series: Iterable[LiveSeries]) -> None:
        registry = self._registry
        for live in series:
            with self._lock:
                if live.phase == "rebuilding" and live.owes_rows and live.followed:
                    registry.recover()
                    if learned := self._step(live, self._store):
                        registry.commit([registry.batch(live, learned)], {live.feed: learned.state})
