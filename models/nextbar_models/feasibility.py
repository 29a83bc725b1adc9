"""Can a target be learned? Each bar is scored before it is learned, against the long-run mean.

The verdict is a paired test on squared errors in which older bars fade, so it stays current.
"""

import math
from dataclasses import dataclass

import numpy as np

from nextbar_models.compiled import Row, kernel

TRIAL = np.dtype(
    [
        ("bars", "i8"),
        ("error", "f8"),
        ("naive_error", "f8"),
        ("variance", "f8"),  # of naive_error - error, were there nothing to learn
        ("feasible", "?"),
    ],
    align=True,
)

MEMORY_BARS = 2_000
_FEWEST_BARS = 100
_TO_BECOME, _TO_REMAIN = 2.0, 1.0  # standard errors; two thresholds, so that it does not flicker


@dataclass(frozen=True)
class Verdict:
    feasible: bool
    error_ratio: float | None
    """The fast network's squared error over the naive forecast's, on bars not yet learned."""
    confidence: float | None
    """From 0 to 1: how sure it is that the network is the better of the two."""
    bars: int
    """How many bars have been scored."""


@dataclass(frozen=True)
class Verdicts:
    returns: Verdict
    height: Verdict


def verdict(trial: Row) -> Verdict:
    bars, error, naive_error, variance, feasible = trial.item()
    if bars < _FEWEST_BARS or not (naive_error > 0 and variance > 0):
        return Verdict(False, None, None, bars)
    confidence = 0.5 * math.erfc((error - naive_error) / math.sqrt(2 * variance))
    return Verdict(feasible, error / naive_error, confidence, bars)


@kernel
def weigh_errors(trial: Row, error: float, naive_error: float) -> None:
    """Add one bar's squared errors, and bring the verdict up to date."""
    kept = 1 - 1 / MEMORY_BARS
    trial.bars += 1
    trial.error = kept * trial.error + error
    trial.naive_error = kept * trial.naive_error + naive_error
    trial.variance = kept * kept * trial.variance + (naive_error - error) ** 2
    needed = (_TO_REMAIN if trial.feasible else _TO_BECOME) * math.sqrt(trial.variance)
    trial.feasible = trial.bars >= _FEWEST_BARS and trial.naive_error - trial.error > needed
