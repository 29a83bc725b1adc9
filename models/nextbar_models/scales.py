"""A first guess at the next bar's sizes, which the networks then correct."""

import numpy as np

from nextbar_models.compiled import Doubles, Row, clip, kernel
from nextbar_models.series import CLOSE, HIGH, LOW, OPEN
from nextbar_models.sizes import (
    CALENDAR,
    FACTORS,
    LEVELS,
    SIZE,
    SLOW,
    SLOWEST,
    factor,
    observe,
    season,
)

FACTS = np.dtype(
    [
        # The bar that has just closed; scaled by what was expected of it.
        ("time", "i8"),
        ("gap", "f8"),
        ("change", "f8"),
        ("height", "f8"),
        ("scaled_return", "f8"),
        ("scaled_height", "f8"),
        # What is known of the next one.
        ("return_scale", "f8"),
        ("height_scale", "f8"),
        ("long_run_height", "f8"),
        ("naive_spread", "f8"),
        ("naive_height", "f8"),
        ("pause_seconds", "i8"),
    ],
    align=True,
)

SCALES = np.dtype(
    [
        ("bars", "i8"),
        ("local_time", "i8"),
        ("return_scale", "f8"),
        ("height_scale", "f8"),
        ("naive_spread", "f8"),
        ("naive_height", "f8"),
        ("ranged", "f8"),  # the share of recent moving bars that had any height
        ("calendar", CALENDAR),
        ("height", SIZE),
        ("change", SIZE),
        ("volume", SIZE),
    ],
    align=True,
)

_LEVEL_SHARES = np.array([0.3, 0.25, 0.2, 0.15, 0.1])
# How far each seasonal factor of returns is trusted over that of heights, which is less noisy
# but blind to gaps: within a session, then at its opening.
_OWN_SEASON = np.array([[0.5, 0.2, 0.1, 0.1], [1.0, 0.2, 0.5, 0.3]])
_NAIVE_SPAN = 22
_LARGEST_SCALED = 30.0
_LARGEST_MOVE = 50.0


@kernel
def measure(state: Row, prices: Doubles, bar: Row) -> None:
    bar.gap, bar.change = sane(prices[OPEN]), sane(prices[CLOSE])
    bar.height = abs(sane(prices[HIGH] - prices[LOW]))
    bar.scaled_return, bar.scaled_height = 0.0, 1.0
    if state.bars:
        bar.scaled_return = clip(bar.change / state.return_scale, -_LARGEST_SCALED, _LARGEST_SCALED)
    # In a file of closes the scale is already next to nothing, and there is no more to learn.
    if state.bars and (bar.height or state.ranged > 0.1):
        bar.scaled_height = min(bar.height / state.height_scale, _LARGEST_SCALED)


@kernel
def learn_sizes(state: Row, step: int, bar: Row) -> float:
    """Update the running sizes. Returns the bar's height without its season."""
    span = min(state.bars, _NAIVE_SPAN)
    state.naive_spread += (abs(bar.change) - state.naive_spread) / span
    state.naive_height += (bar.height - state.naive_height) / span
    if bar.height or bar.change:
        state.ranged += ((bar.height > 0) - state.ranged) / span
    observe(state.change, state.calendar, step, abs(bar.change))
    # Where most bars have no height, as in a file of closes, the return stands in for it.
    reach = bar.height or abs(bar.change) * (state.ranged < 0.5)
    return observe(state.height, state.calendar, step, reach)


@kernel
def set_scales(state: Row, bar: Row) -> None:
    """Heights measure volatility with far less noise than returns do, so they lead both scales."""
    heights, changes = state.height.levels, state.change.levels
    level = 0.0
    for k in range(LEVELS):
        level += _LEVEL_SHARES[k] * heights[k]
    per_height = 0.3 * changes[SLOW] / heights[SLOW] + 0.7 * changes[SLOWEST] / heights[SLOWEST]
    state.return_scale = level * per_height * _return_season(state, bar.pause_seconds > 0)
    median_share = 0.9 * clip(2 * state.ranged, 0.01, 1.0)
    state.height_scale = level * median_share * season(state.height, state.calendar)
    bar.return_scale, bar.height_scale = state.return_scale, state.height_scale
    bar.naive_spread, bar.naive_height = state.naive_spread, state.naive_height
    bar.long_run_height = heights[SLOWEST]


@kernel
def _return_season(state: Row, pause_follows: bool) -> float:
    product = 1.0
    for k in range(FACTORS):
        own = _OWN_SEASON[int(pause_follows), k]
        by_returns = factor(state.change, state.calendar, k)
        product *= own * by_returns + (1 - own) * factor(state.height, state.calendar, k)
    return product


@kernel
def sane(move: float) -> float:
    return move if abs(move) < _LARGEST_MOVE else 0.0
