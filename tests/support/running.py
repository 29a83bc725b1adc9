"""The real service behind a real server, in this process or in its own."""

import os
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import httpx
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from nextbar.api.server import Server, listening_socket
from nextbar.bars import Feed
from nextbar.cli import app
from nextbar.ingest.update import BarUpdate
from nextbar.live.service import Service, open_service
from nextbar.markets import Market
from nextbar.settings import Settings
from nextbar.sources.catalogue import sources_of
from nextbar.timeframes import Timeframe
from tests.support.market import as_json

TOKEN = "a-token-for-tests"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
NEXTBAR = str(Path(sys.executable).with_name("nextbar"))


def eventually(holds, seconds=60):
    """Waits for another thread or process, and returns what `holds` then gave."""
    deadline = time.monotonic() + seconds
    while not (result := holds()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.005)
    return result


def pushed(symbol="X", timeframe="1h", **more):
    return {"symbol": symbol, "source": "push", "timeframes": [timeframe], **more}


def settings_for(folder, *series, **more):
    fields = {"data_dir": folder, "series": series or [pushed()], "token": TOKEN, "port": 0}
    return Settings.model_validate(fields | more)


def opened(settings, clock, sources=None, tick_seconds=0.01):
    return open_service(settings, clock, sources or sources_of(settings), tick_seconds)


def hand_in(service, bars, symbol="X", timeframe=Timeframe.H1):
    """Writes bars just after the last of them has closed."""
    service.clock.now = int(bars.time[-1]) + timeframe.seconds + 1
    service.pipeline.write([BarUpdate(Feed("push", symbol, timeframe), Market(), bars)])
    service.jobs.wait()


def all_rows(service, feed, horizons=(1, 5, 20)):
    rows = (row for n in horizons for row in service.store.forecasts(feed, horizon=n))
    return sorted(rows, key=lambda row: row.bar_time)


def metric(service, name, **labels):
    """One sample's value as Prometheus would read it, or None."""
    families = text_string_to_metric_families(service.scrape().decode())
    samples = (sample for family in families for sample in family.samples)
    return next((s.value for s in samples if s[:2] == (f"nextbar_{name}", labels)), None)


def finish_training(service):
    service.jobs.train_what_is_due()
    service.jobs.wait()
    eventually(lambda: not service.trainer.queued())


@dataclass
class Served:
    service: Service
    http: httpx.Client
    url: str

    def push(self, bars, symbol="X", timeframe="1h", *, delay=1):
        """Pushes bars `delay` seconds after the last has closed, or now if that is later."""
        clock = self.service.clock
        clock.now = max(clock.now, int(bars.time[-1]) + Timeframe(timeframe).seconds + delay)
        return self.http.post(f"/v1/bars/{symbol}/{timeframe}", json=as_json(bars), headers=BEARER)


@contextmanager
def serving(settings, clock, sources=None):
    """Always on loopback, whatever host the access rules are set for."""
    loopback = settings.model_copy(update={"host": "127.0.0.1"})
    with opened(settings, clock, sources) as service, listening_socket(loopback) as socket:
        server = Server(service)
        url = f"http://127.0.0.1:{socket.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=[[socket]])
        thread.start()
        try:
            eventually(lambda: server.started)
            with httpx.Client(base_url=url, timeout=60) as http:
                yield Served(service, http, url)
        finally:
            server.should_exit = True
            thread.join()


def environment(**variables):
    kept = {name: value for name, value in os.environ.items() if not name.startswith("NEXTBAR_")}
    return kept | variables


def nextbar(*arguments, cwd=None, **variables):
    """Runs the installed command to its end."""
    command = [NEXTBAR, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, cwd=cwd, env=environment(**variables), timeout=300
    )


@dataclass
class Started:
    process: subprocess.Popen
    http: httpx.Client
    url: str
    log: Path


@contextmanager
def started(folder, *arguments, command=(NEXTBAR,), **variables):
    """Runs `serve` or `demo` in its own process, on a free port."""
    log = folder / "log.txt"
    with log.open("w") as errors:
        process = subprocess.Popen(
            [*command, *map(str, arguments), "--port", "0"],
            stderr=errors,
            cwd=folder,
            env=environment(**{"NEXTBAR_TOKEN": TOKEN} | variables),
        )

    def address():
        assert process.poll() is None, log.read_text()
        return re.search(r"serving .* at (http://[\d.:]+)", log.read_text())

    try:
        url = eventually(address, 180)[1]
        with httpx.Client(base_url=url, timeout=60) as http:
            yield Started(process, http, url, log)
    finally:
        process.terminate()
        process.wait(60)


def nextbar_here(clock, *arguments):
    """Runs a command in this process, where it meets the stand-ins, and returns what it printed."""
    with (
        patch("nextbar.research.history.time", SimpleNamespace(time=clock)),
        patch("nextbar.cli.commands.start_logging"),
    ):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout
