"""From the two networks' outputs to the forecast that is served.

The nightly model gives the distribution. The fast network shifts and scales it, as far as its
record has earned. Calibration then nudges the quantiles, and the signal is decided last.
"""

import math

import numpy as np

from nextbar_models.compiled import Float32s, Row, Rows, clip, kernel
from nextbar_models.evaluation.signal_test import EDGE, EVIDENCE, bet, reason, settle
from nextbar_models.forecast.calibration import (
    CALIBRATION,
    calibrated,
    nudge_height,
    nudge_quantiles,
    put_in_order,
)
from nextbar_models.forecast.distribution import (
    COUNT,
    HEIGHT,
    LOCATION,
    LOCATION_GAIN,
    OUTPUTS,
    SHAPE,
    SKEW,
    SPREAD,
    TAILS,
    bar_loss,
    shape,
    stretch,
)
from nextbar_models.forecast.ensemble import LOSSES, note_loss
from nextbar_models.series import FIRST_FORECAST

SAYS = np.dtype(
    [
        ("advice", "f8", 2),
        ("say", "f8", 2),
        ("with_outcome", "f8", 2),
        ("with_itself", "f8", 2),
        ("with_other", "f8"),
    ],
    align=True,
)

_LARGEST_SAY = 1.5


@kernel
def blend(says: Row, first: float, second: float) -> float:
    """The weighted advice, which is remembered until its outcome is known."""
    says.advice[0], says.advice[1] = first, second
    return float(says.say[0] * first + says.say[1] * second)


@kernel
def review(says: Row, outcome: float, memory_bars: float, doubt: float, trust: float) -> None:
    """Refit by one sweep of coordinate descent from the last fit.

    Without evidence the first adviser's say is `trust` and the second's is zero; `doubt` is the
    ridge penalty that holds them there.
    """
    kept = 1 - 1 / memory_bars
    says.with_other = kept * says.with_other + says.advice[0] * says.advice[1]
    for k in range(2):
        says.with_outcome[k] = kept * says.with_outcome[k] + says.advice[k] * outcome
        says.with_itself[k] = kept * says.with_itself[k] + says.advice[k] ** 2
        unexplained = says.with_outcome[k] - says.with_other * says.say[1 - k]
        prior = doubt * trust if k == 0 else 0.0
        says.say[k] = clip((unexplained + prior) / (says.with_itself[k] + doubt), 0.0, _LARGEST_SAY)


PREDICTION = np.dtype(
    [
        ("expected_return", "f8"),
        ("quantiles", "f8", COUNT),
        ("p_up", "f8"),
        ("expected_height", "f8"),
        # The naive forecast: no direction, and the mean sizes of the last 22 bars or so.
        ("naive_quantiles", "f8", COUNT),
        ("naive_height", "f8"),
        ("gap_seconds", "i8"),
        ("signal", "i1"),
        ("reason", "u1"),
        ("return_feasible", "?"),
        ("height_feasible", "?"),
    ]
)

ISSUER = np.dtype(
    [
        ("bars", "i8"),
        # The last forecast, until its bar closes.
        ("quantiles", "f8", COUNT),
        ("height", "f8"),
        ("return_scale", "f8"),
        ("height_scale", "f8"),
        ("nightly_spread", "f8"),
        ("nightly", "f4", OUTPUTS),
        ("nightly_spoke", "?"),
        # What has been learned from the ones before.
        ("recent_surprise", "f8"),
        ("usual_surprise", "f8"),
        ("dissent", "f8"),
        ("usual_dissent", "f8"),
        ("lean_says", SAYS),
        ("height_says", SAYS),
        ("calibration", CALIBRATION),
        ("evidence", EVIDENCE),
        ("losses", LOSSES),
    ],
    align=True,
)

_LEAN_MEMORY, _LEAN_DOUBT, _NIGHTLY_TRUST = 1_500.0, 50.0, 0.5
_HEIGHT_MEMORY, _HEIGHT_DOUBT = 1_000.0, 3.0
_SPREAD_SHARE = 0.3  # of the height's correction; returns are too noisy to earn one of their own
_RECENT_BARS, _USUAL_BARS = 20.0, 600.0
_LARGEST_RETURN, _LARGEST_LOG = 3.0, 1.5
_ODDS_SLOPE = 1.35  # four times the density of SHAPE at its centre
_UNSETTLED_BARS = 30


@kernel
def issue(
    states: Rows,
    facts: Rows,
    predictions: Rows,
    nightly: Float32s,
    nightly_speaks: bool,
    fast_speaks: bool,
    cost: float,
    forecasts: Rows,
) -> None:
    """For each bar, learn from how the last forecast fared and write the next."""
    state = states[0]
    for n in range(len(facts)):
        bar, opinion, forecast = facts[n], predictions[n], forecasts[n]
        if state.bars > _UNSETTLED_BARS:
            _learn(state, bar, cost)
        state.bars += 1
        state.return_scale, state.height_scale = bar.return_scale, bar.height_scale
        state.nightly_spoke = nightly_speaks
        for j in range(OUTPUTS):
            state.nightly[j] = nightly[n, j]
        _write_distribution(state, bar, opinion, fast_speaks, forecast)
        _write_context(bar, opinion, forecast)
        warm = state.bars >= FIRST_FORECAST
        if warm:
            bet(state.evidence, forecast.expected_return, state.quantiles[:], cost)
        forecast.reason = reason(state.evidence, warm, opinion.return_feasible)
        forecast.signal = state.evidence.side if forecast.reason == EDGE else 0


@kernel
def _learn(state: Row, bar: Row, cost: float) -> None:
    settle(state.evidence, bar.change - bar.gap, cost)
    if not bar.informative:
        return
    if state.nightly_spoke:
        targets = bar.scaled_return, bar.scaled_height
        scales = state.return_scale, state.height_scale
        note_loss(state.losses, bar.time, bar_loss(state.nightly, targets, scales))
    change = clip(bar.scaled_return / state.nightly_spread, -_LARGEST_RETURN, _LARGEST_RETURN)
    review(state.lean_says, change, _LEAN_MEMORY, _LEAN_DOUBT, _NIGHTLY_TRUST)
    nudge_quantiles(state.calibration, state.quantiles[:], bar.change)
    if not bar.range_expected:
        return
    nudge_height(state.calibration, state.height, bar.height)
    if bar.height > 0:
        surprise = math.log(bar.scaled_height) - state.nightly[HEIGHT] - state.usual_surprise
        surprise = clip(surprise, -_LARGEST_LOG, _LARGEST_LOG)
        review(state.height_says, surprise, _HEIGHT_MEMORY, _HEIGHT_DOUBT, 0.0)
        state.recent_surprise += (surprise - state.recent_surprise) / _RECENT_BARS
        state.usual_surprise += surprise / _USUAL_BARS


@kernel
def _write_distribution(
    state: Row, bar: Row, opinion: Row, fast_speaks: bool, forecast: Row
) -> None:
    nightly = state.nightly
    state.nightly_spread = stretch(nightly[SPREAD])
    nightly_lean = LOCATION_GAIN * nightly[LOCATION] / state.nightly_spread
    fast_lean = fast_speaks * opinion.scaled_return / state.nightly_spread
    lean = blend(state.lean_says, nightly_lean, fast_lean)

    if bar.informative:
        state.usual_dissent += state.dissent / _USUAL_BARS
    state.dissent = dissent = opinion.log_height - nightly[HEIGHT] - state.usual_dissent
    taller = blend(state.height_says, state.recent_surprise, fast_speaks * dissent)

    spread = bar.return_scale * stretch(nightly[SPREAD] + _SPREAD_SHARE * taller)
    forecast.expected_return = bar.return_scale * state.nightly_spread * lean
    forecast.p_up = 1 / (1 + stretch(-_ODDS_SLOPE * lean))
    for k in range(COUNT):
        offset = calibrated(state.calibration, k, float(shape(k, nightly[SKEW], nightly[TAILS])))
        state.quantiles[k] = forecast.expected_return + spread * offset
    put_in_order(state.quantiles[:])
    for k in range(COUNT):
        forecast.quantiles[k] = state.quantiles[k]
    log_height = nightly[HEIGHT] + taller + state.calibration.log_height
    forecast.expected_height = state.height = bar.height_scale * stretch(log_height)


@kernel
def _write_context(bar: Row, opinion: Row, forecast: Row) -> None:
    for k in range(COUNT):
        forecast.naive_quantiles[k] = bar.naive_spread * SHAPE[k]
    forecast.naive_height = bar.naive_height
    forecast.gap_seconds = bar.pause_seconds
    forecast.return_feasible = opinion.return_feasible
    forecast.height_feasible = opinion.height_feasible
