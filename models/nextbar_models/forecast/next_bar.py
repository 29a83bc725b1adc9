"""What only the next bar has: the fast method's correction, a direction, and the signal."""

import math

from nextbar_models.compiled import Row, clip, kernel, struct
from nextbar_models.config import FIRST_FORECAST
from nextbar_models.evaluation.signal_test import (
    E_PROCESS,
    EDGE,
    INPUT_MISSING,
    open_trade,
    reason,
    score_trade,
)
from nextbar_models.forecast.calibration import SAID, SAID_HEIGHT
from nextbar_models.forecast.distribution import HEIGHT, LOCATION_GAIN, SPREAD, growth
from nextbar_models.forecast.stacking import STACKING, blend, refit

NEXT_BAR = struct(
    # What the networks said of the bar that is awaited.
    lacking="?",
    drift="f8",
    spread="f8",  # in log units
    log_height="f8",
    # What has been learned from the bars before.
    recent_residual="f8",
    mean_residual="f8",
    disagreement="f8",
    mean_disagreement="f8",
    mean_stacking=STACKING,
    height_stacking=STACKING,
    e_process=E_PROCESS,
)

_MEAN_MEMORY, _MEAN_PENALTY, _NIGHTLY_PRIOR = 1_500.0, 50.0, 0.5
_HEIGHT_MEMORY, _HEIGHT_PENALTY = 1_000.0, 3.0
_SPREAD_SHARE = 0.5  # of the height's correction; returns are too noisy to fit one of their own
_RECENT_BARS, _USUAL_BARS = 20.0, 600.0
_LARGEST_RETURN, _LARGEST_LOG = 3.0, 1.5
_ODDS_SLOPE, _LARGEST_ODDS = 1.35, 5.0  # four times the density of the close's shape at its centre


@kernel
def learn(state: Row, bar: Row, cost: float) -> None:
    """Score the pending trade, and refit how far each expert is believed."""
    score_trade(state.e_process, bar.change - bar.gap, cost)
    if bar.halted or bar.rebound or state.lacking:
        return
    change = clip((bar.change - state.drift) / state.spread, -_LARGEST_RETURN, _LARGEST_RETURN)
    refit(state.mean_stacking, change, _MEAN_MEMORY, _MEAN_PENALTY, _NIGHTLY_PRIOR)
    if bar.range_expected and bar.scaled_height > 0:
        residual = math.log(bar.scaled_height) - state.log_height - state.mean_residual
        residual = clip(residual, -_LARGEST_LOG, _LARGEST_LOG)
        refit(state.height_stacking, residual, _HEIGHT_MEMORY, _HEIGHT_PENALTY, 0.0)
        state.recent_residual += (residual - state.recent_residual) / _RECENT_BARS
        state.mean_residual += residual / _USUAL_BARS


@kernel
def correct(state: Row, bar: Row, online: Row, fast: bool, made: Row) -> None:
    """Give a forecast its location, and scale it as the online model suggests."""
    spread = growth(made.outputs[SPREAD])
    state.drift, state.spread = made.scales.drift, made.scales.return_scale * spread
    state.lacking = bar.lacking
    if bar.lacking:
        return
    nightly_mean, online_mean = LOCATION_GAIN * made.nightly_location, fast * online.scaled_return
    made.location = spread * blend(state.mean_stacking, nightly_mean / spread, online_mean / spread)

    state.log_height = math.log(growth(made.outputs[HEIGHT]))
    if bar.informative:
        state.mean_disagreement += state.disagreement / _USUAL_BARS
    state.disagreement = online.log_height - state.log_height - state.mean_disagreement
    correction = fast * blend(state.height_stacking, state.recent_residual, state.disagreement)
    correction = clip(correction, -_LARGEST_LOG, _LARGEST_LOG)
    of_spread = math.exp(_SPREAD_SHARE * correction)
    for k in range(SAID):
        made.uncalibrated[k] *= math.exp(correction) if k == SAID_HEIGHT else of_spread


@kernel
def write_direction(state: Row, bars: int, made: Row, cost: float, forecast: Row) -> None:
    odds = clip(
        _ODDS_SLOPE * forecast.expected_return / state.spread, -_LARGEST_ODDS, _LARGEST_ODDS
    )
    forecast.p_up = 1 / (1 + math.exp(-odds))
    if state.lacking:
        state.e_process.side, forecast.reason = 0, INPUT_MISSING
        return
    if bars >= FIRST_FORECAST:
        open_trade(state.e_process, forecast.expected_return, forecast.quantiles[:], cost)
    forecast.reason = reason(state.e_process, forecast.return_feasible)
    forecast.signal = state.e_process.side if forecast.reason == EDGE else 0
