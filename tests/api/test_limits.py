import re
import socket
import sys
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from nextbar.api import server
from nextbar.sources.simulated import simulated_bars
from nextbar.system.limits import raise_file_limit
from tests.support.running import BEARER, NEXTBAR, eventually, started

MEBIBYTE = 2**20
ENDLESS = [
    (b"GET /", b"a"),
    (b"GET / HTTP/1.1\r\nX: ", b"a"),
    (b"GET / HTTP/1.1\r\n", b"A: b\r\n"),
    (b"POST /v1/bars/X/1h HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n", b"A: b\r\n"),
]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak of memory from /proc")
def test_oversized_requests_are_cut_off_and_take_little_memory(tmp_path):
    (tmp_path / "x.toml").write_text(
        '[[series]]\nsymbol = "X"\nsource = "push"\ntimeframes = ["1h"]'
    )

    def peak_mebibytes():
        status = Path(f"/proc/{service.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024

    def send_for_ever(start, filling):
        with socket.create_connection(("127.0.0.1", service.http.base_url.port), 10) as client:
            client.sendall(start)
            for _ in range(64):
                client.sendall(filling * (MEBIBYTE // len(filling)))

    with started(tmp_path, "serve", "--config", "x.toml") as service:
        assert service.http.get("/healthz").is_success
        before = peak_mebibytes()
        for start, filling in ENDLESS:
            with pytest.raises(ConnectionError):
                send_for_ever(start, filling)
        for body in (
            b"[" * 8 * MEBIBYTE,
            b"[" + b"{}," * 2 * MEBIBYTE,
            iter([b" " * MEBIBYTE] * 200),
        ):
            reply = service.http.post("/v1/bars/X/1h", content=body, headers=BEARER, timeout=10)
            assert reply.status_code == 413
        assert peak_mebibytes() < before + 100


def connect(stack, url, request):
    client = stack.enter_context(socket.create_connection(("127.0.0.1", httpx.URL(url).port), 30))
    client.sendall(request)
    return client


@pytest.mark.skipif(sys.platform == "win32", reason="it needs ulimit")
def test_streams_and_half_requests_never_use_up_the_open_files(tmp_path):
    raise_file_limit()
    (tmp_path / "x.toml").touch()
    limited = ("sh", "-c", 'ulimit -n 1024 && exec "$0" "$@"', NEXTBAR)
    with (
        started(tmp_path, "serve", "--config", "x.toml", command=limited) as service,
        ExitStack() as stack,
    ):
        request = b"GET /v1/stream HTTP/1.1\r\nHost: localhost\r\n\r\n"
        answers = [connect(stack, service.url, request).recv(12)[-3:] for _ in range(1_100)]
        assert (answers[0], answers[-1], set(answers)) == (b"200", b"429", {b"200", b"429"})
        for _ in range(600):
            connect(stack, service.url, b"GET /healthz HT")
        assert service.http.get("/healthz").is_success
        assert f"nextbar_listeners {answers.count(b'200')}.0" in service.http.get("/metrics").text
    assert "open files" not in service.log.read_text()


def test_a_request_that_comes_only_in_part_has_a_deadline_and_a_stream_has_none(
    served, monkeypatch
):
    monkeypatch.setattr(server, "REQUEST_SECONDS", 0.3)
    push = f"POST /v1/bars/X/1h HTTP/1.1\r\nAuthorization: {BEARER['Authorization']}\r\n"
    with ExitStack() as stack:
        connect(stack, served.url, b"GET /v1/stream HTTP/1.1\r\n\r\n")
        eventually(lambda: served.service.listeners)
        parts = (b"", b"GET / HT", f"{push}Content-Length: 99\r\n\r\n[".encode())
        clients = [connect(stack, served.url, part) for part in parts]
        clients.append(connect(stack, served.url, b"HEAD /healthz HTTP/1.1\r\n\r\n"))
        assert b" 200 " in clients[-1].recv(4096)
        clients[-1].sendall(b"GET / HT")
        for client in clients:
            assert client.recv(4096).startswith(b"HTTP/1.1 408")
            assert client.recv(4096) == b""
        assert served.service.listeners == 1


HISTORY = "/v1/forecasts/X/1h/history?limit=10000"


def ask(stack, served, path):
    """A client with a small buffer, which has read the start of a 200."""
    client = stack.enter_context(socket.socket())
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**13)
    client.settimeout(60)
    client.connect(("127.0.0.1", httpx.URL(served.url).port))
    client.sendall(f"GET {path} HTTP/1.1\r\nConnection: close\r\n\r\n".encode())
    assert client.recv(12) == b"HTTP/1.1 200"
    return client


@pytest.fixture
def long_history(served, monkeypatch):
    monkeypatch.setattr(server, "SEND_BUFFER_BYTES", 2**13)
    served.push(simulated_bars(1_200)).raise_for_status()
    served.service.jobs.wait()


def test_clients_that_stop_reading_are_dropped_and_make_room(served, long_history, monkeypatch):
    def health():
        with ExitStack() as stack:
            return connect(stack, served.url, b"GET /healthz HTTP/1.1\r\n\r\n").recv(12)[-3:]

    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(server, "time", clock)
    with ExitStack() as stack:
        # History is sent in chunks. Bars go in one write, after which the connection is closing.
        paths = (HISTORY, "/v1/bars/X/1h?limit=10000")
        clients = [ask(stack, served, path) for path in paths]
        served.http.close()
        monkeypatch.setattr(server, "most_connections", lambda: 2)
        eventually(lambda: health() == b"429")
        monkeypatch.setattr(server, "most_connections", lambda: 1)
        monkeypatch.setattr(server, "REQUEST_SECONDS", 10**9)
        clock.monotonic = count(step=server.STALLED_SECONDS).__next__
        eventually(lambda: health() == b"200")
        for client in clients:
            assert b"]" not in client.makefile("rb").read()


def test_a_slow_but_steady_reader_gets_the_whole_answer(served, long_history, monkeypatch):
    now, checks = 0, []
    monkeypatch.setattr(
        server, "time", SimpleNamespace(monotonic=lambda: checks.append(now) or now)
    )
    with ExitStack() as stack:
        answer = ask(stack, served, HISTORY).makefile("rb")
        for _ in range(3):
            assert len(answer.read(2**17)) == 2**17
            now += 0.9 * server.STALLED_SECONDS
            eventually(lambda now=now: now in checks)
        assert answer.read().endswith(b"]\r\n0\r\n\r\n")
