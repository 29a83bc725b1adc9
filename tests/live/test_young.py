"""Series of 50 to 300 bars, on which backprop has not trained yet."""

from dataclasses import replace

import numpy as np
import pytest

from nextbar.bars import Bars, Feed
from nextbar.clock import iso
from nextbar.engine import PendingBars
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market
from nextbar.research.dataset import Dataset
from nextbar.research.replay import replay
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import HOUR, Timeframe
from tests.support.clock import at
from tests.support.market import as_csv
from tests.support.running import (
    all_rows,
    finish_training,
    hand_in,
    opened,
    pushed,
    serving,
    settings_for,
)

X = Feed("push", "X", Timeframe.H1)
BARS = simulated_bars(200)


def status(served):
    served.service.jobs.wait()
    return served.http.get("/v1/series/X/1h").json()


def test_the_50th_bar_gets_a_live_row_and_no_night_trains(tmp_path, clock):
    with serving(settings_for(tmp_path), clock) as served:
        assert served.push(BARS[:49]).json() is None
        assert status(served)["state"] == "warming_up"
        for n in range(49, 80):
            row = served.push(BARS[n : n + 1]).json()
            assert (row["bar_time"], row["origin"], row["signal"]) == (iso(BARS.time[n]), "live", 0)
            finish_training(served.service)
        found = status(served)
        assert (found["state"], found["last_error"], found["notes"]) == ("ok", None, [])
        assert found["record"]["live"]["overall"]["bars"] == 30
        assert served.http.get("/v1/series/X/1h/promotions").json() == []


def test_a_short_file_is_forecast(tmp_path, clock):
    file = {"symbol": "X", "source": "file", "timeframes": ["1h"], "path": tmp_path / "x.csv"}
    with serving(settings_for(tmp_path, file), clock) as served:
        for count, detail in (
            (49, "it has 49 of the 50 bars needed for a forecast; its source has no older ones"),
            (60, None),
        ):
            as_csv(BARS[:count], file["path"])
            clock.now = int(BARS.time[count]) + 60
            served.service.collector.poll()
            served.service.collector.wait()
            assert status(served)["detail"] == detail


def test_replay_equals_live_from_the_first_bar_past_the_first_training(tmp_path, clock):
    """The series has no calendar, so its hours are recognised on the way."""
    new_york, first = Market("America/New_York", "XNYS"), np.array([at("2024-02-05T14:30Z")])
    bars = Bars(new_york.upcoming(first, X.timeframe, 320)[0], simulated_bars(320).values)
    for span in (range(49), range(49, 150), range(150, 299), range(299, 320)):
        with opened(settings_for(tmp_path), clock) as service:
            for n in span:
                hand_in(service, bars[n : n + 1])
                clock.now = int(bars.time[min(n + 1, 319)])
                finish_training(service)
            state, rows = service.registry.series[X].state, all_rows(service, X)
            promotions = service.store.promotions(X)
    dataset = Dataset(state.series, bars, PendingBars([BarUpdate(X, Market(), bars)]))
    (step,) = replay(dataset, state.cursor.live_from)
    assert {row.origin for row in rows} == {"live"}
    assert [replace(row, origin="replay", issued_at=0) for row in rows] == [
        replace(row, issued_at=0) for row in step.forecasts
    ]
    assert [row.target_time for row in rows[:-3:3]] == bars.time[50:].tolist()
    assert len(promotions) == len(step.promotions) > 1
    assert min(promotion.bar_time for promotion in promotions) == bars.time[299]


def test_hours_that_an_outage_suggested_are_dropped_by_the_100th_bar(tmp_path, clock):
    bars = simulated_bars(105, Timeframe.M15, start=at("2024-01-09T21:00Z"))
    bars = bars[bars.time // HOUR != at("2024-01-09T22:00Z") // HOUR]  # as Chicago's futures pause
    with serving(settings_for(tmp_path, pushed("X", "15m")), clock) as served:
        calendars = []
        for part in (bars[:50], bars[50:]):
            served.push(part, timeframe="15m").raise_for_status()
            calendars.append(served.http.get("/v1/series/X/15m").json()["calendar"])
    assert calendars == ["CMES", None]


def test_a_young_series_keeps_its_rows_and_record_through_pruning_and_a_rebuild(tmp_path, clock):
    with serving(settings_for(tmp_path, retention_days=3), clock) as served:
        served.push(BARS)
        record = status(served)["record"]["replay"]["overall"]
        served.service.upkeep()
        kept = all_rows(served.service, X)
    with serving(settings_for(tmp_path, retention_days=3, seed=1), clock) as served:
        assert status(served)["record"]["replay"]["overall"]["bars"] == record["bars"] == 150
        assert status(served)["record"]["replay"]["overall"] == pytest.approx(record)
        assert all_rows(served.service, X) == kept
    assert 0 < len(kept) < 3 * 100
