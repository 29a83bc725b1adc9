"""All that a series carries from one bar to the next, and its stored form."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

import numpy as np
import orjson
from pydantic import TypeAdapter

from nextbar.bars import Feed, Times
from nextbar.engine.arrivals import Extras
from nextbar.engine.reader import BarReader, SeriesBars
from nextbar.engine.series import Series
from nextbar.markets import Market
from nextbar.store.records import Checkpoint
from nextbar_models import FIRST_FORECAST, FORMAT, Ensemble, Forecaster, Record, base_models

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class Revisions:
    """How the stored bars have changed since they were learned."""

    cause: str | None = None
    """Why a rebuild is due now."""
    night: int | None = None
    """Smaller changes are rebuilt once a night later than this one has begun."""
    since: int | None = None
    """The earliest bar that was ever changed. Replay rows from there on saw other data."""
    unsound_through: int | None = None
    """The last bar that is known to be unsound though its prices do not show it."""


@dataclass
class Cursor:
    """Where a series stands in its bars and in its schedule."""

    live_from: int  # bars that closed before this instant count as history
    night: int  # the last night that has had its turn
    series: Series | None = None  # what it was learned as; None if that cannot be used
    format: int = FORMAT
    markets: tuple[Market | None, ...] = ()  # as stored for the series and its inputs, back then
    inferred_market: Market | None = None
    left_out: tuple[tuple[int, int], ...] = ()  # the first and last bar of each stale run
    first_row: int | None = None  # earlier ones were pruned, and are not made again
    first_live: int | None = None  # the first bar that was forecast live
    bars: int = 0
    bar_time: int | None = None
    closed_at: int | None = None
    expires_at: int | None = None
    extras: Extras = field(default_factory=Extras)
    trained_through: int | None = None
    model: str | None = None
    revisions: Revisions = field(default_factory=Revisions)
    delays: dict[str, float] = field(default_factory=dict)  # the least that sources have declared


_CURSOR = TypeAdapter(Cursor)


@dataclass
class State:
    """A series' position, its online models, its record and its nightly ensemble."""

    cursor: Cursor
    forecaster: Forecaster
    record: Record
    ensemble: Ensemble | None = None

    @classmethod
    def new(cls, series: Series, live_from: int) -> Self:
        cursor = Cursor(live_from, series.schedule.night(live_from), series)
        return cls(cursor, Forecaster(series.config), Record(series.config.horizons))

    @classmethod
    def restored(cls, series: Series, saved: Checkpoint, stored: BarReader) -> Self:
        """The stored state. If a part is damaged or of another format, it is not `usable`."""
        feed = series.feed
        cursor = _opened(feed, "position", lambda: _CURSOR.validate_json(saved.cursor))
        cursor = cursor or _cursor_at_end(series, stored)
        record = _opened(feed, "record", lambda: Record.from_bytes(saved.record.open()))
        if record and record.resumable and (learned := cursor.series) and cursor.format == FORMAT:
            cursor.series = replace(learned, feed=feed)  # its source may have changed
            if models := _opened(feed, "model", lambda: _models(learned, saved, cursor)):
                return cls(cursor, models[0], record, models[1])
        record = record or Record(series.config.horizons)
        return cls(replace(cursor, series=None), Forecaster(series.config), record)

    @property
    def usable(self) -> bool:
        return self.cursor.series is not None

    @property
    def series(self) -> Series:
        assert self.cursor.series is not None
        return self.cursor.series

    @property
    def model(self) -> str | None:
        """The model that made the latest forecast."""
        if self.cursor.bars < FIRST_FORECAST:
            return None
        return self.models_for(np.array([self.cursor.bar_time]))[0]

    def models_for(self, times: Times) -> list[str]:
        """The name of the model that forecasts from each bar: the nightly one, or else the base."""
        nightly = self.cursor.model
        return [nightly] * len(times) if nightly else base_models().names(times)

    def view(self, reader: BarReader) -> BarReader:
        """The bars as this state learns from them."""
        cursor = self.cursor
        return SeriesBars(reader, self.series.feed, cursor.left_out, cursor.inferred_market)

    def copy(self) -> "State":
        return State(
            replace(self.cursor), self.forecaster.copy(), self.record.copy(), self.ensemble
        )

    def checkpoint(self, *, weights: bool) -> Checkpoint:
        """The state to store. Weights change once a night, so they go only when asked for."""
        return Checkpoint.of(
            orjson.dumps(self.cursor, default=tuple).decode(),
            self.forecaster.to_bytes(),
            self.record.to_bytes(),
            self.ensemble.weights if weights and self.ensemble else None,
        )


def _cursor_at_end(series: Series, stored: BarReader) -> Cursor:
    times = stored.bars(series.feed).time
    last = int(times[-1]) if len(times) else None
    return Cursor(last or 0, series.schedule.night(last or 0), bars=len(times), bar_time=last)


def _models(
    series: Series, saved: Checkpoint, cursor: Cursor
) -> tuple[Forecaster, Ensemble | None] | None:
    """None if they are whole, but from a version with other features."""
    state, weights = saved.forecaster.open(), saved.open_weights() if cursor.model else None
    with suppress(ValueError):
        ensemble = None if weights is None else Ensemble(series.config, weights)
        return Forecaster(series.config, state), ensemble
    return None


def _opened(feed: Feed, part: str, load: Callable[[], T]) -> T | None:
    try:
        return load()
    except ValueError as error:
        log.error("%s: the stored %s is damaged (%s) and is rebuilt", feed, part, error)
        return None
