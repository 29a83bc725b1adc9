"""Public candles of a crypto exchange, through ccxt. It is imported only when one is named."""

import logging
import math
import threading
from collections.abc import Mapping
from dataclasses import replace
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from http import HTTPStatus
from http.cookiejar import DefaultCookiePolicy
from typing import Any

import ccxt
import numpy as np
import requests

from nextbar.bars import Bars, Times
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
from nextbar.timeframes import DAY, HOUR, MINUTE, WEEK, Timeframe

HISTORY_BARS = 5_000
EARLIEST = 1_262_304_000  # 2010, before any exchange's first candle
SMALL_PAGE = 200  # candles a request, for an exchange of which ccxt does not say
SURE_SECONDS = 90 * DAY  # a longer window may be refused, or cut without notice
# The newest candle is closed once a later one has opened. An exchange that has had no trade opens
# none, so it also counts as closed this long after its end, by the exchange's clock.
QUIET_SECONDS = 20
RECENT_CANDLES = 100  # these show whether a pair goes whole intervals without a trade
BAN_SECONDS = 10 * MINUTE  # the silence that Bybit wants after a 403
# Where ccxt's costs are too low: the least cost of a request, and that of each candle in its reply.
# Hyperliquid's are 20 and 1/60, plus a tenth, as a minute may end just after a long reply.
# KuCoin allows an address half the rate that ccxt assumes.
COSTS = {"hyperliquid": (22, 1.1 / 60), "kucoin": (6, 0)}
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
        self._ended: dict[tuple[str, Timeframe], Bars] = {}
        self._prompt: dict[tuple[str, Timeframe], bool] = {}

    def fetch(self, symbol: str, timeframe: Timeframe, start: int | None, now: int) -> Reply:
        self._thread.urgent, self._thread.candles = start is not None, 0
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
        least, each = COSTS.get(self._name, (0, 0))
        cost = max(1 if cost is None else cost, least) + each * self._thread.candles
        self.rate_limiter.acquire(self._cost_seconds * cost, urgent=self._thread.urgent)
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
        pause = _longest_pause(bars.time, timeframe)
        if clock and (pause or self._is_prompt((symbol, timeframe), bars, ended=ends < clock)):
            # The next candle may be long in coming, so the collector goes by the clock alone.
            reply = Reply(bars, Market("UTC", ALWAYS), clock=clock - 1, pause_seconds=pause)
        else:
            closed = bars if clock and ends + QUIET_SECONDS <= clock else bars[:-1]
            reply = Reply(closed, Market("UTC", ALWAYS), clock=clock)
        if timeframe.intraday or not len(bars):
            return reply
        market, offset = _day_of(int(bars.time[-1]), self._name)
        dates = (bars.time + offset + DAY // 2) // DAY * DAY
        if timeframe is Timeframe.W1 and (np.ptp(dates % WEEK) or weekdays(dates)[-1] >= FRIDAY):
            # These are no weeks, or would be labelled with a Monday and close at the wrong time.
            return self._reply(symbol, Timeframe.D1, start, now)
        dated = Bars(dates[: len(reply.bars)], reply.bars.values)
        return replace(reply, bars=dated, market=market, timeframe=timeframe)

    def _is_prompt(self, key: tuple[str, Timeframe], bars: Bars, *, ended: bool) -> bool:
        """Whether the last candle that was seen to end before the next opened stayed as it was."""
        if (seen := self._ended.get(key)) is not None and bars.time[-1] > seen.time[0]:
            final = bars.values[bars.time == seen.time[0]]
            self._ended.pop(key, None)
            self._prompt[key] = np.array_equal(final, seen.values, equal_nan=True)
        if ended:
            self._ended.setdefault(key, bars[-1:].copy())
        return self._prompt.get(key, False)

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
        # Each window starts between two candles, since exchanges differ on whether its ends count.
        since = usual if start is None else min(start, now) - 1
        rows: dict[int, list[float | None]] = {}
        clock = None
        while since <= now:
            # Some exchanges charge by the limit, so it is no larger than is needed.
            self._thread.candles = limit = min(page_size, (now - since) // length + 2)
            try:
                page = self._client.fetch_ohlcv(
                    pair["symbol"], _code(timeframe), since * 1000, limit
                )
            except ccxt.BadRequest:
                if since < usual:
                    since = usual  # some refuse a start that is beyond their reach
                elif limit * length > SURE_SECONDS:
                    page_size = SURE_SECONDS // length
                else:
                    raise
                continue
            found = {int(row[0]) // 1000: row[1:6] for row in page if row[0] >= since * 1000}
            if not found:  # before the listing, or in a pause
                since += min((limit - 1) * length, SURE_SECONDS)
                continue
            rows |= found
            clock = self._thread.time and max(self._thread.time, *found)
            if max(found) + length > now:
                break
            since = max(found) + 1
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


def _longest_pause(times: Times, timeframe: Timeframe) -> int:
    """The longest recent time without a candle; 0 for a lone one, which may be an outage."""
    pauses = np.diff(times[-RECENT_CANDLES:]) - timeframe.seconds
    return int(pauses.max()) if np.count_nonzero(pauses > 0) > 1 else 0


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
    forbidden = status in (HTTPStatus.FORBIDDEN, HTTPStatus.UNAVAILABLE_FOR_LEGAL_REASONS)
    # Bybit answers 403 both to too many requests and, saying so, to a country.
    names_country = response is not None and "country" in response.text
    if forbidden and (names_country or not isinstance(error, ccxt.RateLimitExceeded)):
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
            int(wait) if wait.isdecimal() else BAN_SECONDS * forbidden,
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
