"""Which label a bar carries, and whether it lies on its series' grid."""

from datetime import timedelta

import numpy as np
from numpy.typing import NDArray

from nextbar.bars import Bars, Edge, Times
from nextbar.clock import iso
from nextbar.ingest.sanity import BarError, Context, Fault, Kind, fault_in, refuse
from nextbar.markets import Market
from nextbar.markets.calendars import FX
from nextbar.markets.zones import to_local
from nextbar.timeframes import DAY, HOUR, MINUTE, Timeframe

MONDAY, FRIDAY, SATURDAY = 0, 4, 5
GRID_BARS = 20  # so many show a series' timeframe, and every offset at which its bars open
RUN_BARS = 4  # so many show the offset of a run of bars without a pause
# A clock change takes an hour off a long bar, and a holiday days off the start of a week.
SLACK = {Timeframe.H4: HOUR, Timeframe.W1: 3 * DAY}


def weekdays(dates: Times) -> Times:
    return (dates // DAY + 3) % 7


def week_labels(dates: Times, stamps: Edge | None, stored: Times | None = None) -> Times:
    """Weeks are labelled with their Monday, unless they really run from midweek to midweek.

    A Monday begins a week and a Friday ends one. Any other day may do either, so `stamps` must
    say which. The `stored` labels show where a holiday week's date belongs.
    """
    weekday = weekdays(dates)
    midweek = len(dates) > 0 and MONDAY < weekday[0] < FRIDAY and not np.ptp(weekday)
    midweek &= stored is None or MONDAY not in weekdays(stored)
    if stamps is None and (midweek or 2 * (weekday >= SATURDAY).sum() > len(dates)):
        cause = (
            f"the week of {iso(dates[0])[:10]} may begin on that day, as in MetaTrader, or end on "
            'it, as in pandas; set `stamps` to "open" or "close".'
        )
        raise BarError(cause, 0)
    if midweek:
        return dates - 6 * DAY * (stamps == "close")
    weeks = -1 * (weekday == MONDAY) if stamps == "close" else weekday >= SATURDAY
    mondays: Times = dates + (7 * weeks - weekday) * DAY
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


def overlaps(bars: Bars, context: Context) -> Fault | None:
    """Quotes and finer bars, which fall inside other bars. One short bar at an open is fine."""
    timeframe, time = context.timeframe, bars.time
    if timeframe is None:
        return None
    both, length = _with_stored(bars, context), timeframe.seconds
    crowded = np.diff(both) < length - SLACK.get(timeframe, 0)
    if not crowded.any() and not np.ptp(both % MINUTE):
        return None
    # Some vendors cut a session's first bar short, to end on the clock: 09:30, 10:00, 11:00.
    crowded &= (both[:-1] % length == 0) | (both[1:] % length != 0)
    crowded[1:] |= both[2:] - both[:-2] <= length
    # Of a pair, the one at fault is the one that is not stored, or else has the rarer offset.
    _, group, counts = np.unique(both % length, return_inverse=True, return_counts=True)
    trust = np.where(np.isin(both, time), counts[group], np.inf)
    pairs = np.flatnonzero(crowded)
    blamed = pairs + (trust[pairs + 1] <= trust[pairs])
    quotes = time % MINUTE != np.bincount(both[:1000] % MINUTE).argmax()
    if not (wrong := np.isin(time, both[blamed]) | quotes).any():
        return None
    own = time[wrong.argmax()]
    others = both[both != own]
    first, second = sorted((own, others[np.abs(others - own).argmin()]))
    cause = (
        f"the bars of {iso(first)} and {iso(second)} are closer together than {timeframe}; "
        "if a stored one is wrong, delete it"
    )
    return fault_in(wrong, Kind.OVERLAP, cause)


def sparse(bars: Bars, context: Context) -> Fault | None:
    """Bars that seem to be of a longer timeframe. No row is at fault, since trades may be rare."""
    timeframe, steps = context.timeframe, np.diff(_with_stored(bars, context))
    if timeframe is None or len(steps) < GRID_BARS:
        return None
    if steps.min() <= timeframe.seconds + SLACK.get(timeframe, 0):
        return None
    cause = f"no two of these bars are as close together as {timeframe}"
    return Fault(Kind.SPARSE, np.empty(0, np.intp), 0, cause)


def spacing(bars: Bars, context: Context) -> Fault | None:
    """Bars of another timeframe: most are too close together, or evenly too far apart."""
    timeframe, steps = context.timeframe, np.diff(np.unique(bars.time))
    if timeframe is None or len(steps) < GRID_BARS:
        return None
    usual, slack = int(np.sort(steps)[len(steps) // 2]), SLACK.get(timeframe, 0)
    if usual < timeframe.seconds - slack or timeframe.seconds + slack < usual == steps.min():
        cause = f"these are not {timeframe} bars: most are {timedelta(seconds=usual)} apart"
        return Fault(Kind.SPARSE, np.empty(0, np.intp), 0, cause)
    return None


def off_grid(bars: Bars, context: Context) -> Fault | None:
    timeframe, both = context.timeframe, _with_stored(bars, context)
    if timeframe is None or not timeframe.intraday or not np.ptp(both % timeframe.seconds):
        return None
    return fault_in(
        _strays(bars.time, context.stored.time, both, timeframe, context.market),
        Kind.OFF_GRID,
        f"this is not on the grid of the series' other {timeframe} bars; give the bar's open "
        "or, if a session starts then, set the series' `calendar`",
    )


def _with_stored(bars: Bars, context: Context) -> Times:
    stored = context.stored.time
    if not len(stored) or bars.time[0] > stored[-1]:
        return np.concatenate([stored, bars.time])
    return np.union1d(bars.time, stored)


def _strays(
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
