import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from itertools import islice

import pandas as pd
import pytest

from nextbar.api import bar_routes, schemas
from nextbar.client import Client, Row, ServiceError, client
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import HOUR
from tests.support.market import as_frame, as_json
from tests.support.programs import free_port
from tests.support.running import TOKEN, eventually, nextbar, pushed, serving, settings_for

BARS = simulated_bars(340)
SERIES = ("BTC/USDT", "1h")


@pytest.fixture
def settings(tmp_path, clock):
    clock.now = int(BARS.time[-1]) + HOUR
    return settings_for(tmp_path, pushed("BTC/USDT"), pushed("[b]X"), port=free_port())


def test_the_client_imports_neither_the_numerics_nor_the_server():
    code = "import sys, nextbar.client; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stdout.split()
    assert "nextbar.client" in loaded
    assert not {"numba", "nextbar_models", "fastapi", "sqlalchemy", "pandas", "numpy"} & set(loaded)


def test_a_row_has_the_services_fields():
    assert [field.name for field in fields(Row)] == list(schemas.Row.model_fields)


def test_a_bot_pushes_candles_and_reads_forecasts(settings, clock, monkeypatch):
    monkeypatch.setattr(client, "BATCH_ROWS", 25)
    with serving(settings, clock) as served, Client(served.url, TOKEN) as service:
        assert service.latest(*SERIES) is None
        assert service.history(*SERIES).empty
        service.push(*SERIES, as_frame(BARS[:-1]).rename(columns=str.title)[::-1])
        row = service.push(*SERIES, as_json(BARS[-1:]))
        assert row == service.latest(*SERIES) == service.forecasts()[0]
        assert service.latest(*SERIES, after=row.bar_time, wait=0.01) is None
        history = service.history(
            *SERIES, start=pd.Timestamp(BARS.time[300], unit="s", tz="Asia/Tokyo")
        )
    assert history["close"].tolist() == BARS.close[300:].tolist()
    assert history["bar_time"].iloc[-1] == row.bar_time


def test_every_call_that_gives_rows_takes_a_horizon(settings, clock):
    with (
        ThreadPoolExecutor() as pool,
        serving(settings, clock) as served,
        Client(served.url, TOKEN) as service,
    ):
        first = service.push(*SERIES, as_json(BARS[:-1]), horizon=5)
        streamed = pool.submit(next, service.stream(SERIES, horizon=5))
        eventually(lambda: served.service.cache.listeners)
        waited = pool.submit(service.latest, *SERIES, horizon=5, after=first.bar_time, wait=30)
        row = service.push(*SERIES, as_json(BARS[-1:]), horizon=5)
        assert (row.horizon, row.p_up) == (5, None)
        assert row == streamed.result(60) == waited.result(60) == service.forecasts(horizon=5)[0]
        history = service.history(*SERIES, horizon=5)
        assert history["horizon"].tolist() == [5] * 291
        assert history["ends_at"].iloc[-1] == row.ends_at
        with pytest.raises(ServiceError, match="the horizons are 1, 5, 20"):
            service.latest(*SERIES, horizon=7)
        with pytest.raises(ServiceError, match="422"):
            service.latest(*SERIES, horizon=0)


def test_a_push_is_cut_into_batches_that_the_service_takes(tmp_path, clock):
    names = [f"feature_{n}" for n in range(64)]
    bars = simulated_bars(9_999)
    clock.now = int(bars.time[-1]) + HOUR + 1
    frame = as_frame(bars).assign(**dict.fromkeys(names, 1 / 3))
    with serving(settings_for(tmp_path), clock) as served, Client(served.url, TOKEN) as service:
        service.push("X", "1h", frame, features=names)
        assert service.bars("X", "1h")["close"].tolist() == bars.close.tolist()


def test_batches_that_replace_leave_no_stored_bar_between_them(settings, clock, monkeypatch):
    with serving(settings, clock) as served, Client(served.url, TOKEN) as service:
        served.push(BARS[:41], SERIES[0])
        monkeypatch.setattr(bar_routes, "MAX_BODY_BYTES", 1_000)
        kept = [bar for n, bar in enumerate(as_json(BARS[:41])) if n % 3 != 2]
        service.push(*SERIES, kept, replace=True)
        assert service.bars(*SERIES)["close"].tolist() == [bar["close"] for bar in kept]
        monkeypatch.setattr(bar_routes, "MAX_BODY_BYTES", 10)
        for replace in (False, True):
            with pytest.raises(ServiceError, match="413"):
                service.push(*SERIES, as_json(BARS[:41]), replace=replace)


def test_refusals_carry_the_services_reason(settings, clock):
    with serving(settings, clock) as served, Client(served.url) as service:
        with pytest.raises(ServiceError, match="401: send Authorization"):
            service.push(*SERIES, [])
        with pytest.raises(ServiceError, match="404: no series matches NOPE/1h"):
            next(service.stream(("NOPE", "1h")))


def test_the_stream_loses_nothing_across_a_restart(settings, clock):
    with Client(f"http://127.0.0.1:{settings.port}") as service, ThreadPoolExecutor() as pool:
        with serving(settings, clock) as served:
            rows = pool.submit(lambda: list(islice(service.stream(SERIES), 11)))
            eventually(lambda: served.service.cache.listeners)
            served.push(BARS[:55], "BTC/USDT")
        with serving(settings.model_copy(update={"port": 0}), clock) as elsewhere:
            elsewhere.push(BARS[55:60], "BTC/USDT")
        with serving(settings, clock):
            assert [row.close for row in rows.result(60)] == BARS.close[49:60].tolist()


def test_status_shows_the_watchlist_or_says_that_nothing_runs(settings, clock):
    with serving(settings, clock) as served:
        row = served.push(BARS, "BTC/USDT").json()
        lines = nextbar("status", "--url", served.url).stdout.splitlines()
    assert lines[1].split()[:5] == ["BTC/USDT", "1h", "ok", "2020-01-15", "03:00"]
    assert f"{row['q10']:+.2%}" in lines[1]
    assert lines[3].startswith("[b]X 1h: it has 0 of the 50 bars")
    assert "is it running?" in nextbar("status", "--url", served.url).stderr


def test_the_token_never_goes_through_a_proxy_to_this_machine(settings, clock, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    with serving(settings, clock) as served, Client(served.url, TOKEN) as service:
        assert service.latest(*SERIES, after="2020-01-01") is None
        with pytest.raises(ServiceError, match="is not nextbar"):
            service._send("docs")
