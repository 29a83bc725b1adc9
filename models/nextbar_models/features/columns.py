"""The features, group by group. Each `write_` kernel fills the start of `out`.

Every feature is a ratio to a running size, near zero on average and of order one, so one set
of defaults serves any market.
"""

import math

import numpy as np

from nextbar_models.compiled import Float32s, Float64s, Row, clip, kernel
from nextbar_models.features.baseline import sane
from nextbar_models.features.seasonal_ewma import (
    FACTORS,
    FASTEST,
    HOUR_SLOTS,
    LEVELS,
    MIDDLE,
    SLOW,
    SPANS,
    factor,
    observe,
    season,
)
from nextbar_models.features.session_gaps import DAY, HOUR, WEEK
from nextbar_models.series import LOW

PER_LAG, PER_INPUT = 2, 3
CANDLE, TRENDS, RUNNING, SURPRISES, SEASONS, CLOCK = (
    7,
    2 * LEVELS + 4,
    3 * LEVELS - 2,
    2,
    2 * FACTORS + 3,
    8,
)

TRACES = np.dtype(
    [
        ("trends", "f8", LEVELS),
        ("below_peak", "f8", 2),
        ("above_trough", "f8", 2),
        ("surprises", "f8", 2),
        ("echoes", "f4", (HOUR_SLOTS, 2)),  # the last few days' surprises at each hour
    ],
    align=True,
)

_EXTREME_SPANS = np.array([20.0, 140.0])
_SURPRISE_SPANS = np.array([8.0, 40.0])
_ECHO_DAYS = 7


@kernel
def write_window(state: Row, bar: Row, height: float, window: int, out: Float32s) -> None:
    """The latest returns, then the latest heights, newest first."""
    _slide(out[:window], _soften(bar.scaled_return) / 1.2)
    _slide(out[window : 2 * window], _log_ratio(height, state.height.levels[MIDDLE]))


@kernel
def write_inputs(sizes: Float64s, changes: Float64s, out: Float32s) -> None:
    """Each extra series' change, the one before, and its size. A missing change reads as zero."""
    for k in range(len(changes)):
        at = PER_INPUT * k
        out[at + 1] = out[at]
        out[at] = out[at + 2] = 0
        change, count, usual = sane(changes[k]), sizes[k, 0] + 1, sizes[k, 1]
        if change != 0:
            size = min(abs(change), 6 * usual) if count > 5 else abs(change)
            usual += (size - usual) / min(count, 50.0)
            sizes[k, 0], sizes[k, 1] = count, usual
            out[at] = _soften(change / usual) / 1.2
            out[at + 2] = abs(out[at]) - 0.75


@kernel
def write_candle(
    state: Row, step: int, bar: Row, prices: Float64s, volume: float, out: Float32s
) -> None:
    """The newest bar in detail: its gap, its body, where it closed, and its volume."""
    out[0] = _soften(bar.gap / state.return_scale) if state.bars > 1 else 0.0
    out[1] = _return_surprise(bar)
    out[2] = _height_surprise(bar) if bar.height else _log_ratio(0.1, 1.1)
    out[3] = out[4] = out[5] = out[6] = 0
    if bar.height > 0:
        out[3] = clip(3 * (bar.change - sane(prices[LOW])) / bar.height - 1.5, -1.5, 1.5)
        out[4] = min(3 * abs(bar.change - bar.gap) / bar.height - 1.4, 1.6)
    if 0 < volume < 1e30:
        traded = observe(state.volume, state.calendar, step, volume)
        out[5] = _log_ratio(traded, state.volume.levels[MIDDLE])
        out[6] = _log_ratio(traded, state.volume.levels[FASTEST])


@kernel
def write_trends(state: Row, traces: Row, bar: Row, out: Float32s) -> None:
    """The trend over each span and its strength; then how far price is from its fading extremes."""
    for k in range(LEVELS):
        traces.trends[k] += (_soften(bar.scaled_return) - traces.trends[k]) / SPANS[k]
        out[k] = traces.trends[k] * math.sqrt(SPANS[k])
        out[LEVELS + k] = 1.5 * abs(out[k]) - 1
    unit = state.change.levels[SLOW]
    change = clip(bar.change, -6 * unit, 6 * unit)
    for k in range(2):
        kept, usual = 1 - 1 / _EXTREME_SPANS[k], 0.6 * math.sqrt(_EXTREME_SPANS[k]) * unit
        traces.below_peak[k] = max(0.0, kept * traces.below_peak[k] - change)
        traces.above_trough[k] = max(0.0, kept * traces.above_trough[k] + change)
        out[2 * LEVELS + k] = 0.75 * _log_ratio(unit + traces.below_peak[k], usual)
        out[2 * LEVELS + 2 + k] = 0.75 * _log_ratio(unit + traces.above_trough[k], usual)


@kernel
def write_running(state: Row, out: Float32s) -> None:
    """How returns have run against heights, and heights and volumes against their longer spans."""
    heights, changes, volumes = state.height.levels, state.change.levels, state.volume.levels
    for k in range(LEVELS):
        out[k] = _log_ratio(changes[k] * heights[SLOW], heights[k] * changes[SLOW])
    out[SLOW] = _log_ratio(state.recent_range, heights[MIDDLE])  # the ratio above is always one
    for k in range(LEVELS - 1):
        out[LEVELS + k] = 2 * _log_ratio(heights[k], heights[k + 1])
        out[2 * LEVELS - 1 + k] = 2 * _log_ratio(volumes[k], volumes[k + 1])


@kernel
def write_surprises(state: Row, traces: Row, step: int, bar: Row, out: Float32s) -> None:
    """How heights have lately differed from their first guess. Also notes this hour's echo."""
    surprise = _height_surprise(bar)
    for k in range(2):
        traces.surprises[k] += (surprise - traces.surprises[k]) / _SURPRISE_SPANS[k]
        out[k] = 1.3 * math.sqrt(_SURPRISE_SPANS[k]) * traces.surprises[k]
    hour = state.calendar.slots[0]
    rate = (min(1.0, step / HOUR) if hour < 24 else 1.0) / _ECHO_DAYS
    traces.echoes[hour, 0] += rate * (surprise - traces.echoes[hour, 0])
    traces.echoes[hour, 1] += rate * (_return_surprise(bar) - traces.echoes[hour, 1])


@kernel
def write_seasons(state: Row, traces: Row, out: Float32s) -> None:
    """What the coming bar is usually like, and what its hour was like in the last few days."""
    for k in range(FACTORS):
        out[k] = _log_ratio(factor(state.height, state.calendar, k), 1.0)
        out[FACTORS + k] = _log_ratio(factor(state.change, state.calendar, k), 1.0)
    out[2 * FACTORS] = _log_ratio(season(state.volume, state.calendar), 1.0) / 2
    for k in range(2):
        out[2 * FACTORS + 1 + k] = 3.5 * traces.echoes[state.calendar.slots[0], k]


@kernel
def write_clock(step: int, local_time: int, waited: int, pause: int, out: Float32s) -> None:
    """The pauses before and after the bar, and its place in the half-day, the day and the week."""
    out[0], out[1] = _log_ratio(waited + step, step) / 2, _log_ratio(pause + step, step) / 2
    for k, period in enumerate((DAY // 2, DAY, WEEK)):
        angle, turns = np.float32(2 * math.pi * (local_time % period) / period), step < period
        out[2 + 2 * k], out[3 + 2 * k] = turns * math.sin(angle), turns * math.cos(angle)


@kernel
def _return_surprise(bar: Row) -> float:
    return abs(_soften(bar.scaled_return)) - 0.9


@kernel
def _height_surprise(bar: Row) -> float:
    return _log_ratio(bar.scaled_range + 0.1, 1.1)


@kernel
def _slide(window: Float32s, newest: float) -> None:
    for age in range(len(window) - 1, 0, -1):
        window[age] = window[age - 1]
    window[0] = newest


@kernel
def _soften(scaled: float) -> float:
    """Nearly the identity for usual moves; never beyond ±5."""
    return scaled / math.sqrt(1 + scaled * scaled / 25)


@kernel
def _log_ratio(above: float, below: float) -> float:
    """Twice the logarithm, which brings typical ratios to order one; 0 if either is unknown."""
    if above <= 0 or below <= 0:
        return 0.0
    return 2 * math.log(np.float32(clip(above / below, 0.05, 20.0)))
