"""Online calibration of one horizon: a step after each outcome keeps each level true.

The lows, the close's band, the highs, the height and the volatility each have one factor. Its
logarithm θ takes Newton steps of 1 / n after n independent outcomes. A series holds few outcomes
of a long horizon, so θ is mostly noise at first. Only θ·θ² / (θ² + c) is applied, where c is a
multiple of θ's variance.
Each quantile also has a shift of its own, which moves far more slowly.
"""

import math

import numpy as np

from nextbar_models.compiled import Float32s, Row, clip, kernel, struct
from nextbar_models.features import targets as target
from nextbar_models.forecast.distribution import COUNT, LEVELS, TARGET_OF

SAID_HEIGHT, SAID_VOLATILITY, SAID = range(COUNT, COUNT + 3)
"""A forecast as one vector: the quantiles, then the height and the volatility, all scaled."""

# The factors are numbered as the targets that they are about.
_FACTORS = target.SQUARES + 1
_FACTOR_OF = np.append(TARGET_OF, [target.HEIGHT, target.SQUARES])

CALIBRATION = struct(
    outcomes="f8",
    estimates=("f8", _FACTORS),
    noise=("f8", _FACTORS),  # the mean squared step, less one
    applied=("f8", _FACTORS),  # the factors that the evidence supports, less one
    shifts=("f4", COUNT),
)

# A stop that is too close does more harm than one that is too far, so widening needs less proof.
_PROOF_TO_WIDEN, _PROOF_TO_NARROW = 0.5, 2.0
_TAILS = np.minimum(LEVELS, 1 - LEVELS)
# A factor is stepped on its 5, 10 and 25% levels together. The close's has two sides.
_GAINS = 1.6 * np.sign(LEVELS - 0.5) * (_TAILS > 0.02) / (1 + (TARGET_OF == target.CLOSE))
_HEIGHT_GAIN, _VOLATILITY_GAIN = 1.0, 0.5
_PRIOR_OUTCOMES, _MEMORY_OUTCOMES = 30.0, 700.0
_SHIFT_PRIOR_OUTCOMES, _SHIFT_MEMORY_OUTCOMES = 1_500.0, 5_000.0
_LARGEST_SURPRISE = 30.0  # of squared returns over their forecast, so that no one jump rules
_LIMIT = 1.5  # a long flat stretch must not wind the corrections up


@kernel
def calibrate(state: Row, uncalibrated: Float32s, said: Float32s) -> None:
    for k in range(SAID):
        said[k] = uncalibrated[k] * (1 + state.applied[_FACTOR_OF[k]])
    for k in range(COUNT):
        said[k] += state.shifts[k]


@kernel
def learn(state: Row, said: Float32s, location: float, targets: Float32s, worth: float) -> None:
    """Learn from an uncalibrated forecast whose outcome counts as `worth` independent ones."""
    state.outcomes += worth
    rate = worth / min(_PRIOR_OUTCOMES + state.outcomes, _MEMORY_OUTCOMES)
    shift_rate = worth / min(_SHIFT_PRIOR_OUTCOMES + state.outcomes, _SHIFT_MEMORY_OUTCOMES)
    for which in range(_FACTORS):
        factor, step = math.exp(state.estimates[which]), 0.0
        if which == target.SQUARES:
            surprise = targets[which] / (factor * said[SAID_VOLATILITY]) ** 2
            step = _VOLATILITY_GAIN * (min(surprise, _LARGEST_SURPRISE) - 1)
        elif which == target.HEIGHT:
            ranged = targets[target.HEIGHT_SCALE] > 0.01  # else no range was expected
            step = ranged * _HEIGHT_GAIN * _miss(0.5, factor * said[SAID_HEIGHT], targets[which])
        for k in range(COUNT):
            if TARGET_OF[k] == which:
                outcome = targets[which] - location
                step += _GAINS[k] * _miss(LEVELS[k], factor * said[k], outcome)
                served = said[k] * (1 + state.applied[which]) + state.shifts[k]
                shift = shift_rate * _miss(LEVELS[k], served, outcome) / _TAILS[k]
                state.shifts[k] = clip(state.shifts[k] + shift, -_LIMIT, _LIMIT)
        estimate = state.estimates[which] = clip(
            state.estimates[which] + rate * step, -_LIMIT, _LIMIT
        )
        state.noise[which] += rate * (step**2 - 1 - state.noise[which])
        chance = (1 + state.noise[which]) / min(1 + state.outcomes, 2 * _MEMORY_OUTCOMES)
        chance *= _PROOF_TO_WIDEN if estimate > 0 else _PROOF_TO_NARROW
        state.applied[which] = math.expm1(estimate**3 / (estimate**2 + chance + 1e-12))


@kernel
def _miss(level: float, quantile: float, outcome: float) -> float:
    """Positive if the quantile should rise. Its mean is zero where the level is true."""
    return level - (0.5 if outcome == quantile else 1.0 * (outcome < quantile))
