"""Loads the whole history of a file, or of a symbol at a source."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nextbar.bars import Bars, Feed
from nextbar.errors import NextbarError
from nextbar.files import BarFile, LooseBarFile, read_bars
from nextbar.ingest.closing import FeedDelay, closed_bars
from nextbar.ingest.fetching.subscription import fetch_history
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market
from nextbar.settings import Instrument, Settings
from nextbar.sources.file import check_fits, check_zone_known, options_of
from nextbar.timeframes import Timeframe

log = logging.getLogger(__name__)


def load(
    instrument: Instrument,
    timeframes: Sequence[Timeframe],
    settings: Settings,
    *,
    zone_remedy: str | None = None,
) -> BarUpdate:
    """All closed bars, of a file's own timeframe unless `timeframes` lack it, else of their first.

    With a `zone_remedy`, intraday times must not rest on a guessed zone.
    """
    now, path = int(time.time()), instrument.path
    if path is None:
        return _fetched(instrument, timeframes[0] if timeframes else Timeframe.D1, settings, now)
    found = _read(path, instrument, infer=not timeframes)
    if not isinstance(found, BarFile):  # its spacing alone does not tell
        found = read_bars(path, options_of(instrument, timeframes[0]))
    timeframe = (
        timeframes[0] if timeframes and found.timeframe not in timeframes else found.timeframe
    )
    check_fits(instrument, found.timeframe, timeframe)
    if zone_remedy:
        check_zone_known(instrument, found, zone_remedy)
    market = instrument.market or Market()
    fitted = market.fitted(found.bars.time, found.timeframe)
    bars, held_close = closed_bars(found.bars, found.timeframe, timeframe, fitted, FeedDelay(), now)
    if held_close is not None:
        log.info("%s: a bar has not closed yet, and is left out with any after it", path.name)
    return BarUpdate(Feed("file", instrument.symbol, timeframe), market, bars)


def read_loosely(path: Path, instrument: Instrument) -> Bars:
    """A file's bars, whatever their spacing."""
    return _read(path, instrument, infer=False).bars


def _read(path: Path, instrument: Instrument, *, infer: bool) -> LooseBarFile:
    found = read_bars(path, options_of(instrument), infer=infer)
    for note in found.notes:
        log.info("%s: %s", path.name, note)
    return found


def _fetched(
    instrument: Instrument, timeframe: Timeframe, settings: Settings, now: int
) -> BarUpdate:
    from nextbar.sources.catalogue import sources_of  # slow to import, and files do not need it

    sources = sources_of(settings, cache=False)
    if (source := sources.get(instrument.source)) is None:
        names = ", ".join(name for name in sources if name != "file")
        raise NextbarError(
            f"no bars can be fetched from {instrument.source!r}; use {names} or a file"
        )
    update = fetch_history(source, instrument.symbol, timeframe, now, instrument.market)
    return replace(update, feed=Feed(instrument.source, instrument.symbol, timeframe))
