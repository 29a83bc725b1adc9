"""95% intervals for how two forecasters differ over a basket, by batch means.

The estimate is the mean, over the series, of the ratio or the difference of two mean scores. Each
bar's first-order part in it is summed over blocks of time that are long beside the horizon, and
the blocks are taken as independent. That allows for overlap and autocorrelation. All series share
the blocks, so what moves them together is counted once.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nextbar.bars import Float64s, Times

_FEWEST_BLOCKS, _MOST_BLOCKS = 4, 16
_BLOCK_BARS, _BLOCK_HORIZONS = 50, 5  # the shortest block
# Student's t at 97.5%, by degrees of freedom.
_T = dict(enumerate((
    12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228, 2.201, 2.179, 2.160,
    2.145, 2.131,
), 1))  # fmt: skip


class Pair(NamedTuple):
    """Two forecasters' scores on one series' bars, each [seeds, bars]. NaN is not scored."""

    time: Times
    ours: Float64s
    theirs: Float64s


class Estimate(NamedTuple):
    """Each side's mean score, and their ratio or difference with its interval."""

    ours: float
    theirs: float
    value: float
    low: float
    high: float


def fewest_bars(horizon: int) -> int:
    """How many scored bars an interval needs."""
    return _FEWEST_BLOCKS * max(_BLOCK_BARS, _BLOCK_HORIZONS * horizon)


def estimate(pairs: Sequence[Pair], horizon: int, *, ratio: bool) -> Estimate:
    """With several seeds a side, the scores are their means, and their spread is counted too."""
    times, parts, means, values, our_seeds, their_seeds = [], [], [], [], [], []
    for pair in pairs:
        scored = np.isfinite(pair.ours[0] + pair.theirs[0])
        if not scored.any():
            continue
        ours, theirs = pair.ours[:, scored], pair.theirs[:, scored]
        our_mean, their_mean = ours.mean(), theirs.mean()
        value = our_mean / their_mean if ratio else our_mean - their_mean
        # The estimate's derivatives by each side's mean.
        up, down = (1 / their_mean, value / their_mean) if ratio else (1.0, 1.0)
        part = up * ours.mean(axis=0) - down * theirs.mean(axis=0)
        times.append(pair.time[scored])
        parts.append((part - part.mean()) / len(part))
        means.append((our_mean, their_mean))
        values.append(value)
        our_seeds.append(up * ours.mean(axis=1))
        their_seeds.append(down * theirs.mean(axis=1))
    if not values:
        return Estimate(*[math.nan] * 5)
    # A short series may lie within few of the shared blocks, and would then seem certain.
    apart = math.hypot(*(_margin([t], [p], horizon) for t, p in zip(times, parts, strict=True)))
    of_bars = max(_margin(times, parts, horizon), apart) / len(values)
    of_seeds = _seed_margin(np.mean(our_seeds, axis=0), np.mean(their_seeds, axis=0))
    margin, centre = math.hypot(of_bars, of_seeds), float(np.mean(values))
    our_mean, their_mean = np.mean(means, axis=0).tolist()
    low = max(centre - margin, 0.0) if ratio else centre - margin
    return Estimate(our_mean, their_mean, centre, low, centre + margin)


def _margin(times: Sequence[Times], parts: Sequence[Float64s], horizon: int) -> float:
    """Half the interval of the sum of all parts."""
    # Blocks grow to twice the shortest before there are more of them.
    fitting = _FEWEST_BLOCKS * int(np.median([len(t) for t in times])) // fewest_bars(horizon) // 2
    blocks = min(max(fitting, _FEWEST_BLOCKS), _MOST_BLOCKS)
    time = np.concatenate(times)
    weights = np.concatenate([np.full(len(t), 1 / len(t)) for t in times])
    shares = np.arange(1, blocks) / blocks
    edges = np.quantile(time, shares, weights=weights, method="inverted_cdf")
    sums = np.bincount(edges.searchsorted(time), np.concatenate(parts), blocks)
    return _T[blocks - 1] * math.sqrt(blocks * sums.var(ddof=1))


def _seed_margin(ours: Float64s, theirs: Float64s) -> float:
    if len(ours) == 1:
        return 0.0
    variance = ours.var(ddof=1) / len(ours) + theirs.var(ddof=1) / len(theirs)
    return _T[len(ours) + len(theirs) - 2] * math.sqrt(variance)
