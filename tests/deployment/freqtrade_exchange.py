"""A stand-in for as much of Binance's public API as freqtrade asks for, with simulated prices."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

TICK = 0.0001
COINS = ["BTC", "ETH", "SOL", "XRP", "ADA", "DOT"]


def as_candles(bars):
    """ccxt's lists: the open in milliseconds, four prices on the tick, and the volume."""
    return [
        [int(at) * 1000, *(round(value, 4) for value in values)]
        for at, values in zip(bars.time, bars.values.tolist(), strict=True)
    ]


class Exchange(ThreadingHTTPServer):
    """Shows each coin's 1m `candles` up to the forming one, and quotes its last close.

    A coin in `quotes` is quoted at that price instead.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.candles, self.quotes = {}, {}

    def reply(self, path, query):
        now, coin = int(time.time() * 1000), query.get("symbol", "").removesuffix("USDT")
        candles = [candle for candle in self.candles.get(coin, []) if candle[0] <= now]
        match path.rpartition("/")[2]:
            case "time":
                return {"serverTime": now}
            case "exchangeInfo":
                return {"symbols": [market(coin, path.startswith("/fapi")) for coin in COINS]}
            case "klines":
                limit, start = int(query.get("limit", 500)), int(query.get("startTime", 0))
                end = int(query.get("endTime", now))
                span = [candle for candle in candles if start <= candle[0] <= end]
                page = span[:limit] if start else span[-limit:]
                return [[at, *map(str, values), at + 59_999] for at, *values in page]
            case "depth":
                side = [[f"{self.quotes.get(coin, candles[-2][4]):.4f}", "1000000"]]
                return {"lastUpdateId": now, "bids": side, "asks": side}
        return None


def market(coin, futures):
    fields = {
        "symbol": f"{coin}USDT",
        "status": "TRADING",
        "baseAsset": coin,
        "quoteAsset": "USDT",
        "filters": [
            {"filterType": "PRICE_FILTER", "tickSize": str(TICK)},
            {"filterType": "LOT_SIZE", "stepSize": "0.0001", "minQty": "0.0001"},
            {"filterType": "MIN_NOTIONAL", "minNotional": "1"},
        ],
    }
    return fields | ({"contractType": "PERPETUAL", "marginAsset": "USDT"} if futures else {})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        reply = self.server.reply(url.path, dict(parse_qsl(url.query)))
        self.send_response(404 if reply is None else 200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@contextmanager
def running_exchange():
    with Exchange() as exchange:
        thread = threading.Thread(target=exchange.serve_forever)
        thread.start()
        try:
            yield exchange
        finally:
            exchange.shutdown()
            thread.join()
