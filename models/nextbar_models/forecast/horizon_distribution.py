"""The distribution of the next N bars, as six more outputs of a network describe it.

    close_k    = g(spread)·(SHAPE_k + skew·SKEW_k + tails·TAILS_k)
    low_k      = close_k - g(wick)·WICK_k·height scale, and high_k likewise above
    height     = g(height)·height scale
    volatility = g(volatility)·ROOT_MEAN_SQUARE

All are in units of the horizon's return scale. g(x) = x + √(1 + x²) is close to exp(x) near zero,
and far cheaper. The wick has a scale of its own because a gap moves the close but adds no range.
"""

import math

import numpy as np
from numpy import float32 as f32

from nextbar_models.compiled import Float32s, kernel, vector_kernel
from nextbar_models.features import outcomes
from nextbar_models.features.baseline import ROOT_MEAN_SQUARE
from nextbar_models.features.outcomes import HEIGHT_SCALE, SQUARES, WEIGHT

SPREAD, SKEW, TAILS, WICK, HEIGHT, VOLATILITY = range(6)
HORIZON_OUTPUTS = 6

# Below the median: the five quantiles of the low, then three of the close, whose median is zero.
# Those above are their mirror images, so that quantile k mirrors quantile COUNT - 1 - k.
_BELOW = np.array(
    [  # level, shape, skew, tails, wick, 1 / density
        [0.01, -3.65, 0.60, -1.00, -0.38, 90.0],
        [0.05, -2.10, 0.30, -0.30, -0.31, 17.0],
        [0.10, -1.54, 0.18, -0.09, -0.31, 8.0],
        [0.25, -0.75, 0.05, 0.06, -0.33, 3.0],
        [0.50, 0.00, 0.00, 0.00, -0.42, 1.7],
        [0.05, -2.10, 0.30, -0.30, 0.00, 17.0],
        [0.10, -1.54, 0.18, -0.09, 0.00, 8.0],
        [0.25, -0.75, 0.05, 0.06, 0.00, 3.7],
    ]
)
_ABOVE = _BELOW[::-1] * [-1, -1, 1, -1, -1, 1] + [1, 0, 0, 0, 0, 0]
LEVELS, _SHAPE, _SKEW, _TAILS, _WICK, SPARSITY = np.vstack([_BELOW, _ABOVE]).T.astype(f32, "C")
_SHAPE -= f32(0.25) * _SKEW  # prices fall faster than they rise
COUNT = len(LEVELS)
FIRST_CLOSE, FIRST_HIGH = 5, 11
TARGET_OF = np.repeat([outcomes.LOW, outcomes.CLOSE, outcomes.HIGH], [5, 6, 5])

LARGEST_SURPRISE = 12.0  # of squared returns over their forecast, so that no one jump rules
_HEIGHT_WEIGHT, _VOLATILITY_WEIGHT = 0.2, 0.1


@vector_kernel
def growth(output: f32) -> f32:
    """The factor that an output stands for."""
    bounded = min(max(output, f32(-20)), f32(20))
    return f32(bounded + np.sqrt(f32(1) + bounded * bounded))


@vector_kernel
def quantile(k: int, spread: f32, skew: f32, tails: f32, wick: f32) -> f32:
    """`spread` is a factor, and `wick` a factor times the height scale."""
    return f32(spread * (_SHAPE[k] + skew * _SKEW[k] + tails * _TAILS[k]) + wick * _WICK[k])


@kernel
def horizon_loss(outputs: Float32s, targets: Float32s) -> float:
    """The mean pinball loss, plus shares of the height's error and of the volatility's QLIKE."""
    spread, wick = growth(outputs[SPREAD]), growth(outputs[WICK]) * targets[HEIGHT_SCALE]
    total = 0.0
    for k in range(COUNT):
        miss = targets[TARGET_OF[k]] - quantile(k, spread, outputs[SKEW], outputs[TAILS], wick)
        total += max(LEVELS[k] * miss, (LEVELS[k] - 1) * miss) / COUNT
    height = growth(outputs[HEIGHT]) * targets[HEIGHT_SCALE]
    total += _HEIGHT_WEIGHT * abs(height - targets[outcomes.HEIGHT])
    # QLIKE but for a term that no output changes; beyond the largest surprise it grows slowly.
    factor = growth(outputs[VOLATILITY])
    surprise = targets[SQUARES] / (ROOT_MEAN_SQUARE * factor) ** 2
    if surprise > LARGEST_SURPRISE:
        surprise = LARGEST_SURPRISE * (1 + math.log(surprise / LARGEST_SURPRISE))
    return float(total + _VOLATILITY_WEIGHT * (surprise / 2 + math.log(factor)))


@vector_kernel
def horizon_loss_slopes(outputs: Float32s, targets: Float32s, slopes: Float32s) -> None:
    """∂ weight·horizon_loss / ∂ outputs, for outputs [6, batch] and targets [7, batch].

    Each loop runs along the batch and touches few rows, so that it is vectorised.
    """
    batch = outputs.shape[1]
    spreads, wicks = slopes[HEIGHT], slopes[VOLATILITY]  # borrowed until their own turn
    for b in range(batch):
        spreads[b] = growth(outputs[SPREAD, b])
        wicks[b] = growth(outputs[WICK, b]) * targets[HEIGHT_SCALE, b]
    for j in range(HEIGHT):
        for b in range(batch):
            slopes[j, b] = 0
    for k in range(COUNT):
        actual = targets[TARGET_OF[k]]
        level, shape, skew, tails, wick = LEVELS[k], _SHAPE[k], _SKEW[k], _TAILS[k], _WICK[k]
        for b in range(batch):
            close = spreads[b] * (shape + outputs[SKEW, b] * skew + outputs[TAILS, b] * tails)
            slope = (f32(actual[b] < close + wicks[b] * wick) - level) * f32(1 / COUNT)
            slopes[SPREAD, b] += slope * close
            slopes[SKEW, b] += slope * skew * spreads[b]
            slopes[TAILS, b] += slope * tails * spreads[b]
            slopes[WICK, b] += slope * wick * wicks[b]
    for b in range(batch):
        height = growth(outputs[HEIGHT, b]) * targets[HEIGHT_SCALE, b]
        too_high = height > targets[outcomes.HEIGHT, b]
        slopes[HEIGHT, b] = f32(_HEIGHT_WEIGHT) * (height if too_high else -height)
    for b in range(batch):
        root = f32(ROOT_MEAN_SQUARE) * growth(outputs[VOLATILITY, b])
        surprise = min(targets[SQUARES, b] / (root * root), f32(LARGEST_SURPRISE))
        slopes[VOLATILITY, b] = f32(_VOLATILITY_WEIGHT) * (f32(1) - surprise)
    for j in range(HORIZON_OUTPUTS):
        bends = f32(j not in (SKEW, TAILS))  # d ln g / dx = 1 / √(1 + x²)
        for b in range(batch):
            slopes[j, b] *= targets[WEIGHT, b] / np.sqrt(f32(1) + bends * outputs[j, b] ** 2)
