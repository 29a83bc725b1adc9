import signal

from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import DAY
from tests.support.market import as_csv
from tests.support.running import eventually, started


def next_row(demo, path):
    first = eventually(lambda: demo.http.get(path).json().get("bar_time"))
    row = demo.http.get(path, params={"after": first, "wait": 30}).json()
    assert row["bar_time"] > first
    return row


def test_the_demo_serves_a_simulated_market_and_leaves_nothing_behind(tmp_path):
    real = tmp_path / "real"
    variables = {"NEXTBAR_DATA_DIR": str(real), "TMPDIR": str(tmp_path)}
    with started(tmp_path, "demo", "--speed", 600, **variables) as demo:
        assert next_row(demo, "/v1/forecasts/SIM-WALK/5m")["status"] == "ok"
        assert {row["source"] for row in demo.http.get("/v1/series").json()} == {"simulated"}
        demo.process.send_signal(signal.SIGTERM)
        assert demo.process.wait(30) == 0
    assert "simulated" in demo.log.read_text()
    assert [path.name for path in tmp_path.iterdir()] == ["log.txt"]


def test_the_demo_plays_files_from_different_years_together(tmp_path):
    old = as_csv(simulated_bars(700), tmp_path / "OLD_1h.csv")
    new = as_csv(simulated_bars(700, start=19_000 * DAY), tmp_path / "NEW.csv")
    with started(tmp_path, "demo", old, new, "--speed", 20_000) as demo:
        assert next_row(demo, "/v1/forecasts/OLD/1h")["bar_time"].startswith("2020-01")
        assert next_row(demo, "/v1/forecasts/NEW/1h")["bar_time"].startswith("2020-01")
