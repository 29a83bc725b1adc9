"""One series with its inputs, set up as the service would run it."""

import logging
import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from nextbar import settings as configuration
from nextbar.bars import Bars, Edge
from nextbar.engine import PendingBars, Series, log_returns_of
from nextbar.engine.series import series_of
from nextbar.errors import NextbarError
from nextbar.ingest.alignment import misalignment
from nextbar.ingest.update import BarUpdate
from nextbar.research.history import What, entry_of, fields_of, load_history
from nextbar.settings import Input, Settings, checked
from nextbar.timeframes import Timeframe
from nextbar_models import FIRST_FORECAST, LogReturns

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    """A series' settings and bars, with a reader that also holds the bars of its inputs."""

    series: Series
    bars: Bars
    reader: PendingBars
    files: tuple[Path, ...] = ()  # those that it was read from
    notes: tuple[str, ...] = ()  # on the rows of its file that were dropped or mended

    def log_returns(self) -> LogReturns:
        return log_returns_of(self.series, self.bars, self.reader)[0]

    def retrained_every(self, bars: int | None) -> "Dataset":
        schedule = replace(self.series.schedule, every_bars=bars)
        return replace(self, series=replace(self.series, schedule=schedule))


def load_dataset(
    what: What,
    timeframe: Timeframe | None = None,
    *,
    config: Path | None = None,
    extra: tuple[What, ...] = (),
    extra_timezone: str | None = None,
    extra_stamps: Edge | None = None,
    extra_delay: int = 0,
    horizon: int | list[int] = 1,
    **flags: Any,
) -> Dataset:
    """`flags` are fields of a `[[series]]` entry; one that is None was not given."""
    settings = configuration.load(config)
    given = {name: value for name, value in flags.items() if value is not None}
    entry = entry_of(what, timeframe, settings, given)
    wanted_horizons = horizon if isinstance(horizon, list) else [horizon]
    if added := [n for n in wanted_horizons if n not in entry.horizons]:
        entry = entry_of(what, timeframe, settings, given | {"horizons": (*entry.horizons, *added)})
    zone = extra_timezone or given.get("timezone")
    reading = {"timezone": zone, "stamps": extra_stamps or entry.stamps, "dates": entry.dates}
    inputs = tuple(_input(name, extra_delay, reading) for name in extra)
    entry = entry.model_copy(update={"inputs": entry.inputs + inputs})
    if any(item.timezone for item in inputs) and not extra_timezone:
        log.info("--with files are in %s too, unless --with-timezone says", given["timezone"])

    remedy = "give --timezone" if entry.inputs else None
    notes: list[str] = []
    own = load_history(entry, entry.timeframes, settings, what, zone_remedy=remedy, notes=notes)
    if len(own.bars) < FIRST_FORECAST:
        named = what if isinstance(what, str) else what.symbol
        raise NextbarError(
            f"{named} has {len(own.bars)} closed bars, and at least {FIRST_FORECAST} are needed;"
            " give a longer history or a finer --timeframe"
        )
    others = []
    names = [*[None] * (len(entry.inputs) - len(extra)), *extra]
    for item, name in zip(entry.inputs, names, strict=True):
        # A file on the command line keeps its own timeframe. All else is as in the service.
        wanted = () if item.path and name else (item.timeframe or own.feed.timeframe,)
        load = partial(_load_input, wanted, settings, name)
        other = load(item)
        # How a vendor stamps intraday bars says nothing of its days and weeks, nor the reverse.
        intraday = own.feed.timeframe.intraday and other.feed.timeframe.intraday
        if name and item.stamps and not extra_stamps and not intraday:
            other = load(item.model_copy(update={"stamps": None}))
        if cause := misalignment(own, other):
            raise NextbarError(f"{cause} The options are --stamps and --with-stamps.")
        others.append(other)
    # Two files may bear one name, so each input is known by its place in the list.
    others = [
        replace(item, feed=item.feed._replace(source=str(n))) for n, item in enumerate(others)
    ]
    series = series_of(settings, entry, own.feed.timeframe)
    lags = tuple(
        max(lag, math.ceil((item.delay_seconds or 0) - (own.delay_seconds or 0)))
        for lag, item in zip(series.input_lags, others, strict=True)
    )
    inputs_read = tuple(item.feed for item in others)
    series = replace(series, feed=own.feed, inputs=inputs_read, input_lags=lags)
    files = tuple(item.path for item in (entry, *entry.inputs) if item.path)
    return Dataset(series, own.bars, PendingBars([own, *others]), files, tuple(notes))


def _load_input(
    wanted: tuple[Timeframe, ...], settings: Settings, name: What | None, item: Input
) -> BarUpdate:
    try:
        return load_history(item, wanted, settings, name, zone_remedy="give --with-timezone")
    except NextbarError as error:
        if name and "stamps" in str(error):
            raise NextbarError(f"{error} For an input, the option is --with-stamps.") from error
        raise


def _input(name: What, delay: int, reading: dict[str, Any]) -> Input:
    fields = fields_of(name) | {"delay_seconds": delay}
    if fields["source"] == "file":
        fields |= reading
    return checked(Input, fields)
