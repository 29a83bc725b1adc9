"""Loads the whole history of what a user named: a file, or a symbol at a source."""

import logging
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nextbar.bars import Bars, Feed
from nextbar.collector import fetch_history
from nextbar.collector.closing import summed
from nextbar.deliveries import Delivery
from nextbar.errors import NextbarError
from nextbar.files import BarFile, read_bars
from nextbar.markets import Market
from nextbar.settings import Instrument, Settings, named
from nextbar.sources.catalogue import sources_of
from nextbar.sources.file import check_fits, check_zone_known, options_of, path_of
from nextbar.sources.protocol import Source
from nextbar.timeframes import Timeframe

log = logging.getLogger(__name__)

_FILE_NAME = re.compile(r"\.(csv|tsv|txt|gz|zip|parquet|feather|json|xlsx?)$|^[^:]*[/\\]", re.I)
_TIMEFRAME_SUFFIX = re.compile(rf"[_\-. ]({'|'.join(Timeframe)})$")


def fields_of(what: str) -> dict[str, Any]:
    """The fields of an instrument. A mistyped file name is never sent to Yahoo as a symbol."""
    fields = named(what)
    if fields["source"] == "file":
        path = Path(fields["path"])
    elif _FILE_NAME.search(what) or os.path.isfile(what):  # noqa: PTH113, which raises on long names
        path = Path(what)
    else:
        return fields
    stem = re.sub(r"(\.(csv|tsv|txt|gz|zip|parquet|feather))+$", "", path.name, flags=re.I)
    symbol = _TIMEFRAME_SUFFIX.sub("", stem).strip() or "file"
    return {"source": "file", "symbol": symbol, "path": path.absolute()}


def load(
    instrument: Instrument,
    timeframe: Timeframe | None,
    settings: Settings,
    *,
    zone_remedy: str | None = None,
) -> Delivery:
    """All closed bars. With a `zone_remedy`, intraday times must not rest on a guessed zone."""
    now = int(time.time())
    if instrument.source != "file":
        return _fetched(
            instrument, timeframe or Timeframe.D1, sources_of(settings, cache=False), now
        )
    found = _read_file(instrument, timeframe)
    if zone_remedy:
        check_zone_known(instrument, found, zone_remedy)
    market, bars = instrument.market or Market(), found.bars
    if timeframe and timeframe != found.timeframe:
        bars = summed(bars, found.timeframe, timeframe, market)
    feed = Feed("file", instrument.symbol, timeframe or found.timeframe)
    if bars.time[-1] <= now < market.close_times(bars.time[-1:], feed.timeframe)[0]:
        log.info("%s: the last bar has not closed yet, and is left out", instrument.path)
        bars = bars[:-1]
    return Delivery(feed, market, bars)


def _read_file(instrument: Instrument, timeframe: Timeframe | None) -> BarFile:
    """The file's own bars, which may be finer than the timeframe."""
    path = path_of(instrument)
    found = read_bars(path, options_of(instrument), infer=timeframe is None)
    if not isinstance(found, BarFile):
        found = read_bars(path, options_of(instrument, timeframe))
    check_fits(path, found.timeframe, timeframe or found.timeframe)
    _tell(path, found.notes)
    return found


def read_loosely(instrument: Instrument) -> Bars:
    """The file's bars, whatever their spacing."""
    found = read_bars(path_of(instrument), options_of(instrument), infer=False)
    _tell(path_of(instrument), found.notes)
    return found.bars


def _tell(path: Path, notes: tuple[str, ...]) -> None:
    for note in notes:
        log.info("%s: %s", path.name, note)


def _fetched(
    instrument: Instrument, timeframe: Timeframe, sources: Mapping[str, Source], now: int
) -> Delivery:
    if (source := sources.get(instrument.source)) is None:
        names = ", ".join(name for name in sources if name != "file")
        raise NextbarError(
            f"no bars can be fetched from {instrument.source!r}; use {names} or a file"
        )
    bars, market = fetch_history(source, instrument.symbol, timeframe, now, instrument.market)
    feed = Feed(instrument.source, instrument.symbol, timeframe)
    return Delivery(feed, market, bars)
