"""Load from wrk, which shares the two cores with the service."""

import re
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tests.support.programs import program


class Load(NamedTuple):
    """One run of wrk: requests a second, and their 99th percentile of latency."""

    rate: float
    p99_seconds: float


def load(url: str) -> Load:
    return _parsed(subprocess.check_output(_command(url, 32, 4), text=True))


@contextmanager
def in_background(url: str, connections: int) -> Iterator[None]:
    """Keeps so many requests for the URL open while the block runs."""
    command = _command(url, connections, 3_600)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as wrk:
        try:
            yield
        finally:
            wrk.send_signal(signal.SIGINT)
        assert _parsed(wrk.communicate()[0]).rate, "no request was answered meanwhile"


def _command(url: str, connections: int, seconds: int) -> list[str]:
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=60s", "--latency"]
    return [program("wrk"), *options, url]


def _parsed(text: str) -> Load:
    assert "Non-2xx" not in text
    value, unit = re.findall(r"99%\s+([\d.]+)(\w+)", text)[0]
    rate = re.findall(r"Requests/sec:\s+(\S+)", text)[0]
    return Load(float(rate), float(value) * {"us": 1e-6, "ms": 1e-3, "s": 1, "m": 60}[unit])
