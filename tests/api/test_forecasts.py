import csv
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import httpx
import pytest

from nextbar.api.schemas import IssuedRow, Row
from nextbar.clock import iso
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import HOUR
from tests.support.running import eventually, pushed, serving, settings_for

BARS = simulated_bars(340)
LATEST = "/v1/forecasts/X/1h"


def test_a_series_says_why_it_has_no_forecast_yet(served):
    assert served.push(BARS[:49]).json() is None
    reply = served.http.get(LATEST)
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "5")
    assert "49 of the 50 bars" in reply.json()["detail"]
    assert served.http.get("/v1/forecasts").json() == []
    assert served.http.get("/v1/forecasts/X/5m").status_code == 404


def test_the_latest_row_is_the_same_on_every_route(served):
    row = served.push(BARS[:50]).json()
    assert list(row) == list(Row.model_fields)
    assert (row["bar_time"], row["close"]) == (iso(BARS.time[49]), BARS.close[49])
    assert (row["origin"], row["status"]) == ("live", "ok")
    assert row["issued_at"] == iso(served.service.clock())
    assert served.http.get(LATEST).json() == row
    assert served.http.get("/v1/forecasts").json() == [row]
    assert served.http.get(f"{LATEST}/history").json() == [
        {name: row[name] for name in IssuedRow.model_fields}
    ]


@pytest.mark.parametrize("path", ["/v1/forecasts", LATEST, f"{LATEST}/history"])
def test_csv_has_the_same_names_and_values_as_json(served, path):
    served.push(BARS[:50])
    rows = served.http.get(path).json()
    row = rows[0] if isinstance(rows, list) else rows
    reply = served.http.get(path, params={"format": "csv"})
    (cells,) = csv.DictReader(reply.text.splitlines())
    assert reply.headers["content-type"].startswith("text/csv")
    assert cells.keys() == row.keys()
    for name, value in row.items():
        text = cells[name] or "null"
        assert (text if isinstance(value, str) else httpx.Response(200, text=text).json()) == value


@pytest.mark.parametrize("symbol", ["^GSPC", "BZ=F", "BTC/USDT", "=1+1,\"<b>';--"])
def test_any_symbol_stays_text(served, symbol):
    assert served.push(BARS[:52], quote(symbol)).json()["symbol"] == symbol
    for written in (quote(symbol), quote(symbol, safe="")):
        assert served.http.get(f"/v1/forecasts/{written}/1h").json()["symbol"] == symbol
    first = served.http.get(f"/v1/forecasts/{quote(symbol)}/1h/history?limit=2&format=csv")
    (cells,) = csv.DictReader(served.http.get(first.links["next"]["url"]).text.splitlines())
    assert cells["symbol"] == (f"'{symbol}" if symbol.startswith("=") else symbol)


def test_history_is_paged_without_loss_or_overlap(served):
    served.push(BARS)
    span = {"start": iso(BARS.time[305]), "end": iso(BARS.time[330]), "limit": 10}
    replies = [served.http.get(f"{LATEST}/history", params=span)]
    while "next" in replies[-1].links:
        replies.append(served.http.get(replies[-1].links["next"]["url"]))
    assert [len(reply.json()) for reply in replies] == [10, 10, 6]
    times = [row["bar_time"] for reply in replies for row in reply.json()]
    assert times == list(map(iso, BARS.time[305:331]))


@pytest.mark.parametrize(
    "start", ["2020-01-14", "2020-01-14T03:00:00+03:00", "2020-01-14T00:00:00", "1578960000"]
)
def test_times_in_a_query_may_be_typed_in_the_usual_ways(served, start):
    served.push(BARS)
    rows = served.http.get(f"{LATEST}/history?start={start}").json()
    assert rows[0]["bar_time"] == "2020-01-14T00:00:00Z"


@pytest.mark.parametrize("query", ["limit=10001", "limit=0", "start=soon", "format=xml"])
def test_a_bad_parameter_is_named(served, query):
    reply = served.http.get(f"{LATEST}/history?{query}")
    assert reply.status_code == 422
    assert reply.json()["detail"].startswith(query.split("=")[0])


def test_an_expired_row_has_no_signal_even_behind_an_etag(tmp_path, clock):
    bars = simulated_bars(3_000, volatility=0.01, autocorrelation=0.5, clustering=0)
    with serving(settings_for(tmp_path, pushed(cost_bps=0)), clock) as served:
        assert served.push(bars).json()["signal"] != 0
        seen = {"If-None-Match": served.http.get(LATEST).headers["etag"]}
        assert served.http.get(LATEST, headers=seen).status_code == 304
        clock.now += HOUR
        for row in (
            served.http.get(LATEST, headers=seen).json(),
            served.http.get("/v1/forecasts").json()[0],
            served.push(bars[-1:]).json(),
        ):
            assert (row["status"], row["signal"], row["reason"]) == ("expired", 0, "expired")
        assert ",0,expired," in served.http.get(f"{LATEST}?format=csv").text
        issued = served.http.get(f"{LATEST}/history", params={"start": iso(bars.time[-1])}).json()
        assert issued[0]["signal"] != 0


def test_a_late_row_has_no_signal_and_an_expired_one_counts_as_replay(tmp_path, clock):
    bars = simulated_bars(3_003, volatility=0.01, autocorrelation=0.5, clustering=0)
    with serving(settings_for(tmp_path, pushed(cost_bps=0)), clock) as served:
        served.push(bars[:3_000])
        in_time = served.push(bars[3_000:3_001], delay=360).json()
        late = served.push(bars[3_001:3_002], delay=361).json()
        too_late = served.push(bars[3_002:], delay=HOUR).json()
        assert (in_time["origin"], abs(in_time["signal"])) == ("live", 1)
        assert (late["origin"], late["signal"], late["reason"]) == ("late", 0, "late")
        assert (too_late["origin"], too_late["issued_at"]) == ("replay", too_late["target_time"])
        record = served.http.get("/v1/series").json()[0]["record"]
        assert (record["live"]["overall"]["bars"], record["live"]["overall"]["signals"]) == (3, 2)
        assert record["replay"]["overall"]["bars"] == 2_950


def test_a_bot_can_wait_for_the_next_row(served):
    after = served.push(BARS[:300]).json()["bar_time"]
    assert (
        served.http.get(LATEST, params={"after": after, "wait": 0.01}).json()["bar_time"] == after
    )
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(served.http.get, LATEST, params={"after": after, "wait": 60})
        eventually(lambda: served.service.cache.listeners)
        row = served.push(BARS[300:301]).json()
        assert waiting.result().json() == row


def test_a_bot_that_stops_waiting_frees_its_place(served):
    with pytest.raises(httpx.ReadTimeout):
        served.http.get(LATEST, params={"wait": 600}, timeout=0.2)
    eventually(lambda: not served.service.cache.listeners, 10)
