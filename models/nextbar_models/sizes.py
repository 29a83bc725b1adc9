"""How large a positive quantity (a height, an absolute return, a volume) has been running.

A size is a level times a season. The season is a product of three learned factors, each fitted
to what the ones before it leave: hour of day, five minutes of day, and hour of week. They are
filed under the bar *before*, which is known when the forecast is made. Levels are running means
of sizes with their season taken out, over several spans.
"""

import numpy as np

from nextbar_models.compiled import Row, clip, kernel
from nextbar_models.pauses import DAY, FINEST_SLOT, HOUR, WEEK

SPANS = np.array([2.5, 7.0, 22.0, 80.0, 400.0])
"""The memory of each level, in bars."""
FASTEST, FAST, MIDDLE, SLOW, SLOWEST = range(5)
LEVELS = len(SPANS)

FACTORS = 3
_HOURS_AT, _MINUTES_AT, _WEEK_AT, _SLOTS = 0, 48, 336, 511
_PRIOR_VISITS = np.array([2.0, 10.0, 12.0])
_MEMORY_CYCLES = np.array([60.0, 80.0, 50.0])

_LEAST = 1e-8
_FLOOR, _CAP = 0.05, 6.0  # so that neither a flat stretch nor a split drags a level far

CALENDAR = np.dtype([("slots", "i8", FACTORS), ("least_rates", "f8", FACTORS)], align=True)
"""Where the coming bar's factors are filed, and how fast they forget; a rate of 0 is unused."""

SIZE = np.dtype(
    [
        ("count", "i8"),
        ("plain_mean", "f8"),
        ("levels", "f8", LEVELS),
        ("excess", "f4", _SLOTS),  # each factor less one, so that zeros are a fresh state
        ("visits", "u2", _SLOTS),
    ],
    align=True,
)


@kernel
def turn_calendar(calendar: Row, step: int, local_time: int, pause_follows: bool) -> None:
    """Point at the factors of the bar after the one that opened at `local_time`.

    A bar that opens a session is unlike its neighbours, so it has slots of its own.
    """
    of_day, of_week = local_time % DAY, local_time % WEEK
    calendar.slots[0] = _HOURS_AT + of_day // HOUR + 24 * pause_follows
    calendar.slots[1] = _MINUTES_AT + of_day // FINEST_SLOT
    calendar.slots[2] = _WEEK_AT + (168 + of_week // DAY if pause_follows else of_week // HOUR)
    an_hour = 1.0 if pause_follows else min(1.0, step / HOUR)
    calendar.least_rates[0] = (step < DAY) * an_hour / _MEMORY_CYCLES[0]
    calendar.least_rates[1] = (step < HOUR) * min(1.0, step / FINEST_SLOT) / _MEMORY_CYCLES[1]
    calendar.least_rates[2] = (step < WEEK) * an_hour / _MEMORY_CYCLES[2]


@kernel
def factor(size: Row, calendar: Row, which: int) -> float:
    return 1.0 + float(size.excess[calendar.slots[which]])


@kernel
def season(size: Row, calendar: Row) -> float:
    """How many times its level the coming bar usually is."""
    product = 1.0
    for which in range(FACTORS):
        product *= factor(size, calendar, which)
    return product


@kernel
def observe(size: Row, calendar: Row, step: int, value: float) -> float:
    """Learn from a bar. Returns its size without its season, within the floor and the cap."""
    usual = season(size, calendar)
    adjusted = max(value / usual, _FLOOR * size.levels[SLOWEST], _LEAST)
    if size.count >= SPANS[FAST]:
        adjusted = min(adjusted, _CAP * max(size.levels[FASTEST], size.levels[SLOW]))
        _learn_season(size, calendar, adjusted * usual / size.plain_mean)
    size.count += 1
    days = max(50.0, 2 * DAY / step)  # long enough not to follow the season itself
    size.plain_mean += (adjusted * usual - size.plain_mean) / min(size.count, days)
    for k in range(LEVELS):
        size.levels[k] += (adjusted - size.levels[k]) / min(size.count, SPANS[k])
    return float(adjusted)


@kernel
def _learn_season(size: Row, calendar: Row, ratio: float) -> None:
    for which in range(FACTORS):
        if calendar.least_rates[which] > 0:
            slot, known = calendar.slots[which], factor(size, calendar, which)
            size.visits[slot] = min(size.visits[slot] + 1, 60_000)
            rate = max(1 / (size.visits[slot] + _PRIOR_VISITS[which]), calendar.least_rates[which])
            learned = clip(known + rate * (min(ratio, _CAP * known) - known), _FLOOR, 1 / _FLOOR)
            size.excess[slot] = learned - 1
            ratio /= learned
