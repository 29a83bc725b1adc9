"""Online calibration: a small step after every outcome keeps each quantile at its level."""

import math

import numpy as np

from nextbar_models.compiled import Float64s, Row, clip, kernel, struct
from nextbar_models.forecast.distribution import QUANTILE_COUNT, QUANTILE_LEVELS

CALIBRATION = struct(
    bars="i8",
    log_widths=("f8", QUANTILE_COUNT // 2),  # of the bands q05-q95, q10-q90 and q25-q75
    shifts=("f8", QUANTILE_COUNT),
    log_height="f8",
)

# Widths drift with the market and take larger steps; a bias to one side is mostly noise.
# The q10-q90 band is the one whose coverage is promised, so it is held tightest.
_BAND_SHARES = np.array([0.25, 1.0, 0.25])
# Steps are noise too, so they shrink as the history grows and the nightly model needs them less.
_WIDTH_DECAY_BARS, _LEAST_WIDTH_RATE, _MOST_WIDTH_RATE = 15.0, 0.003, 0.015
_SHIFT_RATE, _HEIGHT_RATE = 0.0005, 0.003
_LIMIT = 1.5  # a long flat stretch must not wind the corrections up


@kernel
def calibrated(calibration: Row, k: int, shape: float) -> float:
    """Quantile k of a distribution with no location and a spread of one, once calibrated."""
    band = min(k, QUANTILE_COUNT - 1 - k)
    width = math.exp(calibration.log_widths[band]) if band < QUANTILE_COUNT // 2 else 1.0
    return float(shape * width + calibration.shifts[k])


@kernel
def update_quantiles(calibration: Row, quantiles: Float64s, outcome: float) -> None:
    """A miss widens a band and a hit narrows it, in the ratio that balances at its coverage."""
    calibration.bars += 1
    rate = clip(_WIDTH_DECAY_BARS / calibration.bars, _LEAST_WIDTH_RATE, _MOST_WIDTH_RATE)
    for k in range(QUANTILE_COUNT // 2):
        missed = not quantiles[k] <= outcome <= quantiles[QUANTILE_COUNT - 1 - k]
        stepped = calibration.log_widths[k] + rate * _BAND_SHARES[k] * (
            missed - 2 * QUANTILE_LEVELS[k]
        )
        calibration.log_widths[k] = clip(stepped, -_LIMIT, _LIMIT)
    for k in range(QUANTILE_COUNT):
        stepped = calibration.shifts[k] + _SHIFT_RATE * (
            QUANTILE_LEVELS[k] - below(outcome, quantiles[k])
        )
        calibration.shifts[k] = clip(stepped, -_LIMIT, _LIMIT)


@kernel
def update_height(calibration: Row, median: float, height: float) -> None:
    stepped = calibration.log_height + _HEIGHT_RATE * (0.5 - below(height, median))
    calibration.log_height = clip(stepped, -_LIMIT, _LIMIT)


@kernel
def uncross(quantiles: Float64s) -> None:
    """Push any quantile that has crossed its inner neighbour back out to it."""
    for k in range(QUANTILE_COUNT // 2 + 1, QUANTILE_COUNT):
        quantiles[k] = max(quantiles[k], quantiles[k - 1])
        quantiles[QUANTILE_COUNT - 1 - k] = min(
            quantiles[QUANTILE_COUNT - 1 - k], quantiles[QUANTILE_COUNT - k]
        )


@kernel
def below(outcome: float, quantile: float) -> float:
    return 0.5 if outcome == quantile else 1.0 * (outcome < quantile)
