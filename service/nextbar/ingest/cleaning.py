"""Repairs to a reply's prices. None rests on a jump alone, which could be a real crash."""

import math
from collections.abc import Sequence

import numpy as np

from nextbar.bars import CLOSE, OPEN, VOLUME, Bars, Floats, PriceAdjustment, widened
from nextbar.clock import iso
from nextbar.sources.protocol import Reply, SourceError, Split

SHIFTED_BARS = 4
# In natural logarithms:
CLEAR_SPLIT = 0.2  # the jump of a smaller split cannot be told from an ordinary move
NEAR_A_UNIT = 0.4  # how far the real move may be that comes with a flip of the unit
SAME_FACTOR = 0.004  # what rounding to a cent does to restated prices
LEAST_RESTATEMENT = 0.01  # anything smaller is a revision


def cleaned(reply: Reply, known: Bars) -> Bars:
    """The reply's usable rows on one basis, in the unit of the `known` bars."""
    bars = _split_adjusted(_priced(reply.bars), reply.splits)
    if reply.subunit is not None and len(bars):
        step = math.log(reply.subunit)
        if any(_unit_steps(np.log([split.ratio]), step)[0] for split in reply.splits):
            known = Bars.empty()  # a hundredfold change may be this split's doing
        bars = _in_one_unit(bars, reply.subunit, known)
    return Bars(bars.time, widened(bars.values))


def restatement(known: Bars, fresh: Bars, splits: Sequence[Split]) -> PriceAdjustment | None:
    """How the source has moved known bars to a new basis, if it has.

    The evidence is the same bars at other prices or, where none overlap, a split since the last.
    """
    if not len(known) or not len(fresh):
        return None
    end = int(known.time[-1]) + 1
    times, old, new = np.intersect1d(known.time, fresh.time, True, return_indices=True)
    if not len(times):
        ratio = math.prod(split.ratio for split in splits if split.time >= end)
        return None if ratio == 1 else PriceAdjustment(end, 1 / ratio)
    shifts = np.median(np.log(fresh.values[new, :VOLUME] / known.values[old, :VOLUME]), axis=1)
    shift = float(np.median(shifts[:3]))
    if abs(shift) < LEAST_RESTATEMENT:
        return None
    # Bars from the split on may have arrived before the source restated the earlier ones.
    moved = np.abs(shifts - shift) < np.abs(shifts)
    count = int(np.flatnonzero(moved)[-1]) + 1
    before = end if count == len(times) else int(times[count])
    for split in splits:
        if abs(shift + math.log(split.ratio)) < SAME_FACTOR:
            return PriceAdjustment(before, 1 / split.ratio)
    alike = np.count_nonzero(np.abs(shifts[:count] - shift) < SAME_FACTOR)
    return PriceAdjustment(before, math.exp(shift)) if alike >= max(2, 0.8 * count) else None


def check_times(known: Bars, fresh: Bars) -> None:
    """Refuses the known bars under other times, which would mix two time axes in one history."""
    last = known.values[-SHIFTED_BARS:, :VOLUME]
    if len(np.unique(last[:, CLOSE])) < SHIFTED_BARS:  # flat bars repeat by chance
        return
    ends = np.flatnonzero(fresh.close == last[-1, CLOSE])
    times = [
        int(fresh.time[end])
        for end in ends.tolist()
        if np.array_equal(fresh.values[max(0, end + 1 - SHIFTED_BARS) : end + 1, :VOLUME], last)
    ]
    if times and known.time[-1] not in times:
        raise SourceError(
            f"The stored bar of {iso(known.time[-1])} now comes as {iso(times[0])}. If `timezone` "
            "or `stamps` was changed, set it back, or start afresh under a new symbol."
        )


def _priced(bars: Bars) -> Bars:
    """The rows that have prices, in order; of two with one label, the later."""
    bars = Bars(np.asarray(bars.time, np.int64), np.asarray(bars.values, np.float64))
    if not len(bars):
        return Bars.empty()
    prices = bars.values[:, :VOLUME]
    bars = bars[np.flatnonzero((np.isfinite(prices) & (prices > 0)).all(axis=1))]
    bars.values[np.isinf(bars.values[:, VOLUME]) | (bars.values[:, VOLUME] < 0), VOLUME] = np.nan
    newest_first = bars[::-1]
    return newest_first[np.unique(newest_first.time, return_index=True)[1]]


def _split_adjusted(bars: Bars, splits: Sequence[Split]) -> Bars:
    """Takes out the jump of each split that the source reports but has not yet applied."""
    for split in splits:
        row, size = int(bars.time.searchsorted(split.time)), math.log(split.ratio)
        if 0 < row < len(bars) and abs(size) > CLEAR_SPLIT:
            jump = math.log(bars.values[row, OPEN] / bars.values[row - 1, CLOSE])
            if abs(jump + size) < abs(size) / 3:
                bars = bars.adjusted(PriceAdjustment(split.time, 1 / split.ratio))
                bars.values[:row, VOLUME] *= split.ratio
    return bars


def _in_one_unit(bars: Bars, subunit: int, known: Bars) -> Bars:
    """Undoes flips between a currency and its fraction, between bars and within them."""
    step, logs = math.log(subunit), np.log(bars.values[:, :VOLUME])
    levels = np.cumsum(_unit_steps(np.diff(logs[:, CLOSE], prepend=logs[0, CLOSE]), step))
    if len(known):
        # Compare where the two lie closest in time.
        row = min(int(bars.time.searchsorted(known.time[-1])), len(bars) - 1)
        distance = logs[row : row + 1, CLOSE] - math.log(known.close[-1])
        levels += _unit_steps(distance, step)[0] - levels[row]
    else:
        seen, counts = np.unique(levels, return_counts=True)
        levels -= min(seen[counts == counts.max()], key=abs)
    powers = levels[:, None] + _unit_steps(logs - logs[:, CLOSE, None], step)
    values = bars.values.copy()
    values[:, :VOLUME] *= float(subunit) ** -powers
    return Bars(bars.time, values)


def _unit_steps(moves: Floats, step: float) -> Floats:
    """How many flips of the unit each move is: none, unless it is near a whole number of them."""
    steps = np.round(moves / step)
    return np.where(np.abs(moves - steps * step) < NEAR_A_UNIT, steps, 0.0)
