"""ATR and two stronger forms of it, as `scales` for `peer_forecasts`.

Each gives the size of a coming bar as it is judged at every bar's close, from no later bar.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nextbar.bars import Float64s, Times
from nextbar.timeframes import DAY
from nextbar_models import LogReturns
from nextbar_models.config import HIGH, LOW

_SPAN = 14
_SMALLEST = 1e-9
_LONG_WEIGHT, _LONG_BARS = 0.3, 2_500
_PRIOR_BARS = 5  # a season starts as if from so many bars of ordinary size
_UNKNOWN = -1


def atr(log_returns: LogReturns) -> Float64s:
    """Wilder's mean of 14 bars' log true range."""
    return _wilder(_true_ranges(log_returns))


def blended_atr(log_returns: LogReturns) -> Float64s:
    """The root of 0.7 times ATR squared, plus 0.3 times that square's mean over 2,500 bars."""
    squares = atr(log_returns) ** 2
    usual = pd.Series(squares).rolling(_LONG_BARS, min_periods=1).mean().clip(lower=0).to_numpy()
    return np.sqrt((1 - _LONG_WEIGHT) * squares + _LONG_WEIGHT * usual)


def seasonal_atr(log_returns: LogReturns, horizon: int) -> Float64s:
    """ATR without the time of day, times the root mean square of the coming bars' seasons.

    A season is the mean true range at one time of day, relative to the week before each bar.
    Each time of day is expected to be followed by the one that has followed it most often, which
    is how pauses are foreseen. Daily bars have one season, so they get nearly plain ATR.
    """
    ranges, slots = _true_ranges(log_returns), log_returns.local_time % DAY
    level = pd.Series(ranges, pd.to_datetime(log_returns.time, unit="s")).rolling("7D").mean()
    by_slot = (ranges / level).fillna(1).groupby(slots)
    learned = (by_slot.cumsum() + _PRIOR_BARS) / (by_slot.cumcount() + 1 + _PRIOR_BARS)
    seasons = _Latest(slots, learned.to_numpy(), default=1.0)
    before = np.append(_UNKNOWN, slots)[:-1]
    successors = _Latest(before, _commonest(before, slots), default=_UNKNOWN)

    rows, coming, squares = np.arange(len(slots)), slots, np.zeros(len(slots))
    for _ in range(horizon):
        coming = successors.at(coming, rows).astype(np.int64)
        squares += seasons.at(coming, rows) ** 2
    return _wilder(ranges / seasons.at(slots, rows - 1)) * np.sqrt(squares / horizon)


class _Latest:
    """Values that were each recorded under a key at one row."""

    def __init__(self, keys: Times, values: Float64s, default: float) -> None:
        order = np.argsort(keys, kind="stable")
        self._keys, self._values, self._default = keys[order], values[order], default
        self._places = self._keys * len(keys) + order

    def at(self, keys: Times, rows: NDArray[np.intp]) -> Float64s:
        """Each key's latest value up to its row, or the default if it had none by then."""
        found = self._places.searchsorted(keys * len(self._keys) + rows, "right") - 1
        known = (found >= 0) & (self._keys[found] == keys)
        return np.where(known, self._values[found], self._default)


def _commonest(keys: Times, values: Times) -> Float64s:
    """At each row, the value that has come with its key most often so far."""
    counts = pd.Series(values).groupby([keys, values]).cumcount()
    leading = pd.Series(values).where(counts == counts.groupby(keys).cummax())
    return leading.groupby(keys).ffill().to_numpy(float)


def _true_ranges(log_returns: LogReturns) -> Float64s:
    prices = log_returns.prices
    return np.maximum(prices[:, HIGH], 0) - np.minimum(prices[:, LOW], 0)


def _wilder(ranges: Float64s) -> Float64s:
    return np.fmax(pd.Series(ranges).ewm(alpha=1 / _SPAN).mean().to_numpy(), _SMALLEST)
