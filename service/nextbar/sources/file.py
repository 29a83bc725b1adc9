"""Bars from a file, which another program may keep appending to."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path

from nextbar.bars import Bars, Feed
from nextbar.errors import NextbarError
from nextbar.files import BarFile, FileOptions, read_bars
from nextbar.markets import Market
from nextbar.settings import Instrument
from nextbar.sources.protocol import Reply, SourceError
from nextbar.timeframes import Timeframe

log = logging.getLogger(__name__)

KEPT_BARS = 2_000  # of an unchanged file, so that asking again reads nothing


class FileSource:
    poll_seconds = 2.0

    def __init__(self) -> None:
        self._files: dict[str, Instrument] = {}
        self._joined: set[str] = set()
        self._last_read: dict[str, tuple[tuple[int, int], Reply]] = {}

    def follow(self, instruments: Mapping[Feed, Instrument], joined: Collection[Feed]) -> None:
        """Learns where each symbol's file is, and which are joined to other series."""
        self._files = {feed.symbol: item for feed, item in instruments.items() if item.path}
        self._joined = {feed.symbol for feed in joined}
        self._last_read = {}

    def fetch(self, symbol: str, timeframe: Timeframe, start: int | None, now: int) -> Reply:
        try:
            reply = self._reply(symbol, start)
            check_fits(path_of(self._files[symbol]), reply.timeframe or timeframe, timeframe)
        except NextbarError as error:
            raise SourceError(str(error)) from error
        except OSError as error:
            raise SourceError(f"cannot read {error.filename}: {error.strerror}") from error
        return Reply(reply.bars.between(start, None), reply.market, timeframe=reply.timeframe)

    def _reply(self, symbol: str, start: int | None) -> Reply:
        instrument = self._files[symbol]
        stat = path_of(instrument).stat()
        version = stat.st_mtime_ns, stat.st_size
        known = self._last_read.get(symbol)
        if known and known[0] == version and start is not None and start >= known[1].bars.time[0]:
            return known[1]
        found = read_bars(path_of(instrument), options_of(instrument), growing=True)
        if symbol in self._joined:
            check_zone_known(instrument, found, 'set timezone = "..." for it')
        for note in () if known else found.notes:
            log.info("%s: %s", instrument.path, note)
        market, tail = instrument.market or Market(), found.bars[-KEPT_BARS:]
        kept = Bars(tail.time.copy(), tail.values.copy())  # a view would keep the whole file
        self._last_read[symbol] = version, Reply(kept, market, timeframe=found.timeframe)
        return Reply(found.bars, market, timeframe=found.timeframe)


def path_of(instrument: Instrument) -> Path:
    assert instrument.path is not None
    return instrument.path


def options_of(instrument: Instrument, timeframe: Timeframe | None = None) -> FileOptions:
    zone = instrument.market.zone if instrument.market else None
    return FileOptions(timeframe, zone, instrument.stamps, instrument.dates, instrument.decimal)


def check_zone_known(instrument: Instrument, found: BarFile, remedy: str) -> None:
    if found.timeframe.intraday and not found.zoned and instrument.market is None:
        raise NextbarError(
            f"{instrument.path}: its times have no offset, and joining it to another series on a"
            f" guessed zone could leak the future; {remedy}"
        )


def check_fits(path: Path, found: Timeframe, wanted: Timeframe) -> None:
    if wanted.seconds % found.seconds:
        raise SourceError(f"{path} holds {found} bars, and {wanted} bars cannot be built from them")
