"""When to expect bars where a calendar is missing or in doubt.

These hours say when to fetch and when a bar is overdue. They never reach a bar or a forecast.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from nextbar.bars import Times
from nextbar.markets import moscow
from nextbar.markets.calendars import ENERGY, FX, FX_LONDON, sessions_of
from nextbar.markets.market import Market
from nextbar.markets.sessions import Sessions, month_and_day, weekday
from nextbar.markets.zones import Span, to_instants, to_local
from nextbar.timeframes import DAY, HOUR, WEEK, Timeframe

LONGEST_HOLIDAY_SECONDS = 10 * DAY

Week = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class UsualHours(Market):
    """A market without a calendar that trades, from Monday on, between these seconds of the day."""

    week: Week = ()

    def timetable(self, span: Span) -> Sessions:
        days = np.arange(*span, DAY)
        opens, closes = (days[:, None] + np.array(self.week)[weekday(days)]).T
        trades = opens < closes
        midnights, opens, closes = (
            to_instants(readings[trades], self.zone) for readings in (days, opens, closes)
        )
        return Sessions(self.zone, days[trades], midnights, opens, closes, opens, closes)


@dataclass(frozen=True)
class CertainDays(Market):
    """A market without the days and hours that differ by announcement, product or vendor.

    `begun` says that the day has had a bar, which in Moscow shows that it trades to its end.
    """

    begun: bool = False

    def timetable(self, span: Span) -> Sessions:
        sessions = replace(super().timetable(span), runs_on=False)
        days = sessions.day
        if self.calendar in moscow.CALENDARS:
            return sessions.only(~moscow.in_doubt(days) | self.begun)
        if self.calendar in (FX, FX_LONDON):
            brokers, london = (sessions_of(name, self.zone, span) for name in (FX, FX_LONDON))
            rows = london.day.searchsorted(brokers.day)
            shared = brokers.with_hours(np.maximum(brokers.open, london.open[rows]), brokers.close)
            return replace(shared, runs_on=False).only(~_at_year_end(brokers.day, span))
        if self.calendar in ("CMES", ENERGY):
            lengths = sessions.close - sessions.open
            return sessions.only((lengths >= np.median(lengths)) & ~_at_year_end(days, span))
        return sessions


def _at_year_end(days: Times, span: Span) -> NDArray[np.bool_]:
    """Which of the trading days are the last before, or the first after, Christmas or New Year."""
    dates = np.arange(*span, DAY)
    holidays = dates[np.isin(month_and_day(dates), (101, 1225))]
    rows = [days.searchsorted(holidays) - 1, days.searchsorted(holidays, "right")]
    return np.isin(np.arange(len(days)), rows)


@lru_cache(maxsize=256)
def certain_days(market: Market, *, begun: bool = False) -> Market:
    """The market at the times at which it surely trades."""
    if market.calendar is None:
        return market
    return CertainDays(**vars(market), begun=begun)


def usual_hours(market: Market, times: Times, timeframe: Timeframe) -> Market:
    """The market with each weekday's widest hours in these labels, if it has no calendar."""
    if market.calendar or timeframe is Timeframe.W1 or not len(times) or np.ptp(times) < WEEK:
        return market
    local = market.local_times(times, timeframe)
    weekdays, seconds = weekday(local), local % DAY
    # UTC may stand for an unknown zone, whose clocks can change.
    margin = HOUR if market.zone == "UTC" else 0
    week = tuple(
        (max(0, int(seen.min()) - margin), min(DAY, int(seen.max()) + timeframe.seconds + margin))
        if len(seen := seconds[weekdays == day])
        else (0, 0)
        for day in range(7)
    )
    return market if set(week) == {(0, DAY)} else UsualHours(market.zone, week=week)


def has_stopped(market: Market, times: Times, timeframe: Timeframe, instant: int) -> bool:
    """Whether bars that came in most earlier weeks are missing up to the instant.

    Days without any bar may be holidays, and a last hour may be lost to a change of the clocks.
    """
    if not len(times) or np.ptp(times) < WEEK:
        return False
    if instant - times[-1] > LONGEST_HOLIDAY_SECONDS + 2 * timeframe.seconds:
        return True
    if not timeframe.intraday or instant < times[-1] + 2 * timeframe.seconds:
        return False
    local = to_local(times, market.zone)
    until = int(to_local(np.array([instant]), market.zone)[0]) + HOUR * (market.zone == "UTC")
    missing = np.arange(local[-1] + timeframe.seconds, until + 1, timeframe.seconds)
    if not len(missing):  # the clocks have just gone back
        return False
    weeks = np.arange(1, (missing[0] - local[0]) // WEEK + 1)
    return bool(np.isin(missing - WEEK * weeks[:, None], local).all(axis=1).mean() > 0.6)
