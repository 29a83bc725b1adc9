"""nextbar's losses over a peer's, for each series and, with intervals, for each set."""

import numpy as np

from benchmarks.forecasts.histories import DAILY, INTRADAY
from nextbar.bars import Float64s, Times
from nextbar.research.intervals import Estimate, Pair, estimate

SETS = {"Intraday": list(INTRADAY), "Daily": list(DAILY)}

Pairs = dict[tuple[str, str], Pair]
"""One series' losses, by score and peer."""


def paired(time: Times, ours: Float64s, theirs: Float64s) -> Pair:
    """Bars at which either loss is NaN are not scored."""
    return Pair(time, ours[None], theirs[None])


def ratio(pair: Pair) -> float:
    scored = np.isfinite(pair.ours + pair.theirs)
    return float(pair.ours[scored].mean() / pair.theirs[scored].mean())


def of_sets(pairs: dict[str, Pair], horizon: int = 1) -> list[Estimate]:
    """For each of SETS, the mean of its series' ratios. `pairs` are by series."""
    return [
        estimate([pairs[name] for name in names], horizon, ratio=True) for names in SETS.values()
    ]


def with_interval(found: Estimate) -> str:
    return f"{found.value:.3f} ({found.low:.3f} to {found.high:.3f})"
