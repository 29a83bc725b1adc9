"""Whether a series and an input that hold the same prices agree on their times."""

from itertools import product

import numpy as np

from nextbar.ingest.update import BarUpdate

COMPARED_BARS = 2000
FEWEST_MOVES = 20
ALIKE = 0.1  # changes are all but equal if they differ by less than this share of their size


def misalignment(own: BarUpdate, other: BarUpdate) -> str | None:
    """A message, if two feeds' changes are all but equal only when one is moved by a bar.

    Bars that are stamped with their close and read as opens are one bar late, and the reverse are
    early. Either lets one feed give away the other's next return, and no stamp shows it.
    """
    coarse, fine = sorted((own, other), key=lambda item: -item.feed.timeframe.seconds)
    if min(len(coarse.bars), len(fine.bars)) <= FEWEST_MOVES:
        return None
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
    if not any(mismatch(shift) < limit for shift in shifts):
        return None
    return (
        f"{own.feed.symbol} and its input {other.feed.symbol} hold the same price changes a bar"
        " apart, so one gives away the other's future. Check each one's `timezone`, and whether its"
        ' `stamps` are "open" or "close".'
    )
