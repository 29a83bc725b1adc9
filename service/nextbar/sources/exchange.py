"""Public candles of a crypto exchange, through ccxt. It is imported only when one is named."""

import logging
import math
import threading
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from http import HTTPStatus
from http.cookiejar import DefaultCookiePolicy
from typing import Any

import ccxt
import numpy as np
import requests

from nextbar.bars import Bars
from nextbar.errors import NextbarError
from nextbar.ingest.grid import FRIDAY, weekdays
from nextbar.markets import Market
from nextbar.markets.calendars import ALWAYS
from nextbar.sources.protocol import (
    Blocked,
    Reply,
    SourceError,
    Throttled,
    UnknownSymbol,
    Unreachable,
)
from nextbar.system.ratelimit import RateLimiter
from nextbar.timeframes import DAY, HOUR, MINUTE, Timeframe

HISTORY_BARS = 5_000
EARLIEST = 1_262_304_000  # 2010, before any exchange's first candle
SMALL_PAGE = 200  # candles a request, for an exchange of which ccxt does not say
# The newest candle is closed once a later one has opened. An exchange that has had no trade opens
# none, so it also counts as closed this long after its end, by the exchange's clock.
QUIET_SECONDS = 20
# How old the list of markets may be when a pair is not in it, and when a pair has no new candle.
UNLISTED_SECONDS, SILENT_SECONDS = MINUTE, 10 * MINUTE

# ccxt's own log and its verbose mode show addresses and headers, which may hold secrets.
_SILENT = logging.Logger("ccxt", logging.CRITICAL)


@cache
def limiter_for(name: str) -> RateLimiter:
    """One for the whole process, since a command makes a source anew for each symbol."""
    return RateLimiter()


class ExchangeSource:
    """One exchange as a source. `config` is handed to ccxt's constructor, and is never shown."""

    def __init__(self, name: str, config: Mapping[str, Any]) -> None:
        self._name = name
        fixed = {"enableRateLimit": True, "verbose": False, "logger": _SILENT}
        try:
            self._client = getattr(ccxt, name)({**config, **fixed})
            # ccxt empties the jar before each request, which is not safe across threads.
            self._client.session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
            self._cost_seconds = self._client.rateLimit / 1000
        except Exception as error:
            raise NextbarError(
                f"ccxt refuses [exchanges.{name}] ({type(error).__name__}); check its values"
            ) from None
        offered = self._client.timeframes if self._client.has.get("fetchOHLCV") else None
        self.timeframes = tuple(item for item in Timeframe if _code(item) in (offered or ()))
        if not self.timeframes:
            raise NextbarError(f"ccxt has no candles for {name}; use another exchange, or push")
        self.rate_limiter = limiter_for(name)
        self._client.throttle = self._throttle  # ccxt's own has no lock
        self._client.session.hooks["response"].append(self._note_time)
        self._thread = threading.local()
        self._refusal: Throttled | None = None
        self._listing = threading.Lock()
        self._listed_at = -math.inf

    def fetch(self, symbol: str, timeframe: Timeframe, start: int | None, now: int) -> Reply:
        self._thread.urgent = start is not None
        try:
            return self._reply(symbol, timeframe, start, now)
        except SourceError:
            raise
        except Exception as error:
            explained = _explained(error, self._name, symbol)
            if isinstance(explained, Throttled):
                self._refusal = explained
            raise explained from None

    def _throttle(self, cost: float | None = None) -> None:
        before = self._refusal
        seconds = self._cost_seconds * (1 if cost is None else cost)
        self.rate_limiter.acquire(seconds, urgent=self._thread.urgent)
        if (refusal := self._refusal) and refusal is not before:
            raise Throttled(str(refusal), refusal.retry_seconds)  # asking on can earn a ban

    def _note_time(self, response: requests.Response, **_: object) -> None:
        """Keeps the exchange's own time of this thread's reply, less its time in any cache."""
        date, age = parsedate_tz(response.headers.get("Date")), response.headers.get("Age", "")
        self._thread.time = date and mktime_tz(date) - (int(age) if age.isdecimal() else 0)

    def _reply(self, symbol: str, timeframe: Timeframe, start: int | None, now: int) -> Reply:
        if symbol not in (self._client.markets or ()):
            self._load_markets(now, UNLISTED_SECONDS)
        if (pair := self._client.markets.get(symbol)) is None:
            raise _unlisted(self._name, symbol)
        # A day's candle may open on the eve of its date.
        first = start if start is None or timeframe.intraday else start - DAY
        bars, clock = self._candles(pair, timeframe, first, now)
        ends = int(bars.time[-1]) + timeframe.seconds if len(bars) else -math.inf
        # The history of a delisted pair is still given, for research.
        if not len(bars) or (start is not None and ends < now - 2 * MINUTE):
            self._check_traded(symbol, now)
        closed = bars if clock and ends + QUIET_SECONDS <= clock else bars[:-1]
        if timeframe.intraday or not len(bars):
            return Reply(closed, Market("UTC", ALWAYS), clock=clock)
        market, offset = _day_of(int(bars.time[-1]), self._name)
        dates = (bars.time + offset + DAY // 2) // DAY * DAY
        if timeframe is Timeframe.W1 and weekdays(dates)[-1] >= FRIDAY:
            # Such a week would be labelled with a Monday, and so close at the wrong time.
            return self._reply(symbol, Timeframe.D1, start, now)
        return Reply(
            Bars(dates[: len(closed)], closed.values), market, timeframe=timeframe, clock=clock
        )

    def _load_markets(self, now: int, max_age: int) -> None:
        with self._listing:
            if abs(now - self._listed_at) >= max_age:
                self._client.load_markets(reload=True)
                self._listed_at = now

    def _check_traded(self, symbol: str, now: int) -> None:
        self._load_markets(now, SILENT_SECONDS)
        if self._client.markets.get(symbol, {"active": False})["active"] is False:
            raise UnknownSymbol(
                f"{self._name} has delisted or suspended {symbol}. Remove the series, or follow "
                "the pair at another exchange."
            )

    def _candles(
        self, pair: Mapping[str, Any], timeframe: Timeframe, start: int | None, now: int
    ) -> tuple[Bars, int | None]:
        """The candles from `start` up to the forming one, and the exchange's time of the last."""
        length, page_size = timeframe.seconds, self._page_size(pair)
        usual = max(EARLIEST, now - HISTORY_BARS * length)
        since = usual if start is None else min(start, now)
        rows: dict[int, list[float | None]] = {}
        clock = None
        while since <= now:
            # Some exchanges charge by the limit, so it is no larger than is needed.
            limit = min(page_size, (now - since) // length + 2)
            try:
                page = self._client.fetch_ohlcv(
                    pair["symbol"], _code(timeframe), since * 1000, limit
                )
            except ccxt.BadRequest:
                if since >= usual:
                    raise
                since = usual  # some refuse a start that is beyond their reach
                continue
            found = {int(row[0]) // 1000: row[1:6] for row in page if row[0] >= since * 1000}
            rows |= found
            if found:
                clock = self._thread.time and max(self._thread.time, *found)
            if limit <= SMALL_PAGE and since + limit * length > now:
                break
            # An empty page lies before the listing, or in a pause.
            since = max(found) + length if found else since + limit * length
        times = sorted(rows)
        values = np.array([rows[time] for time in times], np.float64).reshape(-1, 5)
        return Bars(np.array(times, np.int64), values), clock

    def _page_size(self, pair: Mapping[str, Any]) -> int:
        features = (self._client.features or {}).get(pair["type"]) or {}
        if not pair["spot"]:
            features = features.get("inverse" if pair["inverse"] else "linear") or {}
        return int((features.get("fetchOHLCV") or {}).get("limit") or SMALL_PAGE)


def _code(timeframe: Timeframe) -> str:
    return "1w" if timeframe is Timeframe.W1 else timeframe.value


def _day_of(opens: int, name: str) -> tuple[Market, int]:
    """The market whose midnight is this instant, and its offset from UTC in seconds."""
    if opens % HOUR:
        raise SourceError(f"{name} does not start its day on the hour. Use an intraday timeframe.")
    hours = (11 - opens // HOUR) % 24 - 11
    return Market(f"Etc/GMT{-hours:+d}" if hours else "UTC", ALWAYS), hours * HOUR


def _unlisted(name: str, symbol: str) -> UnknownSymbol:
    return UnknownSymbol(
        f"{name} does not list {symbol}. Spell it as ccxt does: BTC/USDT, or BTC/USDT:USDT for a "
        "perpetual. If it was delisted, remove the series."
    )


def _explained(error: Exception, name: str, symbol: str) -> SourceError:
    """The cause and the remedy. ccxt's own words are left out, since they quote the address."""
    response = _response_of(error)
    status = None if response is None else response.status_code
    cause = f"HTTP {status}" if status else type(error).__name__
    if status in (HTTPStatus.FORBIDDEN, HTTPStatus.UNAVAILABLE_FOR_LEGAL_REASONS):
        other = "binanceus in the US" if name == "binance" else "kraken"
        return Blocked(
            f"{name} refuses requests from this address ({cause}), most likely because of its "
            f"country. Use an exchange that serves it, such as {other}, or run nextbar where "
            f"{name} is offered."
        )
    if status == HTTPStatus.TOO_MANY_REQUESTS or isinstance(
        error, ccxt.RateLimitExceeded | ccxt.DDoSProtection
    ):
        wait = "" if response is None else response.headers.get("Retry-After", "")
        return Throttled(
            f"{name} is refusing requests because there were too many ({cause}). If other programs "
            f"share this address, raise rateLimit in [exchanges.{name}].",
            int(wait) if wait.isdecimal() else 0,
        )
    if isinstance(error, ccxt.BadSymbol):
        return _unlisted(name, symbol)
    if isinstance(error, ccxt.AuthenticationError):
        return SourceError(f"{name} wants valid keys ({cause}). Check [exchanges.{name}].")
    if isinstance(error, ccxt.ExchangeNotAvailable) or (status or 0) >= 500:
        return Unreachable(f"{name} is down or under maintenance ({cause}).")
    if isinstance(error, ccxt.NetworkError):
        return Unreachable(
            f"{name} cannot be reached ({cause}). Check the network; a proxy is set as httpsProxy "
            f"in [exchanges.{name}]."
        )
    return SourceError(
        f"{name} gave no candles for {symbol} ({cause}). Check [exchanges.{name}] if it is set, or "
        "upgrade ccxt."
    )


def _response_of(error: BaseException | None) -> requests.Response | None:
    """The HTTP error response that led to the error, if one did."""
    while error is not None and not isinstance(error, requests.HTTPError):
        error = error.__context__
    return None if error is None else error.response
