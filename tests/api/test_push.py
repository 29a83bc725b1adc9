import json

import numpy as np
import pytest

from nextbar.bars import Bars
from nextbar.clock import iso
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import HOUR, Timeframe
from tests.support.market import as_json
from tests.support.running import BEARER

BARS = simulated_bars(320)
HISTORY = "/v1/forecasts/X/1h/history"


def post(served, body, path="/v1/bars/X/1h"):
    served.service.clock.now = int(BARS.time[-1]) + HOUR
    content = json.dumps(body) if isinstance(body, list | dict) else body
    return served.http.post(path, content=content, headers=BEARER)


def test_sending_bars_again_or_revised_changes_no_issued_forecast(served):
    row = served.push(BARS).json()
    issued = served.http.get(HISTORY).json()
    revised = Bars(BARS.time[-5:], BARS.values[-5:] * 1.001)
    assert served.push(BARS).json() == served.push(revised).json() == row
    assert served.http.get(HISTORY).json() == issued
    assert served.http.get("/v1/bars/X/1h?limit=5").json() == as_json(revised)


def test_history_that_follows_the_first_few_bars_is_used(served):
    served.push(BARS[-10:])
    assert served.push(BARS[:-10]).json()["bar_time"] == iso(BARS.time[-1])


def test_order_repeats_epochs_and_missing_volume_are_fine(served):
    rows = as_json(BARS[:3])
    rows[0] |= {"time": int(BARS.time[0]) * 1000, "volume": None}
    rows[1] |= {"time": "2020-01-01T04:00:00+03:00"}
    del rows[2]["volume"]
    assert post(served, [*rows[::-1], rows[0]]).status_code == 200
    stored = served.http.get("/v1/bars/X/1h").json()
    assert [row["time"] for row in stored] == list(map(iso, BARS.time[:3]))
    assert [row["volume"] for row in stored] == [None, BARS.values[1, 4], None]


@pytest.mark.parametrize(
    "time",
    ["2020-01-06", "2020-01-06T00:00:00Z", "2020-01-06T00:00:00+09:00", "2020-01-05T15:00:00Z"],
)
def test_a_daily_bar_is_known_by_its_markets_date(served, time):
    post(served, [as_json(BARS[:1])[0] | {"time": time}], "/v1/bars/D/1d")
    assert served.http.get("/v1/bars/D/1d").json()[0]["time"] == "2020-01-06T00:00:00Z"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"close": np.nan}, "finite"),
        ({"high": np.inf}, "finite"),
        ({"low": 0}, "low"),
        ({"open": -1}, "open"),
        ({"open": True}, "open"),
        ({"close": None}, "close"),
        ({"volume": -1}, "volume"),
        ({"high": 1}, "high is below low"),
        ({"time": iso(BARS.time[-1] + HOUR)}, "has not closed"),
        ({"time": iso(BARS.time[2])}, "same time and other values"),
        ({"time": "2020-01-01T07:00:00"}, "no offset"),
        ({"time": "2020-01-01T07:59:59Z"}, "whole minute"),
        ({"time": "0001-01-01T00:00:00+09:00"}, "1900"),
    ],
)
def test_one_bad_row_refuses_the_batch_and_is_named(served, change, cause):
    rows = as_json(BARS[:10])
    rows[7] |= change
    reply = post(served, rows)
    assert reply.status_code == 422
    assert reply.json()["detail"].startswith("row 8 (index 7)")
    assert cause in reply.json()["detail"]
    assert served.http.get("/v1/bars/X/1h").json() == []


def test_bars_of_another_timeframe_are_refused_in_a_batch_or_singly(served):
    fine, coarse = (
        as_json(simulated_bars(10, Timeframe.M5)),
        as_json(simulated_bars(30, Timeframe.H4)),
    )
    assert "closer together than 1h" in post(served, fine).text
    assert "as close together as 1h" in post(served, coarse).text
    assert post(served, fine[:1]).is_success
    assert "closer together than 1h" in post(served, fine[1:2]).text
    assert "give a 1d bar's date" in post(served, fine[1:2], "/v1/bars/D/1d").text


def test_a_sessions_first_bar_may_be_short(served):
    times = ["2020-01-02T14:30Z", "2020-01-02T15:00Z", "2020-01-02T16:00Z"]
    rows = [row | {"time": time} for row, time in zip(as_json(BARS[:3]), times, strict=True)]
    assert post(served, rows).is_success


def test_input_past_the_limits_is_refused(served):
    row = as_json(BARS[:1])[0]
    for body, status in [
        ([row] * 10_000, 200),
        ([row] * 10_001, 422),
        ("[" * 100_000, 422),
        ("[" + "0," * 1_000_000 + "0]", 413),
        (" " * (8 * 2**20 + 1), 413),
        (iter([b" " * 2**20] * 9), 413),
        (row, 422),
        (b"\xff", 422),
    ]:
        assert post(served, body).status_code == status
