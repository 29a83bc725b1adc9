"""Whether stops were touched as often as they said: one test for alerts, the page and reports."""

import math
from dataclasses import dataclass
from typing import Literal

from nextbar.timeframes import DAY
from nextbar_models.evaluation.scores import wilson

Miss = Literal["too_often", "too_seldom"]

ONE_LOOK = 0.01
"""The chance of a false miss in each direction. Two sides make that at most 4% of verdicts."""

_OVERLAP = 0.6  # of the horizon: one move touches about so many neighbouring forecasts' stops
_YEARLY_FALSE_ALARMS = 0.01
_LOOKS_A_WINDOW = 10  # a window that slides its own length is about so many separate tests


@dataclass(frozen=True)
class Promise:
    """How often a level was touched, with a 95% interval, and whether it missed beyond chance."""

    rate: float
    low: float
    high: float
    missed: Miss | None


def check_promise(
    touches: float, forecasts: int, horizon: int, rate: float = 0.05, chance: float = ONE_LOOK
) -> Promise:
    """An exact binomial test, on as many independent outcomes as the forecasts are worth."""
    if not forecasts:
        return Promise(math.nan, 0.0, 1.0, None)
    share, outcomes = touches / forecasts, math.ceil(forecasts / _overlap(horizon))
    count = round(share * outcomes, 6)
    missed: Miss | None = None
    if share > rate and _at_least(math.floor(count), outcomes, rate) < chance:
        missed = "too_often"
    elif share < rate and _at_least(outcomes - math.ceil(count), outcomes, 1 - rate) < chance:
        missed = "too_seldom"
    return Promise(share, *wilson(count, outcomes), missed)


def watched_chance(step_seconds: int, window: int, horizons: int) -> float:
    """The `chance` for a `window` of forecasts that is tested at every bar, at so many horizons.

    A series that keeps its promises then has under 1% of a false alarm in a year.
    """
    looks = _LOOKS_A_WINDOW * (1 + 365 * DAY / step_seconds / window)
    return _YEARLY_FALSE_ALARMS / (looks * horizons * 4)


def _overlap(horizon: int) -> float:
    return 1 + _OVERLAP * (horizon - 1)


def _at_least(count: int, trials: int, rate: float) -> float:
    """The binomial probability of `count` successes or more."""
    ways = math.lgamma(trials + 1) - math.lgamma(count + 1) - math.lgamma(trials - count + 1)
    total = term = math.exp(ways + count * math.log(rate) + (trials - count) * math.log1p(-rate))
    while term > 1e-9 * total and count < trials:
        term *= (trials - count) / (count + 1) * rate / (1 - rate)
        total, count = total + term, count + 1
    return total
