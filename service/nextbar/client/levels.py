"""Between how far a price is from the close and how likely it is to be touched.

A random walk reaches the distance d with probability p = 2·(1 - Φ(d / sigma)). So d is taken as
linear in z = Φ⁻¹(1 - p / 2) between the forecast levels, and from the nearest to the close, where
p is 1. Beyond the farthest, p falls with the cube of d, as the tails of market returns do.

Distances are natural logarithms. `levels` holds those of PROBABILITIES, a row for each forecast.
"""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

Float64s = NDArray[np.float64]

PROBABILITIES = (0.50, 0.25, 0.10, 0.05, 0.01)
_TAIL_INDEX = 3


def _z(probability: float) -> float:
    return NormalDist().inv_cdf(1 - probability / 2)


_KNOTS = np.array([_z(probability) for probability in (1.0, *PROBABILITIES)])
_erfc = np.vectorize(math.erfc, otypes=[float])


def distance_at(levels: Float64s, probability: float) -> Float64s:
    """NaN where a level is missing, or where no price beyond the close is so likely."""
    z = _z(max(probability, PROBABILITIES[-1]))
    covered = np.clip((z - _KNOTS[:-1]) / np.diff(_KNOTS), 0, 1)
    distance = (np.diff(_from_close(levels)) * covered).sum(axis=1)
    distance *= max(PROBABILITIES[-1] / probability, 1) ** (1 / _TAIL_INDEX)
    return np.where(distance > 0, distance, np.nan)


def probability_at(levels: Float64s, distance: Float64s) -> Float64s:
    """The inverse of `distance_at`, and 1 for a distance of zero or less."""
    edges = _from_close(levels)
    past = distance[:, None] - edges[:, :-1]
    with np.errstate(divide="ignore", invalid="ignore"):  # levels may coincide
        covered = np.where(past > 0, np.minimum(past / np.diff(edges), 1), 0)
        tail = np.where(distance > edges[:, -1], edges[:, -1] / distance, 1) ** _TAIL_INDEX
    probability = _erfc((covered * np.diff(_KNOTS)).sum(axis=1) / math.sqrt(2)) * tail
    return np.where(np.isnan(past + edges[:, -1:]).any(axis=1), np.nan, probability)


def _from_close(levels: Float64s) -> Float64s:
    """The close's own distance, then the levels'. An expected gap can put one behind the close."""
    return np.maximum.accumulate(np.pad(levels, ((0, 0), (1, 0))), axis=1)
