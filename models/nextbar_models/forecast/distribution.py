"""The next bar's distribution, as five outputs of a network describe it.

    quantile_k = LOCATION_GAIN·location + exp(spread)·(SHAPE_k + skew·SKEW_k + tails·TAILS_k)
    median height = exp(height)

Returns are in units of their usual absolute size, heights in units of their usual size. All
outputs at zero therefore give a sound forecast, towards which weight decay pulls.
"""

import math

import numpy as np
from numpy import float32 as f32

from nextbar_models.compiled import Float32s, clip, kernel, vector_kernel

QUANTILES = (0.05, 0.10, 0.25, 0.50, 0.75, 0.90, 0.95)
LOW_QUANTILES = (0.01, 0.05, 0.10, 0.25, 0.50)
HIGH_QUANTILES = (0.50, 0.75, 0.90, 0.95, 0.99)
QUANTILE_LEVELS = np.array(QUANTILES)
QUANTILE_COUNT = len(QUANTILES)

LOCATION, SPREAD, SKEW, TAILS, HEIGHT = range(5)
OUTPUTS = 5

SHAPE = np.array([-2.1, -1.54, -0.75, 0.0, 0.75, 1.54, 2.1])
"""Close to Student's t with five degrees of freedom and a mean absolute value of one."""
_SKEW = np.array([0.3, 0.18, 0.05, 0.0, 0.05, 0.18, 0.3])
_TAILS = np.array([-0.3, -0.09, 0.06, 0.0, -0.06, 0.09, 0.3])

LOCATION_GAIN = 0.7  # direction is mostly noise, so it is learned slowly
_HEIGHT_WEIGHT = 0.5
_LOG_LIMIT = 5.0


@kernel
def pinball(level: float, quantile: float, outcome: float) -> float:
    miss = outcome - quantile
    return max(level * miss, (level - 1) * miss)


@kernel
def exp_clipped(output: float) -> float:
    """The factor that a spread or height output stands for.

    A series for exp(x / 32), squared five times: within 1e-11 of exp(x), and it vectorises.
    """
    x, factor = clip(output, -_LOG_LIMIT, _LOG_LIMIT) / 32, 1.0
    for term in range(8, 0, -1):
        factor = 1 + factor * (x * (1 / term))
    for _ in range(5):
        factor *= factor
    return factor


@vector_kernel
def shape(k: int, skew: np.float32, tails: np.float32) -> np.float32:
    """Quantile k before it is scaled and shifted."""
    return f32(SHAPE[k]) + skew * f32(_SKEW[k]) + tails * f32(_TAILS[k])


@kernel
def bar_loss(outputs: Float32s, targets: tuple[float, float], scales: tuple[float, float]) -> float:
    """The return's quantile loss plus a share of the height's error, each times its scale."""
    location, spread = LOCATION_GAIN * outputs[LOCATION], exp_clipped(outputs[SPREAD])
    total = 0.0
    for k in range(QUANTILE_COUNT):
        quantile = location + spread * shape(k, outputs[SKEW], outputs[TAILS])
        total += pinball(QUANTILE_LEVELS[k], quantile, targets[0])
    height_error = abs(exp_clipped(outputs[HEIGHT]) - targets[1])
    return scales[0] * total / QUANTILE_COUNT + scales[1] * _HEIGHT_WEIGHT * height_error


@vector_kernel
def bar_loss_slopes(outputs: Float32s, targets: Float32s, slopes: Float32s) -> None:
    """∂ bar_loss / ∂ outputs, for outputs [5, batch] and targets [2, batch].

    Each loop runs along the batch and touches few rows, so that it is vectorised.
    """
    batch = outputs.shape[1]
    spreads = slopes[HEIGHT]  # borrowed until its own turn
    for b in range(batch):
        spreads[b] = exp_clipped(outputs[SPREAD, b])
    for j in range(HEIGHT):
        for b in range(batch):
            slopes[j, b] = 0
    for k in range(QUANTILE_COUNT):
        level, skew, tails = f32(QUANTILE_LEVELS[k]), f32(_SKEW[k]), f32(_TAILS[k])
        for b in range(batch):
            offset = spreads[b] * shape(k, outputs[SKEW, b], outputs[TAILS, b])
            quantile = f32(LOCATION_GAIN) * outputs[LOCATION, b] + offset
            slope = (f32(targets[0, b] < quantile) - level) * f32(1 / QUANTILE_COUNT)
            slopes[LOCATION, b] += slope * f32(LOCATION_GAIN)
            slopes[SPREAD, b] += slope * offset
            slopes[SKEW, b] += slope * skew * spreads[b]
            slopes[TAILS, b] += slope * tails * spreads[b]
    for b in range(batch):
        height = f32(exp_clipped(outputs[HEIGHT, b]))
        slopes[HEIGHT, b] = math.copysign(f32(_HEIGHT_WEIGHT) * height, height - targets[1, b])
