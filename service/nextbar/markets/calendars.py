"""Calendars by name: our own, and those of exchange_calendars, carried on past their ends."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from nextbar.bars import Times
from nextbar.errors import NextbarError
from nextbar.markets import moscow, products
from nextbar.markets.sessions import Sessions, month_and_day, weekday
from nextbar.markets.zones import DECADE, YEAR, Span, to_instants, to_local
from nextbar.timeframes import DAY, HOUR, MINUTE

ALWAYS = "24/7"
FX = "FX"
FX_LONDON = "FX-LONDON"
ENERGY = "CME-ENERGY"
NEW_YORK = "America/New_York"

# exchange_calendars is asked between these instants only, well inside what pandas can hold.
EARLIEST, LATEST = -7 * DECADE, 23 * DECADE

_building = threading.Lock()


def official_name(calendar: str) -> str:
    """The calendar's own name, given that or an alias such as NYSE, in either case."""
    return calendar.upper() if calendar.upper() in OWN else str(_exchange(calendar).name)


def zone_of(calendar: str) -> str:
    return OWN[calendar][0] if calendar in OWN else str(_exchange(calendar).tz)


@lru_cache(maxsize=256)
def sessions_of(calendar: str, zone: str, span: Span) -> Sessions:
    if calendar in OWN:
        return OWN[calendar][1](np.arange(*span, DAY), zone)
    with _building:  # many feeds ask at once, and some calendars take a second to build
        day, opens, pause, resume, closes = _timetable(calendar, span).T.copy()
    lunch = pause < resume
    starts = np.sort(np.concatenate([opens, resume[lunch]]))
    ends = np.sort(np.concatenate([pause[lunch], closes]))
    return Sessions(zone, day, opens, opens, closes, starts, ends)


def _always(days: Times, zone: str) -> Sessions:
    opens, closes = to_instants(days, zone), to_instants(days + DAY, zone)
    return Sessions(zone, days, opens, opens, closes, opens, closes)


def _currencies(days: Times, zone: str) -> Sessions:
    """The brokers' week: it pauses at 17:00 in New York for weekends, Christmas and New Year."""
    days = days[(weekday(days) < 5) & ~np.isin(month_and_day(days), (101, 1225))]
    eves, evenings = (to_instants(days + hour * HOUR, NEW_YORK) for hour in (-7, 17))
    return _unbroken(days, zone, eves, evenings)


def _london_currencies(days: Times, zone: str) -> Sessions:
    """Yahoo's week: from Monday at 00:00 in London to Friday at 18:00 in New York."""
    days = days[weekday(days) < 5]
    evenings = to_instants(days + 18 * HOUR, NEW_YORK)
    return _unbroken(days, zone, to_instants(days, "Europe/London"), evenings)


def _unbroken(days: Times, zone: str, resumes: Times, pauses: Times) -> Sessions:
    """Days that turn at the zone's midnight, but for the first and the last of each run."""
    midnights = to_instants(days, zone)
    opens = np.where(np.isin(days - DAY, days), midnights, resumes)
    closes = np.where(np.isin(days + DAY, days), to_instants(days + DAY, zone), pauses)
    return Sessions(zone, days, midnights, opens, closes, opens, closes)


def _energy(days: Times, zone: str) -> Sessions:
    """Since 2022, energy and metals trade until 13:30 on holidays from Monday to Thursday."""
    cme = sessions_of("CMES", products.CHICAGO, (int(days[0]), int(days[-1]) + DAY))
    noon = to_local(cme.close, cme.zone) - cme.day == 12 * HOUR
    later = noon & (weekday(cme.day) < 4) & (cme.day >= 52 * YEAR)
    later &= ~np.isin(month_and_day(cme.day), (703, 1224))  # half days, not holidays
    return replace(cme.with_hours(cme.open, cme.close + 90 * MINUTE * later), zone=zone)


def _moscow(name: str, days: Times, zone: str) -> Sessions:
    xmos = sessions_of("XMOS", moscow.ZONE, (int(days[0]), int(days[-1]) + DAY))
    return moscow.sessions(moscow.CALENDARS[name], days, xmos.day)


def _product(name: str, days: Times, zone: str) -> Sessions:
    stocks = sessions_of("XNYS", NEW_YORK, (int(days[0]), int(days[-1]) + DAY))
    return products.sessions(products.CALENDARS[name], stocks)


# For each calendar that exchange_calendars lacks or gets wrong: its usual zone and its sessions.
OWN: dict[str, tuple[str, Callable[[Times, str], Sessions]]] = {
    ALWAYS: ("UTC", _always),
    FX: ("UTC", _currencies),
    FX_LONDON: ("Europe/London", _london_currencies),
    ENERGY: (products.CHICAGO, _energy),
    **{name: (moscow.ZONE, partial(_moscow, name)) for name in moscow.CALENDARS},
    **{name: (hours.zone, partial(_product, name)) for name, hours in products.CALENDARS.items()},
}


@cache
def _exchange(calendar: str) -> Any:
    """A month of the calendar, for its name, zone and class."""
    import exchange_calendars

    names = {name.upper(): name for name in exchange_calendars.get_calendar_names()}
    if calendar.upper() not in names:
        raise NextbarError(
            f"{calendar!r} is not a calendar. Use {', '.join(OWN)} or an exchange's code from "
            "exchange_calendars, such as XNYS, XLON or XTKS."
        )
    return exchange_calendars.get_calendar(names[calendar.upper()], "2023-03-01", "2023-03-31")


@lru_cache(maxsize=64)
def _timetable(calendar: str, span: Span) -> Times:
    """A row for each session: day, open, start and end of lunch (equal if none), and close."""
    exchange, (start, end) = _exchange(calendar), span
    low, high = exchange.bound_min(), exchange.bound_max()
    first = EARLIEST if low is None else int(low.timestamp())
    last = LATEST if high is None else int(high.timestamp()) + DAY
    parts = []
    if start < first:
        usual = _published(exchange, first, first + YEAR)
        parts.append(_repeated(usual, str(exchange.tz), start, min(end, first)))
    if start < last and first < end:
        # A year more on each side, since a few days alone may hold no session.
        rows = _published(exchange, max(start - YEAR, first), min(end + YEAR, last))
        parts.append(rows[(rows[:, 0] >= start) & (rows[:, 0] < end)])
    if last < end:
        usual = _published(exchange, last - YEAR, last)
        parts.append(_repeated(usual, str(exchange.tz), max(start, last), end))
    return np.concatenate(parts)


def _published(exchange: Any, start: int, end: int) -> Times:
    first, last = (str(np.datetime64(day // DAY, "D")) for day in (start, end - DAY))
    schedule = type(exchange)(start=first, end=last).schedule
    columns = [
        schedule.index,
        *(schedule[c] for c in ("open", "break_start", "break_end", "close")),
    ]
    rows = np.column_stack([c.to_numpy("datetime64[s]").astype(np.int64) for c in columns])
    # A missing time is the smallest integer; a half day may end before its lunch would.
    unbroken = (rows[:, 2] <= rows[:, 1]) | (rows[:, 3] >= rows[:, 4])
    rows[unbroken, 2:4] = rows[unbroken, 4:]
    return rows


def _repeated(usual: Times, zone: str, start: int, end: int) -> Times:
    """Sessions without holidays, at the hours that each weekday most often has in a usual year."""
    days = np.arange(start, end, DAY)
    hours = to_local(usual[:, 1:].ravel(), zone).reshape(-1, 4) - usual[:, :1]
    week, trades = np.zeros((7, 4), np.int64), np.zeros(7, np.bool_)
    for day in range(7):
        seen, counts = np.unique(hours[weekday(usual[:, 0]) == day], axis=0, return_counts=True)
        if counts.sum() > 26:
            week[day], trades[day] = seen[counts.argmax()], True
    days = days[trades[weekday(days)]]
    readings = days[:, None] + week[weekday(days)]
    return np.column_stack([days, to_instants(readings.ravel(), zone).reshape(-1, 4)])
