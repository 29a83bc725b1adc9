"""Time as the service sees it: seconds since 1970 in UTC."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

Clock = Callable[[], float]


def fast_clock(start: float, speed: float) -> Clock:
    """A clock that reads `start` now and runs `speed` times faster than a real one."""
    began = time.monotonic()
    return lambda: start + (time.monotonic() - began) * speed


def iso(seconds: float) -> str:
    """The instant in ISO 8601, to the second."""
    return datetime.fromtimestamp(int(seconds), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
