"""One live series: its state in memory, and what it still has to learn."""

import logging
import math
import time
from collections.abc import Iterable
from dataclasses import replace

from nextbar.bars import Feed
from nextbar.clock import Clock
from nextbar.engine import BarReader, Series, State, Step, Training, advance
from nextbar.engine.reader import market_in
from nextbar.engine.retraining import Started, nightly_training
from nextbar.engine.state import Arrivals, Revisions
from nextbar.ingest.update import BarUpdate
from nextbar.live.nightly import NightlyTrainer
from nextbar.live.revisions import Revision, revision_of
from nextbar.markets import Market
from nextbar.settings import MAX_FEATURES
from nextbar.store.records import Checkpoint
from nextbar.store.store import Store
from nextbar.timeframes import DAY, Timeframe

log = logging.getLogger(__name__)

PROMPT_BARS = 64  # more new bars than this are learned in the background
HOLD_SECONDS = 2.0  # how long new bars wait for a rebuild, before the old state forecasts them
SHOWN_CHARACTERS = 64  # of a name in the log
EVERY_BAR = -(2**62)


class _MustTrainError(Exception):
    """The bars need a model that has not been trained, so they are left to the background."""


class LiveSeries:
    """A series that is being served. The registry's lock guards all changes to it."""

    def __init__(
        self, configured: Series, store: Store, trainer: NightlyTrainer, clock: Clock
    ) -> None:
        self.feed, self.configured = configured.feed, configured
        self.state: State | None = None
        self.revisions = Revisions()
        self.arrivals: dict[str, Arrivals] = {}
        self.newest_bar: int | None = None
        self.newest_row: int | None = None
        self.error: str | None = None
        self.busy = False  # while the background works on it
        self.generation = 0  # raised to call that work off
        self.held_until = 0.0  # by time.monotonic()
        self.tonight: Training | None = None
        self._store, self._trainer, self._clock = store, trainer, clock
        self._mentioned: set[str] = set()
        self._night_asked: tuple[object, ...] = ()

    @property
    def series(self) -> Series:
        """As configured, with each input hidden for as long as it usually comes late."""
        own = self._arrivals(self.feed).delay or 0.0
        lags = [
            max(self.configured.lag_of(column), math.ceil((known.delay or 0) - own))
            for column, known in enumerate(map(self._arrivals, self.configured.inputs))
        ]
        return replace(self.configured, input_lags=tuple(lags))

    @property
    def behind(self) -> bool:
        """Whether stored bars have yet to be learned."""
        learned = self.state.cursor.bar_time if self.state else None
        return self.newest_bar is not None and (learned is None or learned < self.newest_bar)

    @property
    def must_retest(self) -> bool:
        state, cost = self.state, self.configured.config.cost
        return bool(state and state.usable and state.series.config.cost != cost)

    @property
    def unfinished(self) -> bool:
        return self.behind or self.revisions.cause is not None or self.must_retest

    @property
    def held(self) -> bool:
        return self.revisions.cause is not None and time.monotonic() < self.held_until

    def markets(self, reader: BarReader) -> tuple[Market | None, ...]:
        return tuple(map(reader.market, (self.feed, *self.configured.inputs)))

    def restore(self, saved: Checkpoint | None, newest_bar: int | None, row: int | None) -> None:
        self.generation += 1
        self.newest_bar, self.newest_row = newest_bar, row
        self.state = State.restored(self.configured, saved, self._store) if saved else None
        if self.state:
            self.revisions, self.arrivals = self.state.cursor.revisions, self.state.cursor.arrivals
            if not self.state.cursor.markets and _is_yahoo_fx_week(self.feed):
                # Format 1, which kept no markets here, summed these from Yahoo's faulty FX days.
                self.revisions = replace(self.revisions, unsound_through=self.state.cursor.bar_time)
        self.check_settings(self._store)

    def checkpoint(self, state: State) -> Checkpoint:
        """What to store in order to go on from `state`."""
        state.cursor.revisions, state.cursor.arrivals = self.revisions, self.arrivals
        return state.checkpoint(weights=not self.state or state.ensemble is not self.state.ensemble)

    def configure(self, configured: Series) -> None:
        if configured != self.configured:
            self.configured = configured
            self.generation += 1
            self.check_settings(self._store)

    def check_settings(self, reader: BarReader) -> None:
        """Asks for a rebuild if the state was learned under other settings or market hours."""
        if self.state is None:
            return
        cursor, wanted = self.state.cursor, self.series
        if (learned := cursor.series) is None:
            self._ask_rebuild("its stored model is damaged or from another version")
        elif learned.inputs == wanted.inputs and learned.input_lags != wanted.input_lags:
            self._ask_rebuild("the delay of an input has changed", EVERY_BAR)
        elif cursor.markets[0] != reader.market(self.feed):
            self._ask_rebuild("its zone or calendar has changed", EVERY_BAR)
        elif learned.at_cost(wanted.config.cost) != wanted:
            self._ask_rebuild("its settings have changed")
        elif cursor.markets != self.markets(reader):
            self._ask_rebuild("the market hours of an input have changed", EVERY_BAR)

    def note_update(self, update: BarUpdate, reader: BarReader) -> None:
        """Notes what an update of the series or of an input does to what has been learned."""
        lags, known = self.configured.inputs and self.series.input_lags, self.arrivals
        if self.configured.inputs:
            delays = self._arrivals(update.feed).delay, update.delay_seconds
            least = min((delay for delay in delays if delay is not None), default=None)
            self._set(update.feed, Arrivals(least))
        if update.feed == self.feed:
            self.note_offered(update.bars.features)
        if self.newest_bar is None:
            return
        self.revise(revision_of(update, self._store, self.state))
        lagged = known is not self.arrivals and lags != self.series.input_lags
        if lagged or update.market != self._store.market(update.feed):
            self.generation += 1
            self.check_settings(reader)

    def note_offered(self, names: Iterable[str]) -> None:
        """Logs, once each, the names that came with its bars and are not among its features."""
        unused = {name[:SHOWN_CHARACTERS] for name in names if name not in self.configured.features}
        if new := sorted(unused - self._mentioned)[: MAX_FEATURES - len(self._mentioned)]:
            self._mentioned.update(new)
            log.info(
                "%s: its bars come with %s, which only `features` in its settings would put to use",
                self.feed,
                ", ".join(map(repr, new)),
            )

    def revise(self, revision: Revision | None) -> None:
        if revision is None:
            return
        if revision.cause:
            self.generation += 1
            self._ask_rebuild(revision.cause, revision.since)
        else:
            self.rebuild_tonight(revision.since)

    def rebuild_tonight(self, since: int | None = None) -> None:
        if (night := self.revisions.night) is None:
            night = self.configured.schedule.night(self._clock())
        self.revisions = replace(self.revisions, night=night, since=self._earliest(since))

    def live_from(self) -> int:
        now = int(self._clock())
        # A series may have begun while the clock ran far ahead.
        began = self.state.cursor.live_from if self.state else now
        return now if began > now + DAY else began

    def step(self, reader: BarReader) -> Step | None:
        """Forecasts the newest bars at once, unless that has to be left to the background."""
        state = self.state
        if state is None or not state.usable or state.cursor.bar_time is None or self.held:
            return None
        if self.revisions.cause is None and (self.busy or self.must_retest):
            return None
        if (self.newest_row or EVERY_BAR) > state.cursor.bar_time:  # its bar was deleted
            return None
        bars = reader.bars(self.feed, start=state.cursor.bar_time + 1, last=PROMPT_BARS + 1)
        if not 0 < len(bars) <= PROMPT_BARS or state.cursor.live_from != self.live_from():
            return None

        def trained(series: Series, view: BarReader, due: Training) -> Started | None:
            finished = self._trainer.finished(self.feed)
            if due not in finished:
                # Bots await a bar that has just closed, so a late model waits for the next one.
                closed = market_in(view, self.feed).close_times(bars.time, self.feed.timeframe)[0]
                awaited = len(bars) == 1 and self._clock() < closed + self.feed.timeframe.seconds
                if not (awaited and due.nightly):
                    raise _MustTrainError
                self._trainer.start(series, state.view(self._store), due)
            served = state.cursor.trained_through or 0
            usable = [training for training in finished if served < training.through <= due.through]
            return Started(max(usable), lambda: finished[max(usable)]) if usable else None

        try:
            return advance(state, bars, reader, trained, self._clock)
        except _MustTrainError:
            return None

    def fail(self, error: Exception) -> None:
        message = f"the engine failed: {error!r}"
        if message != self.error:
            log.error("%s: the engine failed", self.feed, exc_info=error)
        self.error = message

    def note_night(self) -> None:
        """Sets `tonight` to what the latest night has to train, if anything."""
        state, schedule = self.state, self.configured.schedule
        night = schedule.night(self._clock())
        if state is None or not state.usable:
            return
        cursor = state.cursor
        # Looking up the night's last bar costs a query, and only these can change the answer.
        last = min(cursor.bar_time or 0, schedule.cutoff(night))
        question = night, cursor.night, last, cursor.series, self.generation
        if question != self._night_asked:
            self._night_asked, self.tonight = question, None
            if night > cursor.night:
                view = state.view(self._store)
                self.tonight = nightly_training(state.series, cursor.trained_through, view, night)

    def train_tonight(self) -> None:
        if self.tonight and (state := self.state) and self.revisions.cause is None:
            self._trainer.start(state.series, state.view(self._store), self.tonight)

    def feasibility(self) -> tuple[bool, bool]:
        """Whether return can be learned, and whether height can."""
        verdicts = self.state.forecaster.verdicts() if self.state else None
        return (verdicts.returns.feasible, verdicts.height.feasible) if verdicts else (False, False)

    def _ask_rebuild(self, cause: str, since: int | None = None) -> None:
        if self.revisions.cause is None:
            log.info("%s: rebuilding, because %s", self.feed, cause)
        self.revisions = replace(self.revisions, cause=cause, since=self._earliest(since))
        self.held_until = time.monotonic() + HOLD_SECONDS

    def _earliest(self, since: int | None) -> int | None:
        return min((t for t in (self.revisions.since, since) if t is not None), default=None)

    def _arrivals(self, feed: Feed) -> Arrivals:
        return self.arrivals.get(str(feed)) or Arrivals()

    def _set(self, feed: Feed, arrivals: Arrivals) -> None:
        if arrivals != self._arrivals(feed):
            self.arrivals = self.arrivals | {str(feed): arrivals}


def _is_yahoo_fx_week(feed: Feed) -> bool:
    return feed.source == "yahoo" and feed.symbol.endswith("=X") and feed.timeframe is Timeframe.W1
