"""What the N bars after a forecast did, and the losses of a forecast of that."""

import math

import numpy as np

from nextbar_models.compiled import Float64s, Row, Rows, kernel, struct
from nextbar_models.config import CLOSE, HIGH, LOW, LogReturns
from nextbar_models.forecast.distribution import (
    HIGH_QUANTILES,
    LOW_QUANTILES,
    QUANTILE_COUNT,
    QUANTILES,
)
from nextbar_models.nn.losses import pinball

OUTCOME = struct(low="f8", high="f8", close="f8", squares="f8")
"""ln(lowest low, highest high, last close / the forecast's close), and the summed squared
log returns."""

LOW_LEVELS, HIGH_LEVELS = np.array(LOW_QUANTILES), np.array(HIGH_QUANTILES)
_CLOSE_LEVELS = np.array(QUANTILES)
SIDE_LEVELS = len(LOW_QUANTILES)


def outcomes(log_returns: LogReturns, horizon: int) -> Rows:
    """[n] The `OUTCOME` of the `horizon` bars after each bar. NaN until they have all closed."""
    found = np.full(len(log_returns), np.nan, OUTCOME)
    _write_outcomes(log_returns.prices, horizon, found)
    return found


@kernel
def _write_outcomes(prices: Float64s, horizon: int, found: Rows) -> None:
    for n in range(len(prices) - horizon):
        write_outcome(prices, n + 1, horizon, found[n])


@kernel
def write_outcome(prices: Float64s, first: int, count: int, outcome: Row) -> None:
    """Of `count` bars from `first` on. It wraps around, so `prices` may be a ring buffer."""
    low, high, close, squares, at = math.inf, -math.inf, 0.0, 0.0, first
    for _ in range(count):
        at = at if at < len(prices) else 0
        if not math.isfinite(prices[at, LOW] + prices[at, HIGH] + prices[at, CLOSE]):
            low = high = close = squares = math.nan
            break
        low, high = min(low, close + prices[at, LOW]), max(high, close + prices[at, HIGH])
        close += prices[at, CLOSE]
        squares += prices[at, CLOSE] ** 2
        at += 1
    outcome.low, outcome.high, outcome.close, outcome.squares = low, high, close, squares


@kernel
def quantile_loss(quantiles: Float64s, outcome: float) -> float:
    """The mean pinball loss over QUANTILES."""
    total = 0.0
    for k in range(QUANTILE_COUNT):
        total += pinball(_CLOSE_LEVELS[k], quantiles[k], outcome)
    return total / QUANTILE_COUNT


@kernel
def stop_loss(forecast: Row, outcome: Row) -> float:
    """The mean pinball loss of a forecast's `low_quantiles` and `high_quantiles`."""
    total = 0.0
    for k in range(SIDE_LEVELS):
        total += pinball(LOW_LEVELS[k], float(forecast.low_quantiles[k]), outcome.low)
        total += pinball(HIGH_LEVELS[k], float(forecast.high_quantiles[k]), outcome.high)
    return total / (2 * SIDE_LEVELS)


@kernel
def volatility_loss(forecast: Row, outcome: Row) -> float:
    """QLIKE: z - ln z - 1, where z is the summed squares over the squared `volatility`."""
    z = outcome.squares / np.maximum(float(forecast.volatility), 1e-9) ** 2
    return float(z - math.log(z) - 1)
