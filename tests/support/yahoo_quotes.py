"""The stand-in Yahoo's simulated markets: the same bars for the same symbol and time, always.

Sessions come straight from exchange_calendars, not from nextbar, so that they can check it.
"""

import zlib
from dataclasses import dataclass, field
from functools import cache

import exchange_calendars
import numpy as np
import pandas as pd

DAY = 86_400
SECONDS = {"1m": 60, "2m": 120, "5m": 300, "15m": 900, "30m": 1800, "1h": 3600, "1d": DAY}
LISTED = 1_262_304_000  # 2010


@dataclass(frozen=True)
class Venue:
    code: str
    zone: str
    calendar: str
    instrument: str = "EQUITY"
    currency: str = "USD"
    delay: int = 0
    auction: int = 0  # seconds from the close to the auction that sets the day's closing price
    hours: tuple = ()  # open, pause, resume and close in local minutes, if not the calendar's

    @property
    def all_day(self):
        return self.instrument in ("CURRENCY", "FUTURE", "CRYPTOCURRENCY") or self.code == "NYB"


NEW_YORK = Venue("NMS", "America/New_York", "XNYS")
VENUES = {
    "^TNX": Venue("CGI", "America/Chicago", "XNYS", "INDEX", delay=900, hours=(440, *[840] * 3)),
    "^VIX": Venue("CXI", "America/Chicago", "XNYS", "INDEX", delay=900, hours=(135, 495, 510, 915)),
    "ZC=F": Venue("CBT", "America/New_York", "XNYS", "FUTURE", hours=(-240, 525, 570, 860)),
    "LE=F": Venue("CME", "America/New_York", "XNYS", "FUTURE", hours=(570, *[845] * 3)),
    ".NYB": Venue("NYB", "America/New_York", "XNYS", "INDEX", hours=(-240, *[1020] * 3)),
    ".F": Venue("FRA", "Europe/Berlin", "XFRA", delay=900, hours=(480, *[1320] * 3)),
    ".VN": Venue("VSE", "Asia/Bangkok", "XBKK", delay=900, hours=(540, 690, 780, 900)),
    ".L": Venue("LSE", "Europe/London", "XLON", currency="GBp", delay=900, auction=310),
    ".PA": Venue("PAR", "Europe/Paris", "XPAR", currency="EUR", delay=900, auction=310),
    ".DE": Venue("GER", "Europe/Berlin", "XETR", currency="EUR", delay=900, auction=310),
    ".T": Venue("JPX", "Asia/Tokyo", "XTKS", currency="JPY", delay=1200),
    ".AX": Venue("ASX", "Australia/Sydney", "XASX", currency="AUD", delay=1200),
    ".NS": Venue("NSI", "Asia/Kolkata", "XBOM", currency="INR", delay=900),
    ".ME": Venue("MCX", "Europe/Moscow", "XMOS", currency="RUB", delay=900),
    "=F": Venue("NYM", "America/New_York", "CMES", "FUTURE", delay=600),
    "=X": Venue("CCY", "Europe/London", "FX", "CURRENCY"),
    "-USD": Venue("CCC", "UTC", "24/7", "CRYPTOCURRENCY"),
}


@dataclass
class Listing:
    """One symbol. Tests may change any field at any time."""

    symbol: str
    venue: Venue
    delay: int
    listed: int
    delisted: int | None = None
    splits: dict = field(default_factory=dict)  # instant: ratio
    dividends: dict = field(default_factory=dict)  # instant: fraction of the price
    restates: bool = True  # whether history is adjusted as soon as a split has happened
    reports_splits: bool = True
    edits: list = field(default_factory=list)  # each (table, interval) -> table

    @classmethod
    def of(cls, symbol, listed):
        venue = next((v for end, v in VENUES.items() if symbol.endswith(end)), NEW_YORK)
        return cls(symbol, venue, venue.delay, listed)

    def visible(self, now):
        return min(int(now) - self.delay, self.delisted or int(now))

    def last_trade(self, now):
        """The instant and price of the newest trade that the feed shows."""
        visible = self.visible(now)
        pause, resume, close = sessions(self.venue, visible - 20 * DAY, visible)[-1, 2:]
        if visible >= close + self.venue.auction > close:
            return close + self.venue.auction, self._price(close) * 1.001
        if visible >= close:
            return close + 1 if self.venue is NEW_YORK else close - 1, self._price(close)
        if pause <= visible < resume:
            return pause - 1, self._price(pause)
        return visible, self._price(visible) * 1.0001

    def table(self, interval, start, end, now):
        """Bars by their stamp, the last one perhaps forming, with columns as Yahoo names them."""
        visible, length = self.visible(now), SECONDS[interval]
        rows = sessions(self.venue, max(start, self.listed), min(end + DAY, visible))
        if interval == "1d" and self.venue.instrument == "FUTURE":  # none on US holidays
            rows = rows[np.isin(rows[:, 0], _sessions(NEW_YORK)[:, 0])]
        stamps, begins, ends = self._days(rows) if interval == "1d" else _minutes(rows, length)
        kept = (stamps >= start) & (stamps < end) & (begins <= visible)
        stamps, begins, ends = stamps[kept], begins[kept], ends[kept]
        forming = ends > visible
        opens = self._price(begins)
        closes = np.where(forming, self._price(visible) * 1.0001, self._price(ends))
        if interval == "1d" and self.venue.auction:
            auctioned = np.isin(ends, rows[:, 4]) & (ends + self.venue.auction <= visible)
            closes = np.where(auctioned, closes * 1.001, closes)
        wick = 1 + 0.0001 * np.abs(_noise(self.symbol, 30, begins)) * np.sqrt((ends - begins) / 60)
        volumes = (500 + 100 * _noise(self.symbol, 31, begins)).astype(int) * np.where(
            forming, 1, 2
        )
        stamps, firsts, counts = np.unique(stamps, return_index=True, return_counts=True)
        table = pd.DataFrame(
            {
                "open": opens[firsts],
                "high": np.maximum.reduceat(np.maximum(opens, closes) * wick, firsts),
                "low": np.minimum.reduceat(np.minimum(opens, closes) / wick, firsts),
                "close": closes[firsts + counts - 1],
                "volume": np.add.reduceat(volumes, firsts) * (self.venue.instrument != "CURRENCY"),
            },
            index=stamps,
            dtype=float,
        )
        for instant, ratio in self.splits.items():
            if instant <= visible:
                table.loc[self.restates | (stamps >= instant // DAY * DAY), "open":"close"] /= ratio
        return table

    def _days(self, rows):
        """Eight parts for each session, under the stamp of its daily bar."""
        edges = np.linspace(rows[:, 1] // 60, rows[:, 4] // 60, 9, axis=1).astype(int) * 60
        stamps = midnights(rows[:, 0], self.venue.zone) if self.venue.all_day else rows[:, 1]
        return stamps.repeat(8), edges[:, :-1].ravel(), edges[:, 1:].ravel()

    def _price(self, instants):
        """Brownian motion by Lévy's construction, which gives any minute without the others."""
        minutes = np.atleast_1d(instants) // 60
        path = np.zeros(len(minutes))
        for level in range(1, 22):
            width = 1 << level
            place = minutes & (width - 1)
            tent = np.minimum(place, width - place) / np.sqrt(width)
            path += tent * _noise(self.symbol, level, minutes >> level)
        prices = 100 * np.exp(0.0004 * path)
        return prices if np.ndim(instants) else prices[0]


def _noise(symbol, stream, keys):
    """A value of mean 0 and variance 1 that is fixed for each key."""
    bits = keys.astype(np.uint64) + np.uint64(zlib.crc32(f"{symbol} {stream}".encode()) << 32)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        bits *= np.uint64(multiplier)
        bits ^= bits >> np.uint64(31)
    return bits.view(np.int64) * (3**0.5 / 2**63)


def _minutes(rows, length):
    """Every minute of trading, under the stamp of its bar. Bars are counted from the open."""
    minutes = [
        np.concatenate([np.arange(opens, pause, 60), np.arange(resume, close, 60)])
        for _, opens, pause, resume, close in rows
    ]
    begins = np.concatenate([np.empty(0, int), *minutes])
    anchors = rows[:, 1].repeat([len(session) for session in minutes])
    return begins - (begins - anchors) % length, begins, begins + 60


def midnights(days, zone):
    return _seconds(pd.to_datetime(days, unit="s").tz_localize(zone))


def sessions(venue, start, end):
    """Day, open, start and end of lunch, and close of each session that touches the period."""
    rows = _sessions(venue)
    return rows[(rows[:, 4] > start - DAY) & (rows[:, 1] <= end)]


@cache
def _sessions(venue):
    if venue.calendar in ("FX", "24/7"):
        dates = pd.date_range("2010", "2040", freq="B" if venue.calendar == "FX" else "D")
        days = _seconds(dates)
        opens, closes = midnights(days, venue.zone), midnights(days + DAY, venue.zone)
        if venue.calendar == "FX":
            # As in Yahoo's real hourly bars: nothing on Sundays, and Friday's last bar opens at
            # 17:00 in New York, which is 22:00 in London for most of the year.
            evenings = midnights(days, "America/New_York") + 18 * 3600
            closes = np.where(dates.day_of_week == 4, evenings, closes)
        return np.column_stack([days, opens, closes, closes, closes])
    last = "2027-12-31" if venue.calendar == "XBOM" else "2040"
    table = exchange_calendars.get_calendar(venue.calendar, "2010", last).schedule
    if venue.hours:
        days = _seconds(table.index)
        return np.column_stack([days, *(midnights(days, venue.zone) + 60 * m for m in venue.hours)])
    if venue.code == "NYM":  # as in real crude oil bars, a holiday's trading ends at 13:30
        stocks = exchange_calendars.get_calendar("XNYS", "2010", last).sessions
        later = ~table.index.isin(stocks) & (table.index.day_of_week < 4) & (table.index >= "2022")
        later &= table["close"].dt.tz_convert("America/Chicago").dt.hour == 12
        table = table.assign(close=table["close"] + pd.to_timedelta(90 * later, unit="min"))
    lunch = [table[name].fillna(table["close"]) for name in ("break_start", "break_end")]
    return np.column_stack([*map(_seconds, [table.index, table["open"], *lunch, table["close"]])])


def _seconds(stamps):
    return stamps.to_numpy("datetime64[s]").astype(np.int64)
