"""The owner of one live series' state. All other code sends it events or reads it."""

import logging
import math
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

from nextbar.clock import Clock
from nextbar.engine import BarReader, Series, State
from nextbar.engine.state import Revisions
from nextbar.ingest.update import BarUpdate
from nextbar.live import events
from nextbar.live.revisions import Revision, revision_of
from nextbar.markets import Market
from nextbar.settings import MAX_FEATURES
from nextbar.store.records import Checkpoint, WriteBatch
from nextbar.store.store import Store
from nextbar.timeframes import DAY

log = logging.getLogger(__name__)

HOLD_SECONDS = 2.0  # how long new bars wait for a rebuild, before they are forecast without it
SHOWN_CHARACTERS = 64  # of a name in the log
EVERY_BAR, NO_BAR = -(2**62), 2**62  # as the first bar that a revision affects


class LiveSeries:
    """A series that is being served. Only `handle` changes it, under the registry's lock."""

    def __init__(self, configured: Series, store: Store, clock: Clock) -> None:
        self.feed, self.configured = configured.feed, configured
        self.state: State | None = None
        self.revisions = Revisions()
        self.newest_bar: int | None = None
        self.newest_row: int | None = None
        self.error: str | None = None
        self.followed = True
        self.busy = False  # while it has a background job
        self.generation = 0  # a job that began in an earlier one is called off
        self._held_until = 0.0  # by time.monotonic()
        self._delays: dict[str, float] = {}
        self._store, self._clock = store, clock
        self._mentioned: set[str] = set()

    def handle(self, event: events.SeriesEvent) -> None:
        """Takes the series from one state to the next."""
        revision, outdates_job = None, False
        match event:
            case events.Opened():
                self._read_store()
                revision, outdates_job = self._outdated_by(self._store), True
            case events.SettingsChanged(configured):
                self.configured = configured
                revision, outdates_job = self._outdated_by(self._store), True
            case events.BarsCame(update, reader):
                moved = self._note_delay(update) or update.market != self._store.market(update.feed)
                outdates_job = moved and self.newest_bar is not None
                revision = (moved and self._outdated_by(reader)) or self._revision_by(update)
            case events.Committed(batch, state):
                self._note_stored(batch)
                if state:
                    self.state, self.error = state, None
            case events.Pruned():  # the rebuild keeps the pruned rows' scores in the record
                self.revisions = replace(self.revisions, night=0)
            case events.NightCame():
                revision = Revision(NO_BAR, "bars were slightly revised")
            case events.JobQueued():
                self.busy = True
            case events.RebuildBegan():
                self.revisions = replace(self.revisions, night=None)
            case events.RebuildEnded():
                self.revisions = replace(self.revisions, cause=None)
            case events.JobEnded():
                self.busy = False
            case events.Failed(error):
                if (message := f"the engine failed: {error!r}") != self.error:
                    log.error("%s: the engine failed", self.feed, exc_info=error)
                self.error = message
            case events.Unfollowed():
                self.followed = False
        if revision:
            self._plan_rebuild(revision)
        if outdates_job or (revision and revision.cause):
            self.generation += 1

    @property
    def phase(self) -> Literal["warming", "serving", "rebuilding"]:
        if self.revisions.cause:
            return "rebuilding"
        return "serving" if self.state else "warming"

    @property
    def series(self) -> Series:
        """As configured, with each input hidden for as long as its source declares it late."""
        configured, own = self.configured, self._delays.get(str(self.feed), 0)
        lags = [
            max(configured.lag_of(column), math.ceil(self._delays.get(str(feed), 0) - own))
            for column, feed in enumerate(configured.inputs)
        ]
        return replace(configured, input_lags=tuple(lags))

    @property
    def served(self) -> int | None:
        """The newest bar that has been learned or has a row."""
        return _newest(self.state.cursor.bar_time if self.state else None, self.newest_row)

    @property
    def behind(self) -> bool:
        """Whether stored bars have yet to be learned."""
        return self._has_bars_after(self.state.cursor.bar_time if self.state else None)

    @property
    def owes_rows(self) -> bool:
        """Whether stored bars have yet to be forecast."""
        return self._has_bars_after(self.served) if self.phase == "rebuilding" else self.behind

    @property
    def unfinished(self) -> bool:
        return self.behind or self.phase == "rebuilding"

    @property
    def held(self) -> bool:
        """Whether new bars still wait for the rebuild."""
        return self.phase == "rebuilding" and time.monotonic() < self._held_until

    def live_from(self) -> int:
        now = int(self._clock())
        # A series may have begun while the clock ran far ahead.
        began = self.state.cursor.live_from if self.state else now
        return now if began > now + DAY else began

    def markets(self, reader: BarReader) -> tuple[Market | None, ...]:
        return tuple(map(reader.market, (self.feed, *self.configured.inputs)))

    def checkpoint(self, state: State) -> Checkpoint:
        """What to store in order to go on from `state`."""
        state.cursor.revisions, state.cursor.delays = self.revisions, self._delays
        return state.checkpoint(weights=not self.state or state.ensemble is not self.state.ensemble)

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

    def _has_bars_after(self, bar_time: int | None) -> bool:
        return self.newest_bar is not None and (bar_time is None or bar_time < self.newest_bar)

    def _read_store(self) -> None:
        store, saved = self._store, self._store.checkpoint(self.feed)
        self.newest_bar = _newest(*store.bars(self.feed, last=1).time.tolist())
        self.newest_row = _newest(*(row.bar_time for row in store.latest(self.feed)))
        self.state = State.restored(self.configured, saved, store) if saved else None
        if self.state:
            self.revisions, self._delays = self.state.cursor.revisions, self.state.cursor.delays

    def _note_stored(self, batch: WriteBatch) -> None:
        if batch.update.deleted:
            self.newest_bar = _newest(*self._store.bars(self.feed, last=1).time.tolist())
        else:
            self.newest_bar = _newest(self.newest_bar, *batch.update.bars.time[-1:].tolist())
        rows = (*batch.backfill[-1:], *batch.forecasts[-1:])
        self.newest_row = _newest(self.newest_row, *(row.bar_time for row in rows))

    def _note_delay(self, update: BarUpdate) -> bool:
        """Returns whether the delay that the update declares changes an input's lag.

        The least delay is kept, since some sources allow more for one bar than for the next.
        """
        seconds, name = update.delay_seconds, str(update.feed)
        if seconds is None or not self.configured.inputs:
            return False
        lags = self.series.input_lags
        self._delays = self._delays | {name: min(seconds, self._delays.get(name, seconds))}
        return lags != self.series.input_lags

    def _revision_by(self, update: BarUpdate) -> Revision | None:
        state = self.state
        if self.unfinished:  # a job may have read any stored bar, with the present settings
            state = state or State.new(self.series, self.live_from())
            cursor = replace(state.cursor, series=self.series, bar_time=self.newest_bar)
            state = replace(state, cursor=cursor)
        return revision_of(update, self._store, state)

    def _outdated_by(self, reader: BarReader) -> Revision | None:
        """How the settings or the market hours differ from those that it has learned under."""
        if self.state is None:
            return None
        cursor, wanted = self.state.cursor, self.series
        if (learned := cursor.series) is None:
            return Revision(NO_BAR, "its stored model is damaged or from another version")
        if learned.inputs == wanted.inputs and learned.input_lags != wanted.input_lags:
            return Revision(EVERY_BAR, "the delay of an input has changed")
        if cursor.markets[0] != reader.market(self.feed):
            return Revision(EVERY_BAR, "its zone or calendar has changed")
        if learned != wanted:
            return Revision(NO_BAR, "its settings have changed")
        if cursor.markets != self.markets(reader):
            return Revision(EVERY_BAR, "the market hours of an input have changed")
        return None

    def _plan_rebuild(self, revision: Revision) -> None:
        """A rebuild is due now if the revision has a cause, and otherwise tonight."""
        known = self.revisions
        since = revision.since if known.since is None else min(known.since, revision.since)
        if revision.cause:
            if not known.cause:
                log.info("%s: rebuilding, because %s", self.feed, revision.cause)
            self.revisions = replace(known, cause=revision.cause, since=since)
            self._held_until = time.monotonic() + HOLD_SECONDS
        else:
            tonight = self.configured.schedule.night(self._clock())
            night = tonight if known.night is None else known.night
            self.revisions = replace(known, night=night, since=since)


def _newest(*times: int | None) -> int | None:
    return max((each for each in times if each is not None), default=None)
