"""The feature columns: their names, and how each is computed from the bar that has just closed.

Every feature is a ratio to a running mean, near zero on average and of order one, so one set of
defaults serves any market. To add one, name it in `_GAINS` and set it in a `_write_` kernel.
"""

import math

import numpy as np

from nextbar_models.compiled import Float32s, Float64s, Integers, Row, Rows, clip, kernel, struct
from nextbar_models.config import LADDER, LOW, ModelConfig
from nextbar_models.features import seasonal_ewma as ewma
from nextbar_models.features.baseline import log_ratio, sane
from nextbar_models.features.ranks import FEATURE_COLUMNS
from nextbar_models.features.seasonal_ewma import FACTORS, SLOW, SPAN_COUNT, SPANS
from nextbar_models.features.session_gaps import DAY, HOUR, WEEK
from nextbar_models.features.traits import TRAIT_COLUMNS

# Each column's name and the gain that it is multiplied by; a list declares a column for each span
# or factor. Weight decay holds back a small feature more than a large one. A slow feature takes
# few distinct values in a history and is easily overfitted, so it is made small.
_GAINS: dict[str, float | list[float]] = {
    "gap": 1.0,
    "return_residual": 1.0,
    "height_residual": 1.0,
    "close_location": 1.0,
    "body_share": 1.0,
    "volume_to_mean": 1.0,
    "volume_to_recent": 1.0,
    "trend": [1.6, 1.6, 1.6, 0.4, 0.4],
    "trend_strength": [1.6, 1.6, 1.6, 0.4, 0.4],
    "below_peak": [1.0, 1.0],
    "above_trough": [1.0, 1.0],
    "return_per_height": [1.0] * SLOW,
    "recent_range": 1.0,
    "long_run_return_per_height": 1.0,
    "height_to_slower": [1.0, 1.0, 1.0, 0.4],
    "height_to_longest": 0.5,
    "true_range_to_slower": [1.0, 1.0],
    "mean_squared_residual": [1.0, 1.0],
    "volume_to_slower": [1.0, 1.0, 1.0, 0.4],
    "mean_height_residual": [1.0, 1.0],
    "height_season": [1.0] * FACTORS,
    "return_season": [1.0] * FACTORS,
    "volume_season": 1.0,
    "hour_height_residual": 1.0,
    "hour_return_residual": 1.0,
    "pause_before": 2.0,  # pauses are rare, and matter
    "pause_after": 2.0,
    "half_day_phase": [1.0, 1.0],
    "day_phase": [1.0, 1.0],
    "week_phase": [1.0, 1.0],
    "horizon_to_true_range": [1.0] * len(LADDER),
}
_BAR_COLUMNS = np.dtype([(name, "f4", np.shape(gain)) for name, gain in _GAINS.items()])
_INPUT_COLUMNS = np.dtype([("change", "f4"), ("previous_change", "f4"), ("abs_change", "f4")])

INPUT_STATE = struct(count="f8", mean_abs_change="f8")
COLUMN_STATE = struct(
    trends=("f8", SPAN_COUNT),
    below_peak=("f8", 2),
    above_trough=("f8", 2),
    height_residuals=("f8", 2),
    squared_residuals=("f8", 2),  # less one
    true_ranges=("f8", 3),  # with their season left in
    longest_height="f8",
    # Means over the last few days, at each hour.
    by_hour=(struct(height_residual="f4", return_residual="f4"), ewma.HOUR_SLOTS),
)

_EXTREME_SPANS = np.array([20.0, 140.0])
_RESIDUAL_SPANS = np.array([8.0, 40.0])
_SQUARE_SPANS = np.array([10.0, 60.0])
_TRUE_RANGE_SPANS = np.array([3.0, 14.0, 60.0])
_LONGEST_SPAN = 2_000
_BY_HOUR_DAYS = 7


def row_type(config: ModelConfig) -> np.dtype[np.void]:
    """One bar's features by name. Every field is float32, so a row is also a flat vector.

    The online model reads the window, the nightly networks all but the traits, and the base
    model all but the window.
    """
    return np.dtype([*_window_fields(config), ("bar", _BAR_COLUMNS), ("traits", TRAIT_COLUMNS)])


def feature_count(config: ModelConfig) -> int:
    """How many leading features the nightly networks read."""
    return window_columns(config) + _count(_BAR_COLUMNS)


def window_columns(config: ModelConfig) -> int:
    """How many leading features are the sliding window, extra inputs and user's features."""
    return _count(np.dtype(_window_fields(config)))


def base_columns() -> int:
    """How many trailing features the base model reads. No setting changes them."""
    return _count(_BAR_COLUMNS) + _count(TRAIT_COLUMNS)


def gains(config: ModelConfig) -> Float32s:
    """What each feature of a row is multiplied by."""
    window, traits = np.ones(window_columns(config)), np.ones(_count(TRAIT_COLUMNS))
    return np.hstack([window, *_GAINS.values(), traits]).astype(np.float32)


def _count(columns: np.dtype[np.void]) -> int:
    return columns.itemsize // np.float32().itemsize


def _window_fields(config: ModelConfig) -> list[tuple[str, object, tuple[int]]]:
    return [
        ("returns", "f4", (config.window,)),
        ("heights", "f4", (config.window,)),
        ("inputs", _INPUT_COLUMNS, (config.inputs,)),
        ("own", FEATURE_COLUMNS, (config.features,)),
    ]


@kernel
def write_window(
    baseline: Row, bar: Row, height: float, returns: Float32s, heights: Float32s
) -> None:
    """The latest returns and heights, newest first."""
    _slide(returns, _soft_clip(bar.scaled_return) / 1.2)
    _slide(heights, log_ratio(height, baseline.height.levels[ewma.MIDDLE]))


@kernel
def write_inputs(states: Rows, changes: Float64s, rows: Rows) -> None:
    """Each extra series' change, the one before, and its size. A missing change reads as zero."""
    for k in range(len(changes)):
        state, row, change = states[k], rows[k], sane(changes[k])
        row.previous_change = row.change
        row.change = row.abs_change = 0
        if change != 0:
            state.count += 1
            size = min(abs(change), 6 * state.mean_abs_change) if state.count > 5 else abs(change)
            state.mean_abs_change += (size - state.mean_abs_change) / min(state.count, 50.0)
            row.change = _soft_clip(change / state.mean_abs_change) / 1.2
            row.abs_change = abs(row.change) - 0.75


@kernel
def write_closed_bar(
    baseline: Row, state: Row, step: int, bar: Row, prices: Float64s, volume: float, row: Row
) -> None:
    """The columns that describe the bars so far. Called for informative bars alone."""
    _write_candle(baseline, step, bar, prices, volume, row)
    _write_trends(baseline, state, bar, row)
    _write_level_ratios(baseline, row)
    _write_residuals(baseline, state, step, bar, row)
    _write_other_volatilities(baseline, state, bar, row)


@kernel
def forget_candle(row: Row) -> None:
    """The last bar has proved to be a bad tick."""
    row.gap = row.return_residual = row.height_residual = row.close_location = row.body_share = 0


@kernel
def write_coming_bar(baseline: Row, state: Row, step: int, row: Row) -> None:
    """The next bar's seasons, its hour in the last few days, and its place in the calendar."""
    for k in range(FACTORS):
        row.height_season[k] = log_ratio(ewma.factor(baseline.height, baseline.calendar, k), 1.0)
        row.return_season[k] = log_ratio(ewma.factor(baseline.change, baseline.calendar, k), 1.0)
    row.volume_season = log_ratio(ewma.season(baseline.volume, baseline.calendar), 1.0) / 2
    hour = state.by_hour[ewma.hour_slot(baseline.calendar)]
    row.hour_height_residual = 3.5 * hour.height_residual
    row.hour_return_residual = 3.5 * hour.return_residual
    row.pause_before = log_ratio(baseline.waited + step, step) / 2
    row.pause_after = log_ratio(baseline.pause + step, step) / 2
    _write_phase(baseline.local_time, step, DAY // 2, row.half_day_phase[:])
    _write_phase(baseline.local_time, step, DAY, row.day_phase[:])
    _write_phase(baseline.local_time, step, WEEK, row.week_phase[:])


@kernel
def write_horizons(state: Row, ladder: Integers, scales: Rows, row: Row) -> None:
    """The baseline for a bar of each horizon of the ladder, against the recent true range."""
    true_range = state.true_ranges[len(_TRUE_RANGE_SPANS) - 1]
    for rung in range(len(ladder)):
        row.horizon_to_true_range[rung] = log_ratio(2 * scales[ladder[rung]].bar_scale, true_range)


@kernel
def _write_candle(
    baseline: Row, step: int, bar: Row, prices: Float64s, volume: float, row: Row
) -> None:
    """The newest bar in detail: its gap, its body, where it closed, and its volume."""
    row.gap = _soft_clip(bar.scaled_gap)
    row.return_residual = _return_residual(bar)
    row.height_residual = _height_residual(bar) if bar.height else log_ratio(0.1, 1.1)
    row.close_location = row.body_share = row.volume_to_mean = row.volume_to_recent = 0
    if bar.height > 0:
        above_low = bar.change - sane(prices[LOW])
        row.close_location = clip(3 * above_low / bar.height - 1.5, -1.5, 1.5)
        row.body_share = min(3 * abs(bar.change - bar.gap) / bar.height - 1.4, 1.6)
    if 0 < volume < 1e30:
        traded = ewma.observe(baseline.volume, baseline.calendar, step, volume, 0.0)
        row.volume_to_mean = log_ratio(traded, baseline.volume.levels[ewma.MIDDLE])
        row.volume_to_recent = log_ratio(traded, baseline.volume.levels[ewma.FASTEST])


@kernel
def _write_trends(baseline: Row, state: Row, bar: Row, row: Row) -> None:
    """The trend over each span and its strength; then how far price is from its fading extremes."""
    for k in range(SPAN_COUNT):
        state.trends[k] += (_soft_clip(bar.scaled_return) - state.trends[k]) / SPANS[k]
        row.trend[k] = state.trends[k] * math.sqrt(SPANS[k])
        row.trend_strength[k] = 1.5 * abs(row.trend[k]) - 1
    unit = baseline.change.levels[SLOW]
    change = clip(bar.change, -6 * unit, 6 * unit)
    for k in range(len(_EXTREME_SPANS)):
        kept, usual = 1 - 1 / _EXTREME_SPANS[k], 0.6 * math.sqrt(_EXTREME_SPANS[k]) * unit
        state.below_peak[k] = max(0.0, kept * state.below_peak[k] - change)
        state.above_trough[k] = max(0.0, kept * state.above_trough[k] + change)
        row.below_peak[k] = 0.75 * log_ratio(unit + state.below_peak[k], usual)
        row.above_trough[k] = 0.75 * log_ratio(unit + state.above_trough[k], usual)


@kernel
def _write_level_ratios(baseline: Row, row: Row) -> None:
    """Mean returns against mean heights, and heights and volumes against their longer spans."""
    heights, volumes = baseline.height.levels, baseline.volume.levels
    for k in range(SLOW):
        row.return_per_height[k] = _return_per_height(baseline, k)
    row.long_run_return_per_height = _return_per_height(baseline, ewma.SLOWEST)
    row.recent_range = log_ratio(baseline.recent_range, heights[ewma.MIDDLE])
    for k in range(SPAN_COUNT - 1):
        row.height_to_slower[k] = 2 * log_ratio(heights[k], heights[k + 1])
        row.volume_to_slower[k] = 2 * log_ratio(volumes[k], volumes[k + 1])


@kernel
def _write_residuals(baseline: Row, state: Row, step: int, bar: Row, row: Row) -> None:
    """How heights have lately differed from the baseline. Also updates this hour's means."""
    residual, means = _height_residual(bar), state.height_residuals
    for k in range(len(_RESIDUAL_SPANS)):
        means[k] += (residual - means[k]) / _RESIDUAL_SPANS[k]
        row.mean_height_residual[k] = 1.3 * math.sqrt(_RESIDUAL_SPANS[k]) * means[k]
    slot = ewma.hour_slot(baseline.calendar)
    hour, rate = state.by_hour[slot], (min(1.0, step / HOUR) if slot < 24 else 1.0) / _BY_HOUR_DAYS
    hour.height_residual += rate * (residual - hour.height_residual)
    hour.return_residual += rate * (_return_residual(bar) - hour.return_residual)


@kernel
def _write_other_volatilities(baseline: Row, state: Row, bar: Row, row: Row) -> None:
    """What the baseline leaves out: gaps, jumps, and the level over thousands of bars."""
    count, ranges, squares = baseline.height.count, state.true_ranges, state.squared_residuals
    true_range = max(bar.low + bar.height, 0.0) - min(bar.low, 0.0)
    if count > 1:
        true_range = min(true_range, ewma.CAP * (baseline.range_scale + baseline.return_scale))
    for k in range(len(_TRUE_RANGE_SPANS)):
        ranges[k] += (true_range - ranges[k]) / min(count, _TRUE_RANGE_SPANS[k])
    for k in range(len(_SQUARE_SPANS)):
        row.true_range_to_slower[k] = log_ratio(ranges[k], ranges[k + 1])
        square = (min(abs(bar.scaled_return), 8.0) / 1.35) ** 2
        squares[k] += (square - 1 - squares[k]) / _SQUARE_SPANS[k]
        row.mean_squared_residual[k] = log_ratio(1 + squares[k], 1.0) / 2
    slowest = baseline.height.levels[ewma.SLOWEST]
    state.longest_height += (slowest - state.longest_height) / min(count, _LONGEST_SPAN)
    state.longest_height = min(state.longest_height, ewma.SLOW_CAP * slowest)
    row.height_to_longest = log_ratio(slowest, state.longest_height)


@kernel
def _write_phase(local_time: int, step: int, period: int, phase: Float32s) -> None:
    """The sine and cosine of the bar's place in the period; zeros if a bar spans it all."""
    angle, varies = np.float32(2 * math.pi * (local_time % period) / period), step < period
    phase[0], phase[1] = varies * math.sin(angle), varies * math.cos(angle)


@kernel
def _return_per_height(baseline: Row, span: int) -> float:
    """Relative to the same ratio over the SLOW span."""
    heights, changes = baseline.height.levels, baseline.change.levels
    return log_ratio(changes[span] * heights[SLOW], heights[span] * changes[SLOW])


@kernel
def _return_residual(bar: Row) -> float:
    return abs(_soft_clip(bar.scaled_return)) - 0.9


@kernel
def _height_residual(bar: Row) -> float:
    return log_ratio(bar.scaled_range + 0.1, 1.1)


@kernel
def _slide(window: Float32s, newest: float) -> None:
    for age in range(len(window) - 1, 0, -1):
        window[age] = window[age - 1]
    window[0] = newest


@kernel
def _soft_clip(scaled: float) -> float:
    """Nearly the identity for usual returns; never beyond ±5."""
    return scaled / math.sqrt(1 + scaled * scaled / 25)
