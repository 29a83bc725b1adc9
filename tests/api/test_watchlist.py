import signal
from itertools import islice

import pytest

from nextbar.client import Client, ServiceError
from nextbar.live import watchlist_manager
from nextbar.markets import Market
from nextbar.sources.protocol import Reply
from nextbar.sources.simulated import simulated_bars
from nextbar.store.database import StoreError
from nextbar.store.opening import back_up
from tests.api.test_stream import events
from tests.support.market import as_json
from tests.support.running import (
    BEARER,
    TOKEN,
    eventually,
    pushed,
    serving,
    settings_for,
    started,
)

BARS = simulated_bars(320)
PUSH = {"source": "push"}


def put(served, name, keys=PUSH):
    return served.http.put(f"/v1/series/{name}", json=keys, headers=BEARER)


def delete(served, name):
    return served.http.delete(f"/v1/series/{name}", headers=BEARER)


def followed(served):
    return sorted(item["symbol"] for item in served.http.get("/v1/series?brief=true").json())


def test_an_added_series_outlasts_a_reload_a_restart_and_a_restore(tmp_path, url, clock):
    settings = settings_for(tmp_path, database_url=url)
    with serving(settings, clock) as served, Client(served.url, TOKEN) as client:
        state = client.add_series("SOL/USDT", "1h", source="push", horizons=[24])
        assert (state["state"], state["horizons"]) == ("warming_up", [1, 24])
        row = served.push(BARS, "SOL/USDT").json()
        served.service.reload(lambda: settings_for(tmp_path, pushed("Y"), database_url=url))
        assert followed(served) == ["SOL/USDT", "Y"]
    (copy := tmp_path / "copy").mkdir()
    back_up(tmp_path, url, copy / "nextbar.db")
    for again in (settings, settings_for(copy)):
        with serving(again, clock) as served, Client(served.url, TOKEN) as client:
            assert served.http.get("/v1/forecasts/SOL/USDT/1h").json() == row
            client.remove_series("SOL/USDT", "1h")
            with pytest.raises(ServiceError, match="404"):
                client.remove_series("SOL/USDT", "1h")
    with serving(settings, clock) as served:
        assert followed(served) == ["X"]


def test_an_added_series_outlasts_a_kill_of_a_service_that_lists_none(tmp_path, url):
    (tmp_path / "nextbar.toml").write_text(f"database_url = '{url}'" if url else "")
    with started(tmp_path, "serve", "--config", "nextbar.toml") as service:
        put(service, "A/1h").raise_for_status()
        row = service.http.post("/v1/bars/A/1h", json=as_json(BARS), headers=BEARER).json()
        service.process.send_signal(signal.SIGKILL)
    with started(tmp_path, "serve", "--config", "nextbar.toml") as service:
        assert service.http.get("/v1/forecasts/A/1h").json() == row


def test_the_others_stream_on_when_one_is_removed_and_its_history_stays(tmp_path, url, clock):
    settings, stream = (
        settings_for(tmp_path, database_url=url),
        "/v1/stream?series=A/1h&series=X/1h",
    )
    with serving(settings, clock) as served:
        put(served, "A/1h")
        with served.http.stream("GET", stream) as reply:
            served.push(BARS[:300], "X")
            resume = {"Last-Event-ID": next(events(reply))[0]}
        served.push(BARS[:300], "A")
        paths = ("forecasts/A/1h/history?horizon=5", "bars/A/1h", "series/A/1h/promotions")
        before = [served.http.get(f"/v1/{path}").json() for path in paths]
        assert delete(served, "A/1h").status_code == 200
        assert served.push(BARS[:301], "A").status_code == 404
    with serving(settings, clock) as served:
        served.push(BARS[:301], "X")
        with served.http.stream("GET", stream, headers=resume) as reply:
            assert [row["symbol"] for _, row in islice(events(reply), 2)] == ["A", "X"]
        assert [served.http.get(f"/v1/{path}").json() for path in paths] == before
        assert [len(rows) for rows in before] == [251, 200, 1]
        assert served.http.get("/v1/forecasts/A/1h").status_code == 404
        assert served.http.get(f"{stream}&series=TYPO/1h").status_code == 404
        with served.http.stream("GET", stream) as reply:
            put(served, "A/1h")
            row = served.push(BARS[:301], "A").json()
            assert next(events(reply))[1] == row


@pytest.mark.parametrize(
    "keys",
    [
        {"source": "file", "path": "bars.csv"},
        {"source": "push", "path": "bars.csv"},
        {"source": "push", "inputs": ["file:bars.csv"]},
        {"source": "push", "inputs": [{"symbol": "B", "source": "file", "path": "bars.csv"}]},
        {"source": "package.module:Class"},
        {"source": "push", "sources": {"own": "package.module:Class"}},
        {"source": "push", "urls": {"api": "http://127.0.0.1:9"}},
        {"source": "push", "inputs": [{"symbol": "http://127.0.0.1:9/B"}]},
        {"source": "push", "inputs": ["moex:../../B"]},
        {"source": "push", "inputs": ["push:ABSENT"]},
        {"source": "push", "timezone": "../zone"},
        {"source": "push", "symbol": "B"},
        {"source": "push", "timeframes": ["1h", "1d"]},
        {"source": "push", "horizons": [501]},
        [],
    ],
)
def test_a_file_a_class_an_address_or_a_mistake_is_refused_and_changes_nothing(served, keys):
    before = followed(served)
    assert put(served, "A/1h", keys).status_code == 422
    assert (followed(served), served.service.store.watchlist.read()) == (before, {})


def test_changes_need_the_token_and_fit_the_limits(served, monkeypatch):
    assert served.http.put("/v1/series/A/1h", json=PUSH).status_code == 401
    assert served.http.delete("/v1/series/X/1h").status_code == 401
    assert put(served, "A/7m").status_code == 422
    assert put(served, "A/1h", PUSH | {"calendar": "x" * 2**16}).status_code == 413
    assert put(served, "X/1h").status_code == delete(served, "X/1h").status_code == 409
    monkeypatch.setattr(watchlist_manager, "MAX_ADDED_SERIES", 2)
    assert put(served, "A/1h").is_success
    assert put(served, "B/1h", PUSH | {"inputs": ["push:A"]}).is_success
    assert "the limit" in put(served, "C/1h").json()["detail"]
    assert put(served, "A/1h", PUSH | {"seed": 1}).is_success
    assert "input of push:B 1h" in delete(served, "A/1h").json()["detail"]


def test_a_change_that_cannot_be_stored_is_not_made(served, monkeypatch):
    def fail(changes):
        raise StoreError("the disk is full")

    put(served, "A/1h")
    before = followed(served)
    monkeypatch.setattr(served.service.store.watchlist, "write", fail)
    assert put(served, "B/1h").status_code == delete(served, "A/1h").status_code == 503
    assert followed(served) == before
    assert served.push(BARS, "A").json()["symbol"] == "A"


def test_a_series_that_the_file_comes_to_list_is_the_files(tmp_path, clock):
    with serving(settings_for(tmp_path), clock) as served:
        put(served, "A/1h")
        served.service.reload(lambda: settings_for(tmp_path, pushed("A", horizons=[3])))
        assert served.http.get("/v1/series/A/1h").json()["horizons"] == [1, 3]
        assert delete(served, "A/1h").status_code == 409
    with serving(settings_for(tmp_path), clock) as served:
        assert followed(served) == ["X"]


def test_a_fetched_series_whose_source_is_gone_does_not_stop_the_start(tmp_path, clock):
    class Own:
        def fetch(self, symbol, timeframe, start, now):
            return Reply(BARS, Market("UTC", "24/7"))

    clock.now = int(BARS.time[-1]) + 3_700
    with serving(settings_for(tmp_path, sources={"own": ""}), clock, {"own": Own()}) as served:
        put(served, "A/1h", {"source": "own"})
        put(served, "B/1h")
        with served.service.scheduler.running():
            eventually(lambda: served.http.get("/v1/forecasts/A/1h").is_success)
    with serving(settings_for(tmp_path), clock) as served:
        assert followed(served) == ["B", "X"]
        assert "added over HTTP" in served.http.get("/readyz").text
        assert delete(served, "A/1h").is_success
        assert served.http.get("/readyz").json()["warnings"] == []
