"""One live series: its state in memory, and what newly arrived bars do to it."""

import logging
import threading
from dataclasses import replace

from nextbar.bars import Bars
from nextbar.clock import Clock
from nextbar.engine import (
    BarReader,
    Series,
    State,
    Trainer,
    Training,
    advance,
    nightly_training,
    relearn,
)
from nextbar.entries import WriteBatch
from nextbar.store import Store
from nextbar.timeframes import DAY
from nextbar.updates import BarUpdate
from nextbar_models import FIRST_FORECAST

log = logging.getLogger(__name__)


class LiveSeries:
    """Hold `lock` from `prepare` until the entry is stored and `state` is replaced."""

    def __init__(self, series: Series, store: Store, trainer: Trainer) -> None:
        self.series = series
        self.lock = threading.Lock()
        self.state: State | None = None
        self.error: str | None = None
        # Set while memory may be behind the store, as after a commit whose outcome is unknown.
        self.in_doubt = True
        self._store, self._trainer = store, trainer
        self.tonight: Training | None = None
        self._restored_at: int | None = None
        self._asked: tuple[int, ...] = ()

    def restore(self) -> None:
        saved = self._store.checkpoint(self.series.feed)
        self.state = State.restored(self.series, saved, self._store) if saved else None
        self._restored_at = self.state.cursor.bar_time if self.state else None
        self.in_doubt = False

    @property
    def must_relearn(self) -> bool:
        return self.state is not None and not self.state.fits(self.series)

    def prepare(self, update: BarUpdate, past: BarReader, clock: Clock) -> tuple[WriteBatch, State]:
        """What to store for an update, and the state to go on from once it is stored."""
        state, bars = self._starting_point(update, past, clock())
        entry = WriteBatch(update)
        if len(bars):
            step = advance(self.series, state, bars, past, self._trainer, clock)
            state, entry = step.state, WriteBatch(update, None, step.forecasts, step.promotions)
        if state is not self.state:
            changed = self.state is None or state.ensemble is not self.state.ensemble
            entry = replace(entry, checkpoint=state.checkpoint(weights=changed))
        return entry, state

    def note_night(self, now: float) -> None:
        """Sets `tonight` to what the latest night has to train, if anything."""
        if self.state is None or self.must_relearn:
            return
        cursor, schedule = self.state.cursor, self.series.schedule
        night = schedule.night(now)
        # Looking up the night's last bar costs a query, and only these can change the answer.
        question = night, cursor.night, min(cursor.bar_time or 0, schedule.cutoff(night))
        if question != self._asked:
            self.tonight = nightly_training(self.series, cursor, self._store, night)
            self._asked = question

    def train_tonight(self) -> None:
        if self.tonight:
            self._trainer.in_background(self.series, self._store, self.tonight)

    def promise(self) -> tuple[bool, bool]:
        """Whether return can be learned, and whether height can."""
        verdicts = self.state.forecaster.verdicts() if self.state else None
        return (verdicts.returns.feasible, verdicts.height.feasible) if verdicts else (False, False)

    def _starting_point(self, update: BarUpdate, past: BarReader, now: float) -> tuple[State, Bars]:
        state, feed, bars = self.state, self.series.feed, update.bars
        if state is None or state.cursor.bar_time is None:
            return State.new(self.series, int(now)), past.bars(feed)
        newer = bars.between(state.cursor.bar_time + 1, None)
        has_older = len(newer) < len(bars)
        # While it was only an input, bars may have been stored without it.
        if state.cursor.bar_time == self._restored_at:
            newer = past.bars(feed, start=state.cursor.bar_time + 1)
        if state.cursor.bars < FIRST_FORECAST and (has_older or self.must_relearn):
            # Nothing has been issued yet, so history that comes late can still take its place.
            return State.new(self.series, state.cursor.live_from), past.bars(feed)
        if self.must_relearn:
            log.info("%s: its stored model no longer fits; learning its bars anew", feed)
            state = relearn(self.series, state, past, self._trainer)
        if state.cursor.live_from > now + DAY:  # it began while the clock ran far ahead
            cursor = replace(
                state.cursor, live_from=int(now), night=self.series.schedule.night(now)
            )
            state = replace(state, cursor=cursor)
        return state, newer
