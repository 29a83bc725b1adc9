import json
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from tests.support.monitoring import prometheus
from tests.support.programs import program
from tests.support.running import eventually, started

CONFIG = Path(__file__).parents[2] / "config"
VARIABLES = {"$symbol": ".*", "$timeframe": ".*", "$book": "live", "$__rate_interval": "1m"}


def promtool(*arguments, text=None):
    done = subprocess.run(
        [program("promtool"), *arguments], input=text, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with started(tmp_path_factory.mktemp("demo"), "demo", "--speed", 600) as running:
        yield running


def test_the_alerts_fire_for_faults_and_not_for_a_closed_market():
    promtool("test", "rules", Path(__file__).with_name("alerts.test.yml"))


def test_the_metrics_pass_promtool_and_the_alerts_name_only_those(demo):
    text = demo.http.get("/metrics").text
    promtool("check", "metrics", text=text)
    for name in re.findall(r"nextbar_\w+", (CONFIG / "prometheus" / "alerts.yml").read_text()):
        # The demo has no inputs or features, so their metrics are only declared.
        assert (f"# TYPE {name} " if name.endswith("_missing") else f"\n{name}") in text


def test_every_dashboard_query_gets_data_from_a_real_prometheus(demo, tmp_path):
    dashboard = json.loads((CONFIG / "grafana" / "dashboards" / "nextbar.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]

    def has_data(query):
        filled = re.sub(r"\$\w+", lambda found: VARIABLES[found[0]], query)
        with suppress(httpx.TransportError, ValueError, KeyError):
            reply = http.get("/api/v1/query", params={"query": filled}).json()
            return any(item["value"][1] != "NaN" for item in reply["data"]["result"])

    with prometheus(tmp_path, demo.url) as http:
        for query in queries:
            print(query)  # shown if it never gets data
            eventually(lambda query=query: has_data(query))
    assert len(queries) > 20
