"""The real service and the real ccxt, over days of a stand-in exchange with its faults."""

import csv
import json

import pytest

from nextbar.bars import Feed
from nextbar.clock import iso
from nextbar.formats import csv_header, csv_line
from nextbar.timeframes import DAY, HOUR, MINUTE, Timeframe
from tests.support.clock import ManualClock, at
from tests.support.exchanges import Binance, Kraken, Okx, candles, standing_in
from tests.support.long_run import run_until
from tests.support.running import BEARER, nextbar_here, serving, settings_for

PAIR, START = "BTC/USDT", at("2025-03-04T12:30Z")
END = START + 3 * DAY
# When each fault begins, and what the series then says. Each lasts over two closes.
FAULTS = [
    (START + 4 * HOUR, 429, "too many"),
    (START + DAY, 451, "because of its country"),
    (START + 2 * DAY, 503, "is down"),
]


@pytest.mark.parametrize("kind", [Binance, Kraken, Okx])
def test_each_candle_gets_one_forecast_and_replay_agrees(kind, tmp_path, monkeypatch):
    clock, feed = ManualClock(START), Feed(kind.name, PAIR, Timeframe.H1)
    series = {"symbol": PAIR, "source": kind.name, "timeframes": ["1h"]}
    with standing_in(kind, clock, listed=START - 20 * DAY) as exchange:
        tables = {kind.name: exchange.table}
        with serving(settings_for(tmp_path, series, exchanges=tables), clock) as served:
            service = served.service
            for begins, fault, words in FAULTS:
                run_until(service, begins)
                exchange.fault = fault
                run_until(service, begins + 100 * MINUTE)
                [status] = served.http.get("/v1/series").json()
                assert status["state"] == "failing"
                assert words in status["detail"]
                exchange.fault = None
            run_until(service, END)
            status = service.status(feed)
            assert status.state == "ok"
            rows = service.store.forecasts(feed)
        monkeypatch.setenv("NEXTBAR_EXCHANGES", json.dumps(tables))
        options = ("--timeframe", "1h", "--live-from", status.live_from, "--out", tmp_path / "out")
        nextbar_here(clock, "replay", f"{kind.name}:{PAIR}", *options)

    opens = range(at("2025-02-14T14:00Z"), at("2025-03-07T12:00Z"), HOUR)
    assert [row.bar_time for row in rows] == list(opens)
    assert [row.close for row in rows] == candles(PAIR, opens, HOUR).close.tolist()
    for row in rows[-72:]:
        closed = row.bar_time + HOUR
        if not any(0 < closed - begins < 100 * MINUTE for begins, *_ in FAULTS):
            assert (row.origin, row.issued_at) == ("live", closed + 2)
    assert sum(request.status == 429 for request in exchange.requests) < 12
    assert len({row.model for row in rows[-72:]}) > 1

    late = {iso(row.bar_time) for row in rows if row.origin == "late"}
    live, replayed = (
        [
            row | dict.fromkeys(["issued_at", "origin", *["reason"] * (row["bar_time"] in late)])
            for row in csv.DictReader(lines)
        ]
        for lines in (
            [csv_header(), *(csv_line(feed, row).decode() for row in rows)],
            (tmp_path / "out").read_text().splitlines(),
        )
    )
    assert live == replayed


def test_an_exchange_that_no_series_named_is_followed_when_one_does(tmp_path):
    clock = ManualClock(START)
    with standing_in(Okx, clock, listed=START - 20 * DAY, pairs=["BTC/USDT:USDT"]) as exchange:
        tables = {"okx": exchange.table | {"headers": {"Key": "hunter2"}}}
        with serving(settings_for(tmp_path, exchanges=tables), clock) as served:
            path = "BTC/USDT:USDT/1h"
            added = served.http.put(f"/v1/series/{path}", json={"source": "okx"}, headers=BEARER)
            assert added.is_success
            run_until(served.service, START)
            row = served.http.get(f"/v1/forecasts/{path}").json()
            assert row["bar_time"] == "2025-03-04T11:00:00Z"

            served.service.reload(lambda: settings_for(tmp_path, exchanges=tables))
            assert served.http.get("/readyz").json()["warnings"] == []
            served.service.reload(lambda: settings_for(tmp_path, exchanges={"okx": exchange.table}))
            assert "refused" in served.http.get("/readyz").text
            for route in ("/v1/series", "/metrics", "/readyz", "/"):
                assert "hunter2" not in served.http.get(route, headers=BEARER).text
