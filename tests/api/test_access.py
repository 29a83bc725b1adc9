import stat

import pytest

from nextbar.errors import NextbarError
from nextbar.sources.simulated import simulated_bars
from tests.support.running import BEARER, TOKEN, serving, settings_for

READS = ["/v1/forecasts", "/v1/series", "/v1/bars/X/1h", "/metrics", "/openapi.json", "/docs"]


def test_writes_always_need_the_token(served):
    for header in ("", TOKEN, f"Basic {TOKEN}", "Bearer", f"Bearer {TOKEN}x", b"Bearer \xff"):
        reply = served.http.post("/v1/bars/X/1h", json=[], headers={"Authorization": header})
        assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer")
    assert served.http.post(f"/v1/bars/X/1h?token={TOKEN}", json=[]).status_code == 401
    assert served.http.post("/v1/bars/X/1h", json=[], headers=BEARER).status_code == 200


def test_on_loopback_reads_are_open_but_not_under_a_foreign_name(served):
    for path in READS:
        assert served.http.get(path).status_code == 200
    for host, status in [
        ("localhost:8000", 200),
        ("[::1]:8000", 200),
        ("bots.example", 400),
        ("127.0.0.1.bots.example", 400),
        ("[", 400),
    ]:
        assert served.http.get("/v1/series", headers={"Host": host}).status_code == status
    assert served.http.get("/v1/series", headers={"Host": "bots.example"} | BEARER).is_success


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_beyond_loopback_reads_need_the_token_but_probes_do_not(tmp_path, clock, host):
    with serving(settings_for(tmp_path, host=host), clock) as served:
        for path in READS:
            assert served.http.get(path).status_code == 401
            assert served.http.get(path, headers=BEARER).status_code == 200
        assert served.http.get("/v1/stream").status_code == 401
        assert served.http.get("/v1/covariance?timeframe=1h").status_code == 401
        assert served.http.get("/healthz").is_success
        assert served.http.get("/readyz").is_success


def test_a_token_is_made_once_for_its_owner_alone_and_never_logged(tmp_path, clock, caplog):
    caplog.set_level("DEBUG", "nextbar")
    with serving(settings_for(tmp_path, token=None), clock):
        token = (tmp_path / "token").read_text()
    with serving(settings_for(tmp_path, token=None), clock) as served:
        bearer = {"Authorization": f"Bearer {token}"}
        assert served.http.post("/v1/bars/X/1h", json=[], headers=bearer).is_success
    assert stat.S_IMODE((tmp_path / "token").stat().st_mode) == 0o600
    assert len(token) > 40
    assert token not in caplog.text


def test_a_token_file_from_notepad_works_or_is_named(tmp_path, clock):
    settings = settings_for(tmp_path, token=None, token_file=tmp_path / "secret")
    settings.token_file.write_text(f"{TOKEN}\r\n", encoding="utf-8-sig")
    with serving(settings, clock) as served:
        assert served.http.post("/v1/bars/X/1h", json=[], headers=BEARER).is_success
    settings.token_file.write_text(TOKEN, encoding="utf-16")
    with pytest.raises(NextbarError, match="plain ASCII"), serving(settings, clock):
        pass


def test_strangers_do_not_get_the_databases_own_words(tmp_path, clock):
    with serving(settings_for(tmp_path, host="0.0.0.0"), clock) as served:
        served.service.store.write_error = "no route to db.internal"
        assert served.http.get("/readyz").json()["problems"] == ["the store cannot be written"]
        assert "db.internal" in served.http.get("/readyz", headers=BEARER).text


def test_the_latest_rows_fast_path_is_guarded_counted_and_answers_as_its_route(tmp_path, clock):
    path = "/v1/forecasts/X/1h"
    with serving(settings_for(tmp_path, host="0.0.0.0"), clock) as served:
        served.push(simulated_bars(400))
        assert served.http.get(path).status_code == 401
        fast = served.http.get(path, headers=BEARER)
        routed = served.http.get(f"{path}?format=json", headers=BEARER)
        head = served.http.head(path, headers=BEARER)
        assert (fast.content, head.content) == (routed.content, b"")
        for name in ("etag", "cache-control", "content-type", "content-length"):
            assert fast.headers[name] == routed.headers[name] == head.headers[name]
        assert served.http.put(path, headers=BEARER).status_code == 405
        count = served.service.metrics.registry.get_sample_value
        assert (
            count("nextbar_http_request_seconds_count", {"route": "latest", "status": "200"}) == 3
        )
