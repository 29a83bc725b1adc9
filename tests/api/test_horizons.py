import csv
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, pairwise

import pytest

from nextbar.errors import NextbarError
from nextbar.schema import QUANTILE_FIELDS
from nextbar.settings import Settings, checked
from nextbar.sources.simulated import simulated_bars
from tests.api.test_stream import events
from tests.support.market import as_csv, as_json
from tests.support.running import BEARER, eventually, nextbar, pushed, serving, settings_for

BARS = simulated_bars(420)
LATEST = "/v1/forecasts/X/1h"
CLOSES, LOWS, HIGHS = QUANTILE_FIELDS.values()
FIRST_COLUMNS = (
    "symbol,timeframe,bar_time,target_time,expires_at,issued_at,close,expected_return,"
    "expected_close,q05,q10,q25,q50,q75,q90,q95,p_up,expected_height,signal,reason,"
    "return_feasible,height_feasible,model,origin"
)


def history(served, horizon):
    return served.http.get(f"{LATEST}/history?horizon={horizon}").json()


def assert_consistent(rows):
    """Of one bar, by horizon."""
    for row in rows:
        for names in (CLOSES, LOWS, HIGHS):
            assert [row[name] for name in names] == sorted(row[name] for name in names)
        assert all(row[name] <= row[name.removeprefix("low_")] for name in LOWS[1:])
        assert all(row[name] >= row[name.removeprefix("high_")] for name in HIGHS[:-1])
    for shorter, longer in pairwise(rows):
        assert all(longer[name] <= shorter[name] for name in LOWS)
        assert all(longer[name] >= shorter[name] for name in (*HIGHS, "volatility"))


def test_every_route_gives_the_same_row_of_a_horizon(served):
    served.push(BARS[:400])
    served.service.clock.now += 3600
    with served.http.stream("GET", "/v1/stream?series=X/1h&horizon=5") as stream:
        url, bar = "/v1/bars/X/1h?horizon=5", as_json(BARS[400:401])
        row = served.http.post(url, json=bar, headers=BEARER).json()
        assert [streamed for _, streamed in islice(events(stream), 1)] == [row]
    assert served.http.get(f"{LATEST}?horizon=5").json() == row
    assert served.http.get(f"{LATEST}?horizon=5&format=json").json() == row
    assert served.http.get("/v1/forecasts?horizon=5").json() == [row]
    assert history(served, 5)[-1] | {"status": "ok"} == row
    assert (row["horizon"], row["origin"], row["signal"]) == (5, "live", 0)
    assert row["reason"] == "next_bar_only"
    assert row["expected_return"] is row["expected_close"] is row["p_up"] is None
    for rows in zip(*(history(served, n) for n in (1, 5, 20)), strict=True):
        assert_consistent(rows)


def test_a_request_waits_for_its_horizon(served):
    after = served.push(BARS[:400]).json()["bar_time"]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(served.http.get, f"{LATEST}?horizon=20&wait=30&after={after}")
        eventually(lambda: served.service.listeners)
        newest = served.push(BARS[400:401]).json()["bar_time"]
    assert (waiting.result().json()["horizon"], waiting.result().json()["bar_time"]) == (20, newest)


@pytest.mark.parametrize(
    "path", [f"{LATEST}?", f"{LATEST}/history?", "/v1/forecasts?", "/v1/stream?series=X/1h&"]
)
def test_a_horizon_that_the_series_lacks_gets_a_404_that_lists_those_it_has(served, path):
    reply = served.http.get(f"{path}horizon=7")
    assert reply.status_code == 404
    assert "1, 5, 20" in reply.json()["detail"]


def test_a_push_that_asks_for_a_missing_horizon_stores_nothing(served):
    reply = served.http.post("/v1/bars/X/1h?horizon=7", json=as_json(BARS[:9]), headers=BEARER)
    assert (reply.status_code, served.http.get("/v1/bars/X/1h").json()) == (404, [])


def test_new_columns_follow_those_that_readers_count(served):
    served.push(BARS[:300])
    assert served.http.get(f"{LATEST}?format=csv").text.startswith(f"{FIRST_COLUMNS},status,hor")
    assert served.http.get(f"{LATEST}/history?format=csv").text.startswith(f"{FIRST_COLUMNS},hor")


def test_an_added_horizon_is_served_at_once_and_agrees_with_the_issued_rows(tmp_path, clock):
    with serving(settings_for(tmp_path), clock) as served:
        served.push(BARS)
        issued = history(served, 20)
        changed = settings_for(tmp_path, pushed(horizons=[19, 20, 21], seed=3))
        served.service.follow(changed)
        served.service.jobs.wait()
        assert served.http.get(f"{LATEST}?horizon=5").status_code == 404
        row = served.http.get(f"{LATEST}?horizon=21").json()
        assert (row["status"], row["origin"]) == ("ok", "live")
        assert history(served, 20) == issued
        for rows in zip(*(history(served, n) for n in (1, 19, 20, 21)), strict=True):
            assert_consistent(rows)
    with serving(changed, clock) as served:
        assert served.http.get(f"{LATEST}?horizon=21").json() == row


@pytest.mark.parametrize("horizons", [[0], [501], [2, 3, 4, 5, 6], [2.5], 5])
def test_horizons_past_the_limits_are_refused(horizons):
    with pytest.raises(NextbarError, match="horizons"):
        checked(Settings, {"series": [pushed(horizons=horizons)]})


def test_replay_adds_a_horizon_if_need_be(tmp_path):
    bars, out = as_csv(BARS, tmp_path / "X.csv"), tmp_path / "rows.csv"
    assert nextbar("replay", bars, "--horizon", 500, "--out", out).returncode == 0
    rows = list(csv.DictReader(out.read_text().splitlines()))
    assert [(row["horizon"], row["p_up"]) for row in rows] == [("500", "")] * 371
    assert "less than or equal to 500" in nextbar("replay", bars, "--horizon", 501).stderr
