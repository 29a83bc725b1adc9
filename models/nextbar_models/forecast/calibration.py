"""Keeping quantiles true to their levels, by nudging them after every outcome."""

import math

import numpy as np

from nextbar_models.compiled import Float64s, Row, clip, kernel
from nextbar_models.forecast.distribution import COUNT, LEVELS

CALIBRATION = np.dtype(
    [
        ("bars", "i8"),
        ("log_widths", "f8", COUNT // 2),  # of the bands q05-q95, q10-q90 and q25-q75
        ("shifts", "f8", COUNT),
        ("log_height", "f8"),
    ],
    align=True,
)

# Widths drift with the market and are nudged faster; a lean to one side is mostly noise.
# The q10-q90 band is the one whose coverage is promised, so it is held tightest.
_BAND_SHARES = np.array([0.25, 1.0, 0.25])
# Nudges are noise too, so they shrink as the history grows and the nightly model needs them less.
_WIDTH_PATIENCE, _LEAST_WIDTH_RATE, _MOST_WIDTH_RATE = 40.0, 0.003, 0.015
_SHIFT_RATE, _HEIGHT_RATE = 0.0005, 0.003
_LIMIT = 1.5  # a long flat stretch must not wind the nudges up


@kernel
def calibrated(calibration: Row, k: int, shape: float) -> float:
    """Quantile k of a distribution with no location and a spread of one, after its nudges."""
    band = min(k, COUNT - 1 - k)
    width = math.exp(calibration.log_widths[band]) if band < COUNT // 2 else 1.0
    return float(shape * width + calibration.shifts[k])


@kernel
def nudge_quantiles(calibration: Row, quantiles: Float64s, outcome: float) -> None:
    """A miss widens a band and a hit narrows it, in the ratio that balances at its coverage."""
    calibration.bars += 1
    rate = clip(_WIDTH_PATIENCE / calibration.bars, _LEAST_WIDTH_RATE, _MOST_WIDTH_RATE)
    for k in range(COUNT // 2):
        missed = not quantiles[k] <= outcome <= quantiles[COUNT - 1 - k]
        nudged = calibration.log_widths[k] + rate * _BAND_SHARES[k] * (missed - 2 * LEVELS[k])
        calibration.log_widths[k] = clip(nudged, -_LIMIT, _LIMIT)
    for k in range(COUNT):
        nudged = calibration.shifts[k] + _SHIFT_RATE * (LEVELS[k] - _below(outcome, quantiles[k]))
        calibration.shifts[k] = clip(nudged, -_LIMIT, _LIMIT)


@kernel
def nudge_height(calibration: Row, median: float, height: float) -> None:
    nudged = calibration.log_height + _HEIGHT_RATE * (0.5 - _below(height, median))
    calibration.log_height = clip(nudged, -_LIMIT, _LIMIT)


@kernel
def put_in_order(quantiles: Float64s) -> None:
    """Push any quantile that has crossed its inner neighbour back out to it."""
    for k in range(COUNT // 2 + 1, COUNT):
        quantiles[k] = max(quantiles[k], quantiles[k - 1])
        quantiles[COUNT - 1 - k] = min(quantiles[COUNT - 1 - k], quantiles[COUNT - k])


@kernel
def _below(outcome: float, quantile: float) -> float:
    return 0.5 if outcome == quantile else 1.0 * (outcome < quantile)
