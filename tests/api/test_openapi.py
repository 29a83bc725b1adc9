import asyncio
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

from nextbar.schema import FIELDS
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import Timeframe
from tests.support.running import TOKEN

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
)
# Most requests go to a series that exists, or they would all end at the same 404.
SETTINGS = """
[dictionaries.symbols]
values = ["X"]
[dictionaries.timeframes]
values = ["1h"]
[parameters]
"path.symbol" = { dictionary = "symbols", probability = 0.8 }
"path.timeframe" = { dictionary = "timeframes", probability = 0.9 }
"""


def test_schemathesis_finds_no_server_error_and_no_mismatch(served, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "nextbar.api.forecasts.asyncio.timeout", lambda _, real=asyncio.timeout: real(0)
    )
    for symbol, timeframe in served.service.feeds:  # a series with no forecast rightly gives 503
        served.push(simulated_bars(400, Timeframe(timeframe)), quote(symbol), timeframe)
    (tmp_path / "schemathesis.toml").write_text(SETTINGS)
    command = [
        Path(sys.executable).with_name("schemathesis"),
        *("run", f"{served.url}/openapi.json", "--header", f"Authorization: Bearer {TOKEN}"),
        *("--checks", ",".join(CHECKS), "--seed", "1", "--max-examples", "40"),
        *("--exclude-path", "/v1/stream", "--phases", "coverage,fuzzing"),  # a stream never ends
    ]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    count = served.service.metrics.registry.get_sample_value
    for route in ("history", "latest", "push", "stored_bars", "delete_bars"):
        assert count("nextbar_http_request_seconds_count", {"route": route, "status": "200"}) > 2


def test_the_rows_schema_lists_what_is_served_with_its_declared_descriptions(served):
    row = served.push(simulated_bars(400)).json()
    schema = served.http.get("/openapi.json").json()["components"]["schemas"]["Row"]
    assert list(schema["properties"]) == schema["required"] == list(row)
    assert schema["properties"]["bar_time"]["format"] == "date-time"
    assert schema["properties"]["p_up"]["description"] == FIELDS["p_up"].description
