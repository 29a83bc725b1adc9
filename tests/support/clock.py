"""A clock that moves only when a test moves it."""

from datetime import datetime


def at(text):
    """Seconds since 1970 of an ISO 8601 time with an offset."""
    return int(datetime.fromisoformat(text).timestamp())


class ManualClock:
    def __init__(self, now):
        self.now = now

    def __call__(self):
        return self.now
