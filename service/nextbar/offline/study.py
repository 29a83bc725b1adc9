"""One series with its inputs, set up from a command line as the service would run it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nextbar import settings as configuration
from nextbar.bars import Bars
from nextbar.engine import Pending, Series, moves_of
from nextbar.errors import NextbarError
from nextbar.offline.history import fields_of, load
from nextbar.settings import Input, SeriesSettings, Settings, checked
from nextbar.timeframes import Timeframe
from nextbar.watchlist import series_of
from nextbar_models import FIRST_FORECAST, Moves


@dataclass(frozen=True)
class Study:
    series: Series
    bars: Bars
    past: Pending
    files: tuple[Path, ...] = ()  # those that it was read from

    def moves(self) -> Moves:
        return moves_of(self.series, self.bars, self.past)[0]


def study_of(
    what: str,
    timeframe: Timeframe | None = None,
    *,
    config: Path | None = None,
    extra: tuple[str, ...] = (),
    extra_timezone: str | None = None,
    **flags: Any,
) -> Study:
    """`flags` are fields of a `[[series]]` entry; one that is None was not given."""
    settings = configuration.load(config)
    fields = fields_of(what)
    listed = _listed(settings, fields, timeframe, config) if config else None
    if listed:
        same_source = fields["source"] != "file" and ":" not in what
        fields = listed.model_dump() | ({} if same_source else fields) | {"symbol": listed.symbol}
        timeframe = timeframe or (None if fields["path"] else listed.timeframes[0])
    fields |= {name: value for name, value in flags.items() if value is not None}
    entry = checked(SeriesSettings, fields)
    inputs = tuple(_input(name, extra_timezone or flags.get("timezone"), entry) for name in extra)
    entry = entry.model_copy(update={"inputs": entry.inputs + inputs})

    own = load(entry, timeframe, settings, zone_remedy="give --timezone" if entry.inputs else None)
    if len(own.bars) < FIRST_FORECAST:
        raise NextbarError(
            f"{what} has {len(own.bars)} closed bars, and at least {FIRST_FORECAST} are needed;"
            " give a longer history or a finer --timeframe"
        )
    others = []
    for item in entry.inputs:
        # A file on the command line keeps its own timeframe. All else is as in the service.
        wanted = None if item.path and item in inputs else item.timeframe or own.feed.timeframe
        others.append(load(item, wanted, settings, zone_remedy="give --with-timezone"))
    # Two files may bear one name, so each input is known by its place in the list.
    others = [
        replace(item, feed=item.feed._replace(source=str(n))) for n, item in enumerate(others)
    ]
    series = series_of(settings, entry, own.feed.timeframe)
    series = replace(series, feed=own.feed, inputs=tuple(item.feed for item in others))
    files = tuple(item.path for item in (entry, *entry.inputs) if item.path)
    return Study(series, own.bars, Pending([own, *others]), files)


def _input(name: str, zone: str | None, entry: SeriesSettings) -> Input:
    fields = fields_of(name)
    if fields["source"] == "file":
        fields |= {"timezone": zone, "stamps": entry.stamps, "dates": entry.dates}
    return checked(Input, fields)


def _listed(
    settings: Settings, fields: dict[str, Any], timeframe: Timeframe | None, config: Path
) -> SeriesSettings | None:
    """The entry of the settings file that the command means."""
    matching = [
        entry
        for entry in settings.series
        if entry.symbol == fields["symbol"]
        or (entry.path and entry.path.absolute() == fields.get("path"))
    ]
    if not matching and fields["source"] == "file" and len(settings.series) == 1:
        matching = list(settings.series)
    if settings.series and not matching:
        symbols = ", ".join(entry.symbol for entry in settings.series[:10])
        raise NextbarError(f"{config} has no series {fields['symbol']}; it lists {symbols}")
    return max(matching, key=lambda entry: timeframe in entry.timeframes, default=None)
