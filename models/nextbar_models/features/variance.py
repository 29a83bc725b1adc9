"""The mean squared return of coming bars, without their season.

    variance = a mix of squared EWMAs of true range · the mean of (return / recent true range)²

True range follows volatility with little noise, and takes in gaps. The second factor makes a mean
square of it, jumps included. It is a mean of ratios, so a past crisis weighs no more in it than a
calm spell does. Networks that had to learn this estimate fitted the few crises in their bars.
"""

import math

import numpy as np

from nextbar_models.compiled import Row, kernel, struct

_SPANS = np.array([3.0, 22.0, 2_000.0])
_FAST, _MIDDLE, _LONG_RUN = range(3)
VARIANCE = struct(true_ranges=("f8", len(_SPANS)), squared_ratio="f8")

_FAST_SHARE = 0.4  # of the recent level
_RATIO_SPAN, _PRIOR_BARS, _PRIOR_RATIO = 250, 10, 0.5
# In recent true ranges: a lone jump says little of the bars after it.
_LARGEST_RANGE, _LARGEST_RETURN, _LARGEST_LONG_RUN = 2.5, 4.0, 2.2
_UNCAPPED_BARS = 7
_LEAST = 1e-8
# The long run's share is 9% for two bars, 17% for 20 and 30% for 60.
_LONG_RUN_BARS, _RECENT_BARS = 15.0, 175.0


@kernel
def observe(state: Row, count: int, true_range: float, change: float, shock: float) -> None:
    """Learn from a bar, the `count`th. `shock` is the least that the recent range may be."""
    true_range = max(true_range, _LEAST)
    if count == 1:
        state.squared_ratio = _PRIOR_RATIO
    recent = _recent(state, shock) if count > 1 else true_range
    ratio = min(abs(change) / recent, _LARGEST_RETURN)
    state.squared_ratio += (ratio**2 - state.squared_ratio) / min(count + _PRIOR_BARS, _RATIO_SPAN)
    if count > _UNCAPPED_BARS:
        true_range = min(true_range, _LARGEST_RANGE * recent)
    for k in range(len(_SPANS)):
        state.true_ranges[k] += (true_range - state.true_ranges[k]) / min(count, _SPANS[k])


@kernel
def root_mean_square(state: Row, bars: int, shock: float) -> float:
    """Of the returns of the next `bars`."""
    ranges = state.true_ranges
    long_run = min(ranges[_LONG_RUN], _LARGEST_LONG_RUN * ranges[_MIDDLE])
    share = _RECENT_BARS / (_RECENT_BARS + _LONG_RUN_BARS + bars)
    square = share * _recent(state, shock) ** 2 + (1 - share) * long_run**2
    return math.sqrt(state.squared_ratio * square)


@kernel
def long_run_ratio(state: Row) -> float:
    return float(state.true_ranges[_LONG_RUN] / state.true_ranges[_MIDDLE])


@kernel
def _recent(state: Row, shock: float) -> float:
    fast, middle = state.true_ranges[_FAST], state.true_ranges[_MIDDLE]
    return max(math.sqrt(_FAST_SHARE * fast**2 + (1 - _FAST_SHARE) * middle**2), shock)
