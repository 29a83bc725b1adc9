"""Repairs to a reply's prices. None rests on a jump alone, which could be a real crash."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nextbar.bars import CLOSE, OPEN, VOLUME, Bars, Float64s, PriceAdjustment
from nextbar.ingest.grid import week_labels
from nextbar.sources.protocol import Reply, SourceError, Split
from nextbar.timeframes import Timeframe

# In natural logarithms:
CLEAR_SPLIT = 0.2  # the jump of a smaller split cannot be told from an ordinary move
NEAR_A_UNIT = 0.4  # how far the real move may be that comes with a flip of the unit


def parsed(reply: Reply, timeframe: Timeframe) -> Bars:
    """The reply's rows as arrays of their own, under their labels."""
    bars = reply.bars
    if not len(bars):
        return Bars.empty()
    time, values = np.asarray(bars.time, np.int64), np.array(bars.values, np.float64)
    values[np.isinf(values[:, VOLUME]) | (values[:, VOLUME] < 0), VOLUME] = np.nan
    features = {name: _feature(bars, name) for name in bars.features}
    return Bars(week_labels(time, "open") if timeframe is Timeframe.W1 else time, values, features)


def repaired(reply: Reply, known: Bars, bars: Bars) -> Bars:
    """The bars on one basis, in the unit of the `known` ones, by what the reply declares."""
    bars = _split_adjusted(bars, reply.splits)
    if reply.subunit is None or not len(bars):
        return bars
    step = math.log(reply.subunit)
    if any(_unit_steps(np.log([split.ratio]), step)[0] for split in reply.splits):
        known = Bars.empty()  # a hundredfold change may be this split's doing
    return _in_one_unit(bars, reply.subunit, known)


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
