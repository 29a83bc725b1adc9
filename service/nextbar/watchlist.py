"""Turns settings into the series that the engine runs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nextbar.bars import Feed
from nextbar.engine import Schedule, Series
from nextbar.errors import NextbarError
from nextbar.markets import Market
from nextbar.settings import Instrument, SeriesSettings, Settings
from nextbar.timeframes import Timeframe
from nextbar_models import Recipe


@dataclass(frozen=True)
class Watchlist:
    series: tuple[Series, ...]
    instruments: dict[Feed, Instrument]  # of the series and of their inputs

    @cached_property
    def markets(self) -> dict[Feed, Market | None]:
        return {feed: instrument.market for feed, instrument in self.instruments.items()}

    @property
    def joined(self) -> set[Feed]:
        """The feeds whose times are compared with another's."""
        return {feed for item in self.series if item.inputs for feed in (item.feed, *item.inputs)}


def watchlist_of(settings: Settings) -> Watchlist:
    series, own = [], {}
    inputs: dict[Feed, Instrument] = {}
    for entry in settings.series:
        for timeframe in entry.timeframes:
            series.append(series_of(settings, entry, timeframe))
            own[series[-1].feed] = entry
            inputs |= dict(zip(series[-1].inputs, entry.inputs, strict=True))
    for feed in inputs:
        if feed.source == "push" and feed not in own:
            raise NextbarError(f"the input {feed} is pushed, so list it as a series too")
    return Watchlist(tuple(series), inputs | own)


def series_of(settings: Settings, entry: SeriesSettings, timeframe: Timeframe) -> Series:
    chosen: dict[str, Any] = {}
    for tuning in (settings, entry):
        values = {"window": tuning.window, "hidden": tuning.layers, "seed": tuning.seed}
        chosen |= {name: value for name, value in values.items() if value is not None}
    return Series(
        Feed(entry.source, entry.symbol, timeframe),
        tuple(Feed(item.source, item.symbol, item.timeframe or timeframe) for item in entry.inputs),
        Recipe(timeframe.seconds, inputs=len(entry.inputs), cost=entry.cost_bps / 1e4, **chosen),
        Schedule(settings.nightly_hour),
        tuple(item.delay_seconds for item in entry.inputs),
    )
