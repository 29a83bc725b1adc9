"""Applies the watchlist: the settings file's series, and those that were added over HTTP."""

import logging
import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nextbar.bars import Feed
from nextbar.engine.series import Series, series_of
from nextbar.errors import NextbarError
from nextbar.ingest.fetching.collector import Collector
from nextbar.ingest.fetching.grouping import Watch
from nextbar.live.jobs import Jobs
from nextbar.live.registry import Registry
from nextbar.markets import Market
from nextbar.settings import Instrument, SeriesSettings, Settings, checked
from nextbar.sources.protocol import Source, set_instruments
from nextbar.store.added_series import SeriesName
from nextbar.store.database import StoreError

log = logging.getLogger(__name__)

MAX_ADDED_SERIES = 1_000

_FIXED = (
    *("host", "port", "token", "token_file", "data_dir", "database_url"),
    *("dask_address", "workers", "log_format", "sources", "exchanges"),
)
# Sources put symbols into URLs, where these could name another address.
_PART_OF_AN_ADDRESS = re.compile(r"//|\.\.|[?#%\\]|^/")


class InvalidSeriesError(NextbarError):
    """A series cannot be followed as it was described."""


class WatchlistConflictError(NextbarError):
    """A change does not fit the rest of the watchlist."""


@dataclass(frozen=True)
class Watchlist:
    series: tuple[Series, ...]
    instruments: dict[Feed, Instrument]  # of the series and of their inputs

    @cached_property
    def markets(self) -> dict[Feed, Market | None]:
        return {feed: instrument.market for feed, instrument in self.instruments.items()}

    @property
    def joined(self) -> set[Feed]:
        """The feeds whose times are compared with another's."""
        return {feed for item in self.series if item.inputs for feed in (item.feed, *item.inputs)}


def watchlist_of(settings: Settings) -> Watchlist:
    series, own = [], {}
    inputs: dict[Feed, Instrument] = {}
    for entry in settings.series:
        for timeframe in entry.timeframes:
            series.append(series_of(settings, entry, timeframe))
            own[series[-1].feed] = entry
            inputs |= dict(zip(series[-1].inputs, entry.inputs, strict=True))
    for feed in inputs:
        if feed.source == "push" and feed not in own:
            raise NextbarError(f"the input {feed} is pushed, so list it as a series too")
    return Watchlist(tuple(series), inputs | own)


class WatchlistManager:
    """Each change takes effect whole, in the store and in the service, or not at all."""

    def __init__(
        self,
        settings: Settings,
        sources: Mapping[str, Source],
        registry: Registry,
        jobs: Jobs,
        collector: Collector,
    ) -> None:
        self.settings, self.watchlist = settings, Watchlist((), {})
        self.feeds: dict[SeriesName, Feed] = {}
        self.reload_error: str | None = None
        self.skipped: dict[SeriesName, str] = {}
        """Why stored series could not be followed at the start. They stay stored."""
        self.lock = threading.RLock()
        self._sources, self._collector = sources, collector
        self._registry, self._jobs, self._stored = registry, jobs, registry.store.watchlist
        self._added: dict[SeriesName, SeriesSettings] = {}

    def start(self) -> None:
        """A stored series that no longer fits the settings must not stop the others."""
        stored = self._stored.read()
        for name, keys in stored.items():
            try:
                self._added[name] = _entry(name, keys)
            except NextbarError as error:
                self._skip(name, error)
        try:
            self.follow(self.settings)
        except NextbarError:
            waiting, self._added = self._added, {}
            self.follow(self.settings)
            # Series with inputs go last, since those may be pushed series.
            for name in sorted(
                waiting.keys() - self.feeds, key=lambda n: (len(waiting[n].inputs), n)
            ):
                try:
                    self._apply(self.settings, self._added | {name: waiting[name]}, {})
                except NextbarError as error:
                    self._skip(name, error)

    def follow(self, settings: Settings) -> None:
        """Switches to these settings. A series that they now list is theirs from here on."""
        with self.lock:
            listed = _names(settings)
            kept = {name: entry for name, entry in self._added.items() if name not in listed}
            self._apply(settings, kept, dict.fromkeys(listed & {*self._added, *self.skipped}))

    def reload(self, read: Callable[[], Settings]) -> None:
        """Takes up an edited settings file. A bad edit is refused, and the old one stays."""
        with self.lock:
            try:
                settings, old = read(), vars(self.settings)
                if fixed := [name for name in _FIXED if vars(settings)[name] != old[name]]:
                    raise NextbarError(f"a change of {', '.join(fixed)} needs a restart")
                self.follow(settings)
            except NextbarError as error:
                self.reload_error = str(error)
                log.error("the edit is refused, and the old settings stay: %s", error)
            else:
                self.reload_error = None
                log.info("reloaded: following %d series", len(self.feeds))

    def add(self, name: SeriesName, keys: dict[str, Any]) -> None:
        with self.lock:
            self._check_not_listed(name)
            if name not in self._added and len(self._added) >= MAX_ADDED_SERIES:
                raise WatchlistConflictError(
                    f"{MAX_ADDED_SERIES:,} series have been added, which is the limit;"
                    " remove some, or list them in the settings file"
                )
            try:
                if (entry := _entry(name, keys)) != self._added.get(name):
                    self._apply(self.settings, self._added | {name: entry}, {name: keys})
                    log.info("following %s", self.feeds[name])
            except StoreError:
                raise
            except NextbarError as error:
                raise InvalidSeriesError(f"{error}; nothing was changed") from None

    def remove(self, name: SeriesName) -> bool:
        """Returns whether there was such a series."""
        with self.lock:
            self._check_not_listed(name)
            if name not in self._added and name not in self.skipped:
                return False
            feed = self.feeds.get(name)
            users = [str(item.feed) for item in self.watchlist.series if feed in item.inputs]
            if feed and feed.source == "push" and users:
                raise WatchlistConflictError(f"it is an input of {users[0]}; change that first")
            kept = {other: entry for other, entry in self._added.items() if other != name}
            self._apply(self.settings, kept, {name: None})
            log.info("no longer following %s %s", *name)
            return True

    def _apply(
        self,
        settings: Settings,
        added: dict[SeriesName, SeriesSettings],
        changes: dict[SeriesName, dict[str, Any] | None],
    ) -> None:
        """All that can fail comes before the first change in memory."""
        series = [*settings.series, *added.values()]
        watchlist = watchlist_of(checked(Settings, vars(settings) | {"series": series}))
        inputs = {series.feed: series.inputs for series in watchlist.series}
        markets = watchlist.markets.items()
        watches = [Watch(feed, inputs.get(feed, ()), market) for feed, market in markets]
        pushed = {feed: market or Market() for feed, market in markets if feed.source == "push"}
        self._collector.check(watches)
        with self._registry.lock:
            self._registry.follow(watchlist.series, pushed, changes)
            self._jobs.start(self._registry.series.values())
            self.settings, self.watchlist, self._added = settings, watchlist, added
            self.feeds = {(feed.symbol, feed.timeframe.value): feed for feed in inputs}
        self.skipped = {name: why for name, why in self.skipped.items() if name not in changes}
        set_instruments(self._sources, watchlist.instruments, watchlist.joined)
        self._collector.follow(watches)

    def _check_not_listed(self, name: SeriesName) -> None:
        if name in self.feeds and name not in self._added:
            raise WatchlistConflictError(
                f"{' '.join(name)} is listed in the service's settings; change it there"
            )

    def _skip(self, name: SeriesName, error: NextbarError) -> None:
        self.skipped[name] = str(error)
        log.error("%s %s was added over HTTP, and cannot be followed now: %s", *name, error)


def _names(settings: Settings) -> set[SeriesName]:
    return {(entry.symbol, frame.value) for entry in settings.series for frame in entry.timeframes}


def _entry(name: SeriesName, keys: dict[str, Any]) -> SeriesSettings:
    """A caller chooses among the service's sources, and never a file, a class or an address."""
    fixed = {"symbol": name[0], "timeframes": [name[1]]}
    for key, value in fixed.items():
        if keys.get(key, value) != value:
            raise NextbarError(f"{key} comes from the URL; leave it out of the body")
    entry = checked(SeriesSettings, keys | fixed)
    for item in (entry, *entry.inputs):
        if item.path:
            raise NextbarError("a path can be given only in the settings file")
        if _PART_OF_AN_ADDRESS.search(item.symbol):
            raise NextbarError(f"{item.symbol!r} looks like part of an address, not a symbol")
    return entry
