"""Stacking: how far two experts' forecasts are believed.

Their weights are the coefficients of an online ridge regression of outcomes on those forecasts,
in which older bars fade. They are never negative, so an expert that has been wrong is ignored,
not inverted.
"""

from nextbar_models.compiled import Row, clip, kernel, struct

STACKING = struct(
    experts=("f8", 2),
    weights=("f8", 2),
    with_outcome=("f8", 2),
    with_itself=("f8", 2),
    with_other="f8",
)

_LARGEST_WEIGHT = 1.5


@kernel
def blend(stacking: Row, first: float, second: float) -> float:
    """The weighted sum of two experts' forecasts, which are kept until the outcome is known."""
    stacking.experts[0], stacking.experts[1] = first, second
    return float(stacking.weights[0] * first + stacking.weights[1] * second)


@kernel
def refit(
    stacking: Row, outcome: float, memory_bars: float, penalty: float, prior_weight: float
) -> None:
    """Refit by one sweep of coordinate descent from the last fit.

    Without data the first expert's weight is `prior_weight` and the second's is zero; the ridge
    `penalty` holds them there.
    """
    kept = 1 - 1 / memory_bars
    stacking.with_other = kept * stacking.with_other + stacking.experts[0] * stacking.experts[1]
    for k in range(2):
        stacking.with_outcome[k] = kept * stacking.with_outcome[k] + stacking.experts[k] * outcome
        stacking.with_itself[k] = kept * stacking.with_itself[k] + stacking.experts[k] ** 2
        unexplained = stacking.with_outcome[k] - stacking.with_other * stacking.weights[1 - k]
        prior = penalty * prior_weight if k == 0 else 0.0
        stacking.weights[k] = clip(
            (unexplained + prior) / (stacking.with_itself[k] + penalty), 0.0, _LARGEST_WEIGHT
        )
