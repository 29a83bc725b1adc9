"""Which label a bar carries, and whether it lies on its series' grid."""

import numpy as np
from numpy.typing import NDArray

from nextbar.bars import Times
from nextbar.clock import iso
from nextbar.ingest.sanity import BarError, inside_another, refuse
from nextbar.markets import Market
from nextbar.markets.calendars import FX
from nextbar.markets.zones import to_local
from nextbar.timeframes import DAY, HOUR, MINUTE, Timeframe

MONDAY, FRIDAY, SATURDAY = 0, 4, 5
GRID_BARS = 20  # so many show a series' timeframe, and every offset at which its bars open
RUN_BARS = 4  # so many show the offset of a run of bars without a pause


def weekdays(dates: Times) -> Times:
    return (dates // DAY + 3) % 7


def week_labels(dates: Times, *, closes: bool = False) -> Times:
    """Weeks are labelled with their Monday, unless they really run from midweek to midweek."""
    weekday = weekdays(dates)
    if len(dates) and MONDAY < weekday[0] < FRIDAY and (weekday == weekday[0]).all():
        return dates
    mondays: Times = dates + (7 * ((weekday >= SATURDAY) & (not closes)) - weekday) * DAY
    return mondays


def session_dates(instants: Times, offsets: Times, market: Market) -> Times:
    """The dates of daily or weekly bars, each stamped at a midnight or at its session's open.

    `offsets` are those that the stamps were written with. A midnight as written keeps its date.
    """
    dates = instants + offsets
    timed = dates % DAY != 0
    if not timed.any():
        return dates
    local = market.local_times(instants, Timeframe.M1)
    today = local - local % DAY
    on_eve = instants == market.open_times(today + DAY, Timeframe.D1)
    if market.calendar == FX:  # brokers start a day at 17:00 in New York, whatever their zone
        new_york = to_local(instants, "America/New_York")
        rolls = new_york % DAY == 17 * HOUR
        today, on_eve = np.where(rolls, new_york - 17 * HOUR, today), on_eve | rolls
    refuse(
        timed & ~on_eve & (local != today) & (instants != market.open_times(today, Timeframe.D1)),
        f"time is neither a midnight in {market.zone} nor a session's open; give a 1d bar's date, "
        "or set the series' `timezone` or `calendar`",
    )
    return np.where(timed, today + DAY * on_eve, dates)


def check_grid(time: Times, stored: Times, timeframe: Timeframe, market: Market) -> None:
    """Refuses bars that would overlap others, or take the place of ones that are yet to come."""
    refuse(time % MINUTE != 0, "time must be the bar's open, which is on a whole minute")
    both = np.union1d(time, stored)
    length, steps = timeframe.seconds, np.diff(both)
    # A clock change takes an hour off a long bar, and a holiday days off the start of a week.
    slack = {Timeframe.H4: HOUR, Timeframe.W1: 3 * DAY}.get(timeframe, 0)
    if (crowded := steps < length - slack).any():
        # Some vendors cut a session's first bar short, to end on the clock: 09:30, 10:00, 11:00.
        crowded &= (both[:-1] % length == 0) | (both[1:] % length != 0)
        crowded |= inside_another(both, timeframe)[1:]
        crowded &= np.isin(both[:-1], time) | np.isin(both[1:], time)
    if crowded.any():
        pair = both[crowded.argmax() :][:2]
        refuse(
            np.isin(time, pair),
            f"the bars of {iso(pair[0])} and {iso(pair[1])} are closer together than {timeframe}; "
            "if a stored one is wrong, delete it",
        )
    if len(steps) >= GRID_BARS and steps.min() > length + slack:
        raise BarError(f"no two of these bars are as close together as {timeframe}", 0)
    if timeframe.intraday and (steps % length).any():
        refuse(
            _off_grid(time, stored, both, timeframe, market),
            f"this is not on the grid of the series' other {timeframe} bars; give the bar's open "
            "or, if a session starts then, set the series' `calendar`",
        )


def _off_grid(
    time: Times, stored: Times, both: Times, timeframe: Timeframe, market: Market
) -> NDArray[np.bool_]:
    """Bars at an offset that neither other bars, a session's start nor a clock change explains."""
    length = timeframe.seconds
    _, group, counts = np.unique(time % length, return_inverse=True, return_counts=True)
    alike = counts[group]
    before = both[np.maximum(both.searchsorted(time) - 1, 0)]
    in_run = (before < time) & (time - before < 3 * length)
    stray: NDArray[np.bool_] = ~np.isin(time % length, stored % length)
    stray &= alike <= (RUN_BARS if len(stored) >= GRID_BARS else 1)
    stray &= len(both) - alike >= np.where(in_run, RUN_BARS, GRID_BARS)
    step = time - before
    local_step = market.local_times(time, timeframe) - market.local_times(before, timeframe)
    stray &= (length <= HOUR) | (step % HOUR != 0) | (in_run & (local_step == step))
    for row in np.flatnonzero(stray):
        start = int(time[row])
        stray[row] = market.trades_at(start - 1) or not market.trades_at(start)
    return stray
