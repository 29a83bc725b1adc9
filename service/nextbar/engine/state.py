"""All that a series carries from one bar to the next, and its stored form."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import orjson
from pydantic import TypeAdapter

from nextbar.engine.past import BarReader
from nextbar.engine.series import Series
from nextbar.entries import Checkpoint
from nextbar_models import Ensemble, Forecaster, Record

log = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass
class Cursor:
    """Where a series stands in its bars and in its schedule."""

    fingerprint: str
    live_from: int  # bars that closed before this instant count as history
    night: int  # the last night that has had its turn
    bars: int = 0
    bar_time: int | None = None
    closed_at: int | None = None
    expires_at: int | None = None
    inputs_seen: tuple[int | None, ...] = ()
    trained_through: int | None = None
    model: str | None = None


_CURSOR = TypeAdapter(Cursor)


@dataclass
class State:
    cursor: Cursor
    forecaster: Forecaster
    record: Record
    ensemble: Ensemble | None = None

    @classmethod
    def new(cls, series: Series, live_from: int) -> Self:
        cursor = Cursor(series.fingerprint, live_from, series.schedule.night(live_from))
        return cls(cursor, Forecaster(series.recipe), Record())

    @classmethod
    def restored(cls, series: Series, saved: Checkpoint, stored: BarReader) -> Self:
        """The stored state. What is damaged or was learned otherwise is left to be relearned."""
        cursor = _opened(series, "position", lambda: _CURSOR.validate_json(saved.cursor))
        cursor = cursor or _cursor_at_end(series, stored)
        record = _opened(series, "record", lambda: Record(saved.record.open())) or Record()
        if cursor.fingerprint == series.fingerprint:
            learned = _opened(series, "model", lambda: _learned(series, saved, cursor))
            if learned:
                return cls(cursor, learned[0], record, learned[1])
        return cls(replace(cursor, fingerprint=""), Forecaster(series.recipe), record)

    def fits(self, series: Series) -> bool:
        return self.cursor.fingerprint == series.fingerprint

    def copy(self) -> "State":
        return State(
            replace(self.cursor), self.forecaster.copy(), self.record.copy(), self.ensemble
        )

    def checkpoint(self, *, weights: bool) -> Checkpoint:
        """The state to store. Weights change once a night, so they go only when asked for."""
        return Checkpoint.of(
            orjson.dumps(self.cursor).decode(),
            self.forecaster.to_bytes(),
            self.record.to_bytes(),
            self.ensemble.weights if weights and self.ensemble else None,
        )


def _cursor_at_end(series: Series, stored: BarReader) -> Cursor:
    """Bars and state are committed together, so the last stored bar is the last one seen."""
    times = stored.bars(series.feed).time
    last = int(times[-1]) if len(times) else None
    return Cursor("", last or 0, series.schedule.night(last or 0), len(times), last)


def _learned(
    series: Series, saved: Checkpoint, cursor: Cursor
) -> tuple[Forecaster, Ensemble | None]:
    forecaster = Forecaster(series.recipe, saved.forecaster.open())
    return forecaster, Ensemble(series.recipe, saved.open_weights()) if cursor.model else None


def _opened(series: Series, part: str, load: Callable[[], T]) -> T | None:
    try:
        return load()
    except ValueError as error:
        log.error("%s: the stored %s is damaged (%s) and starts anew", series.feed, part, error)
        return None
