"""The Moscow Exchange's hours, with the morning, evening and weekend trading that XMOS lacks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextbar.bars import Times
from nextbar.markets.sessions import Sessions, month_and_day, weekday
from nextbar.markets.zones import to_instants, to_local
from nextbar.timeframes import DAY, HOUR, MINUTE

ZONE = "Europe/Moscow"


class Admission(NamedTuple):
    """The parts of the exchange's day in which a symbol has prices."""

    opening_auction: bool
    morning_and_evening: bool
    weekends: bool


CALENDARS = {
    "MOEX": Admission(True, True, True),
    "MOEX-WEEKDAYS": Admission(True, True, False),
    "MOEX-MAIN": Admission(True, False, False),
    "MOEX-INDEX": Admission(False, False, False),
    "MOEX-INDEX2": Admission(False, True, True),  # such as IMOEX2
}

# Periods, as the first day and the day after the last.
Period = tuple[str, str]
EVER = "9999-01-01"
MORNINGS = ("2021-12-06", "2022-02-25"), ("2025-01-27", EVER)
EVENINGS = ("2020-06-22", "2022-02-28"), ("2022-09-12", EVER)
SUSPENDED = "2022-02-28", "2022-03-24"
HALF_DAYS = "2022-03-24", "2022-03-31"
WEEKENDS = "2025-03-01", EVER
HOLIDAYS_AS_WEEKENDS = "2026-01-01", EVER
LATER_CLOSE = "2026-03-23", EVER
OWN_DAYS = "2025-01-01", EVER  # XMOS moves later holidays to Mondays on which the exchange trades

# As month * 100 + day.
GREAT_HOLIDAYS = (101, 102, 107, 308, 509, 1231)
LESSER_HOLIDAYS = (223, 501, 612, 1104)

# The exchange announces these a year at a time. A weekend is named by its Saturday.
WORKING_SATURDAYS = ("2025-11-01", "2027-02-20")
CLOSED_WEEKENDS = (
    *("2025-11-01", "2025-11-22"),
    *("2026-01-03", "2026-01-10", "2026-02-14", "2026-03-07", "2026-03-21", "2026-05-09"),
    *("2026-06-20", "2026-08-01", "2026-08-15", "2026-09-12", "2026-10-24", "2026-11-28"),
)


def calendar_shown_by(hourly: Times) -> str:
    """The calendar that fits a symbol's recent hourly bars."""
    local = to_local(hourly, ZONE)
    hours = set((local % DAY // HOUR).tolist())
    if not hours:
        return "MOEX"
    if max(hours) < 20:  # an index's closing value may be stamped 19:00
        return "MOEX-MAIN" if min(hours) < 10 else "MOEX-INDEX"
    if not np.is_busday(_dates(local), weekmask="Sun").any():  # a Saturday may be a working day
        return "MOEX-WEEKDAYS"
    return "MOEX-INDEX2" if min(hours) == 7 else "MOEX"


def sessions(admission: Admission, days: Times, xmos_days: Times) -> Sessions:
    """Bars are counted from midnight, so that those of shares and indices close together."""
    full, short = _kinds_of_day(days, xmos_days)
    trading = full | (short & admission.weekends)
    days, full = days[trading], full[trading]
    extended = full & admission.morning_and_evening
    evening = extended & _within(days, *EVENINGS)

    opens = np.where(extended & _within(days, *MORNINGS), _at(7), _at(10))
    opens -= 10 * MINUTE * admission.opening_auction
    main_ends = np.select(
        [_within(days, HALF_DAYS), ~full | _within(days, LATER_CLOSE)],
        [_at(13, 50), _at(19)],
        _at(18, 50),
    )
    closes = np.where(evening, _at(23, 50), main_ends)
    pause = evening & (main_ends < _at(19))

    starts = np.sort(np.concatenate([days + opens, days[pause] + _at(19)]))
    ends = np.sort(np.concatenate([days + closes, (days + main_ends)[pause]]))
    readings = days, days + opens, days + closes, starts, ends
    return Sessions(ZONE, days, *(to_instants(times, ZONE) for times in readings))


def in_doubt(days: Times) -> NDArray[np.bool_]:
    """The days that an announcement may close: weekends, and those near a public holiday."""
    near = month_and_day(days + np.arange(-3, 4)[:, None] * DAY)
    holidays = np.isin(near, GREAT_HOLIDAYS + LESSER_HOLIDAYS).any(axis=0)
    doubtful: NDArray[np.bool_] = holidays | (weekday(days) >= 5)
    return doubtful


def _kinds_of_day(days: Times, xmos_days: Times) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which days have the full hours, and which the weekend's."""
    dates, of_year = _dates(days), month_and_day(days)
    great, lesser = np.isin(of_year, GREAT_HOLIDAYS), np.isin(of_year, LESSER_HOLIDAYS)

    working = np.is_busday(dates) | np.isin(days, _days(*WORKING_SATURDAYS))
    full = np.where(_within(days, OWN_DAYS), working & ~great & ~lesser, np.isin(days, xmos_days))
    full &= ~_within(days, SUSPENDED)

    saturdays = _days(*CLOSED_WEEKENDS)
    closed = great | np.isin(days, [saturdays, saturdays + DAY]) | (of_year < 109)
    closed |= lesser & working & ~_within(days, HOLIDAYS_AS_WEEKENDS)
    return full, _within(days, WEEKENDS) & ~full & ~closed


def _within(days: Times, *periods: Period) -> NDArray[np.bool_]:
    edges = _days(*(day for period in periods for day in period))
    inside: NDArray[np.bool_] = edges.searchsorted(days, "right") % 2 == 1
    return inside


def _days(*dates: str) -> Times:
    return np.array(dates, "datetime64[s]").astype(np.int64)


def _dates(readings: Times) -> NDArray[np.datetime64]:
    return (readings // DAY).astype("datetime64[D]")


def _at(hour: int, minute: int = 0) -> int:
    return hour * HOUR + minute * MINUTE
