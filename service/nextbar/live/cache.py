"""The latest forecasts as ready JSON, and the listeners that wait for new ones."""

import asyncio
import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import takewhile

import orjson

from nextbar.bars import Feed
from nextbar.formats import as_dict, csv_line
from nextbar.schema import Forecast, Status
from nextbar.store.records import Event

RECENT_EVENTS = 4096

_Listener = tuple[asyncio.AbstractEventLoop, asyncio.Event]


class CachedForecast:
    """A forecast with its JSON and its line of CSV, each serialised once for each status."""

    __slots__ = ("_csv", "_json", "feed", "forecast", "withdrawn")

    def __init__(self, feed: Feed, forecast: Forecast) -> None:
        self.feed, self.forecast = feed, forecast
        self._json: tuple[Status | None, bytes] = (None, b"")
        self._csv: tuple[Status | None, bytes] = (None, b"")
        self.withdrawn = False
        """Set if the row's bar has since been deleted, or corrected to quite another close."""

    def status(self, now: float) -> Status:
        return "expired" if self.withdrawn else self.forecast.status(now)

    def json(self, now: float) -> bytes:
        status, (made_for, text) = self.status(now), self._json
        if status != made_for:
            # A copy, since orjson's own bytes keep a buffer of 8 kB and thousands are kept.
            text = bytes(memoryview(orjson.dumps(as_dict(self.feed, self.forecast, status))))
            self._json = status, text
        return text

    def csv(self, now: float) -> bytes:
        status, (made_for, text) = self.status(now), self._csv
        if status != made_for:
            text = csv_line(self.feed, self.forecast, status)
            self._csv = status, text
        return text


class ForecastCache:
    """Each series' latest forecasts by horizon, and the stream's recent events.

    Any thread may publish. Listeners fetch rows themselves, so a slow one holds up nobody.
    """

    def __init__(self, last_event: int) -> None:
        self.latest: dict[Feed, dict[int, CachedForecast]] = {}
        self.last_event = last_event
        self.closed = False
        self._evicted_through = last_event
        self._recent: deque[tuple[int, CachedForecast]] = deque()
        self._listeners: dict[Feed | None, set[_Listener]] = defaultdict(set)
        self._lock = threading.Lock()

    def get(self, feed: Feed, horizon: int = 1) -> CachedForecast | None:
        by_horizon = self.latest.get(feed)
        return by_horizon.get(horizon) if by_horizon else None

    def keep(self, cached: CachedForecast) -> None:
        self.latest.setdefault(cached.feed, {})[cached.forecast.horizon] = cached

    def publish(self, events: Iterable[Event]) -> None:
        added = [(event.number, CachedForecast(event.feed, event.forecast)) for event in events]
        if not added:
            return
        with self._lock:
            self._recent.extend(added)
            while len(self._recent) > RECENT_EVENTS:
                self._evicted_through = self._recent.popleft()[0]
            for _, cached in added:
                self.keep(cached)
            self.last_event = added[-1][0]
            self._wake({None, *(cached.feed for _, cached in added)})

    def after(self, event: int) -> list[tuple[int, CachedForecast]] | None:
        """The numbered forecasts since an event, or None if only the store still has them all."""
        with self._lock:
            if event < self._evicted_through:
                return None
            return list(takewhile(lambda item: item[0] > event, reversed(self._recent)))[::-1]

    @contextmanager
    def listening(self, feed: Feed | None = None) -> Iterator[asyncio.Event]:
        """An event that is set by each new forecast of a feed, or of any, and by closing."""
        listener = asyncio.get_running_loop(), asyncio.Event()
        with self._lock:
            self._listeners[feed].add(listener)
        try:
            yield listener[1]
        finally:
            with self._lock:
                self._listeners[feed].discard(listener)

    @property
    def listeners(self) -> int:
        with self._lock:
            return sum(map(len, self._listeners.values()))

    def close(self) -> None:
        with self._lock:
            self.closed = True
            self._wake(self._listeners)

    def _wake(self, feeds: Iterable[Feed | None]) -> None:
        for feed in feeds:
            for loop, event in self._listeners.get(feed, ()):
                loop.call_soon_threadsafe(event.set)
