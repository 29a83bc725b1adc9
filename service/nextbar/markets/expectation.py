"""When to expect bars where a calendar is missing or in doubt.

These hours say when to fetch and when a bar is overdue. They never reach a bar or a forecast.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from nextbar.bars import Times
from nextbar.markets import moscow
from nextbar.markets.market import Market
from nextbar.markets.sessions import Sessions, weekday
from nextbar.markets.zones import Span, span_of, to_instants, to_local
from nextbar.timeframes import DAY, HOUR, WEEK, Timeframe

LEARNED_SECONDS = 4 * WEEK
LONGEST_HOLIDAY_SECONDS = 10 * DAY

Week = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class UsualHours(Market):
    """A market without a calendar that trades, from Monday on, between these seconds of the day."""

    week: Week = ()

    def _sessions(self, times: Times) -> Sessions:
        return _weekly_sessions(self.week, self.zone, span_of(times))


@dataclass(frozen=True)
class CertainDays(Market):
    """A Moscow market without the days on which the exchange may close by announcement."""

    def _sessions(self, times: Times) -> Sessions:
        sessions = super()._sessions(times)
        return sessions.only(~moscow.in_doubt(sessions.day))


def certain_days(market: Market) -> Market:
    """The market on the days on which it surely trades."""
    if market.calendar not in moscow.CALENDARS:
        return market
    return CertainDays(market.zone, market.calendar, market.clock_aligned)


def recent(times: Times) -> Times:
    """As many of the ascending labels as hours are learned from."""
    return times[times.searchsorted(times[-1] - LEARNED_SECONDS) :] if len(times) else times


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


@lru_cache(maxsize=64)
def _weekly_sessions(week: Week, zone: str, span: Span) -> Sessions:
    days = np.arange(*span, DAY)
    opens, closes = (days[:, None] + np.array(week)[weekday(days)]).T
    trades = opens < closes
    midnights, opens, closes = (to_instants(t[trades], zone) for t in (days, opens, closes))
    return Sessions(zone, days[trades], midnights, opens, closes, opens, closes)
