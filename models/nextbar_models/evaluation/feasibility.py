"""Can a target be learned? Each bar is scored before it is learned, against the long-run mean.

A network that learns all the time is noisy, and the noise would hide a faint pattern. So the
test is Clark and West's, which forgives it: do the network's departures from the mean go with
the outcomes' departures? They must also have lowered the squared error, once shrunk by what
earlier departures proved to be worth. In all the sums, older bars fade.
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
        # Of said_times_outcome and of naive_error - error, were there nothing to learn.
        ("product_variance", "f8"),
        ("gain_variance", "f8"),
        ("feasible", "?"),
    ],
    align=True,
)

MEMORY_BARS = 2_000
_FEWEST_BARS = 100
_DOUBT = 1.0
_TO_BECOME, _TO_REMAIN = 2.5, 1.6  # standard errors; two thresholds, so that it does not flicker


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
    bars, _, _, error, naive_error, _, variance, feasible = trial.item()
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
    trial.product_variance = kept * kept * trial.product_variance + (said * outcome) ** 2
    trial.gain_variance = kept * kept * trial.gain_variance + (naive_error - error) ** 2
    needed = (_TO_REMAIN if trial.feasible else _TO_BECOME) * math.sqrt(trial.product_variance)
    better = trial.bars >= _FEWEST_BARS and trial.error < trial.naive_error
    trial.feasible = better and trial.said_times_outcome > needed
