"""Bars from Yahoo Finance, through yfinance."""

import logging
import re
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nextbar.bars import HIGH, LOW, VOLUME, Bars
from nextbar.markets import Market
from nextbar.markets.calendars import ALWAYS
from nextbar.markets.zones import index_times
from nextbar.sources.protocol import (
    Reply,
    SourceError,
    Split,
    Throttled,
    UnknownSymbol,
    Unreachable,
)
from nextbar.sources.yahoo_exchanges import exchange_of
from nextbar.timeframes import DAY, MINUTE, Timeframe

# Currencies whose prices Yahoo gives now in the main unit and now in its fraction.
SUBUNITS = {"GBp": 100, "GBP": 100, "ZAc": 100, "ZAR": 100, "ILA": 100, "ILS": 100, "KWF": 1000}


# A day inside Yahoo's limits, since asking for more gives no data at all. Its own 30m and weekly
# bars are mislabelled, so those are built from these.
LOOK_BACK_DAYS = {
    Timeframe.M1: 29,
    Timeframe.M2: 42,
    Timeframe.M5: 59,
    Timeframe.M15: 59,
    Timeframe.H1: 729,
    Timeframe.D1: 36_500,
}
MINUTES_SPAN = 7 * DAY  # the most that one request for 1m bars covers
ENOUGH_BARS = 5_000

# yfinance puts the symbol into the URL's path as it is.
SYMBOL = re.compile(r"[\w^][\w^=.&+-]{0,39}", re.ASCII)
# Currencies, futures and coins. Yahoo ends their day at 23:59, and yfinance drops that minute's
# bar unless it is asked for extended hours, of which these have none.
ROUND_THE_CLOCK = re.compile(r".*(=X|=F|-(USDT?|EUR|GBP|JPY|CAD|AUD|INR|BTC|ETH))")
COIN = re.compile(r"\w+-[A-Z]{3,4}")


class YahooSource:
    """Yahoo as a source. `cache_dir` saves requests: it holds yfinance's cookie and zones."""

    timeframes = tuple(LOOK_BACK_DAYS)

    def __init__(self, cache_dir: Path | None = None, timeout_seconds: float = 10.0) -> None:
        self._cache_dir = cache_dir
        self._timeout_seconds = timeout_seconds
        self._starting = threading.Lock()
        self._started = False

    def fetch(self, symbol: str, timeframe: Timeframe, start: int | None, now: int) -> Reply:
        if not SYMBOL.fullmatch(symbol):
            raise UnknownSymbol(
                f"{symbol!r} is not a Yahoo symbol. Those look like AAPL, ^GSPC, BZ=F or BTC-USD."
            )
        coin = not timeframe.intraday and COIN.fullmatch(symbol.upper())
        if coin and (days := self._coin_days(symbol, start, now)):
            return days
        # A day's session may open before 00:00Z of its date.
        margin = 0 if timeframe.intraday else DAY
        currency = symbol.upper().endswith("=X")
        if currency and not timeframe.intraday:
            # The "close" of Yahoo's daily FX row is the day's first price. Its hours are sound.
            timeframe = Timeframe.H1
        # yfinance takes a start of 0 for none at all.
        earliest = max(now - LOOK_BACK_DAYS[timeframe] * DAY, DAY)
        first = earliest if start is None else max(earliest, min(start, now) - margin)
        if timeframe is Timeframe.M1:
            reply = self._minutes(symbol, first, now + MINUTE, whole=start is not None)
        else:
            reply = self._chart(symbol, timeframe, first, now + MINUTE)
        may_hide_splits = timeframe.intraday and not currency and len(reply.bars)
        if may_hide_splits and start is not None and start < earliest:
            # The bars in between are lost, but a split among them must not be.
            missed = self._chart(symbol, Timeframe.D1, start, earliest).splits
            reply = replace(reply, splits=missed + reply.splits)
        return reply

    def _coin_days(self, symbol: str, start: int | None, now: int) -> Reply | None:
        """Hourly bars to sum into days, since a coin's daily row comes hours late. None if none.

        That row differs a little from the sum, so taking it later would revise every day. It stands
        in, as the day's only bar, just where there are no hourly bars.
        """
        reach = (now // DAY - LOOK_BACK_DAYS[Timeframe.H1] + 2) * DAY
        first = reach if start is None else max(reach, min(start, now) // DAY * DAY)
        reply = self._chart(symbol, Timeframe.H1, first - DAY, now + MINUTE)
        hours = reply.bars.between(first, None)
        if reply.market.calendar != ALWAYS or not len(hours):
            return None
        if start is None or start < reach:
            days = self._chart(symbol, Timeframe.D1, start or DAY, int(hours.time[-1])).bars
            hours = days[~np.isin(days.time, hours.time // DAY * DAY)].merged(hours)
        return replace(reply, bars=hours)

    def _minutes(self, symbol: str, first: int, end: int, *, whole: bool) -> Reply:
        """1m bars in spans, from the newest back."""
        start = max(first, end - MINUTES_SPAN)
        reply = self._chart(symbol, Timeframe.M1, start, end)
        while start > first and (whole or len(reply.bars) < ENOUGH_BARS):
            # Spans overlap by a bar, whose volume is known only from the older one.
            oldest = int(reply.bars.time[0]) if len(reply.bars) else start
            end = min(oldest + MINUTE, start + MINUTES_SPAN // 2)
            start = max(first, end - MINUTES_SPAN)
            older = self._chart(symbol, Timeframe.M1, start, end)
            splits = tuple(sorted({*older.splits, *reply.splits}))
            reply = replace(reply, bars=reply.bars.merged(older.bars), splits=splits)
        return reply

    def _chart(self, symbol: str, timeframe: Timeframe, start: int, end: int) -> Reply:
        yfinance = self._library()
        try:
            ticker = yfinance.Ticker(symbol)
            frame = self._history(ticker, timeframe, start, end)
            meta = ticker.get_history_metadata()
        except Exception as error:
            raise _explained(error, symbol) from error
        finally:
            # yfinance memoises some replies, failures too, so that a retry would send nothing.
            yfinance.data.YfData.cache_get.cache_clear()
        return _reply(symbol, frame, meta)

    def _history(self, ticker: Any, timeframe: Timeframe, start: int, end: int) -> Any:
        """yfinance's table, or None if the period has no bars."""
        from yfinance.exceptions import YFPricesMissingError

        try:
            return ticker.history(
                interval=timeframe.value,
                start=start,
                end=end,
                prepost=timeframe is Timeframe.M1
                and bool(ROUND_THE_CLOCK.fullmatch(ticker.ticker)),
                auto_adjust=False,  # or every dividend would rewrite history
                timeout=self._timeout_seconds,
            )
        except YFPricesMissingError as error:
            if error.yahoo_reason is not None:
                raise
        except KeyError as error:
            if error.args != ("timestamp",):
                raise
        return None

    def _library(self) -> Any:
        with self._starting:
            import yfinance

            if not self._started:
                # Otherwise time-outs and server errors look like a period without bars.
                yfinance.config.debug.hide_exceptions = False
                # It would repeat, at every retry, what the collector says once.
                logging.getLogger("yfinance").setLevel(logging.CRITICAL)
                if self._cache_dir is not None:
                    yfinance.set_tz_cache_location(str(self._cache_dir))
                # yfinance makes their tables at first use, with no lock against a second thread.
                for cache in (yfinance.cache.get_tz_cache(), yfinance.cache.get_cookie_cache()):
                    cache.initialise()
                self._started = True
        return yfinance


def _explained(error: Exception, symbol: str) -> SourceError:
    from yfinance import exceptions

    reason = getattr(error, "yahoo_reason", None)
    if isinstance(error, exceptions.YFRateLimitError):
        return Throttled("Yahoo is refusing requests because there were too many (HTTP 429).")
    if (
        isinstance(error, exceptions.YFTzMissingError)
        or type(error).__name__ == "HTTPError"  # from yfinance's second try at a symbol's zone
        or "delisted" in (reason or "")
    ):
        return UnknownSymbol(
            f"Yahoo does not know the symbol {symbol}. Check its spelling on finance.yahoo.com."
        )
    if reason is not None:
        return SourceError(f"Yahoo refused the request for {symbol}: {reason}")
    if isinstance(error, exceptions.YFDataException):
        return SourceError("Yahoo is down for maintenance.")
    if type(error).__name__ == "JSONDecodeError":
        return SourceError(f"Yahoo answered with an error page instead of bars for {symbol}.")
    if isinstance(error, KeyError):
        return SourceError(f"Yahoo's reply for {symbol} is incomplete: it has no {error}.")
    if isinstance(error, OSError):
        cause = "no answer in time" if "Timeout" in type(error).__name__ else "no connection"
        return Unreachable(f"Yahoo cannot be reached ({cause}). Check the network.")
    return SourceError(f"Yahoo's reply for {symbol} could not be read ({error!r}).")


def _reply(symbol: str, frame: Any, meta: Mapping[str, Any]) -> Reply:
    granularity = str(meta.get("dataGranularity")).replace("60m", "1h")
    if granularity not in list(Timeframe) or not meta.get("exchangeTimezoneName"):
        raise SourceError(f"Yahoo sent no usable bars for {symbol} (interval: {granularity}).")
    timeframe = Timeframe(granularity)
    exchange = exchange_of(symbol, meta.get("exchangeName", ""))
    calendar = (not timeframe.intraday and exchange.daily_calendar) or exchange.calendar
    traded = meta.get("regularMarketTime")
    as_of = traded if traded is None or isinstance(traded, int) else int(traded.timestamp())
    bars, splits = (Bars.empty(), ()) if frame is None else _table(frame, timeframe)
    if timeframe.intraday and len(bars):
        bars.values[0, VOLUME] = np.nan  # a reply's first bar has too little
        bars = bars[:-1] if _ends_in_tick(bars, timeframe, as_of) else bars
    if meta.get("instrumentType") == "CURRENCY":
        if not timeframe.intraday:
            raise SourceError(
                f"Yahoo's daily rows for the currency {symbol} have no true close. "
                "Name it as in EURUSD=X, and its days are built from hourly bars."
            )
        bars.values[:, VOLUME] = np.nan
    return Reply(
        bars,
        Market(meta["exchangeTimezoneName"], calendar),
        splits,
        as_of=as_of,
        delay_seconds=exchange.delay_seconds,
        auction_seconds=exchange.auction_seconds,
        subunit=SUBUNITS.get(meta.get("currency", "")),
        timeframe=timeframe,
    )


def _table(frame: Any, timeframe: Timeframe) -> tuple[Bars, tuple[Split, ...]]:
    # Daily rows stand at local midnight, and it is the local date that names them.
    times = index_times(frame.index, local=not timeframe.intraday)
    if not timeframe.intraday:
        times = times // DAY * DAY
    values = frame[["Open", "High", "Low", "Close", "Volume"]].to_numpy(np.float64, copy=True)
    ratios = frame["Stock Splits"].to_numpy(np.float64)
    splits = tuple(Split(int(times[row]), float(ratios[row])) for row in np.flatnonzero(ratios > 0))
    return Bars(times, values), splits


def _ends_in_tick(bars: Bars, timeframe: Timeframe, as_of: int | None) -> bool:
    """Whether the last row is only the latest price, which Yahoo appends as if it were a bar."""
    time, row = int(bars.time[-1]), bars.values[-1]
    bare = row[HIGH] == row[LOW] and not row[VOLUME] > 0
    return time % MINUTE != 0 or (bare and (as_of is None or as_of < time + timeframe.seconds))
