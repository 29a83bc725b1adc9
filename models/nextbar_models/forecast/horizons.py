"""Each horizon's prediction: the nightly outputs, calibrated online and made consistent.

A forecast of N bars can be scored only N bars later, and neighbouring ones share most of their
bars. So just a few, evenly spaced, are kept pending, and each counts as a fraction of an outcome.
"""

import math

import numpy as np

from nextbar_models.compiled import Float32s, Row, Rows, clip, kernel, struct
from nextbar_models.evaluation.signal_test import REASONS
from nextbar_models.features import outcomes
from nextbar_models.features.horizon_baseline import HORIZON_SCALES
from nextbar_models.forecast import horizon_distribution as dist
from nextbar_models.forecast.calibration import below, uncross
from nextbar_models.forecast.distribution import OUTPUTS, QUANTILE_COUNT
from nextbar_models.forecast.horizon_distribution import (
    COUNT,
    FIRST_CLOSE,
    FIRST_HIGH,
    HORIZON_OUTPUTS,
    growth,
)
from nextbar_models.forecast.promotion import HORIZON_LOSSES, LOSS_SPACING, record_loss

_PENDING_COUNT = 5
_PENDING = struct(
    outcome=outcomes.OUTCOME,
    scales=HORIZON_SCALES,
    nightly=("f4", HORIZON_OUTPUTS),
    # As issued, in units of the return scale.
    quantiles=("f4", COUNT),
    height="f4",
    volatility="f4",
    open="?",
    for_promotion="?",
)

HORIZON = struct(
    bars="i8",
    outcomes="f8",  # as many independent ones as those so far are worth
    shifts=("f4", COUNT),  # in units of the spread
    log_height="f8",
    log_volatility="f8",
    volatility_output="f8",  # smoothed
    volatility="f8",  # the last one
    targets=("f4", outcomes.TARGETS),  # scratch
    pending=(_PENDING, _PENDING_COUNT),
    losses=HORIZON_LOSSES,
)

# A step is 1 / the number of outcomes so far, between these bounds.
_PRIOR_OUTCOMES, _MEMORY_OUTCOMES = 300.0, 700.0
_MIRRORED = 0.15  # of a step goes to the other side's quantile: past drift does not last
_VOLATILITY_RATE = 0.15
_SMOOTHING, _LONGEST_SMOOTHING = 0.1, 6.0  # in bars: for each of the horizon's, and in all
_SLACK = 0.02
_LIMIT = 1.5
_BURN_IN_BARS = 30
_NEXT_BAR_ONLY = REASONS.index("next_bar_only")
_MEDIAN = QUANTILE_COUNT // 2


@kernel
def predict_horizons(
    states: Rows,
    horizons: Rows,
    bars: Rows,
    scales: Rows,
    nightly: Float32s,
    has_ensemble: bool,
    forecasts: Rows,
) -> None:
    """Complete `forecasts` [n, horizons], in which the next bar's close and height are written."""
    for n in range(len(bars)):
        for h in range(len(horizons)):
            state, length, forecast = states[h], horizons[h], forecasts[n, h]
            spacing = -(-length // _PENDING_COUNT)
            for slot in range(min(length, _PENDING_COUNT)):
                pending = state.pending[slot]
                if pending.open:
                    outcomes.extend(pending.outcome, bars[n])
                    if pending.outcome.bars == length:
                        _learn(state, pending, bars[n].time, spacing / length)
            outputs = nightly[n, OUTPUTS + h * HORIZON_OUTPUTS :]
            _write(state, scales[n, h], outputs, h > 0, forecast)
            forecast.volatility = _volatility(state, scales[n, h], outputs[dist.VOLATILITY], length)
            if h:
                _extend_shorter(forecasts[n, h - 1], forecast)
                _write_rest(forecasts[n, 0], length, forecast)
            _order_extremes(forecast)
            state.bars += 1
            if state.bars > _BURN_IN_BARS and state.bars % spacing == 0:
                pending = state.pending[state.bars // spacing % min(length, _PENDING_COUNT)]
                _keep(scales[n, h], outputs, forecast, pending)
                pending.for_promotion = has_ensemble and state.bars % LOSS_SPACING < spacing


@kernel
def _write(state: Row, scales: Row, outputs: Float32s, longer: bool, forecast: Row) -> None:
    unit, spread = scales.return_scale, growth(outputs[dist.SPREAD])
    wick = growth(outputs[dist.WICK]) * np.float32(scales.height_scale / unit)
    centre = 0.0 if longer else forecast.expected_return
    for k in range(COUNT):
        scaled = dist.quantile(k, spread, outputs[dist.SKEW], outputs[dist.TAILS], wick)
        value = centre + unit * (scaled + spread * state.shifts[k])
        if k < FIRST_CLOSE:
            forecast.low_quantiles[k] = value
        elif k >= FIRST_HIGH:
            forecast.high_quantiles[k - FIRST_HIGH] = value
        elif longer:
            forecast.quantiles[_close_index(k)] = value
    forecast.gap_seconds = scales.pause_seconds
    if longer:
        uncross(forecast.quantiles[:])
        height = growth(outputs[dist.HEIGHT]) * math.exp(state.log_height)
        forecast.expected_height = scales.height_scale * height


@kernel
def _volatility(state: Row, scales: Row, output: float, length: int) -> float:
    """Positions are sized from it and every change is a trade, so beyond one bar it is steadied.

    The network's correction is smoothed, and the result moves only as far as it must to stay
    within _SLACK of the estimate.
    """
    span = min(1 + (length - 1) * _SMOOTHING, _LONGEST_SMOOTHING)
    state.volatility_output += (output - state.volatility_output) / span
    correction = growth(np.float32(state.volatility_output)) * math.exp(state.log_volatility)
    estimate = scales.volatility * correction
    slack = 1 + _SLACK * (length > 1)
    state.volatility = clip(state.volatility, estimate / slack, estimate * slack)
    return float(state.volatility)


@kernel
def _extend_shorter(shorter: Row, forecast: Row) -> None:
    """More bars can only reach further."""
    for k in range(FIRST_CLOSE):
        forecast.low_quantiles[k] = min(forecast.low_quantiles[k], shorter.low_quantiles[k])
        forecast.high_quantiles[k] = max(forecast.high_quantiles[k], shorter.high_quantiles[k])
    forecast.volatility = max(forecast.volatility, shorter.volatility)
    forecast.expected_height = max(forecast.expected_height, shorter.expected_height)


@kernel
def _order_extremes(forecast: Row) -> None:
    """From the median outwards, push each beyond the close's quantile and its inner neighbour."""
    lows, highs, closes = forecast.low_quantiles, forecast.high_quantiles, forecast.quantiles
    low, high = np.inf, -np.inf
    for k in range(FIRST_CLOSE):
        outwards = min(k, _MEDIAN)
        low = min(low, lows[FIRST_CLOSE - 1 - k], closes[_MEDIAN - outwards])
        high = max(high, highs[k], closes[_MEDIAN + outwards])
        lows[FIRST_CLOSE - 1 - k], highs[k] = low, high


@kernel
def _write_rest(next_bar: Row, length: int, forecast: Row) -> None:
    """A longer horizon has no direction, and its naive forecast grows with the root of time."""
    forecast.expected_return = forecast.p_up = np.nan
    forecast.reason = _NEXT_BAR_ONLY
    for k in range(QUANTILE_COUNT):
        forecast.naive_quantiles[k] = next_bar.naive_quantiles[k] * math.sqrt(length)
    forecast.naive_height = next_bar.naive_height * math.sqrt(length)
    forecast.halted = next_bar.halted
    forecast.return_feasible = next_bar.return_feasible
    forecast.height_feasible = next_bar.height_feasible


@kernel
def _keep(scales: Row, outputs: Float32s, forecast: Row, pending: Row) -> None:
    unit = pending.scales.return_scale = scales.return_scale
    pending.scales.height_scale = scales.height_scale
    pending.open = True
    outcomes.start(pending.outcome)
    for j in range(HORIZON_OUTPUTS):
        pending.nightly[j] = outputs[j]
    for k in range(FIRST_CLOSE):
        pending.quantiles[k] = forecast.low_quantiles[k] / unit
        pending.quantiles[FIRST_HIGH + k] = forecast.high_quantiles[k] / unit
    for k in range(FIRST_CLOSE, FIRST_HIGH):
        pending.quantiles[k] = forecast.quantiles[_close_index(k)] / unit
    pending.height, pending.volatility = forecast.expected_height / unit, forecast.volatility / unit


@kernel
def _learn(state: Row, pending: Row, time: int, worth: float) -> None:
    """Take a Newton step on each quantile's pinball loss, now that the last bar has closed."""
    targets = state.targets[:]
    pending.open = False
    outcomes.write_targets(pending.outcome, pending.scales, targets)
    if not targets[outcomes.WEIGHT]:
        return
    if pending.for_promotion:
        loss = dist.horizon_loss(pending.nightly[:], targets)
        record_loss(state.losses, time, pending.scales.return_scale * loss)
    state.outcomes += worth
    rate = worth / min(_PRIOR_OUTCOMES + state.outcomes, _MEMORY_OUTCOMES)
    shifts = state.shifts
    for k in range(COUNT):
        miss = dist.LEVELS[k] - below(targets[dist.TARGET_OF[k]], pending.quantiles[k])
        step = rate * dist.SPARSITY[k] * miss
        shifts[k] = clip(shifts[k] + (1 - _MIRRORED) * step, -_LIMIT, _LIMIT)
        shifts[COUNT - 1 - k] = clip(shifts[COUNT - 1 - k] - _MIRRORED * step, -_LIMIT, _LIMIT)
    miss = 0.5 - below(targets[outcomes.HEIGHT], pending.height)
    state.log_height = clip(state.log_height + 1.5 * rate * miss, -_LIMIT, _LIMIT)
    surprise = min(targets[outcomes.SQUARES] / pending.volatility**2, 2 * dist.LARGEST_SURPRISE)
    stepped = state.log_volatility + _VOLATILITY_RATE * rate * (surprise - 1)
    state.log_volatility = clip(stepped, -_LIMIT, _LIMIT)


@kernel
def _close_index(k: int) -> int:
    """Where the distribution's quantile k is among the published ones, which have a median."""
    return k - FIRST_CLOSE + (k >= COUNT // 2)
