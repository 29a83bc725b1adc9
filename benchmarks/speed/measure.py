"""Timing, and the lines of the table."""

import re
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tests.support.running import NEXTBAR, Started, environment


class Line(NamedTuple):
    """A row of the printed table."""

    work: str
    measured: str

    def __str__(self) -> str:
        return f"| {self.work} | {self.measured} |"


def time_line(work: str, seconds: float) -> Line:
    return Line(work, format_seconds(seconds))


def format_seconds(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def timed(work: Callable[[], object], rounds: int = 1) -> float:
    """The median wall time."""
    times = []
    for _ in range(rounds):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def timed_get(service: Started, path: str, rounds: int = 7) -> float:
    return timed(lambda: service.http.get(path).raise_for_status(), rounds)


def peak_memory(pid: int) -> int:
    """The most resident bytes that the process has had."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def command(*arguments: object, rounds: int = 1, **variables: str) -> float:
    """From starting the installed command to its exit."""
    line, env = [NEXTBAR, *map(str, arguments)], environment(**variables)
    return timed(lambda: subprocess.run(line, check=True, capture_output=True, env=env), rounds)
