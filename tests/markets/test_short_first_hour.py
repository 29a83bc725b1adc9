"""Hourly bars labelled 09:30, 10:00, 11:00 and so on, by push, by file and in replay."""

import csv

import pandas as pd
import pytest

from nextbar.bars import Bars
from nextbar.clock import iso
from nextbar.files import read_bars
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import Timeframe
from tests.markets.test_recognition import NEW_YORK, labels
from tests.support.long_run import run_until
from tests.support.market import as_csv, as_json
from tests.support.running import BEARER, eventually, nextbar, pushed, serving, settings_for
from tests.support.shared import DATA, needs_data

LATEST = "/v1/forecasts/X/1h"


@pytest.fixture(params=["generated", pytest.param("sample", marks=needs_data)])
def bars(request):
    """They end with a whole day of seven bars."""
    if request.param == "sample":
        return read_bars(DATA.parent / "cases" / "short_first_hour.csv").bars
    holidays = ["2025-02-17"]
    times = labels(
        NEW_YORK, "09:30-10:00 10:00-16:00", Timeframe.H1, end="2025-04-10", holidays=holidays
    )
    return Bars(times, simulated_bars(len(times)).values)


def span(row):
    times = pd.to_datetime([row["bar_time"], row["target_time"], row["expires_at"]])
    return " ".join(times.tz_convert(NEW_YORK).strftime("%H:%M"))


@pytest.mark.parametrize("restart", [False, True])
def test_a_pushed_first_bar_is_accepted_at_ten(bars, restart, tmp_path, clock):
    settings = settings_for(tmp_path, pushed(calendar="XNYS"))
    ten = int(bars.time[-6])

    def push_first_bar(served):
        for clock.now, status in (ten - 1, 422), (ten + 1, 200):
            reply = served.http.post("/v1/bars/X/1h", json=as_json(bars[-7:-6]), headers=BEARER)
            assert reply.status_code == status
        assert span(reply.json()) == "09:30 10:00 11:00"
        assert reply.json()["origin"] == "live"

    clock.now = int(bars.time[-8])
    with serving(settings, clock) as served:
        assert span(served.push(bars[:-7]).json()) == "15:00 09:30 10:00"
        if not restart:
            push_first_bar(served)
    if restart:
        with serving(settings, clock) as served:
            push_first_bar(served)


def test_a_files_first_bar_is_taken_at_ten(bars, tmp_path, clock):
    path, ten = as_csv(bars[:-6], tmp_path / "X.csv"), int(bars.time[-6])
    series = pushed(source="file", path=path, calendar="XNYS")
    clock.now = ten - 60
    with serving(settings_for(tmp_path, series), clock) as served:
        for end, row in (ten - 1, "15:00 09:30 10:00"), (ten + 120, "09:30 10:00 11:00"):
            run_until(served.service, end)
            eventually(lambda: served.http.get(LATEST).is_success, 10)
            assert span(served.http.get(LATEST).json()) == row


def test_replay_targets_each_next_bar(bars, tmp_path):
    path, out = as_csv(bars, tmp_path / "X_1h.csv"), tmp_path / "rows.csv"
    done = nextbar("replay", path, "--calendar", "XNYS", "--out", out)
    assert done.returncode == 0, done.stderr
    rows = list(csv.DictReader(out.read_text().splitlines()))[-8:]
    assert [span(row) for row in rows[:2]] == ["15:00 09:30 10:00", "09:30 10:00 11:00"]
    assert [row["target_time"] for row in rows[:-1]] == list(map(iso, bars.time[-7:]))
