"""Seasonal EWMA of a positive quantity: a height, an absolute return or a volume.

    expected value = level · season

The season is a product of four learned factors, each fitted to what the ones before it leave:
hour of day, minute of hour, minute of day (both in fives) and hour of week. They are indexed by
the bar *before*, which is known when the forecast is made. A level is an exponentially weighted
moving average of the seasonally adjusted values; there is one for each of SPANS.
"""

import numpy as np

from nextbar_models.compiled import Row, clip, kernel, struct
from nextbar_models.features.session_gaps import DAY, FINEST_SLOT, HOUR, WEEK

SPANS = np.array([2.5, 7.0, 22.0, 80.0, 400.0])
"""The memory of each level, in bars."""
FASTEST, FAST, MIDDLE, SLOW, SLOWEST = range(5)
SPAN_COUNT = len(SPANS)

FACTORS = 4
HOUR_SLOTS = 48  # each hour, and each hour again for bars that a pause follows
_MINUTE_OF_HOUR, _MINUTE_OF_DAY, _HOUR_OF_WEEK, _SLOTS = np.cumsum(
    [HOUR_SLOTS, 12, 288, 168 + 7]
).tolist()
_PRIOR_VISITS = np.array([2.0, 60.0, 30.0, 30.0])
_MEMORY_CYCLES = np.array([120.0, 1_000.0, 150.0, 150.0])

_LEAST = 1e-8
_FLOOR, CAP = 0.05, 4.0  # so that no single bar drags a level far
SLOW_CAP = 2.0
"""A slow level is at most so many times the next faster one, so it follows a lasting calm."""

CALENDAR = struct(slots=("i8", FACTORS), least_rates=("f8", FACTORS))
"""The slots of the coming bar's factors, and how fast they forget; a rate of 0 is unused."""

SEASONAL_EWMA = struct(
    count="i8",
    plain_mean="f8",
    levels=("f8", SPAN_COUNT),
    excess=("f4", _SLOTS),  # each factor less one, so that zeros are a fresh state
    visits=("u2", _SLOTS),
)


@kernel
def advance_calendar(calendar: Row, step: int, local_time: int, pause_follows: bool) -> None:
    """Point at the factors of the bar after the one that opened at `local_time`.

    A bar that opens a session is unlike its neighbours, so it has slots of its own.
    """
    of_day, of_week = local_time % DAY, local_time % WEEK
    slots, rates = calendar.slots, calendar.least_rates
    slots[0] = of_day // HOUR + 24 * pause_follows
    slots[1] = _MINUTE_OF_HOUR + of_day % HOUR // FINEST_SLOT
    slots[2] = _MINUTE_OF_DAY + of_day // FINEST_SLOT
    slots[3] = _HOUR_OF_WEEK + (168 + of_week // DAY if pause_follows else of_week // HOUR)
    of_an_hour = 1.0 if pause_follows else min(1.0, step / HOUR)
    of_a_slot = min(1.0, step / FINEST_SLOT)
    rates[0] = (step < DAY) * of_an_hour / _MEMORY_CYCLES[0]
    rates[1] = (step < HOUR and not pause_follows) * of_a_slot / _MEMORY_CYCLES[1]
    rates[2] = (step < HOUR) * of_a_slot / _MEMORY_CYCLES[2]
    rates[3] = (step < WEEK) * of_an_hour / _MEMORY_CYCLES[3]


@kernel
def hour_slot(calendar: Row) -> int:
    """Which of the HOUR_SLOTS the coming bar is indexed by."""
    return int(calendar.slots[0])


@kernel
def time_of_day(calendar: Row) -> int:
    """Which five minutes of the day the coming bar is indexed by."""
    return int(max(0, calendar.slots[2] - _MINUTE_OF_DAY))


@kernel
def factor(ewma: Row, calendar: Row, which: int) -> float:
    used = calendar.least_rates[which] > 0
    return 1.0 + float(ewma.excess[calendar.slots[which]]) * bool(used)


@kernel
def season(ewma: Row, calendar: Row) -> float:
    """How many times its level the coming bar usually is."""
    product = 1.0
    for which in range(FACTORS):
        product *= factor(ewma, calendar, which)
    return product


@kernel
def observe(ewma: Row, calendar: Row, step: int, value: float, shock: float) -> float:
    """Learn from a bar. Returns its seasonally adjusted value, within the floor and the cap.

    `shock` is how many times its slow level the market is known to have jumped to, if it has.
    """
    usual = season(ewma, calendar)
    adjusted = max(value / usual, _FLOOR * ewma.levels[SLOWEST], _LEAST)
    if ewma.count >= SPANS[FAST]:
        recent = max(ewma.levels[FASTEST], max(shock, 1.0) * ewma.levels[SLOW])
        adjusted = min(adjusted, CAP * recent)
        if shock < CAP:  # or the hours that it came in would be taken for busy ones
            _learn_season(ewma, calendar, adjusted * usual / ewma.plain_mean)
    ewma.count += 1
    days = max(50.0, 2 * DAY / step)  # long enough not to follow the season itself
    ewma.plain_mean += (adjusted * usual - ewma.plain_mean) / min(ewma.count, days)
    for k in range(SPAN_COUNT):
        ewma.levels[k] += (adjusted - ewma.levels[k]) / min(ewma.count, SPANS[k])
        if k >= SLOW:
            ewma.levels[k] = min(ewma.levels[k], SLOW_CAP * ewma.levels[k - 1])
    return float(adjusted)


@kernel
def _learn_season(ewma: Row, calendar: Row, ratio: float) -> None:
    for which in range(FACTORS):
        if calendar.least_rates[which] > 0:
            slot, known = calendar.slots[which], factor(ewma, calendar, which)
            ewma.visits[slot] = min(ewma.visits[slot] + 1, 60_000)
            rate = max(1 / (ewma.visits[slot] + _PRIOR_VISITS[which]), calendar.least_rates[which])
            learned = clip(known + rate * (min(ratio, CAP * known) - known), _FLOOR, 1 / _FLOOR)
            ewma.excess[slot] = learned - 1
            ratio /= learned
