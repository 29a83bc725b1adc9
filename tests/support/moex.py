"""A stand-in for the Moscow Exchange's ISS on loopback, with simulated prices."""

import json
import threading
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pandas as pd
import requests

from nextbar.sources import moex
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import HOUR, MINUTE, Timeframe

FIRST_DAY, LAST_DAY = "2025-07-21", "2025-10-14"
RULES = {"1": "1min", "10": "10min", "60": "1h", "24": "1D"}
SUMS = {"open": "first", "close": "last", "high": "max", "low": "min", "volume": "sum"}
SHARES = "engines/stock/markets/shares/boards/TQBR/securities"

# For each symbol: its market, and its first and last minutes on working days and at weekends.
LISTED = {
    "ROSN": ("shares", [("06:59", "18:49"), ("19:00", "23:49")], [("09:59", "18:59")]),
    "SMALL": ("shares", [("09:59", "18:49")], []),
    "RTSI": ("index", [("10:00", "18:49")], []),
    "IMOEX2": ("index", [("07:00", "18:49"), ("19:00", "23:49")], [("10:00", "18:59")]),
    "SiZ5": ("forts", [], []),
}


@cache
def minutes_of(symbol):
    """Every minute with a trade, by Moscow's clock."""
    _, weekdays, weekends = LISTED[symbol]
    periods = [
        pd.date_range(f"{day.date()} {first}", f"{day.date()} {last}", freq="min")
        for day in pd.date_range(FIRST_DAY, LAST_DAY)
        for first, last in (weekdays if day.day_of_week < 5 else weekends)
    ]
    index = periods[0].append(periods[1:])
    bars = simulated_bars(len(index), Timeframe.M1, seed=ord(symbol[1]), volatility=0.0005)
    return pd.DataFrame(bars.values.round(2), index, ["open", "high", "low", "close", "volume"])


def summed(minutes, rule):
    return minutes.resample(rule).agg(SUMS).dropna()


class Iss(ThreadingHTTPServer):
    """Shows the trades made until `delay` ago. `fault` is a status, "hang" or "page"."""

    def __init__(self, clock):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.clock, self.delay = clock, 15 * MINUTE
        self.fault, self.split, self.requests = None, 1, []
        self.closed = []  # dates without trading
        self.released = threading.Event()

    def tables(self, path, query):
        symbol = unquote(path.removesuffix("/candles.json").removesuffix(".json").split("/")[-1])
        if path.startswith("securities/"):
            return {"boards": _boards(symbol)}
        index = LISTED[symbol][0] == "index"
        place = "engines/stock/markets/index/securities" if index else SHARES
        right = path == f"{place}/{symbol}/candles.json"
        return {"candles": self._candles(symbol, index, query) if right else []}

    def _candles(self, symbol, index, query):
        newest = pd.Timestamp(self.clock() + 3 * HOUR - self.delay - MINUTE, unit="s")
        minutes = minutes_of(symbol).loc[pd.Timestamp(query.get("from", FIRST_DAY)) : newest]
        minutes = minutes[~minutes.index.normalize().isin(pd.to_datetime(self.closed))]
        candles = summed(minutes, RULES[query["interval"]])
        candles = candles[::-1] if query.get("iss.reverse") == "true" else candles
        page = candles.iloc[int(query.get("start", 0)) :].iloc[:500]
        page = (page / [*[self.split] * 4, 1]).assign(
            value=page.volume * 100,
            volume=page.volume * (not index),
            begin=page.index.strftime("%Y-%m-%d %H:%M:%S"),
        )
        wanted = query["candles.columns"].split(",")
        return page[[name for name in page if name in wanted]].to_dict("records")


def _boards(symbol):
    return [
        {"secid": secid, "boardid": board, "market": kind, "is_primary": primary}
        for secid, (market, *_) in LISTED.items()
        if secid.upper() == symbol
        for board, kind, primary in [("EQRP", "repo", 0), ("TQBR", market, 1)]
    ]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        iss, url = self.server, urlsplit(self.path)
        iss.requests.append(self.path)
        if iss.fault == "hang":
            iss.released.wait(30)
            return
        if iss.fault:
            body = "<html>Sorry</html>"
        else:
            tables = iss.tables(url.path.removeprefix("/iss/"), dict(parse_qsl(url.query)))
            body = json.dumps([{"charsetinfo": {"name": "utf-8"}}, tables])
        self.send_response(iss.fault if isinstance(iss.fault, int) else 200)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@contextmanager
def standing_in(clock, monkeypatch):
    """Points the source at the stand-in, and refuses any request to another address."""
    with Iss(clock) as iss:
        url = f"http://127.0.0.1:{iss.server_port}/iss"
        send, strays = requests.adapters.HTTPAdapter.send, []

        def confined(adapter, request, **options):
            if not request.url.startswith(f"{url}/"):
                strays.append(request.url)
                raise AssertionError(f"a request for {request.url}")
            return send(adapter, request, **options | {"proxies": {}})

        monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", confined)
        monkeypatch.setattr(moex, "ISS_URL", url)
        thread = threading.Thread(target=iss.serve_forever, args=[0.01])
        thread.start()
        try:
            yield iss
        finally:
            iss.released.set()
            iss.shutdown()
            thread.join()
    assert not strays
