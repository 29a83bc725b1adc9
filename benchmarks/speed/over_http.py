"""HTTP, against a service of many series in its own process."""

import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import httpx
from playwright.sync_api import sync_playwright

from benchmarks.speed import fleet, released, wrk
from benchmarks.speed.measure import (
    Line,
    format_seconds,
    peak_memory,
    time_line,
    timed,
    timed_get,
)
from tests.support.programs import free_port, program
from tests.support.running import BEARER, Started, eventually, started

LATEST = "/v1/forecasts/S7/5m"
MONITORED, HELD_UP_SECONDS = 10_000, 8
SHORT_HISTORY = 330  # gives every gauge a value; a scrape reads no bars, so more would not slow it
_RELEASED_FLEET = f"""
import pathlib, sys
from benchmarks.speed import fleet
count = int(sys.argv[1])
fleet._serve(fleet.prepared_store(pathlib.Path(), count, {SHORT_HISTORY}), count)
"""


def many_series(folder: Path, scale: int) -> Iterator[Line]:
    count = 1_000 * scale
    data_dir, many = fleet.prepared_store(folder, count), f"{count:,} series"
    began = time.perf_counter()
    with fleet.serving(data_dir, count) as service:
        row = service.http.get(LATEST).raise_for_status().text
        yield time_line(f"Restart to first answer, {many}", time.perf_counter() - began)
        for path in ("/v1/forecasts", "/v1/series", "/v1/series?brief=true"):
            yield time_line(f"`{path}`, {many}", timed_get(service, path))
        yield time_line(f"Adding a series with PUT, to {many}", _adding(service))
        yield time_line(f"The page in Chromium, to its watchlist, {many}", _page(service.url))
        yield from _under_load(service, row, count)
        memory = peak_memory(service.process.pid) / 1e9
        yield Line(f"Peak memory, training included, {many}", f"{memory:.2f} GB")


def monitoring(folder: Path, scale: int) -> Iterator[Line]:
    """It has one size, the larger."""
    if scale > 1:
        return
    (home := folder / "monitored").mkdir()
    command = released.python("-c", _RELEASED_FLEET)
    with started(home, MONITORED, command=command, **released.variables(folder)) as service:
        theirs = timed_get(service, "/metrics", 5)
    with fleet.serving(fleet.prepared_store(home, MONITORED, SHORT_HISTORY), MONITORED) as service:
        first = []
        for _ in range(3):
            fleet.close_bars(service)
            first.append(timed_get(service, "/metrics", 1))
        between = timed_get(service, "/metrics", 5)
        yield released.comparison(
            f"`/metrics`, {MONITORED:,} series, between bars", between, theirs
        )
        yield released.comparison(
            "The first after all have closed", statistics.median(first), theirs
        )
        yield time_line(f"`/readyz`, {MONITORED:,} series", timed_get(service, "/readyz"))
        for path in ("/metrics", "/readyz", "/v1/series"):
            yield _held_up(service, path)
    shutil.rmtree(home)


def _held_up(service: Started, path: str) -> Line:
    seconds = max(HELD_UP_SECONDS, 3 * timed_get(service, path, 1))  # so that some are answered
    with wrk.in_background(service.url + path, 1):
        times, until = [], time.monotonic() + seconds
        while time.monotonic() < until:
            times.append(timed_get(service, LATEST, 1))
            time.sleep(0.002)
    median, slowest = map(format_seconds, (statistics.median(times), max(times)))
    work = f"Latest forecast, while `{path}` is asked for without a pause"
    return Line(work, f"median {median}, slowest {slowest}")


def _adding(service: Started) -> float:
    def once() -> float:
        seconds = timed(lambda: http.put(path, json=keys, headers=BEARER).raise_for_status())
        http.delete(path, headers=BEARER).raise_for_status()
        return seconds

    http, path, keys = service.http, "/v1/series/NEW/5m", {"source": "push"}
    return statistics.median(once() for _ in range(7))


def _under_load(service: Started, row: str, count: int) -> Iterator[Line]:
    def answers() -> bool:
        with suppress(httpx.TransportError):
            return httpx.get(peer_url).is_success
        return False

    peer_url = f"http://127.0.0.1:{(port := free_port())}{LATEST}"
    with subprocess.Popen([sys.executable, "-m", "benchmarks.speed.peer", str(port), row]) as peer:
        eventually(answers)
        rounds = [(wrk.load(service.url + LATEST), wrk.load(peer_url)) for _ in range(3)]
        peer.terminate()
    ours, theirs = (
        statistics.median(load.rate for load in side) for side in zip(*rounds, strict=True)
    )
    measured = f"{ours:,.0f} a second against {theirs:,.0f}: {ours / theirs:.2f}x"
    yield Line(f"Latest forecast under wrk, {count:,} series", measured)
    as_csv = wrk.load(f"{service.url}{LATEST}?format=csv").rate
    yield Line("The same as CSV", f"{as_csv:,.0f} a second")

    def training() -> bool:
        time.sleep(count / 2_000)  # scraping without a pause would starve the night's queries
        return "nextbar_trainings_queued 0.0" not in service.http.get("/metrics").text

    service.process.send_signal(signal.SIGUSR1)
    eventually(training)
    busy = statistics.median(wrk.load(service.url + LATEST).p99_seconds for _ in range(3))
    assert training(), "the night ended before the measurement did"
    idle = statistics.median(load.p99_seconds for load, _ in rounds)
    measured = f"{format_seconds(busy)} against {format_seconds(idle)}: {busy / idle:.1f}x"
    yield Line("Its p99 during nightly training, against idle", measured)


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
