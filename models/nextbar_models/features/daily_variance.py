"""The mean squared return of coming daily or weekly bars, without their season.

    variance = a mix of squared EWMAs of true range · the mean of (return / recent true range)²

True range follows volatility with little noise, and takes in gaps. The second factor makes a mean
square of it, jumps included. It is a mean of ratios, so a past crisis weighs no more in it than a
calm spell does. The shares are fixed: one series holds too few independent outcomes to fit them.
"""

import math

import numpy as np

from nextbar_models.compiled import Row, kernel, struct

_SPANS = np.array([3.0, 22.0, 2_000.0])
_FAST, _MIDDLE, _LONG_RUN = range(3)
DAILY_VARIANCE = struct(true_ranges=("f4", len(_SPANS)), squared_ratio="f4")

_FAST_SHARE = 0.4  # of the recent level
_RATIO_SPAN = 250
# In recent true ranges: a lone jump says little of the bars after it.
_LARGEST_RANGE, _LARGEST_RETURN = 2.5, 4.0
_UNCAPPED_BARS = 7
_LEAST = 1e-8
# The long run's share is 9% for two bars, 17% for 20 and 30% for 60.
_LONG_RUN_BARS, _RECENT_BARS = 15.0, 175.0


@kernel
def observe(state: Row, count: int, true_range: float, change: float) -> None:
    """Learn from a bar, the `count`th."""
    true_range = max(true_range, _LEAST)
    recent = math.sqrt(_recent_square(state)) if count > 1 else true_range
    ratio = min(abs(change) / recent, _LARGEST_RETURN)
    state.squared_ratio += (ratio**2 - state.squared_ratio) / min(count, _RATIO_SPAN)
    if count > _UNCAPPED_BARS:
        true_range = min(true_range, _LARGEST_RANGE * recent)
    for k in range(len(_SPANS)):
        state.true_ranges[k] += (true_range - state.true_ranges[k]) / min(count, _SPANS[k])


@kernel
def variance(state: Row, bars: int) -> float:
    """For each of the next `bars`, on average."""
    recent, long_run = _recent_square(state), state.true_ranges[_LONG_RUN] ** 2
    share = _RECENT_BARS / (_RECENT_BARS + _LONG_RUN_BARS + bars)
    return float(state.squared_ratio * (share * recent + (1 - share) * long_run))


@kernel
def _recent_square(state: Row) -> float:
    fast, middle = state.true_ranges[_FAST], state.true_ranges[_MIDDLE]
    return float(_FAST_SHARE * fast**2 + (1 - _FAST_SHARE) * middle**2)
