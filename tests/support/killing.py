"""Kills a real service at random moments, and checks what it had promised."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx

from nextbar.bars import Feed
from nextbar.clock import iso
from nextbar.formats import as_dict
from nextbar.settings import load
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import Timeframe
from tests.support.market import as_json
from tests.support.running import BEARER, opened, started

BARS = simulated_bars(50_000, Timeframe.M1)
YOUNG_BARS = 2_300  # up to here a series trains every 500 bars, which takes most of its time


class Pusher:
    """Pushes `total` bars of one series, up to `most` at a time."""

    def __init__(self, symbol, total, most):
        self.symbol, self.total, self.most = symbol, total, most
        self.random = random.Random(symbol)
        self.acknowledged = 0
        self.published = {}

    def push(self, http):
        while self.acknowledged < self.total:
            end = min(self.total, max(300, self.acknowledged + self.random.randint(1, self.most)))
            body = as_json(BARS[self.acknowledged : end])
            reply = http.post(f"/v1/bars/{self.symbol}/1m", json=body, headers=BEARER)
            row = reply.raise_for_status().json()
            self.acknowledged, self.published[row["bar_time"]] = end, row

    def check(self, store, feed):
        bars, rows = store.bars(feed), store.forecasts(feed)
        assert len(bars) >= self.acknowledged, "an acknowledged bar is lost"
        assert bars.values.tobytes() == BARS.values[: len(bars)].tobytes(), "a bar has changed"
        assert [row.bar_time for row in rows] == bars.time[299:].tolist(), "not one forecast a bar"
        stored = {iso(row.bar_time): row for row in rows}
        for bar_time, row in self.published.items():
            assert as_dict(feed, stored[bar_time], "expired") == row, "a forecast has changed"


def push_until_killed(url, pushers):
    with suppress(httpx.TransportError), httpx.Client(base_url=url, timeout=60) as http:
        for pusher in pushers:
            pusher.push(http)
        raise AssertionError("the bars ran out before the kill came")


def kill_repeatedly(folder, kills):
    """Gives the pushers, once all that they were promised has been found in the store."""
    singly = [Pusher("SINGLY", len(BARS), 1)]
    training = [Pusher(f"YOUNG{number}", YOUNG_BARS, 500) for number in range(20 * kills)]
    pushers, moments = singly + training, random.Random(0)
    config = folder / "nextbar.toml"
    entry = '[[series]]\nsymbol = "{}"\nsource = "push"\ntimeframes = ["1m"]\n'
    config.write_text("".join(entry.format(pusher.symbol) for pusher in pushers))
    for _ in range(kills):
        with started(folder, "serve", "--config", config) as service, ThreadPoolExecutor() as pool:
            service.http.get("/healthz")
            pushing = [
                pool.submit(push_until_killed, service.url, each) for each in (singly, training)
            ]
            time.sleep(moments.uniform(0.05, 1))
            service.process.kill()
            for each in pushing:
                each.result()
    # Bars whose push was cut off while they were learned get their rows at the next start.
    with opened(load(config, data_dir=folder / "nextbar-data"), time.time) as service:
        service.jobs.wait()
        for pusher in pushers:
            pusher.check(service.store, Feed("push", pusher.symbol, Timeframe.M1))
    return pushers
