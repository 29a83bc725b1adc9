import json
import signal
from concurrent.futures import ThreadPoolExecutor

from nextbar.sources.simulated import simulated_bars
from tests.support.market import as_json
from tests.support.running import BEARER, TOKEN, eventually, nextbar, started

ENTRY = '[[series]]\nsymbol = "{}"\nsource = "push"\ntimeframes = ["1h"]\n'


def test_a_running_service_takes_edits_backups_and_a_stop(tmp_path):
    config = tmp_path / "nextbar.toml"
    config.write_text(ENTRY.format("OLD"))

    def edit(text, logged):
        count = service.log.read_text().count(logged)
        config.write_text(text)
        service.process.send_signal(signal.SIGHUP)
        eventually(lambda: service.log.read_text().count(logged) > count)
        return [series["symbol"] for series in http.get("/v1/series").json()]

    with started(tmp_path, "serve", "--config", config, NEXTBAR_LOG_FORMAT="json") as service:
        http = service.http
        row = http.post("/v1/bars/OLD/1h", json=as_json(simulated_bars(310)), headers=BEARER).json()
        assert edit(ENTRY.format("NEW") + "typo = 1", "typo is not a setting") == ["OLD"]
        assert edit('data_dir = "x"\n' + ENTRY.format("NEW"), "needs a restart") == ["OLD"]
        assert "refused" in http.get("/readyz").text
        assert edit(ENTRY.format("NEW"), "reloaded") == ["NEW"]
        assert "OLD" not in http.get("/metrics").text + http.get("/v1/forecasts").text
        assert edit(ENTRY.format("OLD"), "reloaded") == ["OLD"]
        assert http.get("/v1/forecasts/OLD/1h").json() == row

        second = nextbar("serve", "--config", config, "--port", 0, cwd=tmp_path)
        assert (second.returncode, "another nextbar" in second.stderr) == (1, True)
        assert nextbar("backup", "copy.db", cwd=tmp_path).returncode == 0

        with ThreadPoolExecutor() as pool:
            query = {"after": row["bar_time"], "wait": 50}
            waiting = pool.submit(http.get, "/v1/forecasts/OLD/1h", params=query)
            eventually(lambda: "nextbar_listeners 1" in http.get("/metrics").text)
            service.process.terminate()
            assert (waiting.result().json(), service.process.wait(30)) == (row, 0)
    lines = [json.loads(line) for line in service.log.read_text().splitlines()]
    assert {"info", "error"} <= {line["level"] for line in lines}
    assert TOKEN not in service.log.read_text()
