"""A store of many simulated series, and a service that runs on it under a clock of our own.

As a program it is that service: `python -m benchmarks.speed.fleet FOLDER COUNT`. Each SIGUSR1
moves its clock a day on, so that a night falls due.
"""

import signal
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from nextbar.bars import Bars, Feed
from nextbar.cli import serve
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market
from nextbar.settings import Settings
from nextbar.sources.simulated import simulated_bars
from nextbar.store.records import WriteBatch
from nextbar.system.logs import start_logging
from nextbar.timeframes import DAY, Timeframe
from tests.support.clock import ManualClock
from tests.support.running import hand_in, opened, pushed, settings_for

TIMEFRAME = Timeframe.M5  # a night renews the whole ensemble, which is the most that it can do
HISTORY = 5_000
MARKETS = 10  # the series are copies of so many, which changes none of the work that is timed


@cache
def market(number: int) -> Bars:
    return simulated_bars(HISTORY + 100, TIMEFRAME, seed=number)


def feeds(count: int) -> list[Feed]:
    return [Feed("push", f"S{number}", TIMEFRAME) for number in range(count)]


def settings(folder: Path, count: int, **more: Any) -> Settings:
    return settings_for(folder, *(pushed(feed.symbol, TIMEFRAME) for feed in feeds(count)), **more)


def clock() -> ManualClock:
    return ManualClock(int(market(0).time[HISTORY]) + 1)


def prepared_store(parent: Path, count: int) -> Path:
    folder = parent / f"fleet-{count}"
    if folder.exists():
        return folder
    with opened(settings(folder, MARKETS), clock()) as service:
        store, originals = service.store, []
        for number, feed in enumerate(feeds(MARKETS)):
            hand_in(service, bars := market(number)[:HISTORY], feed.symbol, TIMEFRAME)
            rows = store.forecasts(feed)[-200:]
            originals.append(
                WriteBatch(BarUpdate(feed, Market(), bars), store.checkpoint(feed), rows)
            )
        for number, feed in list(enumerate(feeds(count)))[MARKETS:]:
            entry = originals[number % MARKETS]
            store.commit([replace(entry, update=replace(entry.update, feed=feed))])
    return folder


def _serve(folder: Path, count: int) -> None:
    time = clock()
    signal.signal(signal.SIGUSR1, lambda *_: setattr(time, "now", time.now + DAY))
    start_logging("text")
    with serve.serving(settings(folder, count), time, {}, serve.TICK_SECONDS):
        pass


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), int(sys.argv[2]))
