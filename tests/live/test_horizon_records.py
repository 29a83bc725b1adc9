"""Each horizon's record, as the service reports it."""

import numpy as np
import pytest

from nextbar.bars import LOW, Bars, Feed
from nextbar.ingest.update import BarUpdate
from nextbar.markets import Market
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import Timeframe
from tests.support.running import finish_training, pushed, serving, settings_for

BARS = simulated_bars(900)


def overall(served, book="replay"):
    served.service.jobs.wait()
    records = served.http.get("/v1/series/X/1h").json()["horizon_records"]
    return {record["horizon"]: record[book]["overall"] for record in records}


def counts(served, book="replay"):
    found = overall(served, book)
    return {n: scores and (scores["bars"], scores["unscored"]) for n, scores in found.items()}


def test_live_rows_are_scored_as_issued_across_a_restart_and_a_rebuild(tmp_path, clock):
    for rows in (range(400, 412), range(412, 418)):
        with serving(settings_for(tmp_path), clock) as served:
            if rows.start == 400:
                served.push(BARS[:400])
            served.service.jobs.wait()
            for row in rows:
                served.push(BARS[row : row + 1])
            before = overall(served, "live")
    with serving(settings_for(tmp_path, seed=1), clock) as served:
        assert overall(served, "live") == before
        assert counts(served, "live") == {1: (18, 0), 5: (14, 0), 20: None}
        issued = served.http.get("/v1/forecasts/X/1h/history?horizon=5&limit=1000").json()[-19:-5]
    stops = [row["close"] * np.exp(row["low_q50"]) for row in issued]
    touched = [BARS.values[400 + n : 405 + n, LOW].min() <= stop for n, stop in enumerate(stops)]
    assert before[5]["touch_rates"]["low_q50"] == np.mean(touched)


@pytest.mark.parametrize("missing", [1, 6])
def test_stops_count_across_missing_bars(tmp_path, clock, missing):
    with serving(settings_for(tmp_path, pushed("X", calendar="24/7")), clock) as served:
        served.push(BARS[:350].merged(BARS[350 + missing : 400]))
        assert counts(served) == {n: (351 - missing - n, 0) for n in (1, 5, 20)}


def test_live_rows_whose_bars_are_deleted_count_as_unscored(tmp_path, clock):
    feed, span = Feed("push", "X", Timeframe.H1), tuple(BARS.time[[402, 404]].tolist())
    with serving(settings_for(tmp_path), clock) as served:
        served.push(BARS[:400])
        for row in range(400, 415):
            served.push(BARS[row : row + 1])
        served.service.change_bars(lambda: BarUpdate(feed, Market(), Bars.empty(), deleted=span))
        assert counts(served, "live") == {1: (12, 3), 5: (8, 3), 20: (0, 3)}


def test_pruned_rows_stay_in_the_records_of_the_horizons_that_remain(tmp_path, clock):
    with serving(settings_for(tmp_path, retention_days=10), clock) as served:
        served.push(BARS)
        before = overall(served)
        served.service.upkeep()
        finish_training(served.service)
        for horizons in ([20, 8], [20]):
            series = pushed("X", horizons=horizons)
            served.service.follow(settings_for(tmp_path, series, retention_days=10))
            after = overall(served)
            assert list(after) == sorted([1, *horizons])
            for horizon in (1, 20):
                kept, expected = dict(after[horizon]), dict(before[horizon])
                assert kept.pop("touch_rates") == expected.pop("touch_rates")
                assert kept.pop("promises") == expected.pop("promises")
                assert kept == pytest.approx(expected)
    assert before[20]["bars"] == 831
