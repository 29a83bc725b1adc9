"""The candle routes of eleven exchanges, with simulated prices, in place of the HTTP transport.

ccxt builds each request and parses each reply, and no socket is opened. Parameters, columns and
windows follow ccxt's source. `share` is the seconds of the rate limit that a request takes.
"""

import json
from contextlib import contextmanager
from email.utils import formatdate
from unittest.mock import patch
from urllib.parse import parse_qsl, urlsplit

import ccxt
import requests

from nextbar.sources.exchange import limiter_for
from nextbar.system import ratelimit
from nextbar.timeframes import DAY, HOUR, MINUTE, WEEK
from tests.support.exchanges import MONDAY, UNITS, candles

SPOT, LINEAR, INVERSE = "BTC/USDT", "BTC/USDT:USDT", "BTC/USD:BTC"


def seconds_of(code):
    """The length of `5m`, `5min`, `4H`, `1Dutc` or `1week`."""
    unit = code.lstrip("0123456789")
    return int(code.removesuffix(unit)) * UNITS[unit[0].lower()]


def shaped(rows, columns, unit=1000):
    """Rows as lists, in which `t` is the time and `-` a column that holds something else."""
    return [[(row | {"t": row["t"] * unit}).get(column, "0") for column in columns] for row in rows]


class RefusedError(Exception):
    """Its arguments are the status and the body."""


class CandleApi:
    """One pair at one exchange. `requests` holds each one's time and its share of the allowance.

    `traded` tells the intervals that have a candle. `fault` is a status and a body to answer with.
    """

    week_start = MONDAY

    def __init__(self, clock, symbol, listed):
        self.name, self.clock, self.symbol = type(self).__name__.lower(), clock, symbol
        self.listed, self.requests, self.fault = listed, [], None
        self.traded = lambda opens: True

    def market(self):
        pair, _, settle = self.symbol.partition(":")
        base, quote = pair.split("/")
        kind = {"type": "swap" if settle else "spot", "spot": not settle, "swap": bool(settle)}
        contract = {"linear": settle == quote, "inverse": settle == base, "settle": settle}
        names = {"id": base + quote, "symbol": self.symbol, "base": base, "quote": quote}
        rest = {"baseName": base, "active": True, "contract": bool(settle), "stock": False}
        return names | kind | rest | (contract if settle else {})

    def rows(self, length, first, last, count, *, newest=False):
        """Up to `count` candles that open from `first` to `last`, the oldest unless `newest`."""
        first, last = int(-(-max(first, self.listed) // 1)), int(min(last, self.clock()))
        phase = self.week_start if length == WEEK else 0
        opens = [*filter(self.traded, range(first + (phase - first) % length, last + 1, length))]
        opens = opens[-count:] if newest else opens[:count]
        values = candles(self.symbol, opens, length, self.clock()).values.tolist()
        return [
            dict(zip("tohlcv", (time, *map(str, row)), strict=True))
            for time, row in zip(opens, values, strict=True)
        ]

    def send(self, request, **_):
        parts, response = urlsplit(request.url), requests.Response()
        query = json.loads(request.body) if request.body else dict(parse_qsl(parts.query))
        numbers = {key: int(value) for key, value in query.items() if str(value).isdecimal()}
        try:
            status, body = self.fault or (200, self.answer(parts.path, query | numbers))
        except RefusedError as refusal:
            status, body = refusal.args
        self.requests.append((self.clock(), self.share))
        response.status_code, response.reason, response.request = status, "", request
        response._content = (body if isinstance(body, str) else json.dumps(body)).encode()
        response.headers["Date"] = formatdate(self.clock(), usegmt=True)
        return response


class Binance(CandleApi):
    def answer(self, path, query):
        first, last = query["startTime"] / 1000, query.get("endTime", 2**50) / 1000
        limit = query["limit"]
        weight = 1 if limit < 100 else 2 if limit < 500 else 5
        self.share = 2 * MINUTE / 6000 if path.startswith("/api") else weight * MINUTE / 2400
        inverse = path.startswith("/dapi")
        if inverse and last - first > 200 * DAY:
            raise RefusedError(400, {"code": -1127, "msg": "More than 200 days."})
        rows = self.rows(seconds_of(query["interval"]), first, last, min(limit, 1000))
        return shaped(rows, "tohlc--v" if inverse else "tohlcv--")


class Bybit(CandleApi):
    share = 5 / 600

    def answer(self, path, query):
        code = query["interval"]
        length = {"D": DAY, "W": WEEK}.get(code) or code * MINUTE
        first = query["start"] / 1000 - length + 1  # from the candle that contains `start`
        rows = self.rows(length, first, 2**40, min(query["limit"], 1000))
        return {"retCode": 0, "result": {"list": shaped(rows[::-1], "tohlcv-")}}


class Okx(CandleApi):
    def answer(self, path, query):
        length, first = seconds_of(query["bar"]), (query["before"] + 1) / 1000
        self.share = 2 / 20 if "history" in path else 2 / 40
        if "history" not in path:
            first = max(first, self.clock() - 1440 * length)
        last, count = (query["after"] - 1) / 1000, min(query["limit"], 300)
        rows = self.rows(length, first, last, count, newest=True)
        return {"code": "0", "data": shaped(rows[::-1], "tohlcv---")}


class Kraken(CandleApi):
    share, week_start = 1, 0

    def answer(self, path, query):
        rows = self.rows(query["interval"] * MINUTE, query["since"] + 1, 2**40, 720, newest=True)
        return {"error": [], "result": {query["pair"]: shaped(rows, "tohlc-v-", 1)}}


class Coinbase(CandleApi):
    share = 1 / 10

    def answer(self, path, query):
        count, unit = query["granularity"].split("_")
        length = {"ONE": 1, "FIVE": 5, "FIFTEEN": 15, "THIRTY": 30}[count] * seconds_of(f"1{unit}")
        if query["end"] - query["start"] > 300 * length:
            raise RefusedError(400, {"error": "INVALID_ARGUMENT"})
        rows = self.rows(length, query["start"], query["end"], 300, newest=True)
        names = "start", "open", "high", "low", "close", "volume"
        return {"candles": [dict(zip(names, row.values(), strict=True)) for row in rows[::-1]]}


class Kucoin(CandleApi):
    share, week_start = 3 * 30 / 2000, 0

    def answer(self, path, query):
        length = seconds_of(query["type"])
        rows = self.rows(length, query["startAt"], query["endAt"] - 1, 1500, newest=True)
        return {"code": "200000", "data": shaped(rows[::-1], "tochlv-", 1)}


class Gate(CandleApi):
    share = 10 / 200

    def answer(self, path, query):
        length, first, last = seconds_of(query["interval"]), query["from"], query["to"]
        if not 0 <= last - first < 1000 * length or first < self.clock() - 10_000 * length:
            raise RefusedError(400, {"label": "INVALID_PARAM_VALUE", "message": "Out of range"})
        return shaped(self.rows(length, first, last, 1000), "t-chlov", 1)


class Bitget(CandleApi):
    share = 1 / 20

    def answer(self, path, query):
        first, last = query["startTime"] / 1000, query["endTime"] / 1000
        if "/mix/" in path and "history" in path and last - first > 90 * DAY:
            raise RefusedError(400, {"code": "40017", "msg": "Parameter verification failed"})
        count = min(query["limit"], 200 if "history" in path else 1000)
        rows = self.rows(seconds_of(query["granularity"]), first, last, count, newest=True)
        return {"code": "00000", "data": shaped(rows, "tohlcv-")}


class Bitstamp(CandleApi):
    share = 10 * MINUTE / 10_000

    def answer(self, path, query):
        length, count = query["step"], query["limit"]
        # Given both ends, it counts back from `end`.
        rows = self.rows(length, query["end"] - count * length + 1, query["end"], count)
        names = "timestamp", "open", "high", "low", "close", "volume"
        return {"data": {"ohlc": [dict(zip(names, row.values(), strict=True)) for row in rows]}}


class Bitfinex(CandleApi):
    share, week_start = MINUTE / 30, 0

    def answer(self, path, query):
        length = seconds_of(path.split(":")[1])
        rows = self.rows(length, query["start"] / 1000, 2**40, min(query["limit"], 10_000))
        return shaped(rows, "tochlv")


class Hyperliquid(CandleApi):
    share, week_start = 1, 0

    def answer(self, path, query):
        asked = query["req"]
        length = seconds_of(asked["interval"])
        first = max(asked["startTime"] / 1000, self.clock() - 5000 * length)
        rows = self.rows(length, first, asked["endTime"] / 1000, 5000)
        self.share = (20 + len(rows) // 60) * MINUTE / 1200
        return [row | {"t": row["t"] * 1000} for row in rows]


@contextmanager
def serving(kind, clock, symbol=SPOT, listed=1_500_000_000 // HOUR * HOUR):
    """Answers all HTTP requests. Waiting for a rate limit moves the clock."""
    api = kind(clock, symbol, listed)
    limiter_for.cache_clear()

    def load_markets(client, reload=False):
        return client.set_markets([api.market()])

    with (
        patch.object(requests.adapters.HTTPAdapter, "send", api.send),
        patch.object(getattr(ccxt, api.name), "load_markets", load_markets),
        patch.object(ccxt.Exchange, "milliseconds", staticmethod(lambda: int(clock() * 1000))),
        patch.object(ccxt.Exchange, "seconds", staticmethod(lambda: int(clock()))),
        patch.object(ratelimit, "monotonic", clock),
        patch.object(ratelimit, "sleep", lambda wait: setattr(clock, "now", clock.now + wait)),
    ):
        yield api
    limiter_for.cache_clear()
