"""When the stops were touched: by calendar period, and in their worst stretches."""

from typing import NamedTuple

import numpy as np
import pandas as pd

SIDES = ("long", "short")
_PERIODS = (("year", "Y", 730), ("month", "M", 60), ("day", "D", -1))  # past so many days of bars
_STRETCHES = 5
_STRETCH_BARS = 40


class Stretch(NamedTuple):
    """The forecasts of `Evaluation.bars` from one touch of a side's stop to a later one."""

    side: str
    bars: pd.DataFrame
    touches: int


def by_period(bars: pd.DataFrame) -> pd.DataFrame:
    """Each period's touch rates, `forecasts` and starting `time`. The index names the unit."""
    times = pd.DatetimeIndex(bars.index).tz_localize(None)
    unit, code = next(one[:2] for one in _PERIODS if (times[-1] - times[0]).days > one[2])
    periods = times.to_period(code).rename(unit)
    table = bars.filter(like="touched").assign(time=periods.start_time.as_unit("s").astype("int64"))
    groups = table.groupby(periods)
    return groups.mean().assign(forecasts=groups.size())


def worst_stretches(bars: pd.DataFrame, horizon: int) -> list[Stretch]:
    """Those with the most touches, worst first. Two of one side share no forecast."""
    touched = np.array([bars[f"{side}_touched"] == 1 for side in SIDES], int)
    width, found = max(_STRETCH_BARS, 2 * horizon), list[Stretch]()
    while touched.any() and len(found) < _STRETCHES:
        counts = np.array([np.convolve(row, np.ones(width))[: len(bars)] for row in touched])
        side, end = divmod(int(counts.argmax()), len(bars))
        first = max(end + 1 - width, 0)
        first += int(touched[side, first:].argmax())
        found.append(Stretch(SIDES[side], bars.iloc[first : end + 1], int(counts[side, end])))
        touched[side, first : end + 1] = 0
    return found


def seconds(bars: pd.DataFrame) -> "pd.Index[int]":
    return pd.Index(pd.DatetimeIndex(bars.index).as_unit("s").astype("int64"))
