"""Bars of shares and indices from the Moscow Exchange's ISS, through apimoex."""

from collections.abc import Iterator
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
import requests
from apimoex.client import ISSClient, ISSMoexError

from nextbar.bars import VOLUME, Bars
from nextbar.markets import Market
from nextbar.markets.moscow import ZONE, calendar_shown_by
from nextbar.markets.zones import to_instants
from nextbar.sources.protocol import Reply, SourceError, Throttled, UnknownSymbol, Unreachable
from nextbar.timeframes import DAY, MINUTE, Timeframe

ISS_URL = "https://iss.moex.com/iss"
INTERVALS = {Timeframe.M1: 1, Timeframe.M10: 10, Timeframe.H1: 60, Timeframe.D1: 24}
PAGE_ROWS = 500
ENOUGH_BARS = 5_000
ENOUGH_MINUTES = 10_000  # 15m bars are built from these

DELAY_SECONDS = 16 * MINUTE  # ISS runs 15 minutes late, and a candle needs a moment to settle
LONGEST_DELAY_SECONDS = 20 * MINUTE


class Listing(NamedTuple):
    """Where a symbol's candles are and when it trades, as found on a day."""

    path: str
    volume_column: str
    market: Market
    day: int


class Fetched(NamedTuple):
    """The answer to a fetch from `start`."""

    start: int | None
    bars: Bars

    def covers(self, start: int | None) -> bool:
        return self.start is None or (start is not None and start >= self.start)


class MoexSource:
    """The Moscow Exchange as a source."""

    timeframes = tuple(INTERVALS)

    def __init__(self, timeout_seconds: float = 10.0) -> None:
        self.timeout_seconds = timeout_seconds
        self._listings: dict[str, Listing] = {}
        self._fetched: dict[tuple[str, Timeframe], Fetched] = {}

    def fetch(self, symbol: str, timeframe: Timeframe, start: int | None, now: int) -> Reply:
        earlier = self._fetched.get((symbol, timeframe))
        kept = earlier.bars if earlier and earlier.covers(start) else Bars.empty()
        try:
            with requests.Session() as session:
                # apimoex sets no time-out.
                session.get = partial(session.get, timeout=self.timeout_seconds)  # type: ignore[method-assign]
                listing = self._listings.get(symbol)
                # A share may be admitted to more sessions, or move to another board.
                if listing is None or listing.day != now // DAY:
                    listing = self._listings[symbol] = _listing(session, symbol, now)
                bars = _candles(session, listing, timeframe, start, kept)
        except (ISSMoexError, OSError, ValueError, LookupError, TypeError) as error:
            raise _explained(error, symbol) from error
        self._fetched[symbol, timeframe] = Fetched(start, bars)
        delay = _delay_seconds(bars, timeframe, listing.market, now)
        return Reply(bars, listing.market, delay_seconds=delay)


def _listing(session: requests.Session, symbol: str, now: int) -> Listing:
    name = quote(symbol.upper(), safe="")
    boards = ISSClient(session, f"{ISS_URL}/securities/{name}.json", {"iss.only": "boards"}).get()
    board = max(boards["boards"], key=lambda row: row["is_primary"], default=None)
    if board is None:
        raise UnknownSymbol(
            f"MOEX does not know the symbol {symbol}. Its symbols look like ROSN, SBER or RTSI."
        )
    if board["market"] == "shares":
        place, volume_column = f"shares/boards/{quote(str(board['boardid']), safe='')}", "volume"
    elif board["market"] == "index":
        place, volume_column = "index", "value"  # an index has only its shares' turnover
    else:
        raise UnknownSymbol(
            f"{symbol} trades on MOEX's {board['market']} market, and the moex source has only "
            "shares and indices. Use a file, push, or your own source."
        )
    path = f"engines/stock/markets/{place}/securities/{quote(str(board['secid']), safe='')}"
    listing = Listing(path, volume_column, Market(ZONE), now // DAY)
    hourly = next(_pages(session, listing, Timeframe.H1, None))
    return listing._replace(market=Market(ZONE, calendar_shown_by(hourly.time)))


def _candles(
    session: requests.Session, listing: Listing, timeframe: Timeframe, start: int | None, kept: Bars
) -> Bars:
    """Reads back from the newest candle until it has enough, or meets `kept` bars unchanged."""
    enough = ENOUGH_MINUTES if timeframe is Timeframe.M1 else ENOUGH_BARS
    bars = Bars.empty()
    for page in _pages(session, listing, timeframe, start):
        count, bars = len(bars), page.merged(bars)
        if len(bars) == count:
            break
        oldest = int(bars.time[0])
        # After a split ISS restates its candles, and then the kept ones are no use.
        if np.array_equal(kept.between(oldest, oldest).values, bars.values[:1], equal_nan=True):
            bars = kept.between(None, oldest).merged(bars)
            break
        if len(bars) >= enough if start is None else oldest <= start:
            break
    return bars.between(start, None)


def _pages(
    session: requests.Session, listing: Listing, timeframe: Timeframe, start: int | None
) -> Iterator[Bars]:
    """Newest first. A candle that begins meanwhile makes a row come twice, but skips none."""
    columns = "open", "high", "low", "close", listing.volume_column
    query: dict[str, str | int] = {
        "interval": INTERVALS[timeframe],
        "iss.reverse": "true",
        "iss.only": "candles",
        "candles.columns": ",".join(["begin", *columns]),
    }
    if start is not None:
        query["from"] = str(np.datetime64(start // DAY, "D"))  # never after the date in Moscow
    for tables in ISSClient(session, f"{ISS_URL}/{listing.path}/candles.json", query):
        rows = tables["candles"]
        yield _bars(rows, columns, timeframe)
        if len(rows) < PAGE_ROWS:
            return


def _bars(rows: list[dict[str, Any]], columns: tuple[str, ...], timeframe: Timeframe) -> Bars:
    if not rows:
        return Bars.empty()
    readings = np.array([row["begin"] for row in rows], "datetime64[s]").astype(np.int64)
    labels = to_instants(readings, ZONE) if timeframe.intraday else readings // DAY * DAY
    times, order = np.unique(labels, return_index=True)
    values = np.array([[row[column] for column in columns] for row in rows], np.float64)[order]
    values[values[:, VOLUME] == 0, VOLUME] = np.nan
    return Bars(times, values)


def _delay_seconds(bars: Bars, timeframe: Timeframe, market: Market, now: int) -> int:
    """ISS does not mark a provisional candle. One that nothing follows yet is given more time."""
    if not len(bars):
        return DELAY_SECONDS
    age = now - int(market.close_times(bars.time[-1:], timeframe)[0])
    return LONGEST_DELAY_SECONDS if DELAY_SECONDS <= age < LONGEST_DELAY_SECONDS else DELAY_SECONDS


def _explained(error: Exception, symbol: str) -> SourceError:
    cause = error.__cause__
    if isinstance(cause, requests.HTTPError) and cause.response is not None:
        status = cause.response.status_code
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            return Throttled("MOEX is refusing requests because there were too many (HTTP 429).")
        return SourceError(f"MOEX answered the request for {symbol} with an error (HTTP {status}).")
    if isinstance(error, requests.Timeout | requests.ConnectionError):
        why = "no answer in time" if isinstance(error, requests.Timeout) else "no connection"
        return Unreachable(f"MOEX cannot be reached ({why}). Check the network.")
    return SourceError(f"MOEX's reply for {symbol} could not be read ({error!r:.200}).")
