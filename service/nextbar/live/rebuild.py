"""The background job of a series: a rebuild if one is due, then the bars that are left."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from operator import attrgetter

from nextbar.engine import BarReader, Series, State, Step, Training, advance
from nextbar.engine.reader import stale_spans
from nextbar.engine.retraining import Started
from nextbar.engine.schedule import nightly_members
from nextbar.live.events import RebuildBegan, RebuildEnded
from nextbar.live.owner import EVERY_BAR, LiveSeries
from nextbar.live.registry import Registry
from nextbar.live.step import Learned
from nextbar.schema import Forecast
from nextbar.store.pages import UNBOUNDED
from nextbar.store.records import Promotion
from nextbar.timeframes import DAY
from nextbar_models import Challenger

# A rebuild repeats the nightly training of so many networks. Bars before those nights are
# retrained on sparsely, as history is, so that its time does not grow with the service's age.
REPEATED_NETWORKS = 84
STREAMED_BARS = 100  # more at once are a load of history, and only the last is news for the stream
CHUNK_BARS = 1_000  # whose rows are in memory at once
PAGE_ROWS = 250  # read or written at once, since the store serves one thread at a time


class SupersededError(Exception):
    """The bars or the settings have changed again."""


class Rebuild:
    """One run for one series. It holds the registry's lock only to look and to commit."""

    def __init__(self, live: LiveSeries, registry: Registry) -> None:
        self.live, self.registry, self.generation = live, registry, live.generation
        self.store, self.trainer, self.clock = registry.store, registry.trainer, registry.clock

    def run(self) -> None:
        live = self.live
        if live.phase != "serving":
            self._start_anew()
        while live.behind and (state := live.state):
            if (live_from := live.live_from()) != state.cursor.live_from:
                night = state.series.schedule.night(live_from)
                state = replace(
                    state, cursor=replace(state.cursor, live_from=live_from, night=night)
                )
            step = self._advance(state, live.newest_bar)
            with self._current():
                self._install(step)

    def _start_anew(self) -> None:
        live = self.live
        with self._current():
            series, old = live.series, live.state
            days = REPEATED_NETWORKS // nightly_members(live.feed.timeframe)
            state = State.new(series, max(live.live_from(), int(self.clock()) - days * DAY))
            live.handle(RebuildBegan())
            state.cursor.markets, state.cursor.revisions = live.markets(self.store), live.revisions
            end = (old and old.cursor.bar_time) or live.newest_bar
            self.trainer.forget(live.feed)
        state.cursor.left_out = stale_spans(
            self.store.bars(live.feed), live.feed.timeframe, live.revisions.unsound_through
        )
        times = partial(self.store.forecast_times, live.feed, None, end, UNBOUNDED)
        counts = Counter({horizon: len(times(horizon)) for horizon in series.config.horizons})
        if old and counts[1] and old.record.has_pruned(counts[1]):
            state.cursor.first_row = times(1)[0]
        step = self._advance(state, end)
        if old:
            step.state.record.keep_pruned(old.record, counts)
        while True:  # steps go on serving until the new state has caught up with them
            with self._current():
                served = live.served
                if served is None or (end is not None and served <= end):
                    live.handle(RebuildEnded())
                    self.trainer.forget(live.feed)
                    return self._install(step)
                rows = Learned(None, step.forecasts, step.promotions)
                self.registry.commit([self.registry.batch(live, rows)], {})
            end, step = served, self._advance(step.state, served)

    def _advance(self, state: State, end: int | None) -> Step:
        """Moves on through the bar at `end`, and stores the older rows. The newest are returned."""
        live, cursor = self.live, state.cursor
        start = None if cursor.bar_time is None else cursor.bar_time + 1
        if not len(bars := state.view(self.store).bars(live.feed, start=start, end=end)):
            # Bars that are passed over, as unsound ones are, must not be waited for.
            newest = self.store.bars(live.feed, end=end, last=1).time
            cursor.bar_time = int(newest[0]) if len(newest) else cursor.bar_time
            return Step.empty(state)
        promotions: list[Promotion] = []
        for stop in reversed(range(len(bars), 0, -CHUNK_BARS)):
            chunk = bars[max(0, stop - CHUNK_BARS) : stop]
            last = int(chunk.time[-1])
            issued = self._issued(state, start, last, state.series.config.horizons)
            clock = self.clock if last == live.newest_bar else None
            step = advance(state, chunk, self.store, self._training, clock, issued)
            news = self._news(step) if stop == len(bars) else []
            self._backfill(step.forecasts[: len(step.forecasts) - len(news)])
            state, start, promotions = step.state, last + 1, promotions + step.promotions
        return replace(step, forecasts=news, promotions=promotions)

    def _news(self, step: Step) -> list[Forecast]:
        """The rows for the stream. The newest bar with rows gets more when a horizon is added."""
        newest = self.live.newest_row or EVERY_BAR
        news = [row for row in step.forecasts if row.bar_time >= newest]
        if len(news) > STREAMED_BARS * len(step.state.series.config.horizons):
            return [row for row in news if row.bar_time == news[-1].bar_time]
        return news

    def _backfill(self, rows: Sequence[Forecast]) -> None:
        for page in range(0, len(rows), PAGE_ROWS):
            empty = self.registry.batch(self.live, Learned(None, [], []))
            batch = replace(empty, backfill=rows[page : page + PAGE_ROWS])
            with self._current():
                self.registry.commit([batch], {})

    def _training(self, series: Series, reader: BarReader, training: Training) -> Started:
        def challenger() -> Challenger | None:
            self._check()
            ready = self.trainer.finished(series.feed).get(training)
            same = ready and self.live.phase != "rebuilding"
            return ready if same else self.trainer.train(series, reader, training)

        return Started(training, challenger)

    def _issued(
        self, state: State, start: int | None, end: int | None, horizons: Sequence[int]
    ) -> list[Forecast]:
        rows: list[Forecast] = []
        for horizon in horizons:
            read = partial(
                self.store.forecasts, self.live.feed, end=end, limit=PAGE_ROWS, horizon=horizon
            )
            rows += (page := read(start))
            while len(page) == PAGE_ROWS:
                rows += (page := read(rows[-1].bar_time + 1))
        for first, last in state.cursor.left_out:
            rows = [row for row in rows if not first <= row.bar_time <= last]
        return sorted(rows, key=attrgetter("bar_time"))

    def _install(self, step: Step) -> None:
        batch = self.registry.batch(self.live, Learned(step.state, step.forecasts, step.promotions))
        self.registry.commit([batch], {self.live.feed: step.state})

    @contextmanager
    def _current(self) -> Iterator[None]:
        with self.registry.lock:
            self._check()
            yield

    def _check(self) -> None:
        if self.live.generation != self.generation or not self.live.followed:
            raise SupersededError
