"""A stand-in for Yahoo on loopback, for the real yfinance to talk to. Its bars are simulated.

    clock = ManualClock(at("2025-03-04T15:00Z"))
    with StandInYahoo(clock) as yahoo:
        yahoo.fail(429, times=3)
        ...

Any symbol exists unless it starts with NOSUCH. Its ending picks the venue, as in VOD.L, 7203.T,
BZ=F, EURUSD=X or BTC-USD; the rest trade in New York. Sessions run from 2010 to 2039.

From the first use on, for the life of the process, yfinance's requests go to the stand-in or, when
none is running, fail: a thread that outlives its test cannot reach the real Yahoo.
"""

import json
import tempfile
import threading
from collections import Counter
from http.cookiejar import Cookie
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import numpy as np
import yfinance
from curl_cffi import CurlOpt, requests

from tests.support.yahoo_quotes import DAY, LISTED, Listing, midnights, sessions

LOOK_BACK_DAYS = {"1m": 30, "2m": 43, "5m": 60, "15m": 60, "30m": 60, "1h": 730}
PRICES = ["open", "high", "low", "close"]
CHART = "/v8/finance/chart/"

_real_request = requests.Session.request


class Request(NamedTuple):
    """A request for bars. `start` and `end` are None in yfinance's probe for a symbol's zone."""

    symbol: str
    interval: str
    start: int | None
    end: int | None


class StandInYahoo:
    """`requests` counts all that arrive, `charts` those for bars by (symbol, interval).

    `fault` may be set to a function from a `Request` to None or a failure: an HTTP status,
    "maintenance", "hang" (accept and never answer) or "drop" (close the connection).
    """

    running = None

    def __init__(self, clock, listed=LISTED):
        self.clock = clock
        self._listed = listed  # when symbols began to trade; a short history is quicker
        self.requests = 0
        self.charts = Counter()
        self.fault = None
        self._listings = {}
        self._canned = {}
        self._lock = threading.Lock()
        self._healed = threading.Event()

    def __enter__(self):
        assert yfinance._http.HAS_CURL_CFFI, "only curl_cffi's requests can be diverted"
        requests.Session.request = _diverted
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        _forget(self._folder.name)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.yahoo = self
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        StandInYahoo.running = self
        return self

    def __exit__(self, *_):
        StandInYahoo.running = None
        self.heal()
        self._server.shutdown()
        self._server.server_close()
        self._folder.cleanup()

    def listing(self, symbol):
        """The symbol's settings: `delay`, `listed`, `delisted`, `splits`, `dividends` and more."""
        return self._listings.setdefault(symbol, Listing.of(symbol, self._listed))

    def fail(self, failure, *, symbol=None, times=None):
        """Fails the next so many requests for bars, or all until `heal`.

        yfinance repeats a request once after an HTTP error, so one fetch takes two of them.
        """
        left = iter(range(times or 10**18))
        self.fault = lambda request: (
            failure if symbol in (None, request.symbol) and next(left, None) is not None else None
        )

    def edit(self, symbol, change):
        """Passes each reply's table, indexed by stamp, through `change(table, interval)`."""
        self.listing(symbol).edits.append(change)

    def omit(self, symbol, *stamps):
        self.edit(symbol, lambda table, _: table.drop(list(stamps), errors="ignore"))

    def scale(self, symbol, factor, start, end=None, columns=PRICES):
        """Multiplies the prices from stamp `start` to `end`, or at `start`; NaN makes them null."""

        def change(table, _):
            table.loc[start : end or start, columns] *= factor
            return table

        self.edit(symbol, change)

    def serve(self, symbol, body, status=200):
        """Answers each request for the symbol's bars with these bytes."""
        self._canned[symbol] = (status, body)

    def heal(self):
        """Ends all failures, hangs and edits."""
        self.fault = None
        for listing in list(self._listings.values()):
            listing.edits.clear()
        self._healed.set()
        self._healed = threading.Event()

    def answer(self, url):
        """The status and body, or None for no answer."""
        parts = urlsplit(url)
        query = dict(parse_qsl(parts.query))
        with self._lock:
            self.requests += 1
        if parts.path == "/v1/test/getcrumb":
            return 200, b"crumb"
        if not parts.path.startswith(CHART):
            return 404, b'{"finance": {"result": null, "error": {"code": "Not Found"}}}'
        period = [int(query[key]) if key in query else None for key in ("period1", "period2")]
        request = Request(unquote(parts.path.removeprefix(CHART)), query["interval"], *period)
        with self._lock:
            self.charts[request.symbol, request.interval] += request.start is not None
            healed, fault = self._healed, self.fault
            failure = fault and fault(request)
        if failure == "hang":
            healed.wait()
        if failure in ("hang", "drop"):
            return None
        if failure == "maintenance":
            return 200, b"<html>Will be right back...</html>"
        if failure:
            return failure, b"Too Many Requests" if failure == 429 else b"<html>Error</html>"
        return self._chart(request, extended=query.get("includePrePost", "").lower() == "true")

    def _chart(self, request, extended):
        now, (symbol, interval, start, end) = int(self.clock()), request
        if symbol.startswith("NOSUCH"):
            return _refusal(404, "Not Found", "No data found, symbol may be delisted")
        if start is None:
            start, end = now - DAY, now
        elif symbol in self._canned:
            return self._canned[symbol]
        days = LOOK_BACK_DAYS.get(interval)
        if days and start < now - days * DAY:
            reason = f"The requested range must be within the last {days} days."
            return _refusal(422, "Unprocessable Entity", f"{interval} data not available. {reason}")
        if interval == "1m" and end - start > 8 * DAY:
            reason = "Only 8 days worth of 1m granularity data are allowed per request."
            return _refusal(422, "Unprocessable Entity", reason)
        result = _result(self.listing(symbol), interval, start, end, now, extended)
        return 200, json.dumps({"chart": {"result": [result], "error": None}}).encode()


def _refusal(status, code, description):
    error = {"code": code, "description": description}
    return status, json.dumps({"chart": {"result": None, "error": error}}).encode()


def _result(listing, interval, start, end, now, extended):
    venue, visible = listing.venue, listing.visible(now)
    traded_at, price = listing.last_trade(now)
    table = listing.table(interval, start, end, now)
    if interval == "1d" and venue.instrument == "CURRENCY":
        table["close"] = table["open"]  # as at Yahoo, where only high and low cover the day
    if interval != "1d" and len(table):
        table.iloc[0, 4] = 0  # a reply's first bar has too little volume
        price /= np.prod([ratio for when, ratio in listing.splits.items() if when <= visible])
        if traded_at not in table.index:
            table.loc[traded_at] = [price, price, price, price, 0]
    elif len(table) and not venue.all_day and 0 <= traded_at - table.index[-1] < DAY / 2:
        table = table.rename({table.index[-1]: traded_at}) if visible < traded_at + 60 else table
    for change in listing.edits:
        table = change(table, interval)
    periods = _periods(venue, min(start, traded_at), now)
    meta = {
        "currency": venue.currency,
        "symbol": listing.symbol,
        "exchangeName": venue.code,
        "instrumentType": venue.instrument,
        "regularMarketTime": int(traded_at),
        "exchangeTimezoneName": venue.zone,
        "priceHint": 2,
        "currentTradingPeriod": dict.fromkeys(["pre", "regular", "post"], periods[-1][0]),
        "dataGranularity": interval,
        "validRanges": ["1d", "5d", "1mo", "3mo", "6mo", "1y", "2y", "5y", "10y", "ytd", "max"],
    }
    if not len(table):
        return {"meta": meta, "indicators": {"quote": [{}]}}
    if interval != "1d":
        kinds = dict.fromkeys(["pre", "regular", "post"], periods)
        meta["tradingPeriods"] = kinds if extended else periods
    indicators = {"quote": [{name: _column(table[name]) for name in table}]}
    if interval == "1d":
        adjusted = table["close"].copy()
        for when, fraction in listing.dividends.items():
            adjusted[(table.index < when) & (when <= visible)] *= 1 - fraction
        indicators["adjclose"] = [{"adjclose": _column(adjusted)}]
    events = _events(listing, start, min(end, visible + 1))
    stamps = table.index.tolist()
    return {"meta": meta, "timestamp": stamps, "indicators": indicators, **events}


def _column(values):
    """Prices have single precision at Yahoo."""
    exact = values.to_numpy(np.float64 if values.name == "volume" else np.float32).tolist()
    return [None if value != value else value for value in exact]


def _periods(venue, start, end):
    if venue.all_day:
        opens = midnights(np.arange(start // DAY - 1, end // DAY + 2) * DAY, venue.zone)
        hours = zip(opens[:-1], opens[1:] - 60, strict=True)
    else:
        hours = sessions(venue, start, end)[:, [1, 4]]
    return [[{"timezone": "", "start": int(a), "end": int(b), "gmtoffset": 0}] for a, b in hours]


def _events(listing, start, end):
    splits = {
        str(when): {"date": when, "numerator": ratio, "denominator": 1, "splitRatio": f"{ratio}:1"}
        for when, ratio in listing.splits.items()
        if start <= when < end and listing.reports_splits
    }
    dividends = {
        str(when): {"date": when, "amount": 100 * fraction}
        for when, fraction in listing.dividends.items()
        if start <= when < end
    }
    events = {
        name: found for name, found in [("splits", splits), ("dividends", dividends)] if found
    }
    return {"events": events} if events else {}


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        if answer := self.server.yahoo.answer(self.path):
            status, body = answer
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _diverted(session, method, url, *_, **options):
    yahoo, parts = StandInYahoo.running, urlsplit(url)
    if parts.hostname != "127.0.0.1":
        if yahoo is None:
            raise requests.exceptions.ConnectionError("no stand-in Yahoo is running")
        url = parts._replace(scheme="http", netloc=f"127.0.0.1:{yahoo.port}").geturl()
    if parts.hostname == "fc.yahoo.com":
        session.cookies.jar.set_cookie(_cookie())
    session.curl_options = {**session.curl_options, CurlOpt.NOPROXY: "*"}
    return _real_request(session, method, url, **{**options, "allow_redirects": False})


def _cookie():
    domain, path = (".yahoo.com", True, True), ("/", True)
    return Cookie(0, "A3", "a", None, False, *domain, *path, True, 2**33, False, None, None, {})


def _forget(folder):
    """Makes yfinance as cold as in a new process, with its caches in the folder."""
    yfinance.set_tz_cache_location(folder)
    yfinance.cache._TzCacheManager._tz_cache = None
    yfinance.cache._CookieCacheManager._Cookie_cache = None
    yfinance.data.SingletonMeta._instances.clear()
    yfinance.data.YfData.cache_get.cache_clear()
    yfinance.base._tz_info_fetch_ctr = 0
