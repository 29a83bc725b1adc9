"""HTTP, against a service in its own process. wrk shares the two cores with it."""

import re
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil
from playwright.sync_api import sync_playwright

from benchmarks.speed import fleet
from benchmarks.speed.measure import Line, format_seconds, time_line, timed
from nextbar.bars import Bars
from nextbar.client import Client
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import Timeframe
from tests.support.market import as_json
from tests.support.programs import free_port, program
from tests.support.running import BEARER, TOKEN, Started, eventually, started

ROOT = Path(__file__).parents[2]
LATEST = "/v1/forecasts/S7/5m"


class Load(NamedTuple):
    """One run of wrk: requests a second, and their 99th percentile of latency."""

    rate: float
    p99_seconds: float


def many_series(folder: Path, scale: int) -> Iterator[Line]:
    count = 1_000 * scale
    data_dir, module = fleet.prepared_store(folder, count), [sys.executable, "-m", fleet.__name__]
    began = time.perf_counter()
    with started(folder, data_dir, count, command=module, PYTHONPATH=str(ROOT)) as service:
        row = service.http.get(LATEST).raise_for_status().text
        yield time_line(f"Restart to first answer, {count:,} series", time.perf_counter() - began)
        seconds = timed(lambda: service.http.get("/metrics").raise_for_status(), 7)
        yield time_line(f"`/metrics`, {count:,} series", seconds)
        yield time_line(
            f"The page in Chromium, to its watchlist, {count:,} series", _page(service.url)
        )
        yield from _under_load(service, row, count)
        memory = psutil.Process(service.process.pid).memory_info().rss / 1e9
        yield Line(f"Memory while training, {count:,} series", f"{memory:.2f} GB")


def one_series(folder: Path, scale: int) -> Iterator[Line]:
    """Pushes bars that closed a while ago, one at a time, as fast as they are answered."""
    history, timed_bars = 1_000 if scale == 1 else 1_000_000, 500
    bars = simulated_bars(max(history, 10_300) + timed_bars, Timeframe.M1, volatility=0.0005)
    (home := folder / f"pushed-{scale}").mkdir()
    (home / "nextbar.toml").write_text(
        '[[series]]\nsymbol = "X"\nsource = "push"\ntimeframes = ["1m"]'
    )
    with started(home, "serve", "--config", "nextbar.toml") as service:

        def push(start: int, stop: int) -> float:
            request = service.http.build_request(
                "POST", "/v1/bars/X/1m", json=as_json(bars[start:stop]), headers=BEARER
            )
            return timed(lambda: service.http.send(request).raise_for_status())

        for start in range(0, history, 10_000):
            push(start, min(history, start + 10_000))
        median = statistics.median(
            push(row, row + 1) for row in range(history, history + timed_bars)
        )
        yield time_line(f"One pushed bar to its forecast, after {history:,} bars", median)
        push(history + timed_bars, len(bars))
        for form in ("json", "csv"):
            path = f"/v1/forecasts/X/1m/history?limit=10000&format={form}"
            seconds = timed(lambda path=path: service.http.get(path).raise_for_status(), 7)
            yield time_line(f"10,000 history rows of {len(bars):,}, as {form.upper()}", seconds)


def _under_load(service: Started, row: str, count: int) -> Iterator[Line]:
    def answers() -> bool:
        with suppress(httpx.TransportError):
            return httpx.get(peer_url).is_success
        return False

    peer_url = f"http://127.0.0.1:{(port := free_port())}{LATEST}"
    with subprocess.Popen([sys.executable, "-m", "benchmarks.speed.peer", str(port), row]) as peer:
        eventually(answers)
        rounds = [(_wrk(service.url + LATEST), _wrk(peer_url)) for _ in range(3)]
        peer.terminate()
    ours, theirs = (
        statistics.median(load.rate for load in side) for side in zip(*rounds, strict=True)
    )
    measured = f"{ours:,.0f} a second against {theirs:,.0f}: {ours / theirs:.2f}x"
    yield Line(f"Latest forecast under wrk, {count:,} series", measured)

    def training() -> bool:
        time.sleep(count / 500)  # scraping without a pause would starve the night's queries
        return "nextbar_trainings_queued 0.0" not in service.http.get("/metrics").text

    service.process.send_signal(signal.SIGUSR1)
    eventually(training)
    busy = statistics.median(_wrk(service.url + LATEST).p99_seconds for _ in range(3))
    assert training(), "the night ended before the measurement did"
    idle = statistics.median(load.p99_seconds for load, _ in rounds)
    measured = f"{format_seconds(busy)} against {format_seconds(idle)}: {busy / idle:.1f}x"
    yield Line("Its p99 during nightly training, against idle", measured)


def _wrk(url: str) -> Load:
    text = subprocess.check_output(
        [program("wrk"), "-t1", "-c32", "-d4s", "--latency", url], text=True
    )
    assert "Non-2xx" not in text
    (value, unit), rate = (
        re.findall(r"99%\s+([\d.]+)(\w+)", text)[0],
        re.findall(r"Requests/sec:\s+(\S+)", text)[0],
    )
    return Load(float(rate), float(value) * {"us": 1e-6, "ms": 1e-3, "s": 1}[unit])


def _page(url: str) -> float:
    """By the browser's own clock, from the start of navigation."""
    options = {"executable_path": program("chromium"), "args": ["--disable-background-networking"]}
    drawn = "document.querySelector('#watchlist a') && performance.now()"
    with sync_playwright() as playwright, playwright.chromium.launch(**options) as browser:
        page, times = browser.new_page(bypass_csp=True), []
        for _ in range(7):
            page.goto(url, wait_until="commit")
            times.append(page.wait_for_function(drawn).json_value() / 1e3)
            time.sleep(0.5)
    return statistics.median(times)


def rebuilding(folder: Path, scale: int) -> Iterator[Line]:
    """A correction to a series of 15,000 bars, while another series is pushed to."""
    bars = simulated_bars(15_000 * scale, Timeframe.M5, volatility=0.001)
    (home := folder / f"rebuilt-{scale}").mkdir()
    listed = '[[series]]\nsymbol = "{}"\nsource = "push"\ntimeframes = ["5m"]\n'
    (home / "nextbar.toml").write_text(listed.format("X") + listed.format("Y"))
    with (
        started(home, "serve", "--config", "nextbar.toml") as service,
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
            bar = as_json(bars[5_700 + len(pushes) :][:1])
            request = service.http.build_request("POST", "/v1/bars/Y/5m", json=bar, headers=BEARER)
            pushes.append(timed(lambda r=request: service.http.send(r).raise_for_status()))
            time.sleep(0.005 * scale)
    yield time_line(f"A rebuild of {len(bars):,} bars", rebuilt.result())
    yield time_line(f"The slowest of {len(pushes)} pushes to another series meanwhile", max(pushes))
