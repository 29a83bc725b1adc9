"""Can a target be learned? Each bar is scored before it is learned, against the long-run mean.

A network that learns all the time is noisy, and the noise would hide a faint pattern. So its
departure from the mean is first shrunk by what earlier departures proved to be worth. The
verdict is then a paired test on squared errors, in which older bars fade.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from nextbar_models.compiled import Row, clip, kernel

TRIAL = np.dtype(
    [
        ("bars", "i8"),
        ("said_squared", "f8"),
        ("said_times_outcome", "f8"),
        ("error", "f8"),
        ("naive_error", "f8"),
        ("variance", "f8"),  # of naive_error - error, were there nothing to learn
        ("feasible", "?"),
    ],
    align=True,
)

MEMORY_BARS = 2_000
_FEWEST_BARS = 100
_DOUBT = 1.0
_TO_BECOME, _TO_REMAIN = 1.65, 0.8  # standard errors; two thresholds, so that it does not flicker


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
    bars, _, _, error, naive_error, variance, feasible = trial.item()
    if bars < _FEWEST_BARS or not naive_error > 0:
        return Verdict(False, None, None, bars)
    lead = (naive_error - error) / math.sqrt(variance) if variance > 0 else 0.0
    return Verdict(feasible, error / naive_error, NormalDist().cdf(lead), bars)


@kernel
def weigh_forecast(trial: Row, said: float, outcome: float) -> None:
    """Add a bar and update the verdict. Both figures are departures from the naive forecast."""
    worth = clip(trial.said_times_outcome / (trial.said_squared + _DOUBT), 0.0, 1.0)
    error, naive_error = (outcome - worth * said) ** 2, outcome**2
    kept = 1 - 1 / MEMORY_BARS
    trial.said_squared = kept * trial.said_squared + said**2
    trial.said_times_outcome = kept * trial.said_times_outcome + said * outcome
    trial.bars += 1
    trial.error = kept * trial.error + error
    trial.naive_error = kept * trial.naive_error + naive_error
    trial.variance = kept * kept * trial.variance + (naive_error - error) ** 2
    needed = (_TO_REMAIN if trial.feasible else _TO_BECOME) * math.sqrt(trial.variance)
    trial.feasible = trial.bars >= _FEWEST_BARS and trial.naive_error - trial.error > needed
