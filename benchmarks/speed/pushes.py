"""Single pushed bars over HTTP: alone, behind readers of history, and beside a rebuild."""

import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import psutil

from benchmarks.speed import released, wrk
from benchmarks.speed.measure import (
    Line,
    format_seconds,
    time_line,
    timed,
    timed_get,
)
from nextbar.bars import Bars
from nextbar.client import Client
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import Timeframe
from tests.support.market import as_json
from tests.support.running import BEARER, TOKEN, Started, started

HISTORY = "/v1/forecasts/X/1m/history?limit=10000"
READERS, READ_SECONDS, PUSHES = 60, 15, 500


def one_series(folder: Path, scale: int) -> Iterator[Line]:
    """Pushes bars that closed a while ago, one at a time, as fast as they are answered."""
    history = 10_300 if scale == 1 else 1_000_000
    bars = simulated_bars(history + 3 * PUSHES, Timeframe.M1, volatility=0.0005)
    unsent = (bars[row : row + 1] for row in range(history, len(bars)))
    with _serving(folder / f"pushed-{scale}", "1m") as service:
        _load(service, bars[:history])
        median = statistics.median(_push(service, "X/1m", next(unsent)) for _ in range(PUSHES))
        yield time_line(f"One pushed bar to all its horizons, after {history:,} bars", median)
        ours = {form: timed_get(service, f"{HISTORY}&format={form}") for form in ("json", "csv")}
        yield _behind_readers(service, HISTORY, "history rows", unsent)
        yield _behind_readers(service, "/v1/bars/X/1m?limit=10000", "bars", unsent)
    with _serving(folder / f"released-{scale}", "1m", **released.variables(folder)) as service:
        _load(service, bars[:history])
        for form, seconds in ours.items():
            theirs = timed_get(service, f"{HISTORY}&format={form}")
            yield released.comparison(f"10,000 history rows, as {form.upper()}", seconds, theirs)


def rebuilding(folder: Path, scale: int) -> Iterator[Line]:
    """A correction to a series of 15,000 bars, while another series is pushed to."""
    bars = simulated_bars(15_000 * scale, Timeframe.M5, volatility=0.001)
    with (
        _serving(folder / f"rebuilt-{scale}", "5m") as service,
        Client(service.url, TOKEN) as client,
        ThreadPoolExecutor(1) as pool,
    ):

        def correct() -> None:
            client.push("X", "5m", as_json(Bars(bars.time[9:10], bars.values[9:10] * 1.01)))
            while any(item["state"] == "rebuilding" for item in client.series()):
                time.sleep(0.02)

        client.push("X", "5m", as_json(bars))
        client.push("Y", "5m", as_json(bars[:5_700]))  # the next training is 1,300 bars away
        rebuilt, pushes = pool.submit(timed, correct), []
        while not rebuilt.done():
            pushes.append(_push(service, "Y/5m", bars[5_700 + len(pushes) :][:1]))
            time.sleep(0.005 * scale)
    yield time_line(f"A rebuild of {len(bars):,} bars", rebuilt.result())
    yield time_line(f"The slowest of {len(pushes)} pushes to another series meanwhile", max(pushes))


def _behind_readers(service: Started, path: str, what: str, unsent: Iterator[Bars]) -> Line:
    process, times = psutil.Process(service.process.pid), []
    before = most = process.memory_info().rss
    with wrk.in_background(service.url + path, READERS):
        for _ in range(PUSHES):
            time.sleep(READ_SECONDS / PUSHES)
            times.append(_push(service, "X/1m", next(unsent)))
            most = max(most, process.memory_info().rss)
    p99, more = format_seconds(np.percentile(times, 99)), (most - before) / 1e6
    work = f"The same behind {READERS} requests for 10,000 {what}"
    return Line(work, f"p99 {p99}, and {more:.0f} MB more memory")


def _serving(home: Path, timeframe: str, **variables: str) -> AbstractContextManager[Started]:
    home.mkdir()
    listed = '[[series]]\nsymbol = "{}"\nsource = "push"\ntimeframes = ["{}"]\n'
    (home / "nextbar.toml").write_text("".join(listed.format(name, timeframe) for name in "XY"))
    return started(home, "serve", "--config", "nextbar.toml", **variables)


def _load(service: Started, bars: Bars) -> None:
    for start in range(0, len(bars), 10_000):
        _push(service, "X/1m", bars[start : start + 10_000])


def _push(service: Started, series: str, bars: Bars) -> float:
    http = service.http
    request = http.build_request("POST", f"/v1/bars/{series}", json=as_json(bars), headers=BEARER)
    return timed(lambda: http.send(request).raise_for_status())
