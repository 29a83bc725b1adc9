"""Repairs to a reply's prices. None rests on a jump alone, which could be a real crash."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nextbar.bars import CLOSE, OPEN, VOLUME, Bars, Float64s, PriceAdjustment, widened
from nextbar.ingest.grid import week_labels
from nextbar.ingest.sanity import outside_range, priced
from nextbar.sources.protocol import Reply, SourceError, Split
from nextbar.timeframes import Timeframe

# In natural logarithms:
CLEAR_SPLIT = 0.2  # the jump of a smaller split cannot be told from an ordinary move
NEAR_A_UNIT = 0.4  # how far the real move may be that comes with a flip of the unit


def cleaned(reply: Reply, timeframe: Timeframe, known: Bars) -> Bars:
    """The reply's usable rows on one basis, in the unit of the `known` bars."""
    bars = _split_adjusted(_priced(reply.bars, timeframe), reply.splits)
    if reply.subunit is not None and len(bars):
        step = math.log(reply.subunit)
        if any(_unit_steps(np.log([split.ratio]), step)[0] for split in reply.splits):
            known = Bars.empty()  # a hundredfold change may be this split's doing
        bars = _in_one_unit(bars, reply.subunit, known)
    bars = bars[~outside_range(bars.values)]
    return replace(bars, values=widened(bars.values))


def _priced(bars: Bars, timeframe: Timeframe) -> Bars:
    """The rows that have prices, in order; of two with one label, the later."""
    features = {name: _feature(bars, name) for name in bars.features}
    bars = Bars(np.asarray(bars.time, np.int64), np.asarray(bars.values, np.float64), features)
    if not len(bars):
        return Bars.empty()
    if timeframe is Timeframe.W1:
        bars = replace(bars, time=week_labels(bars.time))
    bars = bars[priced(bars.values)]
    bars.values[np.isinf(bars.values[:, VOLUME]) | (bars.values[:, VOLUME] < 0), VOLUME] = np.nan
    newest_first = bars[::-1]
    return newest_first[np.unique(newest_first.time, return_index=True)[1]]


def _feature(bars: Bars, name: str) -> Float64s:
    """The column as floats. What is not finite is missing."""
    try:
        column = np.asarray(bars.features[name], np.float64).reshape(len(bars))
    except (TypeError, ValueError):
        raise SourceError(f"The feature {name!r} must hold one number for each bar.") from None
    return np.where(np.isfinite(column), column, np.nan)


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
    return replace(bars, values=values)


def _unit_steps(moves: Float64s, step: float) -> Float64s:
    """How many flips of the unit each move is: none, unless it is near a whole number of them."""
    steps = np.round(moves / step)
    return np.where(np.abs(moves - steps * step) < NEAR_A_UNIT, steps, 0.0)
