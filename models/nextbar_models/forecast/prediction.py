"""From the two models' outputs to the prediction: stacking, then calibration, then the signal.

The nightly ensemble gives the distribution, and the online model shifts and scales it. Stacking
weights combine two experts' forecasts. They are the coefficients of an online ridge regression
of outcomes on those forecasts, in which older bars fade. They are never negative, so an expert
that has been wrong is ignored, not inverted.
"""

import math

import numpy as np

from nextbar_models.compiled import Float32s, Row, Rows, clip, kernel, struct
from nextbar_models.evaluation.signal_test import E_PROCESS, EDGE, open_trade, reason, score_trade
from nextbar_models.forecast import calibration
from nextbar_models.forecast import distribution as dist
from nextbar_models.forecast.calibration import CALIBRATION
from nextbar_models.forecast.distribution import HEIGHT, QUANTILE_COUNT, SPREAD, exp_clipped
from nextbar_models.forecast.promotion import LOSSES, record_loss
from nextbar_models.series import FIRST_FORECAST

STACKING = struct(
    experts=("f8", 2),
    weights=("f8", 2),
    with_outcome=("f8", 2),
    with_itself=("f8", 2),
    with_other="f8",
)

_LARGEST_WEIGHT = 1.5


@kernel
def blend(stacking: Row, first: float, second: float) -> float:
    """The weighted sum of two experts' forecasts, which are kept until the outcome is known."""
    stacking.experts[0], stacking.experts[1] = first, second
    return float(stacking.weights[0] * first + stacking.weights[1] * second)


@kernel
def refit(
    stacking: Row, outcome: float, memory_bars: float, penalty: float, prior_weight: float
) -> None:
    """Refit by one sweep of coordinate descent from the last fit.

    Without data the first expert's weight is `prior_weight` and the second's is zero; the ridge
    `penalty` holds them there.
    """
    kept = 1 - 1 / memory_bars
    stacking.with_other = kept * stacking.with_other + stacking.experts[0] * stacking.experts[1]
    for k in range(2):
        stacking.with_outcome[k] = kept * stacking.with_outcome[k] + stacking.experts[k] * outcome
        stacking.with_itself[k] = kept * stacking.with_itself[k] + stacking.experts[k] ** 2
        unexplained = stacking.with_outcome[k] - stacking.with_other * stacking.weights[1 - k]
        prior = penalty * prior_weight if k == 0 else 0.0
        stacking.weights[k] = clip(
            (unexplained + prior) / (stacking.with_itself[k] + penalty), 0.0, _LARGEST_WEIGHT
        )


PREDICTION = np.dtype(
    [
        ("expected_return", "f8"),
        ("quantiles", "f8", QUANTILE_COUNT),
        ("p_up", "f8"),
        ("expected_height", "f8"),
        ("low_quantiles", "f8", len(dist.LOW_QUANTILES)),
        ("high_quantiles", "f8", len(dist.HIGH_QUANTILES)),
        ("volatility", "f8"),
        # The naive forecast: no direction, and the mean sizes of the last 22 bars or so.
        ("naive_quantiles", "f8", QUANTILE_COUNT),
        ("naive_height", "f8"),
        ("gap_seconds", "i8"),  # all the pauses that are expected before the last bar opens
        ("signal", "i1"),
        ("reason", "u1"),
        ("return_feasible", "?"),
        ("height_feasible", "?"),
        ("halted", "?"),  # the bar that has just closed was part of a halt, and is not scored
    ]
)

PREDICTOR = struct(
    bars="i8",
    # The last forecast, until its bar closes.
    quantiles=("f8", QUANTILE_COUNT),
    height="f8",
    return_scale="f8",
    height_scale="f8",
    nightly_spread="f8",
    nightly=("f4", dist.OUTPUTS),
    had_ensemble="?",
    # What has been learned from the ones before.
    recent_residual="f8",
    mean_residual="f8",
    disagreement="f8",
    mean_disagreement="f8",
    mean_stacking=STACKING,
    height_stacking=STACKING,
    calibration=CALIBRATION,
    e_process=E_PROCESS,
    losses=LOSSES,
)

_MEAN_MEMORY, _MEAN_PENALTY, _NIGHTLY_PRIOR = 1_500.0, 50.0, 0.5
_HEIGHT_MEMORY, _HEIGHT_PENALTY = 1_000.0, 3.0
_SPREAD_SHARE = 0.5  # of the height's correction; returns are too noisy to fit one of their own
_RECENT_BARS, _USUAL_BARS = 20.0, 600.0
_LARGEST_RETURN, _LARGEST_LOG = 3.0, 1.5
_ODDS_SLOPE = 1.35  # four times the density of dist.SHAPE at its centre
_BURN_IN_BARS = 30


@kernel
def predict(
    states: Rows,
    bars: Rows,
    predictions: Rows,
    nightly: Float32s,
    has_ensemble: bool,
    use_online: bool,
    cost: float,
    forecasts: Rows,
) -> None:
    """For each bar, learn from how the last forecast fared and write the next."""
    state = states[0]
    for n in range(len(bars)):
        bar, online, forecast = bars[n], predictions[n], forecasts[n, 0]
        if state.bars > _BURN_IN_BARS:
            _learn(state, bar, cost)
        state.bars += 1
        state.return_scale, state.height_scale = bar.return_scale, bar.height_scale
        state.had_ensemble = has_ensemble
        for j in range(dist.OUTPUTS):
            state.nightly[j] = nightly[n, j]
        _write_distribution(state, bar, online, use_online, forecast)
        for k in range(QUANTILE_COUNT):
            forecast.naive_quantiles[k] = bar.naive_spread * dist.SHAPE[k]
        forecast.naive_height = bar.naive_height
        forecast.halted = bar.height == 0 and bar.change == 0
        forecast.return_feasible = online.return_feasible
        forecast.height_feasible = online.height_feasible
        if state.bars >= FIRST_FORECAST:
            open_trade(state.e_process, forecast.expected_return, state.quantiles[:], cost)
        forecast.reason = reason(state.e_process, online.return_feasible)
        forecast.signal = state.e_process.side if forecast.reason == EDGE else 0


@kernel
def _learn(state: Row, bar: Row, cost: float) -> None:
    score_trade(state.e_process, bar.change - bar.gap, cost)
    if not bar.informative:
        return
    if state.had_ensemble:
        targets = bar.scaled_return, bar.scaled_height
        scales = state.return_scale, state.height_scale
        record_loss(state.losses, bar.time, dist.bar_loss(state.nightly, targets, scales))
    change = clip(bar.scaled_return / state.nightly_spread, -_LARGEST_RETURN, _LARGEST_RETURN)
    refit(state.mean_stacking, change, _MEAN_MEMORY, _MEAN_PENALTY, _NIGHTLY_PRIOR)
    calibration.update_quantiles(state.calibration, state.quantiles[:], bar.change)
    if not bar.range_expected:
        return
    calibration.update_height(state.calibration, state.height, bar.height)
    if bar.height > 0:
        residual = math.log(bar.scaled_height) - state.nightly[HEIGHT] - state.mean_residual
        residual = clip(residual, -_LARGEST_LOG, _LARGEST_LOG)
        refit(state.height_stacking, residual, _HEIGHT_MEMORY, _HEIGHT_PENALTY, 0.0)
        state.recent_residual += (residual - state.recent_residual) / _RECENT_BARS
        state.mean_residual += residual / _USUAL_BARS


@kernel
def _write_distribution(state: Row, bar: Row, online: Row, use_online: bool, forecast: Row) -> None:
    nightly = state.nightly
    state.nightly_spread = exp_clipped(nightly[SPREAD])
    # Means are standardised: in units of the nightly spread.
    nightly_mean = dist.LOCATION_GAIN * nightly[dist.LOCATION] / state.nightly_spread
    online_mean = use_online * online.scaled_return / state.nightly_spread
    mean = blend(state.mean_stacking, nightly_mean, online_mean)

    if bar.informative:
        state.mean_disagreement += state.disagreement / _USUAL_BARS
    state.disagreement = disagreement = (
        online.log_height - nightly[HEIGHT] - state.mean_disagreement
    )
    height_correction = blend(
        state.height_stacking, state.recent_residual, use_online * disagreement
    )

    spread = bar.return_scale * exp_clipped(nightly[SPREAD] + _SPREAD_SHARE * height_correction)
    forecast.expected_return = bar.return_scale * state.nightly_spread * mean
    forecast.p_up = 1 / (1 + exp_clipped(-_ODDS_SLOPE * mean))
    for k in range(QUANTILE_COUNT):
        offset = calibration.calibrated(
            state.calibration, k, float(dist.shape(k, nightly[dist.SKEW], nightly[dist.TAILS]))
        )
        state.quantiles[k] = forecast.expected_return + spread * offset
    calibration.uncross(state.quantiles[:])
    for k in range(QUANTILE_COUNT):
        forecast.quantiles[k] = state.quantiles[k]
    log_height = nightly[HEIGHT] + height_correction + state.calibration.log_height
    forecast.expected_height = state.height = bar.height_scale * exp_clipped(log_height)
