"""Turns settings into the series that the engine runs."""

from dataclasses import dataclass
from functools import cached_property

from nextbar.bars import Feed
from nextbar.engine.series import Series, series_of
from nextbar.errors import NextbarError
from nextbar.markets import Market
from nextbar.settings import Instrument, Settings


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
