"""Which bars a backprop model learns from, and the bar at which it takes over.

Both follow from bar times alone, never from when a thread happened to run, so a replay can
repeat what the service did.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from typing import NamedTuple

import numpy as np

from nextbar.bars import Times
from nextbar.timeframes import DAY, HOUR, MINUTE, Timeframe
from nextbar_models import FIRST_TRAINING, MEMBERS

# A night learns from the bars that closed this long before it starts, since feeds run up to
# 20 minutes late, and its model takes over this long after, which leaves time to train.
MARGIN_SECONDS = 30 * MINUTE
SPARSE_BARS = 500


class Training(NamedTuple):
    """One run of backprop."""

    through: int  # the time of the last bar to learn from
    members: int  # how many of the ensemble's networks are trained afresh
    nightly: bool = False


@dataclass(frozen=True)
class Schedule:
    """Nightly for live bars and sparse for history, or else every `every_bars` bars.

    Nights are numbered by their day since 1970.
    """

    nightly_hour: int = 2
    every_bars: int | None = None

    def counted(self, seen: int, closes: Times, live_from: int) -> Iterator[int]:
        """The rows of `closes` at which a training is due by the count of bars."""
        if seen >= FIRST_TRAINING and not self.every_bars and closes[0] >= live_from:
            return
        ahead = dropwhile(lambda count: count <= seen, self._counts())
        for count in takewhile(lambda count: count <= seen + len(closes), ahead):
            row = count - seen - 1
            if count == FIRST_TRAINING or self.every_bars or closes[row] < live_from:
                yield row

    def nights(self, after: int, closes: Times) -> Iterator[tuple[int, int]]:
        """The rows of `closes` at which a night later than `after` takes over, and that night."""
        if self.every_bars or self.night(int(closes[-1]) - MARGIN_SECONDS) <= after:
            return
        nights = np.maximum((closes - MARGIN_SECONDS - self.nightly_hour * HOUR) // DAY, after)
        for row in np.flatnonzero(np.diff(nights, prepend=after) > 0).tolist():
            yield row, int(nights[row])

    def night(self, now: float) -> int:
        """The latest night to have started."""
        return int(now - self.nightly_hour * HOUR) // DAY

    def cutoff(self, night: int) -> int:
        """The instant by which a bar must have closed for the night to learn from it."""
        return night * DAY + self.nightly_hour * HOUR - MARGIN_SECONDS

    def _counts(self) -> Iterator[int]:
        count = FIRST_TRAINING
        while True:
            yield count
            count += self.every_bars or max(SPARSE_BARS, count // 4)


def nightly_members(timeframe: Timeframe) -> int:
    """How many networks a night renews: the fewer bars a day brings, the fewer."""
    return min(MEMBERS, max(1, DAY // timeframe.seconds // 12))
