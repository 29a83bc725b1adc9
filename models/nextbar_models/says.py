"""How much say two advisers get: as much as their recent advice, given in advance, deserved.

The says are the coefficients of a ridge regression of outcomes on advice, in which older bars
fade. They are never negative, so an adviser who has been wrong is ignored, not contradicted.
"""

import numpy as np

from nextbar_models.compiled import Row, clip, kernel

SAYS = np.dtype(
    [
        ("advice", "f8", 2),
        ("say", "f8", 2),
        ("with_outcome", "f8", 2),
        ("with_itself", "f8", 2),
        ("with_other", "f8"),
    ],
    align=True,
)

_LARGEST_SAY = 1.5


@kernel
def blend(says: Row, first: float, second: float) -> float:
    """The weighted advice, which is remembered until its outcome is known."""
    says.advice[0], says.advice[1] = first, second
    return float(says.say[0] * first + says.say[1] * second)


@kernel
def review(says: Row, outcome: float, memory_bars: float, doubt: float, trust: float) -> None:
    """Refit by one sweep of coordinate descent from the last fit.

    Without evidence the first adviser's say is `trust` and the second's is zero; `doubt` is the
    ridge penalty that holds them there.
    """
    kept = 1 - 1 / memory_bars
    says.with_other = kept * says.with_other + says.advice[0] * says.advice[1]
    for k in range(2):
        says.with_outcome[k] = kept * says.with_outcome[k] + says.advice[k] * outcome
        says.with_itself[k] = kept * says.with_itself[k] + says.advice[k] ** 2
        unexplained = says.with_outcome[k] - says.with_other * says.say[1 - k]
        prior = doubt * trust if k == 0 else 0.0
        says.say[k] = clip((unexplained + prior) / (says.with_itself[k] + doubt), 0.0, _LARGEST_SAY)
