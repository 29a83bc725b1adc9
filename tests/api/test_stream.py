import json
import socket
from itertools import islice

import pytest

from nextbar.api import dependencies
from nextbar.bars import Bars
from nextbar.clock import iso
from nextbar.sources.simulated import simulated_bars
from tests.support.running import eventually, pushed, serving, settings_for

BARS = simulated_bars(1_200)


def events(reply):
    number = None
    for line in reply.iter_lines():
        if line.startswith("id: "):
            number = line[4:]
        elif line.startswith("data: "):
            yield number, json.loads(line[6:])


def test_the_stream_gives_each_new_row_of_the_chosen_series(served):
    with served.http.stream("GET", "/v1/stream", params={"series": "BTC/USDT/1h"}) as reply:
        served.push(BARS[:50])
        last = served.push(BARS[:52], "BTC/USDT").json()
        rows = [row for _, row in islice(events(reply), 3)]
    assert [row["bar_time"] for row in rows] == list(map(iso, BARS.time[49:52]))
    assert [row["status"] for row in rows] == ["expired", "expired", "ok"]
    assert rows[-1] == last


def test_a_load_of_history_streams_only_its_last_row(served):
    with served.http.stream("GET", "/v1/stream?symbol=X") as reply:
        last = served.push(BARS[:500]).json()
        assert next(events(reply))[1] == last


def test_a_stream_resumes_across_a_restart(tmp_path, clock):
    settings = settings_for(tmp_path, pushed("X"), pushed("Y"))
    with serving(settings, clock) as served:
        with served.http.stream("GET", "/v1/stream") as reply:
            served.push(BARS[:300])
            number, _ = next(events(reply))
        for start in range(300, 1_100, 100):
            served.push(BARS[start : start + 100])
        served.push(BARS[:310], "Y")
    with (
        serving(settings, clock) as served,
        served.http.stream(
            "GET", "/v1/stream?symbol=X", headers={"Last-Event-ID": number}
        ) as reply,
    ):
        served.push(BARS[1_100:1_101])
        rows = [row for _, row in islice(events(reply), 801)]
    assert [row["bar_time"] for row in rows] == list(map(iso, BARS.time[300:1_101]))
    assert {(row["status"], row["signal"]) for row in rows[:-2]} == {("expired", 0)}


@pytest.mark.parametrize("horizon", [1, 20])
def test_a_withdrawn_row_is_expired_on_a_stream_resumed_after_a_restart(tmp_path, clock, horizon):
    with serving(settings_for(tmp_path), clock) as served:
        served.push(BARS[:100])
        resume = {"Last-Event-ID": str(served.service.last_event)}
        bad_tick = Bars(BARS.time[100:101], BARS.values[100:101] * [1, 1.2, 1, 1.15, 1])
        assert served.push(bad_tick).json()["status"] == "ok"
        served.push(BARS[100:101])
    with (
        serving(settings_for(tmp_path), clock) as served,
        served.http.stream("GET", f"/v1/stream?horizon={horizon}", headers=resume) as reply,
    ):
        row = next(events(reply))[1]
        assert row == served.http.get(f"/v1/forecasts/X/1h?horizon={horizon}").json()
    assert (row["bar_time"], row["status"]) == (iso(BARS.time[100]), "expired")


def test_a_listener_that_reads_nothing_holds_up_nobody(served):
    bars = simulated_bars(12_300)
    with socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        stalled.connect(("127.0.0.1", served.http.base_url.port))
        stalled.sendall(b"GET /v1/stream HTTP/1.1\r\nHost: localhost\r\n\r\n")
        eventually(lambda: served.service.cache.listeners)
        served.service.clock.now = int(bars.time[-1])
        served.push(bars[:299])
        with served.http.stream("GET", "/v1/stream") as reply:
            rows = events(reply)
            for start in range(299, 12_299, 100):  # 7 MB, more than the sockets can hold
                last = served.push(bars[start : start + 100]).json()
                assert list(islice(rows, 100))[-1][1] == last


def test_listeners_past_the_limit_are_refused(served, monkeypatch):
    monkeypatch.setattr(dependencies, "MAX_LISTENERS", 1)
    with served.http.stream("GET", "/v1/stream"):
        eventually(lambda: served.service.cache.listeners)
        assert served.http.get("/v1/stream").status_code == 429
        assert served.http.get("/v1/forecasts/X/1h?wait=5").status_code == 429


@pytest.mark.parametrize("query", ["symbol=NOPE", "symbol=X&symbol=NOPE", "timeframe=5m"])
def test_a_filter_that_matches_nothing_is_an_error(served, query):
    assert served.http.get(f"/v1/stream?{query}").status_code == 404
