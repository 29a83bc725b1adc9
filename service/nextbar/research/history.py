"""Loads the whole history that a WHAT names: a file, a symbol at a source, or a listed series."""

import logging
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from nextbar.bars import Bars, Feed
from nextbar.errors import NextbarError
from nextbar.files import BarFile, LooseBarFile, read_bars
from nextbar.ingest.closing import FeedDelay, closed_bars
from nextbar.ingest.fetching.subscription import fetch_history
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market
from nextbar.settings import Instrument, SeriesSettings, Settings, checked, named
from nextbar.settings import load as load_settings
from nextbar.sources.file import check_fits, check_zone_known, options_of
from nextbar.sources.protocol import set_instruments
from nextbar.timeframes import Timeframe

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

_SUFFIXES = re.compile(r"(\.(csv|tsv|txt|gz|zip|parquet|feather|json|xlsx?|zst))+$", re.IGNORECASE)
_FOLDER = re.compile(r"^[^:]*[/\\]")
_TIMEFRAME = re.compile(rf"[_\-. ]({'|'.join(Timeframe)})$")


class Frame(NamedTuple):
    """A DataFrame of bars, which is read as a file of that name would be."""

    symbol: str
    data: "pd.DataFrame"


What = str | Frame


def load_bars(
    what: What, timeframe: Timeframe | None = None, *, config: Path | None = None, **flags: Any
) -> Bars:
    """`flags` are fields of a `[[series]]` entry. With no timeframe, any spacing is accepted."""
    settings = load_settings(config)
    entry = entry_of(what, timeframe, settings, flags)
    if entry.path and not entry.timeframes:
        return _read(_contents(what, entry.path), entry, infer=False).bars
    return load_history(entry, entry.timeframes, settings, what).bars


@contextmanager
def notes_once() -> Iterator[None]:
    """Bars that are loaded again within the block do not repeat their notes."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        new = record.getMessage() not in said
        said.add(record.getMessage())
        return new

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


def fields_of(what: What) -> dict[str, Any]:
    """The fields of an instrument. A mistyped file name is never sent to Yahoo as a symbol."""
    if isinstance(what, Frame):
        return {"source": "file", "symbol": what.symbol, "path": Path(what.symbol)}
    fields = named(what)
    exists = os.path.isfile(what)  # noqa: PTH113, which raises on a name that is too long
    if fields["source"] == "file":
        path = Path(fields["path"])
    elif exists or _SUFFIXES.search(what) or _FOLDER.search(what):
        path = Path(what)
    else:
        return fields
    symbol = _TIMEFRAME.sub("", _SUFFIXES.sub("", path.name)).strip() or "file"
    return {"source": "file", "symbol": symbol, "path": path.absolute()}


def entry_of(
    what: What, timeframe: Timeframe | None, settings: Settings, flags: dict[str, Any]
) -> SeriesSettings:
    """The settings' entry for a name, under the flags. No timeframes means that none was named."""
    fields = fields_of(what)
    by_symbol = fields["source"] != "file" and ":" not in what
    # A listed pair such as BTC/USDT only looks like a path.
    if any(entry.symbol == what for entry in settings.series) and not os.path.isfile(str(what)):  # noqa: PTH113
        fields, by_symbol = {"symbol": what}, True
    if listed := _listed_entry(settings, fields, timeframe):
        fields = listed.model_dump() | ({} if by_symbol else fields) | {"symbol": listed.symbol}
    entry = checked(SeriesSettings, fields | flags)
    listed_timeframes = (
        listed.timeframes if listed and "timeframes" in listed.model_fields_set else ()
    )
    return entry.model_copy(update={"timeframes": (timeframe,) if timeframe else listed_timeframes})


def _listed_entry(
    settings: Settings, fields: dict[str, Any], timeframe: Timeframe | None
) -> SeriesSettings | None:
    path = fields["path"].resolve() if "path" in fields else None
    matching = [entry for entry in settings.series if entry.path and entry.path.resolve() == path]
    matching = matching or [entry for entry in settings.series if entry.symbol == fields["symbol"]]
    if not matching and path and len(settings.series) == 1:
        matching = list(settings.series)
    if settings.series and not matching:
        symbols = ", ".join(entry.symbol for entry in settings.series[:10])
        raise NextbarError(f"the settings have no series {fields['symbol']}; they list {symbols}")
    return max(matching, key=lambda entry: timeframe in entry.timeframes, default=None)


def load_history(
    instrument: Instrument,
    timeframes: Sequence[Timeframe],
    settings: Settings,
    what: What | None = None,
    *,
    zone_remedy: str | None = None,
    notes: list[str] | None = None,
) -> BarUpdate:
    """All closed bars, of a file's own timeframe unless `timeframes` lack it, else of their first.

    `what` holds the bars if they are a frame. With a `zone_remedy`, intraday times must not rest
    on a guessed zone. `notes` receives the reader's notes on a file.
    """
    now, path = int(time.time()), instrument.path
    if path is None:
        return _fetch(instrument, timeframes[0] if timeframes else Timeframe.D1, settings, now)
    found = _read(_contents(what, path), instrument, infer=not timeframes)
    if not isinstance(found, BarFile):  # its spacing alone does not tell
        found = read_bars(_contents(what, path), options_of(instrument, timeframes[0]))
    timeframe = (
        timeframes[0] if timeframes and found.timeframe not in timeframes else found.timeframe
    )
    if notes is not None:
        notes += found.notes
    check_fits(instrument, found.timeframe, timeframe)
    if zone_remedy:
        check_zone_known(instrument, found, zone_remedy)
    market = instrument.market or Market()
    fitted = market.fitted(found.bars.time, found.timeframe)
    bars, held_close = closed_bars(found.bars, found.timeframe, timeframe, fitted, FeedDelay(), now)
    if held_close is not None:
        log.warning("%s: a bar has not closed yet, and is left out with any after it", path.name)
    return BarUpdate(Feed("file", instrument.symbol, timeframe), market, bars)


def _contents(what: What | None, path: Path) -> "Path | pd.DataFrame":
    return what.data if isinstance(what, Frame) else path


def _read(source: "Path | pd.DataFrame", instrument: Instrument, *, infer: bool) -> LooseBarFile:
    found = read_bars(source, options_of(instrument), infer=infer)
    for note in found.notes:
        log.warning("%s: %s", source.name if isinstance(source, Path) else instrument.symbol, note)
    return found


def _fetch(instrument: Instrument, timeframe: Timeframe, settings: Settings, now: int) -> BarUpdate:
    from nextbar.sources.catalogue import sources_of  # slow to import, and files do not need it

    sources = sources_of(settings, cache=False)
    source, feed = sources[instrument.source], Feed(instrument.source, instrument.symbol, timeframe)
    set_instruments(sources, {feed: instrument}, ())
    update = fetch_history(source, instrument.symbol, timeframe, now, instrument.market)
    return replace(update, feed=feed)
