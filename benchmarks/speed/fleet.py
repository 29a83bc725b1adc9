"""A store of many simulated series, and a service that runs on it under a clock of our own.

As a program it is that service: `python -m benchmarks.speed.fleet FOLDER COUNT`. Each SIGUSR1
moves its clock a day on, so that a night falls due. At each SIGUSR2 all its series close a bar.
A SIGALRM moves its clock two bars on, so that those can be pushed.
"""

import logging
import os
import re
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from threading import Thread
from typing import Any

from benchmarks.speed.measure import timed
from nextbar.bars import Bars, Feed
from nextbar.cli import serve
from nextbar.ingest.update import BarUpdate
from nextbar.live.service import Service
from nextbar.markets import Market
from nextbar.settings import Settings
from nextbar.sources.simulated import simulated_bars
from nextbar.store.records import WriteBatch
from nextbar.system.logs import start_logging
from nextbar.timeframes import DAY, Timeframe
from tests.support.clock import ManualClock
from tests.support.running import (
    Started,
    all_rows,
    eventually,
    hand_in,
    opened,
    pushed,
    settings_for,
    started,
)

TIMEFRAME = Timeframe.M5  # a night renews the whole ensemble, which is the most that it can do
HISTORY = 5_000
MARKETS = 10  # the series are copies of so many, which changes none of the work that is timed
ROW_BARS = 20
_PATH = os.pathsep.join(sys.path)


@cache
def market(number: int) -> Bars:
    return simulated_bars(HISTORY + 100, TIMEFRAME, seed=number)


def feeds(count: int) -> list[Feed]:
    return [Feed("push", f"S{number}", TIMEFRAME) for number in range(count)]


def settings(folder: Path, count: int, **more: Any) -> Settings:
    return settings_for(folder, *(pushed(feed.symbol, TIMEFRAME) for feed in feeds(count)), **more)


def clock() -> ManualClock:
    return ManualClock(int(market(0).time[HISTORY]) + 1)


def prepared_store(parent: Path, count: int, history: int = HISTORY) -> Path:
    """Each series has `history` bars, and the rows of the last few at all horizons."""
    folder = parent / f"fleet-{count}-{history}"
    if folder.exists():
        return folder
    with opened(settings(folder, MARKETS), clock()) as service:
        store, originals = service.store, []
        for number, feed in enumerate(feeds(MARKETS)):
            bars = market(number)[HISTORY - history : HISTORY]
            hand_in(service, bars, feed.symbol, TIMEFRAME)
            rows = [row for row in all_rows(service, feed) if row.bar_time >= bars.time[-ROW_BARS]]
            originals.append(
                WriteBatch(BarUpdate(feed, Market(), bars), store.checkpoint(feed), rows)
            )
        everything = feeds(count)
        for start in range(MARKETS, count, MARKETS):
            copies = zip(originals, everything[start:], strict=False)
            store.commit([replace(one, update=replace(one.update, feed=to)) for one, to in copies])
    return folder


@contextmanager
def running(parent: Path, count: int, history: int = HISTORY) -> Iterator[Started]:
    """The service in its own process, on a copy of the prepared store."""
    copy = shutil.copytree(prepared_store(parent, count, history), parent / "fleet-copy")
    with serving(copy, count) as service:
        yield service
    shutil.rmtree(copy)


def serving(data_dir: Path, count: int) -> AbstractContextManager[Started]:
    command = [sys.executable, "-m", "benchmarks.speed.fleet"]
    variables = {"PYTHONPATH": _PATH, "OPENBLAS_NUM_THREADS": "1"}  # as `nextbar` sets it
    return started(data_dir, data_dir, count, command=command, **variables)


def close_bars(service: Started) -> float:
    """Gives every series its next bar. Returns the seconds until all rows were served."""

    def times() -> list[str]:
        return re.findall(r"all closed in (\S+) s", service.log.read_text())

    before = len(times())
    service.process.send_signal(signal.SIGUSR2)
    return float(eventually(lambda: times()[before:], 300)[0])


def _close_bars(service: Service, time: ManualClock) -> None:
    row = int(market(0).time.searchsorted(time.now)) - 1
    bars = [market(number)[row : row + 1] for number in range(MARKETS)]
    everything = list(service.feeds.values())
    updates = [BarUpdate(feed, Market(), bars[n % MARKETS]) for n, feed in enumerate(everything)]
    time.now += TIMEFRAME.seconds
    seconds = timed(lambda: service.pipeline.write(updates))
    rows = [service.latest(feed, n) for feed in everything for n in service.horizons(feed)]
    assert {cached.forecast.bar_time for cached in rows} == {bars[0].time[0]}
    logging.getLogger("nextbar").info("all closed in %f s", seconds)


def _serve(folder: Path, count: int) -> None:
    time = clock()
    start_logging("text")
    with serve.serving(settings(folder, count), time, {}, serve.TICK_SECONDS) as service:
        signal.signal(signal.SIGUSR1, lambda *_: setattr(time, "now", time.now + DAY))
        signal.signal(
            signal.SIGALRM, lambda *_: setattr(time, "now", time.now + 2 * TIMEFRAME.seconds)
        )
        signal.signal(
            signal.SIGUSR2, lambda *_: Thread(target=_close_bars, args=(service, time)).start()
        )


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), int(sys.argv[2]))
