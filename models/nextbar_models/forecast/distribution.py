"""The distribution of the next N bars, as ten outputs of a network describe it, and its loss.

    quantile_k = location + g(spread)·(SHAPE_k + Σ_j shape_j·BASIS_kj) + g(wick)·WICK_k·height scale
    height     = g(height)·height scale
    volatility = g(volatility)·baseline volatility

The quantiles are those of the lowest low, the last close and the highest high, in units of the
horizon's return scale. The wick has a scale of its own because a gap moves the close but adds no
range. g(x) = x + √(1 + x²) is close to exp(x) near zero, and far cheaper. Outputs of zero give
the baseline, and each stage adds its outputs to those of the stages before.

A network has these outputs for each horizon of its ladder, and then the next bar's location.
"""

import math

import numpy as np
from numpy import float32 as f32

from nextbar_models.compiled import Float32s, kernel, vector_kernel
from nextbar_models.features import targets as target
from nextbar_models.features.targets import HEIGHT_SCALE, SQUARES, WEIGHT
from nextbar_models.nn.losses import pinball

QUANTILES = (0.05, 0.10, 0.25, 0.50, 0.75, 0.90, 0.95)
LOW_QUANTILES = (0.01, 0.05, 0.10, 0.25, 0.50)
HIGH_QUANTILES = (0.50, 0.75, 0.90, 0.95, 0.99)
QUANTILE_COUNT = len(QUANTILES)

SPREAD, WICK, HEIGHT, VOLATILITY, FIRST_SHAPE = range(5)
OUTPUTS = 10

LEVELS = np.array([*LOW_QUANTILES, *QUANTILES, *HIGH_QUANTILES], f32)
COUNT = len(LEVELS)
FIRST_CLOSE, FIRST_HIGH = len(LOW_QUANTILES), len(LOW_QUANTILES) + QUANTILE_COUNT
TARGET_OF = np.repeat(
    [target.LOW, target.CLOSE, target.HIGH], [FIRST_CLOSE, QUANTILE_COUNT, len(HIGH_QUANTILES)]
)

# The five quantiles of the low, then the three of the close that lie below its median. Those
# above are their mirror images, so that quantile k mirrors quantile COUNT - 1 - k.
_BELOW = np.array(
    [  # shape, wick, then the basis: skew and tails of all, of the far tails, and of the extremes
        [-3.65, -0.38, 0.60, -1.00, 0.8, -0.8, 0.1, 0.1],
        [-2.10, -0.31, 0.30, -0.30, 0.0, 0.0, 0.1, 0.1],
        [-1.54, -0.31, 0.18, -0.09, 0.0, 0.0, 0.1, 0.05],
        [-0.75, -0.33, 0.05, 0.06, 0.0, 0.0, 0.1, -0.05],
        [0.00, -0.42, 0.00, 0.00, 0.0, 0.0, 0.1, -0.15],
        [-2.10, 0.00, 0.30, -0.30, 0.0, 0.0, 0.0, 0.0],
        [-1.54, 0.00, 0.18, -0.09, 0.0, 0.0, 0.0, 0.0],
        [-0.75, 0.00, 0.05, 0.06, 0.0, 0.0, 0.0, 0.0],
    ]
)
_TABLE = np.vstack([_BELOW, np.zeros(8), _BELOW[::-1] * [-1, -1, 1, -1, 1, -1, 1, -1]])
_SHAPE, _WICK, _BASIS = (np.array(part, f32) for part in (*_TABLE.T[:2], _TABLE[:, 2:]))

SHAPE = _TABLE[FIRST_CLOSE:FIRST_HIGH, 0].copy()
"""The close's: close to Student's t with five degrees of freedom and a mean absolute value of 1."""

LOCATION_GAIN = 0.7  # direction is mostly noise, so it is learned slowly
# It is learned from the close alone. The extremes would teach it their skew as a direction.
_LOCATED = (LOCATION_GAIN * (TARGET_OF == target.CLOSE)).astype(f32)
_HEIGHT_WEIGHT, _VOLATILITY_WEIGHT = 0.3, 0.15


def output_count(ladder: tuple[int, ...]) -> int:
    return OUTPUTS * len(ladder) + 1


@vector_kernel
def growth(output: f32) -> f32:
    """The factor that an output stands for."""
    bounded = min(max(output, f32(-20)), f32(20))
    return f32(bounded + np.sqrt(f32(1) + bounded * bounded))


@kernel
def quantile(k: int, outputs: Float32s, spread: f32, wick: f32) -> float:
    """Without its location. `spread` is a factor, and `wick` a factor times the height scale."""
    shape = _SHAPE[k]
    for j in range(OUTPUTS - FIRST_SHAPE):
        shape += outputs[FIRST_SHAPE + j] * _BASIS[k, j]
    return float(spread * shape + wick * _WICK[k])


@kernel
def largest_surprise(bars: int) -> float:
    """The most that squared returns count for, over their forecast, so that no crash rules."""
    return 6 + 19 / bars


@kernel
def loss(bars: int, outputs: Float32s, location: float, targets: Float32s) -> float:
    """The mean pinball loss, plus shares of the height's error and of the volatility's QLIKE."""
    spread, wick = growth(outputs[SPREAD]), growth(outputs[WICK]) * targets[HEIGHT_SCALE]
    total = 0.0
    for k in range(COUNT):
        value = _LOCATED[k] * location + quantile(k, outputs, spread, wick)
        total += pinball(LEVELS[k], value, targets[TARGET_OF[k]]) / COUNT
    height = growth(outputs[HEIGHT]) * targets[HEIGHT_SCALE]
    total += _HEIGHT_WEIGHT * abs(height - targets[target.HEIGHT])
    # QLIKE but for a term that no output changes; beyond the largest surprise it grows slowly.
    factor = growth(outputs[VOLATILITY])
    surprise = targets[SQUARES] / factor**2
    largest = largest_surprise(bars)
    if surprise > largest:
        surprise = largest * (1 + math.log(surprise / largest))
    return float(total + _VOLATILITY_WEIGHT * (surprise / 2 + math.log(factor)))


SCRATCH_ROWS = 4


@vector_kernel
def loss_slopes(
    bars: int,
    outputs: Float32s,
    locations: Float32s,
    targets: Float32s,
    slopes: Float32s,
    scratch: Float32s,
) -> None:
    """∂ weight·loss / ∂ outputs, for outputs [OUTPUTS, batch] and targets [TARGETS, batch].

    The slopes at the locations are left in `scratch[0]`. Each loop runs along the batch and
    touches few rows, so that it is vectorised.
    """
    batch, largest = outputs.shape[1], f32(largest_surprise(bars))
    at_location, spreads, wicks, values = scratch[0], scratch[1], scratch[2], scratch[3]
    for b in range(batch):
        at_location[b] = 0
        spreads[b] = growth(outputs[SPREAD, b])
        wicks[b] = growth(outputs[WICK, b]) * targets[HEIGHT_SCALE, b]
    for j in range(OUTPUTS):
        for b in range(batch):
            slopes[j, b] = 0
    for k in range(COUNT):
        actual, level, wick, located = targets[TARGET_OF[k]], LEVELS[k], _WICK[k], _LOCATED[k]
        for b in range(batch):
            values[b] = _SHAPE[k]
        for j in range(OUTPUTS - FIRST_SHAPE):
            _add_multiple(values, _BASIS[k, j], outputs[FIRST_SHAPE + j])
        for b in range(batch):
            values[b] *= spreads[b]
        for b in range(batch):
            value = located * locations[b] + values[b] + wicks[b] * wick
            slope = (f32(actual[b] < value) - level) * f32(1 / COUNT)
            at_location[b] += slope * located
            slopes[SPREAD, b] += slope * values[b]
            slopes[WICK, b] += slope * wick * wicks[b]
            values[b] = slope * spreads[b]
        for j in range(OUTPUTS - FIRST_SHAPE):
            _add_multiple(slopes[FIRST_SHAPE + j], _BASIS[k, j], values)
    for b in range(batch):
        at_location[b] *= targets[WEIGHT, b]
    for b in range(batch):
        height = growth(outputs[HEIGHT, b]) * targets[HEIGHT_SCALE, b]
        too_high = height > targets[target.HEIGHT, b]
        slopes[HEIGHT, b] = f32(_HEIGHT_WEIGHT) * (height if too_high else -height)
    for b in range(batch):
        factor = growth(outputs[VOLATILITY, b])
        surprise = min(targets[SQUARES, b] / (factor * factor), largest)
        slopes[VOLATILITY, b] = f32(_VOLATILITY_WEIGHT) * (f32(1) - surprise)
    for j in range(OUTPUTS):
        bends = f32(j < FIRST_SHAPE)  # d ln g / dx = 1 / √(1 + x²)
        for b in range(batch):
            slopes[j, b] *= targets[WEIGHT, b] / np.sqrt(f32(1) + bends * outputs[j, b] ** 2)


@vector_kernel
def _add_multiple(totals: Float32s, factor: f32, values: Float32s) -> None:
    if factor != 0:
        for b in range(len(totals)):
            totals[b] += factor * values[b]
