"""Whether a series and an input that hold the same prices agree on their times."""

from itertools import product

import numpy as np

from nextbar.errors import NextbarError
from nextbar.ingest.update import BarUpdate

COMPARED_BARS = 2000
FEWEST_MOVES = 20
ALIKE = 0.1  # changes are all but equal if they differ by less than this share of their size


def check_aligned(own: BarUpdate, other: BarUpdate) -> None:
    """Refuses two feeds whose changes are all but equal only when one is moved by a bar.

    Bars that are stamped with their close and read as opens are one bar late, and the reverse are
    early. Either lets one feed give away the other's next return, and no stamp shows it.
    """
    coarse, fine = sorted((own, other), key=lambda item: -item.feed.timeframe.seconds)
    if min(len(coarse.bars), len(fine.bars)) <= FEWEST_MOVES:
        return
    bars = coarse.bars.between(None, int(fine.bars.time[-1]), COMPARED_BARS)
    ends = coarse.market.close_times(bars.time, coarse.feed.timeframe)
    fine_ends = fine.market.close_times(fine.bars.time, fine.feed.timeframe)
    returns, levels = np.diff(np.log(bars.close)), np.append(np.log(fine.bars.close), np.nan)

    def mismatch(shift: int) -> float:
        changes = np.diff(levels[fine_ends.searchsorted(ends + shift, "right") - 1])
        moves = (returns != 0) & np.isfinite(changes)
        if moves.sum() < FEWEST_MOVES:
            return np.nan
        return float(np.median(np.abs(changes[moves] / returns[moves] - 1)))

    limit = ALIKE * min(mismatch(0), 1)
    long, short = coarse.feed.timeframe.seconds, fine.feed.timeframe.seconds
    shifts = {a * long + b * short for a, b in product((-1, 0, 1), repeat=2)}
    if any(mismatch(shift) < limit for shift in shifts):
        raise NextbarError(
            f"{own.feed.symbol} and its input {other.feed.symbol} hold the same price changes a bar"
            " apart, so one would give away the other's future. Say which end labels the bars of"
            ' each: set `stamps` to "open" or "close" (for --with files, --with-stamps), and check'
            " their `timezone`"
        )
