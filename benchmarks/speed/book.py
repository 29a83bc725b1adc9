"""A book's covariance over HTTP, and pushes while it is being asked for."""

import signal
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

from benchmarks.speed import fleet, wrk
from benchmarks.speed.measure import Line, format_seconds, time_line, timed, timed_get
from nextbar.api.schemas import MAX_SYMBOLS
from tests.support.market import as_json
from tests.support.running import BEARER, Started

PATH = f"/v1/covariance?timeframe={fleet.TIMEFRAME}&horizon=20"
ROUNDS, READERS = 9, 8


def covariance(folder: Path, scale: int) -> Iterator[Line]:
    count = min(100 * scale, MAX_SYMBOLS)
    with fleet.running(folder, count) as service:
        process, times, used = psutil.Process(service.process.pid), [], 0.0
        for _ in range(ROUNDS):
            fleet.close_bars(service)
            before = sum(process.cpu_times()[:2])
            times.append(timed_get(service, PATH, rounds=1))
            used += sum(process.cpu_times()[:2]) - before
        work = f"The covariance of {count} series over HTTP, after a new bar"
        yield time_line(work, statistics.median(times))
        yield time_line("The service's processor time for that", used / ROUNDS)
        service.process.send_signal(signal.SIGALRM)
        alone = _pushes(service, count, fleet.HISTORY + ROUNDS)
        with wrk.in_background(service.url + PATH, READERS):
            behind = _pushes(service, count, fleet.HISTORY + ROUNDS + 1)
        yield Line("A pushed bar to each of them in turn", alone)
        yield Line(f"The same behind {READERS} requests for that covariance", behind)


def _pushes(service: Started, count: int, row: int) -> str:
    def push(number: int, symbol: str) -> float:
        time.sleep(0.02)
        bar = as_json(fleet.market(number % fleet.MARKETS)[row : row + 1])
        path = f"/v1/bars/{symbol}/{fleet.TIMEFRAME}"
        return timed(lambda: service.http.post(path, json=bar, headers=BEARER).raise_for_status())

    times = [push(number, feed.symbol) for number, feed in enumerate(fleet.feeds(count))]
    median, p99 = map(format_seconds, np.percentile(times, [50, 99]))
    return f"median {median}, p99 {p99}"
