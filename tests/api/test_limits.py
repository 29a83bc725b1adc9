import re
import socket
import sys
from pathlib import Path

import pytest

from tests.support.running import BEARER, started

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
