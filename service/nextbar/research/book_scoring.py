"""How well a basket, held as one book, kept to its target volatility: by us and by RiskMetrics."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from nextbar.engine.covariance import Returns
from nextbar.research.comparison import OURS, Scored, finding
from nextbar.research.intervals import Pair, estimate, fewest_bars
from nextbar.research.scoring import EWMA_DECAY, qlike

_MOST_TIMES = 2_000  # evenly spaced, since each needs a matrix
_WEIGHTS = EWMA_DECAY ** np.arange(250)[::-1]


class BookScores(NamedTuple):
    """Realised over target volatility, each side's volatility loss, and the losses' ratio."""

    forecasts: int
    realised_ours: float
    realised_theirs: float
    ours: float
    theirs: float
    estimate: float
    low: float
    high: float
    finding: str


def score_book(basket: Sequence[Scored]) -> BookScores | None:
    """None if the series make no book."""
    datasets, samples = [one.dataset for one in basket], [one.sample for one in basket]
    volatilities = [one.forecasts[OURS]["volatility"].astype(float) for one in basket]
    horizon, bars = samples[0].horizon, [dataset.bars for dataset in datasets]
    times = reduce(np.intersect1d, (sample.time[sample.compared] for sample in samples))
    timeframes = {dataset.series.feed.timeframe for dataset in datasets}
    if len(bars) < 2 or len(timeframes) > 1 or len(times) < fewest_bars(horizon):
        return None
    step = math.ceil(len(times) / _MOST_TIMES)
    times, history = times[::step], Returns(bars)
    returns, traded = np.zeros((2, len(history.time), len(bars)))
    own, ends = np.zeros((len(times), len(bars))), np.zeros((len(times), len(bars)), int)
    for n, one in enumerate(bars):
        slots, rows = history.time.searchsorted(one.time), one.time.searchsorted(times)
        returns[slots[1:], n], traded[slots[1:], n] = np.diff(np.log(one.close)), 1
        own[:, n], ends[:, n] = volatilities[n][rows], slots[rows + horizon]

    ratios = np.zeros((2, len(times)))  # of realised to forecast variance
    for n, slot in enumerate(history.time.searchsorted(times, "right")):
        sizes, ahead = 1 / own[n], np.arange(slot, ends[n].max() + 1)
        realised = np.sum(((returns[ahead] * (ahead[:, None] <= ends[n])) @ sizes) ** 2)
        ours = sizes @ history.covariance(int(times[n]), own[n]) @ sizes
        past, weights = slice(max(slot - len(_WEIGHTS), 0), slot), _WEIGHTS[-slot:]
        # A series' variance is a mean over its own bars, so a closed market does not look calm.
        gains = returns[past] @ (sizes / np.sqrt(weights @ traded[past]))
        ratios[:, n] = realised / ours, realised / max(horizon * weights @ gains**2, 1e-9)

    losses = qlike(ratios)
    ordinary = np.all([s.ordinary[s.time.searchsorted(times)] for s in samples], axis=0)
    whole, rest = np.nansum(losses, axis=1), np.nansum(losses[:, ordinary], axis=1)
    if whole[0] * rest[1] < rest[0] * whole[1]:  # outliers count only if that favours the peer
        losses[:, ~ordinary] = np.nan
    found = estimate([Pair(times, losses[:1], losses[1:])], math.ceil(horizon / step), ratio=True)
    ours, theirs = np.sqrt(ratios.mean(axis=1)).tolist()
    return BookScores(len(times), ours, theirs, *found, finding(found, even=1))
