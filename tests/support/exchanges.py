"""Stand-ins for Binance, Kraken and OKX on loopback, with simulated prices.

Their routes, fields, page sizes and errors follow ccxt's source and the replies quoted in it.
"""

import json
import socket
import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from unittest.mock import patch
from urllib.parse import parse_qsl, urlsplit

import ccxt
import numpy as np

from nextbar.bars import Bars
from nextbar.sources.exchange import limiter_for
from nextbar.timeframes import DAY, HOUR, MINUTE, WEEK

UNITS = {"m": MINUTE, "h": HOUR, "d": DAY, "w": WEEK}
MONDAY = 4 * DAY


def _noise(symbol, stream, steps):
    """A number in [-1, 1) for each step, the same whenever it is asked for."""
    mixed = steps.astype(np.uint64) + np.uint64(zlib.crc32(f"{symbol} {stream}".encode()) << 32)
    for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(factor)
    return mixed / 2.0**63 - 1


def _price(symbol, times):
    """Much like a random walk, but known at any instant without the ones before."""
    level = 0.0
    for octave in range(11):
        span = 15 * 4**octave
        step, part = times // span, times % span / span
        left, right = _noise(symbol, octave, step), _noise(symbol, octave, step + 1)
        level = level + 0.0003 * 2**octave * (left + part * (right - left))
    return 100 * np.exp(level)


def candles(symbol, opens, length, now=2**40):
    """The pair's candles that open at these instants, as they stand at `now`."""
    opens = np.asarray(opens, np.int64)
    moments = np.minimum(opens[:, None] + np.arange(5) * (length // 4), int(now))
    path = _price(symbol, moments)
    volume = (moments[:, -1] - opens) * (2 + _noise(symbol, "volume", opens))
    values = np.column_stack([path[:, 0], path.max(1), path.min(1), path[:, -1], volume])
    return Bars(opens, values.round(4))


class Request(NamedTuple):
    time: float
    path: str
    query: dict
    status: int


class StandIn(ThreadingHTTPServer):
    """An exchange that shows the trades made until `lag` seconds before its clock's time.

    `fault` is an HTTP status to answer with, or "drop" to close the connection. `delisted` holds
    the instant at which a pair stopped trading. `table` is its `[exchanges.ID]` table, which
    also lifts the rate limit; `{"urls": urls()}` keeps it.
    """

    request_queue_size = 128
    week_start = MONDAY

    def __init__(self, clock, pairs=("BTC/USDT", "ETH/USDT"), listed=1_500_000_000):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.clock, self.pairs, self.listed = clock, list(pairs), listed
        self.fault, self.retry_after, self.lag, self.day_start = None, None, 0, 0
        self.delisted, self.requests = {}, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.table = {"urls": self.urls(), "rateLimit": 0.001}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def rows(self, symbol, length, first, last, count, *, newest=False):
        """Up to `count` candles that open from `first` to `last`, the oldest unless `newest`."""
        now = min(self.clock() - self.lag, self.delisted.get(symbol, 2**40) - 1)
        phase = {DAY: self.day_start, WEEK: self.week_start + self.day_start}.get(length, 0)
        first, last = int(max(first, self.listed)), int(min(last, now))
        opens = range(first + (phase - first) % length, last + 1, length)
        opens = opens[-count:] if newest else opens[:count]
        bars = candles(symbol, opens, length, now + (symbol in self.delisted))
        return [
            (time, *map(str, row)) for time, row in zip(opens, bars.values.tolist(), strict=True)
        ]

    def ids(self, spell):
        return {spell(*pair.split(":")[0].split("/"), ":" in pair): pair for pair in self.pairs}

    def refusal(self, status):
        return status, "<html>Error</html>"


class Binance(StandIn):
    name = "binance"

    def urls(self):
        paths = {"public": "api/v3", "fapiPublic": "fapi/v1", "dapiPublic": "dapi/v1"}
        return {"api": {api: f"{self.url}/{path}" for api, path in paths.items()}}

    def answer(self, path, query):
        api, _, route = path.split("/")[1:]
        ids = self.ids(lambda base, quote, swap: ("fapi" if swap else "api", base + quote))
        ids = {name: pair for (place, name), pair in ids.items() if place == api}
        if route == "exchangeInfo":
            return 200, {
                "timezone": "UTC",
                "symbols": [self._market(*item) for item in ids.items()],
            }
        if query["symbol"] not in ids:
            return 400, {"code": -1121, "msg": "Invalid symbol."}
        length = int(query["interval"][:-1]) * UNITS[query["interval"][-1]]
        first, count = -(-int(query["startTime"]) // 1000), min(int(query["limit"]), 1000)
        return 200, [
            [time * 1000, *values, (time + length) * 1000 - 1, "0", 1, "0", "0", "0"]
            for time, *values in self.rows(ids[query["symbol"]], length, first, 2**40, count)
        ]

    def _market(self, name, pair):
        base, quote = pair.split(":")[0].split("/")
        status = "BREAK" if pair in self.delisted else "TRADING"
        market = {"symbol": name, "status": status, "baseAsset": base, "quoteAsset": quote}
        swap = {"contractType": "PERPETUAL", "deliveryDate": 4133404800000, "marginAsset": quote}
        return market | {"filters": []} | (swap if ":" in pair else {"permissions": ["SPOT"]})

    def refusal(self, status):
        bodies = {
            429: {"code": -1003, "msg": "Too many requests."},
            451: {"code": 0, "msg": "Service unavailable from a restricted location."},
        }
        return (status, bodies[status]) if status in bodies else super().refusal(status)


class Kraken(StandIn):
    name = "kraken"
    week_start = 0  # a Thursday

    def urls(self):
        return {"api": {"public": self.url}}

    def answer(self, path, query):
        ids = self.ids(lambda base, quote, _: base.replace("BTC", "XBT") + quote)
        if path == "/0/public/Assets":
            result = {}
        elif path == "/0/public/AssetPairs":
            result = {name: self._market(name, pair) for name, pair in ids.items()}
        elif query["pair"] not in ids:
            return 200, {"error": ["EQuery:Unknown asset pair"]}
        else:
            length = int(query["interval"]) * MINUTE
            first = int(query["since"]) + 1
            rows = self.rows(ids[query["pair"]], length, first, 2**40, 720, newest=True)
            result = {query["pair"]: [[*row[:5], row[4], row[5], 1] for row in rows], "last": 0}
        return 200, {"error": [], "result": result}

    def _market(self, name, pair):
        base, quote = pair.replace("BTC", "XBT").split("/")
        status = "cancel_only" if pair in self.delisted else "online"
        market = {"altname": name, "base": base, "quote": quote, "status": status}
        return market | {"pair_decimals": 4, "lot_decimals": 8}

    def refusal(self, status):
        too_many = (200, {"error": ["EGeneral:Too many requests"]})
        return too_many if status == 429 else super().refusal(status)


class Okx(StandIn):
    name = "okx"

    def urls(self):
        return {"api": {"rest": self.url}}

    def answer(self, path, query):
        ids = self.ids(lambda base, quote, swap: f"{base}-{quote}" + "-SWAP" * swap)
        ids = {name: pair for name, pair in ids.items() if pair not in self.delisted}
        if path == "/api/v5/public/instruments":
            markets = map(self._market, ids)
            return self._data([item for item in markets if item["instType"] == query["instType"]])
        if query["instId"] not in ids:
            return 200, {"code": "51001", "msg": "Instrument ID does not exist", "data": []}
        bar = query["bar"].removesuffix("utc").lower()
        length = int(bar[:-1]) * UNITS[bar[-1]]
        self.day_start = 0 if query["bar"].endswith("utc") else -8 * HOUR
        first, last = int(query["before"]) // 1000 + 1, (int(query["after"]) - 1) // 1000
        if path == "/api/v5/market/candles":
            first = max(first, self.clock() - 1440 * length)
        count = min(int(query["limit"]), 300)
        rows = self.rows(ids[query["instId"]], length, first, last, count, newest=True)
        return self._data(
            [
                [
                    str(time * 1000),
                    *values,
                    values[-1],
                    "0",
                    str(int(time + length <= self.clock())),
                ]
                for time, *values in reversed(rows)
            ]
        )

    def _market(self, name):
        base, quote, *swap = name.split("-")
        market = {"instId": name, "state": "live", "tickSz": "0.0001", "lotSz": "0.01"}
        if swap:
            contract = {"uly": f"{base}-{quote}", "settleCcy": quote, "ctType": "linear"}
            return market | contract | {"instType": "SWAP", "baseCcy": "", "quoteCcy": ""}
        return market | {"instType": "SPOT", "baseCcy": base, "quoteCcy": quote}

    def _data(self, data):
        return 200, {"code": "0", "msg": "", "data": data}

    def refusal(self, status):
        too_many = (429, {"code": "50011", "msg": "Too Many Requests"})
        return too_many if status == 429 else super().refusal(status)


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        exchange, parts = self.server, urlsplit(self.path)
        arrived, fault, query = exchange.clock(), exchange.fault, dict(parse_qsl(parts.query))
        if fault == "drop":
            return
        status, body = exchange.refusal(fault) if fault else exchange.answer(parts.path, query)
        exchange.requests.append(Request(arrived, parts.path, query, fault or status))
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        if fault and exchange.retry_after:
            self.send_header("Retry-After", str(exchange.retry_after))
        self.end_headers()
        self.wfile.write(content)

    def date_time_string(self, timestamp=None):
        return super().date_time_string(self.server.clock())

    def log_message(self, *_):
        pass


@contextmanager
def standing_in(kind, clock, **options):
    """A running stand-in. ccxt reads the same clock, and can reach no host but loopback."""
    limiter_for.cache_clear()
    strays, resolve = [], socket.getaddrinfo

    def loopback_only(host, *arguments, **keywords):
        if host != "127.0.0.1":
            strays.append(host)
            raise socket.gaierror(f"{host} is not loopback")
        return resolve(host, *arguments, **keywords)

    with (
        patch.object(socket, "getaddrinfo", loopback_only),
        patch.object(ccxt.Exchange, "milliseconds", staticmethod(lambda: int(clock() * 1000))),
        kind(clock, **options) as exchange,
    ):
        yield exchange
    assert not strays
