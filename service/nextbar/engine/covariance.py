"""The covariance of several series: their own volatilities, joined by their correlations.

A slot is a time at which any of the series has a bar. docs/methods.md explains the estimator.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nextbar.bars import Bars, Float64s

SLOTS = 750  # that correlations are measured over
SIZE_WEIGHTS = 0.94 ** np.arange(64)  # of the squared returns that make a return's usual size
WINDOW_BARS = SLOTS + len(SIZE_WEIGHTS)  # no earlier bar of a series changes a matrix

_AGES = np.arange(SLOTS)[::-1, None]
WEIGHTS = np.exp(-_AGES / 20) / 20 + 2 * np.exp(-_AGES / 400) / 400  # a third of it is fast
LEAD_ERRORS = 3.0  # a lead counts in part from so many standard errors, and in full from one more
# If the truth is anywhere from 0 to 1, this understates a pair's risk least, hedged or not.
PRIOR, PRIOR_BARS = 1 / 3, 5
SHRINKAGE = 0.02  # towards no correlation, so that no hedge looks perfect


def covariance(bars: Sequence[Bars], volatilities: Float64s) -> Float64s:
    """The matrix at the newest of the bars. `volatilities` are those of the series' latest rows."""
    returns = Returns([one[-WINDOW_BARS:] for one in bars])
    return returns.covariance(int(returns.time[-1]), volatilities)


class Returns:
    """Standardised returns, with a row for each slot and a column for each series."""

    def __init__(self, bars: Sequence[Bars]) -> None:
        self.time = np.unique(np.concatenate([one.time for one in bars]))
        shape = len(self.time), len(bars)
        # A return stands at the last slot that it spans, at the first, and at all of them.
        self._ends, self._starts, held = np.zeros((3, *shape))
        latest = np.zeros(shape, np.intp)
        self._first = self.time.searchsorted([one.time[0] for one in bars]) + 1
        for n, one in enumerate(bars):
            if len(one) > 1:
                slots, returns = self.time.searchsorted(one.time), _standardised(one.close)
                self._ends[slots[1:], n] = self._starts[slots[:-1] + 1, n] = returns
                held[slots[0] + 1 : slots[-1] + 1, n] = returns.repeat(np.diff(slots))
                latest[slots, n] = slots
        self._latest = np.maximum.accumulate(latest)
        self._overlaps = held - self._ends / 2  # two returns that end together meet twice
        self._moves, self._squares = _totals(self._ends != 0), _totals(self._ends**2)

    def covariance(self, bar_time: int, volatilities: Float64s) -> Float64s:
        """The matrix at one of the slots, from no later bar."""
        correlation = self._correlation(int(self.time.searchsorted(bar_time, "right")))
        return _positive_definite(correlation) * np.outer(volatilities, volatilities)

    def _correlation(self, stop: int) -> Float64s:
        start = max(stop - SLOTS, 0)
        window, weights = slice(start, stop), WEIGHTS[start - stop :]
        born = np.clip(self._first, start, stop) - start
        ended = np.maximum(self._latest[stop - 1] + 1 - start, 0)
        shared = np.maximum.outer(born, born), np.minimum.outer(ended, ended)
        ends, starts, overlaps = self._ends[window], self._starts[window], self._overlaps[window]
        if ended.min() < len(ends):  # a closed market's next return is not known yet
            known = np.arange(len(ends))[:, None] < ended
            starts, overlaps = starts * known, overlaps * known

        moves = _between(self._moves[start:], *shared)
        moves = np.minimum(moves, moves.T)
        weighted = ends * weights
        products = weighted.T @ overlaps
        together = _normalised(products + products.T, _between(_totals(weighted * ends), *shared))
        lagged = _normalised(starts[1:].T @ ends[:-1], _between(self._squares[start:], *shared))
        measured = np.clip(together + _leads(lagged, moves), -1, 1)
        result: Float64s = (moves * measured + PRIOR_BARS * PRIOR) / (moves + PRIOR_BARS)
        return result


def _standardised(close: Float64s) -> Float64s:
    """Log returns over their running size. That includes the return, so none exceeds about 4."""
    returns = np.diff(np.log(close))
    count = len(returns)
    weights = SIZE_WEIGHTS.cumsum().take(np.arange(count), mode="clip")
    size = np.sqrt(np.convolve(returns**2, SIZE_WEIGHTS)[:count] / weights)
    result: Float64s = returns / np.where(size > 0, size, 1)
    return result


def _totals(values: Float64s) -> Float64s:
    """Row n has the sums of the rows before n."""
    totals = np.zeros((len(values) + 1, values.shape[1]))
    np.cumsum(values, axis=0, out=totals[1:])
    return totals


def _between(totals: Float64s, start: NDArray[np.intp], stop: NDArray[np.intp]) -> Float64s:
    """Cell (i, j) has the sum of series j over the slots that it shares with series i."""
    count = len(start)
    columns = np.arange(count)
    return np.maximum(totals.take(stop * count + columns) - totals.take(start * count + columns), 0)


def _normalised(products: Float64s, squares: Float64s) -> Float64s:
    scale = np.sqrt(squares * squares.T)
    return products / np.where(scale > 0, scale, np.inf)


def _leads(lagged: Float64s, moves: Float64s) -> Float64s:
    """The correlation that shows a bar late, because one market closes before the other.

    That runs one way only, which tells it from a trend or a rebound that both series share.
    """
    excess = np.abs(lagged) - np.abs(lagged.T)
    leads = lagged * np.clip(excess * np.sqrt(moves) - LEAD_ERRORS, 0, 1)
    result: Float64s = leads + leads.T
    return result


def _positive_definite(correlation: Float64s) -> Float64s:
    """Shrunk, and repaired if pairs that were measured on different bars contradict each other."""
    result, floor = correlation * (1 - SHRINKAGE), SHRINKAGE / 2
    np.fill_diagonal(result, 1)
    try:
        np.linalg.cholesky(result - floor * np.eye(len(result)))
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(result)
        roots = vectors * np.sqrt(np.maximum(values, floor))
        roots /= np.linalg.norm(roots, axis=1, keepdims=True)
        result = roots @ roots.T
        np.fill_diagonal(result, 1)
    return result
