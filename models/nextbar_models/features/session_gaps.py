"""Session gaps: the pause in trading that usually follows a bar, learned from earlier bars.

A table holds, for each time of week and of day at which a bar can end, the last three pauses
seen there. The shortest is the usual one: a holiday or an outage only ever lengthens a pause,
and Christmas and New Year do so two weeks running. One observation alone may be an outage, so it
does not count. Pauses are measured on the market's wall clock, so summer time leaves no trace.
"""

import numpy as np
from numpy.typing import NDArray

from nextbar_models.compiled import kernel

HOUR, DAY, WEEK = 3_600, 86_400, 604_800
FINEST_SLOT = 300
_KEPT = 3
_UNSEEN = 0  # a pause is stored as its minutes plus one
_LONGEST = 2**16 - 1


def pause_table(step_seconds: int) -> tuple[str, tuple[int, int]]:
    """The table's type and shape: the slots of a week, then those of a day."""
    width = max(step_seconds, FINEST_SLOT)
    return "u2", (-(-WEEK // width) - (-DAY // width), _KEPT)


@kernel
def record_pause(table: NDArray[np.uint16], step: int, local_time: int, pause_seconds: int) -> None:
    """Remember the pause that followed the bar which opened at `local_time`."""
    if _ends_a_slot(step, local_time):
        for slot in _slots(step, local_time):
            for age in range(_KEPT - 1, 0, -1):
                table[slot, age] = table[slot, age - 1]
            table[slot, 0] = min(pause_seconds // 60 + 1, _LONGEST)


@kernel
def usual_pause(table: NDArray[np.uint16], step: int, local_time: int) -> int:
    """Seconds from the bar's nominal end to the next open: by time of week, else of day."""
    if _ends_a_slot(step, local_time):
        for slot in _slots(step, local_time):
            shortest = table[slot, 0]
            for age in range(1, _KEPT):
                if table[slot, age] != _UNSEEN:
                    shortest = min(shortest, table[slot, age])
            if table[slot, 1] != _UNSEEN:
                return int(60 * (np.int64(shortest) - 1))
    return 0


@kernel
def record_closure(table: NDArray[np.uint16], step: int, local_time: int, seconds: int) -> None:
    """Remember for how long flat bars followed a traded one, as when a weekend is filled forward.

    The table is that of hourly bars, or longer ones. Less than an hour is only thin trading.
    """
    if local_time % HOUR + step >= HOUR:
        closed = seconds if seconds >= max(HOUR, 2 * step) else 0
        record_pause(table, max(step, HOUR), local_time, closed)


@kernel
def usual_closure(table: NDArray[np.uint16], step: int, local_time: int) -> int:
    ends_an_hour = local_time % HOUR + step >= HOUR
    return usual_pause(table, max(step, HOUR), local_time) if ends_an_hour else 0


@kernel
def usual_break(
    pauses: NDArray[np.uint16], closures: NDArray[np.uint16], step: int, local_time: int
) -> int:
    """Seconds without trading after the bar, by what was learned: a calendar may not list them."""
    return usual_pause(pauses, step, local_time) or usual_closure(closures, step, local_time)


@kernel
def _ends_a_slot(step: int, local_time: int) -> bool:
    """Of several short bars in one slot, only the last can close a session."""
    return local_time % FINEST_SLOT + step >= FINEST_SLOT


@kernel
def _slots(step: int, local_time: int) -> tuple[int, int]:
    width = max(step, FINEST_SLOT)
    return local_time % WEEK // width, -(-WEEK // width) + local_time % DAY // width
