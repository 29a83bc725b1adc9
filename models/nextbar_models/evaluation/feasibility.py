"""Can a target be learned? Each bar is scored before it is learned, against the long-run mean.

A network that learns all the time is noisy, and the noise would hide a faint pattern. So the
test is Clark and West's, which allows for it: do the network's departures from the mean go with
the outcomes' departures? They must also have lowered the squared error, once shrunk by the
regression slope of earlier bars. In all the sums, older bars fade.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

from nextbar_models.compiled import Row, clip, kernel, struct

FEASIBILITY_TEST = struct(
    bars="i8",
    predicted_squared="f8",
    cross_product="f8",
    error="f8",
    naive_error="f8",
    # Of said_times_outcome and of naive_error - error, were there nothing to learn.
    product_variance="f8",
    gain_variance="f8",
    feasible="?",
)

MEMORY_BARS = 2_000
_FEWEST_BARS = 100
_RIDGE_PENALTY = 1.0
_TO_BECOME, _TO_REMAIN = 2.5, 1.6  # standard errors; two thresholds, so that it does not flicker


@dataclass(frozen=True)
class Verdict:
    """Whether the online model forecasts one target better than the naive forecast does."""

    feasible: bool
    error_ratio: float | None
    """The online model's squared error over the naive forecast's, on bars not yet learned."""
    confidence: float | None
    """From 0 to 1: how sure it is that the network is the better of the two."""
    bars: int
    """How many bars have been scored."""


@dataclass(frozen=True)
class Verdicts:
    """A verdict for each target."""

    returns: Verdict
    height: Verdict


def verdict(test: Row) -> Verdict:
    bars, _, _, error, naive_error, _, variance, feasible = test.item()
    if bars < _FEWEST_BARS or not naive_error > 0:
        return Verdict(False, None, None, bars)
    lead = (naive_error - error) / math.sqrt(variance) if variance > 0 else 0.0
    return Verdict(feasible, error / naive_error, NormalDist().cdf(lead), bars)


@kernel
def update_test(test: Row, predicted: float, outcome: float) -> None:
    """Add a bar and update the verdict. Both figures are departures from the naive forecast."""
    shrinkage = clip(test.cross_product / (test.predicted_squared + _RIDGE_PENALTY), 0.0, 1.0)
    error, naive_error = (outcome - shrinkage * predicted) ** 2, outcome**2
    kept = 1 - 1 / MEMORY_BARS
    test.predicted_squared = kept * test.predicted_squared + predicted**2
    test.cross_product = kept * test.cross_product + predicted * outcome
    test.bars += 1
    test.error = kept * test.error + error
    test.naive_error = kept * test.naive_error + naive_error
    test.product_variance = kept * kept * test.product_variance + (predicted * outcome) ** 2
    test.gain_variance = kept * kept * test.gain_variance + (naive_error - error) ** 2
    needed = (_TO_REMAIN if test.feasible else _TO_BECOME) * math.sqrt(test.product_variance)
    better = test.bars >= _FEWEST_BARS and test.error < test.naive_error
    test.feasible = better and test.cross_product > needed
