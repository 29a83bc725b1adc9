"""Time as the service sees it: seconds since 1970 in UTC."""

from collections.abc import Callable
from datetime import date, timedelta
from functools import lru_cache

from nextbar.timeframes import DAY

Clock = Callable[[], float]


@lru_cache(maxsize=1024)  # one row's expiry is the next one's target, and so on
def iso(seconds: float) -> str:
    """The instant in ISO 8601, to the second."""
    days, rest = divmod(int(seconds), DAY)
    return _date(days) + _time_of_day(rest)


# A page of history spells 40,000 instants, and they share a few dates and times of day.
@lru_cache(maxsize=4096)
def _date(days: int) -> str:
    return (date(1970, 1, 1) + timedelta(days)).isoformat()


@lru_cache(maxsize=4096)
def _time_of_day(seconds: int) -> str:
    return f"T{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}Z"
