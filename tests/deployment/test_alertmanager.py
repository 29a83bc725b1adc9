import json
import stat
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import HOUR
from tests.support.monitoring import (
    alertmanager,
    compose_services,
    configure_alertmanager,
    prometheus,
)
from tests.support.programs import program
from tests.support.running import eventually, pushed, serving, settings_for

BOT = "123456:secret-A_b"
TELEGRAM, SEND_MESSAGE = f"telegram:{BOT}@-1001234567890", f"/bot{BOT}/sendMessage"


class Receiver(ThreadingHTTPServer):
    """Keeps what is posted to each path, and answers as Telegram's sendMessage does."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.posts = f"http://127.0.0.1:{self.server_port}", []

    def at(self, path):
        return [body for where, body in self.posts if where == path]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"ok": true, "result": {"message_id": 1, "chat": {"id": 1}}}')
        self.server.posts.append((self.path, body))


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_stalled_series_reaches_a_webhook_and_telegram_and_resolves(tmp_path, clock, receiver):
    bars, symbol, path = simulated_bars(303), "S&P<b>", "/hook?key=a$b&c='d'"
    settings = settings_for(tmp_path / "data", pushed(symbol), pushed("SOUND"), host="0.0.0.0")

    def told(status):
        """The newest webhook call and Telegram message, once both have that status."""
        calls, messages = receiver.at(path), receiver.at(SEND_MESSAGE)
        if calls and messages and calls[-1]["status"] == status:
            return f"{status.title()}:" in messages[-1]["text"] and (calls[-1], messages[-1])
        return None

    with (
        serving(settings, clock) as served,
        alertmanager(tmp_path / "webhook", receiver.url + path, receiver.url) as first,
        alertmanager(tmp_path / "telegram", TELEGRAM, receiver.url) as second,
    ):
        served.push(bars[:300], symbol).raise_for_status()
        clock.now += 3 * HOUR
        served.push(bars, "SOUND").raise_for_status()
        with prometheus(tmp_path, served.url, [first, second]):
            firing, message = eventually(lambda: told("firing"))
            served.push(bars, symbol).raise_for_status()
            resolved, last_message = eventually(lambda: told("resolved"))

    for call in (firing, resolved):
        [labels] = [alert["labels"] for alert in call["alerts"]]
        assert (labels["alertname"], labels["symbol"]) == ("NextbarStaleData", symbol)
    summary = f"{symbol} 1h: a closed bar is overdue\n"
    assert message["text"] == f"NextbarStaleData: 1 firing, 0 resolved\nFiring: {summary}"
    assert last_message["text"] == f"NextbarStaleData: 0 firing, 1 resolved\nResolved: {summary}"
    assert message["chat_id"] == "-1001234567890"
    assert not message.get("parse_mode")


def test_an_outage_of_many_series_fits_one_telegram_message(tmp_path, receiver):
    alerts = [
        {
            "labels": {"alertname": "NextbarStaleData", "symbol": f"S{n}"},
            "annotations": {"summary": f"S{n} 1h: a closed bar is overdue"},
        }
        for n in range(300)
    ]
    with alertmanager(tmp_path, TELEGRAM, receiver.url) as http:
        http.post("/api/v2/alerts", json=alerts).raise_for_status()
        eventually(lambda: any("300 firing" in m["text"] for m in receiver.at(SEND_MESSAGE)))
    assert all(len(message["text"]) <= 4096 for message in receiver.at(SEND_MESSAGE))


def accepted(folder, setting):
    done, file = configure_alertmanager(folder, setting)
    assert done.returncode == 0, done.stderr
    subprocess.run([program("amtool"), "check-config", file], check=True)
    assert stat.S_IMODE(file.stat().st_mode) == 0o640
    assert "secret" not in done.stdout
    return done.stdout, json.loads(file.read_text())["receivers"][0]


def test_a_url_stays_text_and_unsetting_it_says_that_alerts_go_nowhere(tmp_path):
    _, receiver = accepted(tmp_path, ' http://me:secret@[::1]:9/{{.Status}}/"é\\%20?a=$b#c\n')
    url = "http://me:secret@[::1]:9/%7B%7B.Status%7D%7D/%22%C3%A9%5C%20?a=$b#c"
    assert receiver["webhook_configs"][0]["url"] == url
    said, receiver = accepted(tmp_path, "")
    assert said.startswith("Alerts go nowhere. Set NEXTBAR_ALERTS")
    assert receiver == {"name": "nextbar"}


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("localhost/secret", "starts with none of"),
        ("https:///secret", "host or port"),
        ("https://localhost:secret/", "host or port"),
        ("https://localhost/secret\nroute: {}", "a control character"),
        ("https://localhost/secret%", "a bare %"),
        (f"telegram:{BOT}", "the chat's id"),
        (f"telegram:{BOT}@channel", "the chat's id"),
        ("telegram:secret@1", "the token"),
    ],
)
def test_a_malformed_setting_is_explained_and_not_repeated(tmp_path, setting, cause):
    done, file = configure_alertmanager(tmp_path, setting)
    assert done.returncode == 1
    assert done.stderr.startswith("NEXTBAR_ALERTS must be a webhook's URL")
    assert cause in done.stderr
    assert "secret" not in done.stderr
    assert not file.exists()


def test_only_alertmanager_waits_for_its_configuration_and_can_read_it():
    services = compose_services()
    writer, reader = services["alertmanager-config"], services["alertmanager"]
    assert writer["user"].split(":")[1] == reader["user"].split(":")[1]
    for name, service in services.items():
        waits = {"alertmanager", "alertmanager-config"} & service.get("depends_on", {}).keys()
        assert bool(waits) == (service is reader), name
        mounts = "alertmanager-config" in [mount["source"] for mount in service["volumes"]]
        assert mounts == (service in (writer, reader)), name
