"""Bars from a file, which another program may keep appending to."""

import logging
import threading
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from nextbar.bars import Feed
from nextbar.errors import NextbarError
from nextbar.files import BarFile, FileOptions, read_bars
from nextbar.markets import Market
from nextbar.settings import Input, Instrument, SeriesSettings
from nextbar.sources.protocol import Reply, SourceError
from nextbar.timeframes import Timeframe

log = logging.getLogger(__name__)


class Reading(NamedTuple):
    """What one version of a file holds, or why it cannot be read."""

    version: tuple[int, int, int]
    found: BarFile | str


class FollowedFile:
    """A file that is read once for each change, however many feeds ask and how often."""

    def __init__(self, path: Path, options: FileOptions) -> None:
        self._path, self._options = path, options
        self._lock = threading.Lock()
        self._reading: Reading | None = None
        self._noted: tuple[str, ...] = ()

    def bars(self) -> BarFile:
        with self._lock:
            self._reading = self._current()
            found = self._reading.found
        if isinstance(found, str):
            raise SourceError(found)
        return found

    def _current(self) -> Reading:
        stat = self._path.stat()
        version, known = (stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size), self._reading
        if known and known.version == version:
            return known
        try:
            found = read_bars(self._path, self._options, growing=True)
        except NextbarError as error:
            return Reading(version, str(error))
        for note in found.notes:
            if note not in self._noted:
                log.info("%s: %s", self._path, note)
        self._noted = found.notes
        return Reading(version, found)


class FileSource:
    """The source of the series whose settings name a `path`."""

    poll_seconds = 2.0

    def __init__(self) -> None:
        self._feeds: dict[tuple[str, Timeframe], tuple[Instrument, FollowedFile, bool]] = {}

    def set_instruments(
        self, instruments: Mapping[Feed, Instrument], joined: Collection[Feed]
    ) -> None:
        """Learns where each feed's file is, and which feeds are joined to others."""
        shared = cache(FollowedFile)
        self._feeds = {
            (feed.symbol, feed.timeframe): (
                item,
                shared(item.path, options_of(item)),
                feed in joined,
            )
            for feed, item in instruments.items()
            if item.path
        }

    def fetch(self, symbol: str, timeframe: Timeframe, start: int | None, now: int) -> Reply:
        instrument, file, joined = self._feeds[symbol, timeframe]
        try:
            found = file.bars()
        except OSError as error:
            raise SourceError(
                f"cannot read {instrument.path}: {error.strerror}. Check the series' path."
            ) from error
        if joined:
            check_zone_known(instrument, found, 'set timezone = "..." for it')
        check_fits(instrument, found.timeframe, timeframe)
        market = instrument.market or Market()
        return Reply(found.bars, market, timeframe=found.timeframe, whole=True)


def options_of(instrument: Instrument, timeframe: Timeframe | None = None) -> FileOptions:
    zone = instrument.market.zone if instrument.market else None
    return FileOptions(
        timeframe,
        zone,
        instrument.stamps,
        instrument.dates,
        instrument.decimal,
        dict(instrument.columns.items()),
        features=instrument.features if isinstance(instrument, SeriesSettings) else (),
        calendar=instrument.calendar,
        closes_only=isinstance(instrument, Input),
    )


def check_zone_known(instrument: Instrument, found: BarFile, remedy: str) -> None:
    if found.timeframe.intraday and not found.zoned and instrument.market is None:
        raise SourceError(
            f"{instrument.path}: its times have no offset, and joining it to another series on a"
            f" guessed zone could leak the future; {remedy}"
        )


def check_fits(instrument: Instrument, found: Timeframe, wanted: Timeframe) -> None:
    if wanted.seconds % found.seconds:
        raise SourceError(
            f"{instrument.path} holds {found} bars, and {wanted} bars cannot be built from them"
        )
