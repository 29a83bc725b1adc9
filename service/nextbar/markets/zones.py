"""Converts between UTC and a zone's clocks, by cached tables of its clock changes."""

from bisect import bisect_left
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import numpy as np

from nextbar.bars import Times
from nextbar.errors import NextbarError
from nextbar.timeframes import DAY

if TYPE_CHECKING:
    import pandas as pd

YEAR = 365 * DAY
DECADE = 10 * YEAR

# Clock changes are looked for between these instants; beyond them the nearest offset holds.
EARLIEST, LATEST = -12 * DECADE, 43 * DECADE

Span = tuple[int, int]


def check_zone(zone: str) -> None:
    try:
        ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        raise NextbarError(
            f"{zone!r} is not a time zone. Use a name such as America/New_York or UTC."
        ) from None


def span_of(times: Times) -> Span:
    """Midnights well before and after the times, coarse enough for calls to share a table."""
    if len(times) > 1:
        first, last = int(times.min()), int(times.max())
    else:
        first = last = int(times[0]) if len(times) else 0
    return first // DECADE * DECADE - YEAR, (last // DECADE + 1) * DECADE + YEAR


def to_local(times: Times, zone: str) -> Times:
    """What the zone's clocks read at these instants."""
    changes, offsets = _changes(zone, span_of(times))
    return times + offsets[changes.searchsorted(times, "right")]


def to_instants(readings: Times, zone: str, *, early: bool = False) -> Times:
    """When the zone's clocks read so. A reading that a change skips or repeats is taken late.

    `early` takes the earlier of its two instants instead.
    """
    changes, offsets = _changes(zone, span_of(readings))
    at_changes = changes + (offsets[:-1] if early else offsets[1:])
    return readings - offsets[at_changes.searchsorted(readings, "right")]


def index_times(index: "pd.DatetimeIndex", *, local: bool) -> Times:
    """A zoned index in seconds: its instants or, if `local`, what its zone's clocks read."""
    naive = index.tz_localize(None) if local else index.tz_convert(None)
    return naive.to_numpy("datetime64[s]").astype(np.int64)


@lru_cache(maxsize=256)
def _changes(zone: str, span: Span) -> tuple[Times, Times]:
    """The instants of the n clock changes in the span, and the n + 1 offsets around them."""
    check_zone(zone)
    info = ZoneInfo(zone)

    def offset(instant: int) -> int:
        shift = datetime.fromtimestamp(instant, info).utcoffset()
        return int(shift.total_seconds()) if shift else 0

    start, end = (min(max(edge, EARLIEST), LATEST) for edge in span)
    changes, offsets = [], [offset(start)]
    for day in range(start, end, DAY):
        if (after := offset(day + DAY)) != offsets[-1]:
            seconds = range(day, day + DAY + 1)
            changes.append(day + bisect_left(seconds, True, key=lambda t: offset(t) != offsets[-1]))
            offsets.append(after)
    return np.array(changes, np.int64), np.array(offsets, np.int64)
