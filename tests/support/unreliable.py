"""Runs many series for many days on a source that fails and corrects itself, and checks them."""

import random
from collections import Counter
from contextlib import contextmanager

import numpy as np

from nextbar.bars import Bars
from nextbar.markets import Market
from nextbar.sources.protocol import Reply, SourceError, Throttled, Unreachable
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import DAY, HOUR, Timeframe
from tests.support.clock import ManualClock
from tests.support.long_run import run_until
from tests.support.running import all_rows, opened, settings_for

HISTORY_BARS = 320
HORIZONS = (1, 5, 20)
FAILING = 0.05
# The first day, the hours from that day's 21:00, and what is raised. They recur every 60 days.
OUTAGES = ((2, 30, Throttled), (32, 6, Unreachable))


class UnreliableSource:
    """Simulated markets that never close. Each reply ends in a forming bar with other prices."""

    def __init__(self, timeframes, start, days):
        self.start = start
        self.bars = {
            symbol: simulated_bars(
                HISTORY_BARS + (days + 1) * DAY // timeframe.seconds,
                timeframe,
                seed=seed,
                start=start - HISTORY_BARS * timeframe.seconds,
            )
            for seed, (symbol, timeframe) in enumerate(timeframes.items())
        }
        self.first_closes = {symbol: bars.close.copy() for symbol, bars in self.bars.items()}

    def fetch(self, symbol, timeframe, start, now):
        for day, hours, error in OUTAGES:
            if 0 <= (now - self.start) % (60 * DAY) - day * DAY - 21 * HOUR < hours * HOUR:
                raise error("the source is down")
        if random.Random(f"{symbol} {now}").random() < FAILING:
            raise SourceError("the request failed")
        bars = self.bars[symbol].between(start, now)
        values = bars.values.copy()
        values[-1, :4] *= 1.003
        return Reply(Bars(bars.time, values), Market("UTC", "24/7"))

    def correct(self, symbol, time, share):
        bars = self.bars[symbol]
        bars.values[bars.time == time, :4] *= 1 + share


class UnreliableRun:
    """A service on that source. It keeps only a sum of the rows' hashes, so memory can be flat."""

    def __init__(self, service, source):
        self.service, self.source = service, source
        self.day, self.corrections = 0, Counter()
        self._chance, self._event, self._hashes = random.Random(0), 0, Counter()

    def run_to(self, last_day, correct_every):
        """Corrects a bar every so many days: by turns by 1%, and so slightly that it can wait."""
        service, feeds = self.service, list(self.service.feeds.values())
        while self.day < last_day:
            self.day += 1
            run_until(service, self.source.start + self.day * DAY + HOUR // 2)
            for event in service.store.events(feeds, self._event):
                self._event = event.number
                if event.forecast.bar_time >= self.source.start:
                    self._hashes[event.feed] += hash(event.forecast)
            if self.day % correct_every == 0 and self.day < last_day:
                feed, slight = self._chance.choice(feeds), self.corrections.total() % 2
                time = self._chance.choice(service.store.bars(feed, last=40).time[:-1])
                self.source.correct(feed.symbol, time, 0.0001 if slight else 0.01)
                self.corrections["slight" if slight else "large"] += 1

    def check(self):
        """Returns how many of the rows since the start have each origin."""
        service, source, origins = self.service, self.source, Counter()
        for feed in service.feeds.values():
            step = feed.timeframe.seconds
            closed = source.bars[feed.symbol].between(None, service.clock() - step)
            stored = service.store.bars(feed)
            np.testing.assert_array_equal(stored.time, closed.time, f"{feed} bar times")
            np.testing.assert_array_equal(stored.values, closed.values, f"{feed} bars")
            rows = [row for row in all_rows(service, feed) if row.bar_time >= source.start]
            first = zip(closed.time.tolist(), source.first_closes[feed.symbol], strict=False)
            assert [(row.bar_time, row.close, row.horizon, row.ends_at) for row in rows] == [
                (time, close, horizon, time + step * (horizon + 1))
                for time, close in list(first)[HISTORY_BARS:]
                for horizon in HORIZONS
            ], f"{feed} has not one row a bar and horizon, from the close as first given"
            assert sum(map(hash, rows)) == self._hashes[feed], f"a row of {feed} has changed"
            assert all(row.issued_at >= row.bar_time + step for row in rows)
            assert service.status(feed).state == "ok", service.status(feed)
            origins.update(row.origin for row in rows)
        return origins


@contextmanager
def unreliable_run(folder, counts, start, days):
    """`counts` says how many series each timeframe has, and `start` is a midnight."""
    timeframes = {
        f"S{number}-{name}": Timeframe(name)
        for name, count in counts.items()
        for number in range(count)
    }
    source = UnreliableSource(timeframes, start, days)
    series = [
        {"symbol": symbol, "source": "unreliable", "timeframes": [timeframe]}
        for symbol, timeframe in timeframes.items()
    ]
    settings = settings_for(folder, *series, sources={"unreliable": f"{__name__}:UnreliableSource"})
    with opened(settings, ManualClock(start + 60), {"unreliable": source}) as service:
        yield UnreliableRun(service, source)
