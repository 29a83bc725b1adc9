"""The columns that tell one market from another, which only the base model reads.

Within one series they hardly change, so its own networks could only overfit them.
"""

import math

import numpy as np

from nextbar_models.compiled import Float32s, Row, clip, kernel, struct
from nextbar_models.config import LADDER
from nextbar_models.features import baseline as scales
from nextbar_models.features import seasonal_ewma as ewma
from nextbar_models.features import variance
from nextbar_models.features.baseline import log_ratio
from nextbar_models.features.session_gaps import DAY, HOUR

_MEANS = ("skew", "leverage", "reversal", "kurtosis", "gap_share", "wick_skew", "trend")
_SPANS = np.array([60.0, 1_000.0])

TRAIT_COLUMNS = np.dtype(
    [
        *((name, "f4", len(_SPANS)) for name in _MEANS),
        ("volatility_to_scale", "f4"),
        ("long_run_range", "f4"),
        ("timeframe", "f4"),
        ("is_daily", "f4"),
        ("youth", "f4"),
        ("volatility", "f4"),
        ("time_traded", "f4"),
        ("has_volume", "f4"),
        ("return_per_height", "f4"),
        ("height_per_return", "f4"),
        ("shock", "f4"),
        ("drift", "f4"),
        ("flat_share", "f4"),
        ("recent_flat_share", "f4"),
        ("flat_run", "f4"),
        ("events_due", "f4", len(LADDER)),
        ("usual_events", "f4"),
        ("recent_events", "f4"),
    ]
)
TRAIT_STATE = struct(
    **dict.fromkeys(_MEANS, ("f8", len(_SPANS))),
    recent_return="f8",
    recent_flat_share="f8",
    bars="i8",
    seconds_a_bar="f8",
    last_time="i8",
)

_PRIOR_BARS = 50  # a mean starts as if it had seen so many zeros
_QUARTER, _QUARTERS, _LEEWAY = 63, 4, 3  # in daily bars
_EVENT_BARS = _QUARTER * _QUARTERS + _LEEWAY + 1
_HORIZONS = np.array(LADDER)


def event_table(step_seconds: int) -> tuple[str, tuple[int]]:
    """The type and shape of a ring buffer of running sums of events. Only daily bars have one."""
    return "f4", (_EVENT_BARS if step_seconds == DAY else 0,)


@kernel
def write_moves(baseline: Row, state: Row, bar: Row, row: Row) -> None:
    """Running means that describe how the market moves. Called for informative bars alone."""
    change = clip(bar.scaled_return, -6.0, 6.0)
    surprise = min(bar.scaled_range, 4.0) - 1.1
    gap, wicks = abs(bar.gap), 0.0
    if bar.height > 0:
        high = bar.low + bar.height
        wicks = (high + bar.low - bar.gap - bar.change) / bar.height
    gap_share = gap / (gap + bar.height) if gap else 0.0
    for k in range(len(_SPANS)):
        span = min(baseline.change.count + _PRIOR_BARS, _SPANS[k])
        # A short mean is noisier, so it gets a smaller gain.
        gain = (_SPANS[k] / _SPANS[0]) ** 0.35
        before = state.recent_return
        row.skew[k] = 3 * gain * _mean(state.skew, k, span, change * (abs(change) - 2) / 2)
        row.leverage[k] = 8 * gain * _mean(state.leverage, k, span, before * surprise)
        row.reversal[k] = 4 * gain * _mean(state.reversal, k, span, before * change)
        row.kurtosis[k] = 2 * gain * _mean(state.kurtosis, k, span, abs(abs(change) - 1) - 0.65)
        row.gap_share[k] = 4 * _mean(state.gap_share, k, span, gap_share)
        row.wick_skew[k] = 8 * gain * _mean(state.wick_skew, k, span, wicks)
        row.trend[k] = 2 * gain * _mean(state.trend, k, span, change)
    state.recent_return += (change - state.recent_return) / 3


@kernel
def write_market(baseline: Row, state: Row, step: int, bar: Row, coming: Row, row: Row) -> None:
    """The kind of bar and market. `coming` is the next bar's HORIZON_SCALES."""
    heights, changes = baseline.height.levels, baseline.change.levels
    seconds = clip(bar.time - state.last_time, step, 4 * DAY + step) if state.bars else step
    state.bars, state.last_time = state.bars + 1, bar.time
    state.seconds_a_bar += (seconds - state.seconds_a_bar) / min(state.bars, 1_000)
    row.timeframe = math.log(step / HOUR) / 2
    row.volatility_to_scale = 2 * log_ratio(coming.volatility, 1.35 * coming.return_scale)
    row.long_run_range = log_ratio(variance.long_run_ratio(baseline.variance), 1.0)
    row.is_daily = step >= DAY
    row.youth = 10 / math.sqrt(state.bars + 20)
    yearly = changes[ewma.SLOW] * math.sqrt(365 * DAY / state.seconds_a_bar)
    row.volatility = log_ratio(yearly, 0.2) / 2
    row.time_traded = math.log(state.seconds_a_bar / step) * (3 if step >= DAY else 1)
    row.has_volume = baseline.volume.count > 0
    row.return_per_height = 2 * log_ratio(2 * changes[ewma.SLOWEST], heights[ewma.SLOWEST])
    row.height_per_return = coming.height_scale / coming.return_scale
    row.height_per_return = min(row.height_per_return, 5.0) - 1.7
    row.shock = log_ratio(baseline.shock + heights[ewma.MIDDLE], heights[ewma.MIDDLE])
    row.drift = clip(scales.drift(baseline) / baseline.return_scale, -1.0, 1.0) * 2
    state.recent_flat_share += ((baseline.flats.run > 0) - state.recent_flat_share) / 15
    thin = min(1.0, 10 * baseline.flats.share)  # so that the start of a halt leaves no trace
    row.flat_share = -math.log(1 - baseline.flats.share)
    row.recent_flat_share = 6 * thin * (state.recent_flat_share - baseline.flats.share)
    row.flat_run = baseline.flats.share * math.log(1 + baseline.flats.run)


@kernel
def write_events(state: Row, sums: Float32s, bar: Row, volume: float, row: Row) -> None:
    """Large moves on high volume whole quarters before each horizon, which hint at earnings."""
    now, size = state.bars, len(sums)
    large = clip(abs(bar.scaled_return) + 2 * min(abs(bar.scaled_gap), 3.0) - 3, 0, 5)
    sums[now % size] = sums[(now - 1) % size] + large * clip(volume - 0.6, 0.0, 1.5)
    for rung in range(len(_HORIZONS)):
        total = 0.0
        for quarter in range(1, _QUARTERS + 1):
            then = now - quarter * _QUARTER
            total += _between(sums, then - _LEEWAY, then + _HORIZONS[rung] + _LEEWAY)
        row.events_due[rung] = math.log(1 + total) / 1.5
    row.usual_events = math.log(1 + _between(sums, now - size + 1, now) / _QUARTERS) / 1.5
    row.recent_events = math.log(1 + _between(sums, now - _QUARTER // 2, now)) / 1.5


@kernel
def _between(sums: Float32s, after: int, through: int) -> float:
    return float(sums[max(through, 0) % len(sums)] - sums[max(after, 0) % len(sums)])


@kernel
def _mean(means: Float32s, k: int, span: float, value: float) -> float:
    means[k] += (value - means[k]) / span
    return float(means[k])
