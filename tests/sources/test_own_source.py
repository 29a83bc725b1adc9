"""The example of a source of one's own, named in a settings file."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from nextbar.bars import Feed
from nextbar.errors import NextbarError
from nextbar.ingest.fetching.subscription import fetch_history
from nextbar.markets import Market
from nextbar.settings import load
from nextbar.sources.catalogue import sources_of
from nextbar.sources.protocol import Reply
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import MINUTE, Timeframe
from tests.support.running import opened, settings_for

SETTINGS = """
[sources]
recorder = "own_source:Recorder"

[[series]]
symbol = "BTC/USDT"
source = "recorder"
timeframes = ["5m"]
"""
FEED = Feed("recorder", "BTC/USDT", Timeframe.M5)
MINUTES = simulated_bars(1_605, Timeframe.M1)


def record(path, bars):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(
            "CREATE TABLE IF NOT EXISTS minutes(symbol, time, open, high, low, close, volume)"
        )
        rows = zip(bars.time.tolist(), *bars.values.T.tolist(), strict=True)
        database.executemany("INSERT INTO minutes VALUES ('BTC/USDT', ?, ?, ?, ?, ?, ?)", rows)


def test_the_example_gives_live_forecasts(tmp_path, clock, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    monkeypatch.setenv("MINUTES_DB", str(tmp_path / "minutes.db"))
    (tmp_path / "nextbar.toml").write_text(SETTINGS)
    with opened(load(tmp_path / "nextbar.toml", data_dir=tmp_path), clock) as service:
        for bars in MINUTES[:1_600], MINUTES[1_600:]:
            record(tmp_path / "minutes.db", bars)
            clock.now = int(bars.time[-1]) + MINUTE + 2
            service.collector.poll()
            service.collector.wait()
            service.jobs.wait()
            row = service.store.latest(FEED)[0]
            assert (row.bar_time, row.close, row.origin) == (bars.time[-5], bars.close[-1], "live")


def test_a_source_that_cannot_be_imported_is_named(tmp_path):
    with pytest.raises(NextbarError, match=r"sources\.mine = 'nowhere:Source'"):
        sources_of(settings_for(tmp_path, sources={"mine": "nowhere:Source"}))


def test_bars_may_come_newest_first_and_twice():
    class Careless:
        def fetch(self, symbol, timeframe, start, now):
            return Reply(MINUTES[np.array([2, 1, 1, 0])], Market())

    bars = fetch_history(Careless(), "X", Timeframe.M1, int(MINUTES.time[-1])).bars
    assert bars.values.tolist() == MINUTES.values[:3].tolist()
