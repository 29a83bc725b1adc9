"""Between a market's wall clock and UTC, across clock changes."""

from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd

from nextbar.bars import Float64s
from nextbar.files.table import FileError, Integers, Table, first, quoted
from nextbar.timeframes import DAY


def find_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise FileError(
            f"{quoted(name)} is not a time zone. Use a name such as Europe/Moscow or UTC."
        ) from None


def spelled(seconds: int, *, timed: bool = True) -> str:
    return str(np.datetime64(int(seconds), "s").astype("M8[m]" if timed else "M8[D]")).replace(
        "T", " "
    )


def to_wall(utc: Integers, zone: ZoneInfo) -> Integers:
    return _seconds(_index(utc).tz_localize("UTC").tz_convert(zone).tz_localize(None))


def to_utc(table: Table, wall: Integers, values: Float64s, zone: ZoneInfo) -> Integers:
    """An hour that the clocks repeat is told apart by the order of the rows."""
    one, other = (_localized(wall, zone, summer=summer) for summer in (True, False))
    early, late = np.minimum(one, other), np.maximum(one, other)
    # The moment at which the clocks jump may be written by the old clock, as the end of a bar.
    skipped = early == np.iinfo(np.int64).min
    if skipped.any():
        early[skipped] = late[skipped] = _localized(wall[skipped] - 1, zone, summer=False) + 1
        impossible = skipped & (
            (early == np.iinfo(np.int64).min + 1) | np.isin(early, early[~skipped])
        )
        if impossible.any():
            row = first(impossible)
            raise table.error(
                row,
                f"{spelled(wall[row])} did not exist in {zone.key}, where the clocks went forward. "
                "Give the zone that the file was written in with --timezone.",
            )
    repeated = np.flatnonzero(early != late)
    if (np.diff(wall) < 0).sum() > (np.diff(wall) > 0).sum():
        repeated = repeated[::-1]
    second = _second_pass(repeated.tolist(), wall, values)
    early[second] = late[second]
    return early


def _second_pass(rows: list[int], wall: Integers, values: Float64s) -> list[int]:
    """The rows that come after the clock has stepped back. A copy stays with its original."""
    latest: dict[int, int] = {}
    is_second: dict[tuple[int, bytes], bool] = {}
    second = []
    for row in rows:
        time = int(wall[row])
        stepped_back = time <= latest.get(time // DAY, time - 1)
        if is_second.setdefault((time, values[row].tobytes()), stepped_back):
            second.append(row)
        latest[time // DAY] = max(time, latest.get(time // DAY, time))
    return second


def _localized(wall: Integers, zone: ZoneInfo, *, summer: bool) -> Integers:
    local = _index(wall).tz_localize(zone, ambiguous=np.full(len(wall), summer), nonexistent="NaT")
    return _seconds(local.tz_convert(None))


def _index(seconds: Integers) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(seconds.astype("datetime64[s]"))


def _seconds(index: pd.DatetimeIndex) -> Integers:
    return index.to_numpy().astype("datetime64[s]").astype(np.int64)
