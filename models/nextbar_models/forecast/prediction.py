"""From the models' outputs to the prediction of each horizon, and learning from its outcome.

The base model's outputs and the nightly networks' are added, and interpolated between the
horizons of the ladder. The fast method corrects the next bar. The result is calibrated, put in
log units and ordered.

A forecast of N bars can be scored only N bars later, and neighbouring ones share most of their
bars. So just a few, evenly spaced, are kept pending, and each counts as a fraction of an outcome.
"""

import math
from functools import cache

import numpy as np

from nextbar_models.compiled import Float32s, Row, Rows, clip, kernel, struct
from nextbar_models.config import BASE_LADDER, LADDER, Stage
from nextbar_models.evaluation.signal_test import NEXT_BAR_ONLY
from nextbar_models.features import targets as target
from nextbar_models.features.horizon_baseline import HORIZON_SCALES
from nextbar_models.forecast import calibration, next_bar
from nextbar_models.forecast import distribution as dist
from nextbar_models.forecast.calibration import CALIBRATION, SAID, SAID_HEIGHT, SAID_VOLATILITY
from nextbar_models.forecast.distribution import (
    COUNT,
    FIRST_CLOSE,
    FIRST_HIGH,
    OUTPUTS,
    QUANTILE_COUNT,
    growth,
)
from nextbar_models.forecast.next_bar import NEXT_BAR
from nextbar_models.forecast.promotion import LOSSES, add_bar, record_loss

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

_PENDING_COUNT = 5
_PENDING = struct(
    run=target.RUN,
    scales=HORIZON_SCALES,
    outputs=("f4", OUTPUTS),
    nightly_location="f4",
    location="f4",
    uncalibrated=("f4", SAID),
    lacking="u1",
    open="?",
)
HORIZON = struct(
    calibrations=(CALIBRATION, 2),  # of forecasts with their extras, and of those without
    pending=(_PENDING, _PENDING_COUNT),
    volatility_factor="f8",  # smoothed
    volatility="f8",  # the last one
)
"""The state of one horizon."""
PREDICTOR = struct(bars="i8", next_bar=NEXT_BAR, losses=LOSSES)
"""The state that all horizons share."""

_PLACE = struct(bars="i8", rung="i8", shares=("f4", len(BASE_LADDER)))
_SCRATCH = struct(pending=_PENDING, said=("f4", SAID), targets=("f4", target.TARGETS))
_SMOOTHING, _LONGEST_SMOOTHING = 0.1, 6.0  # in bars: for each of the horizon's, and in all
_SLACK = 0.02
_BURN_IN_BARS = 30
_MEDIAN = QUANTILE_COUNT // 2
_DRIFT_AGAINST = 2.5


@cache
def places(horizons: tuple[int, ...]) -> Rows:
    """Each horizon's rung of the ladder or -1, and its weights for interpolating in ln N."""
    found = np.zeros(len(horizons), _PLACE)
    found["bars"] = horizons
    found["rung"] = [LADDER.index(bars) if bars in LADDER else -1 for bars in horizons]
    for rung, alone in enumerate(np.eye(len(BASE_LADDER))):
        found["shares"][:, rung] = np.interp(np.log(horizons), np.log(BASE_LADDER), alone)
    return found


def predict(
    state: Rows,
    horizons: Rows,
    places: Rows,
    bars: Rows,
    scales: Rows,
    outputs: Float32s,
    online: Rows,
    stages: Stage,
    cost: float,
) -> Rows:
    """For each bar, learn from the forecasts that it ends, and give PREDICTION[n, horizons]."""
    forecasts = np.zeros((len(bars), len(places)), PREDICTION)
    used = Stage.FAST in stages, Stage.CALIBRATION in stages
    scratch = np.zeros(1, _SCRATCH)
    _predict(
        state, horizons, places, bars, scales, outputs, online, *used, cost, scratch, forecasts
    )
    return forecasts


@kernel
def _predict(
    states: Rows,
    horizons: Rows,
    places: Rows,
    bars: Rows,
    scales: Rows,
    outputs: Float32s,
    online: Rows,
    fast: bool,
    calibrates: bool,
    cost: float,
    scratches: Rows,
    forecasts: Rows,
) -> None:
    state, scratch = states[0], scratches[0]
    for n in range(len(bars)):
        bar = bars[n]
        state.bars += 1
        add_bar(state.losses, bar.time)
        if state.bars > _BURN_IN_BARS:
            next_bar.learn(state.next_bar, bar, cost)
        for h in range(len(places)):
            horizon, place, forecast = horizons[h], places[h], forecasts[n, h]
            _learn(state, horizon, place, bar, calibrates, scratch.targets[:])
            spacing = _spacing(place.bars)
            made = scratch.pending
            if state.bars >= _BURN_IN_BARS and state.bars % spacing == 0:
                made = horizon.pending[state.bars // spacing % min(place.bars, _PENDING_COUNT)]
            _open(place, scales[n, h], outputs[n], made)
            made.lacking = bar.lacking
            if h == 0:
                next_bar.correct(state.next_bar, bar, online[n], fast, made)
            calibration.calibrate(
                horizon.calibrations[made.lacking], made.uncalibrated[:], scratch.said[:]
            )
            _write(made, place.bars, scratch.said[:], forecast)
            _write_naive(bar, online[n], place.bars, forecast)
            if h == 0:
                next_bar.write_direction(state.next_bar, state.bars, made, cost, forecast)
            else:
                forecast.expected_return = forecast.p_up = np.nan
                forecast.reason = NEXT_BAR_ONLY
                _steady(horizon, place.bars, state.bars, made.scales.volatility, forecast)
                _extend_shorter(forecasts[n, h - 1], forecast)
            _order_extremes(forecast)


@kernel
def _spacing(bars: int) -> int:
    """How many bars lie between a horizon's pending forecasts."""
    return -(-bars // _PENDING_COUNT)


@kernel
def _learn(
    state: Row, horizon: Row, place: Row, bar: Row, calibrates: bool, targets: Float32s
) -> None:
    """Add the bar to each pending forecast's outcome, and learn from the one that it ends."""
    for slot in range(_PENDING_COUNT):
        pending = horizon.pending[slot]
        if not pending.open:
            continue
        target.extend(pending.run, bar, pending.scales.drift)
        if pending.run.bars < place.bars:
            continue
        pending.open = False
        target.write_targets(pending.run, pending.scales, targets)
        if not targets[target.WEIGHT]:
            continue
        if place.rung >= 0 and not pending.lacking:
            loss = dist.loss(place.bars, pending.outputs[:], pending.nightly_location, targets)
            record_loss(state.losses, place.rung, pending.scales.return_scale * loss)
        if calibrates:
            worth, said = _spacing(place.bars) / place.bars, pending.uncalibrated[:]
            calibration.learn(
                horizon.calibrations[pending.lacking], said, pending.location, targets, worth
            )


@kernel
def _open(place: Row, scales: Row, ladder: Float32s, made: Row) -> None:
    """Start a forecast with what the networks say of its horizon."""
    made.open, made.scales = True, scales
    target.start(made.run)
    outputs, said = made.outputs[:], made.uncalibrated
    for j in range(OUTPUTS):
        outputs[j] = 0
        for rung in range(len(BASE_LADDER)):
            outputs[j] += place.shares[rung] * ladder[rung * OUTPUTS + j]
    made.nightly_location, made.location = ladder[len(ladder) - 1] * (place.bars == 1), 0.0
    height_scale = scales.height_scale / scales.return_scale
    spread, wick = growth(outputs[dist.SPREAD]), growth(outputs[dist.WICK]) * height_scale
    for k in range(COUNT):
        said[k] = dist.quantile(k, outputs, spread, wick)
    said[SAID_HEIGHT] = growth(outputs[dist.HEIGHT]) * height_scale
    said[SAID_VOLATILITY] = growth(outputs[dist.VOLATILITY])


@kernel
def _write(made: Row, bars: int, said: Float32s, forecast: Row) -> None:
    """Put a forecast in log units, with its drift."""
    unit, drift = made.scales.return_scale, made.scales.drift
    centre, later = unit * made.location + drift, (bars - 1) * drift
    for k in range(FIRST_CLOSE):
        forecast.low_quantiles[k] = centre - _drifted(-unit * said[k], -later)
        forecast.high_quantiles[k] = centre + _drifted(unit * said[FIRST_HIGH + k], later)
    closes = forecast.quantiles
    for k in range(QUANTILE_COUNT):
        closes[k] = centre + later + unit * said[FIRST_CLOSE + k]
    for k in range(1, _MEDIAN + 1):
        closes[_MEDIAN + k] = max(closes[_MEDIAN + k], closes[_MEDIAN + k - 1])
        closes[_MEDIAN - k] = min(closes[_MEDIAN - k], closes[_MEDIAN - k + 1])
    forecast.expected_return = centre
    forecast.expected_height = max(unit * said[SAID_HEIGHT], abs(later))
    forecast.volatility = made.scales.volatility * said[SAID_VOLATILITY]
    forecast.gap_seconds = made.scales.pause_seconds


@kernel
def _drifted(reach: float, drift: float) -> float:
    """How far an extreme lies when prices drift so far towards it.

    Against a strong drift a Brownian path reaches about reach² / (2.5·drift), and no further.
    """
    if drift >= 0:
        return reach + drift
    return reach * abs(reach) / (abs(reach) - _DRIFT_AGAINST * drift)


@kernel
def _write_naive(bar: Row, online: Row, bars: int, forecast: Row) -> None:
    """The naive forecast grows with the root of time. The verdicts are those of the next bar."""
    for k in range(QUANTILE_COUNT):
        forecast.naive_quantiles[k] = bar.naive_spread * dist.SHAPE[k] * math.sqrt(bars)
    forecast.naive_height = bar.naive_height * math.sqrt(bars)
    forecast.return_feasible = online.return_feasible
    forecast.height_feasible = online.height_feasible
    forecast.halted = bar.halted


@kernel
def _steady(horizon: Row, bars: int, seen: int, baseline: float, forecast: Row) -> None:
    """Positions are sized from the volatility and every change is a trade, so it is steadied.

    The baseline's correction is smoothed, and the result moves only as far as it must to stay
    within _SLACK of the estimate.
    """
    span = min(1 + (bars - 1) * _SMOOTHING, _LONGEST_SMOOTHING, seen)
    horizon.volatility_factor += (forecast.volatility / baseline - horizon.volatility_factor) / span
    estimate = baseline * horizon.volatility_factor
    horizon.volatility = clip(horizon.volatility, estimate / (1 + _SLACK), estimate * (1 + _SLACK))
    forecast.volatility = horizon.volatility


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
