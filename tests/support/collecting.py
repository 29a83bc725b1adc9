"""A collector on a controlled clock, with a store in memory."""

import threading
from collections import defaultdict

from nextbar.bars import Bars, Feed
from nextbar.ingest.fetching.collector import Collector
from nextbar.ingest.fetching.grouping import Watch
from nextbar.timeframes import Timeframe
from tests.support.clock import at


def feed(symbol, timeframe, source="yahoo"):
    return Feed(source, symbol, Timeframe(timeframe))


class MemoryBarStore:
    """`calls` holds each accepted batch, `first` each bar as it first came and when."""

    def __init__(self, clock):
        self.clock = clock
        self.stored = defaultdict(Bars.empty)
        self.markets = {}
        self.calls = []
        self.first = defaultdict(dict)
        self.before_storing = lambda updates: None
        self._lock = threading.Lock()

    def bars(self, feed, *, last):
        return self.stored[feed][-last:]

    def market(self, feed):
        return self.markets.get(feed)

    def write(self, updates):
        self.before_storing(updates)
        with self._lock:
            self.calls.append(list(updates))
            for update in updates:
                self._store(update.feed, update)

    def updates(self, feed):
        return [update for call in self.calls for update in call if update.feed == feed]

    def _store(self, feed, update):
        old = self.stored[feed]
        if update.adjustment:
            old.values[old.time < update.adjustment.before, :4] *= update.adjustment.factor
        if update.deleted:
            old = old.without(*update.deleted)
        self.stored[feed] = old.merged(update.bars)
        self.markets[feed] = update.market
        for time, row in zip(update.bars.time.tolist(), update.bars.values, strict=True):
            self.first[feed].setdefault(time, (self.clock(), row))


class Rig:
    def __init__(self, sources, clock, **options):
        self.clock = clock
        self.store = MemoryBarStore(clock)
        self._new = lambda: Collector(sources, self.store, clock, **options)
        self.collector = self._new()

    def follow(self, *watches):
        """Takes watches or bare feeds, and runs what is due."""
        self.watches = [w if isinstance(w, Watch) else Watch(w) for w in watches]
        self.collector.follow(self.watches)
        self.step()

    def step(self):
        self.collector.poll()
        self.collector.wait()

    def jump(self, when):
        self.clock.now = at(when) if isinstance(when, str) else when
        self.step()

    def run_until(self, when):
        end = at(when) if isinstance(when, str) else when
        for _ in range(100_000):
            if (due := self.collector.next_due()) > end:
                self.clock.now = end
                return
            self.jump(due)
        raise AssertionError("the collector never comes to rest")

    def restart(self, when):
        self.collector.close()
        self.clock.now = at(when)
        self.collector = self._new()
        self.follow(*self.watches)
