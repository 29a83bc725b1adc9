"""Series in their first 300 bars, against ATR with the best multiples in hindsight."""

from collections.abc import Sequence
from typing import NamedTuple
from zlib import crc32

import numpy as np
import pandas as pd

from benchmarks.forecasts.histories import horizon_forecasts
from benchmarks.forecasts.losses import HORIZONS, STOP_ERRORS, losses_of, touched
from benchmarks.forecasts.samples import Member
from nextbar.research import peers, scoring
from nextbar_models import FIRST_FORECAST, FIRST_TRAINING, outcomes
from nextbar_models.compiled import Float64s, Rows

_CUTS = 3
_SCORED = slice(FIRST_FORECAST - 1, FIRST_TRAINING)
_BARS = FIRST_TRAINING + HORIZONS[-1]


class Cut(NamedTuple):
    """The scored bars of a series that was started afresh."""

    stop_errors: pd.Series
    touch_rates: pd.Series
    atr: Float64s
    outcomes: dict[int, Rows]


def cuts_of(member: Member) -> list[Cut]:
    """It is started at seeded random bars of its scored period."""
    random = np.random.default_rng(crc32(member.name.encode()))
    starts = random.integers(member.first, len(member.bars) - _BARS, _CUTS)
    return [_cut(member, start) for start in starts]


def _cut(member: Member, start: int) -> Cut:
    dataset = member.dataset(slice(start, start + _BARS))
    log_returns, predicted = dataset.log_returns(), horizon_forecasts(dataset)
    return Cut(
        losses_of(log_returns, predicted)[list(STOP_ERRORS)].iloc[_SCORED].mean(skipna=False),
        touched(log_returns, predicted[:, -1], HORIZONS[-1]).iloc[_SCORED].mean(),
        peers.atr(log_returns)[_SCORED],
        {bars: outcomes(log_returns, bars)[_SCORED] for bars in HORIZONS},
    )


def figures_of(cuts: Sequence[Cut]) -> pd.Series:
    """One class's stop errors over ATR's, and its 5% stops' touch rates at the longest horizon.

    Each cut's errors are divided by its mean ATR, so that all count alike.
    """
    ours = pd.DataFrame([cut.stop_errors / cut.atr.mean() for cut in cuts]).mean(skipna=False)
    theirs = [_least_error(cuts, bars) for bars in HORIZONS]
    rates = pd.DataFrame([cut.touch_rates for cut in cuts]).mean()[["low_q05", "high_q95"]]
    return pd.concat([ours / theirs, rates.add_suffix(f", {HORIZONS[-1]}: touched, %")])


def _least_error(cuts: Sequence[Cut], bars: int) -> float:
    """The error is in proportion to ATR, so the best multiples are quantiles weighted by it."""
    found = np.concatenate([cut.outcomes[bars] for cut in cuts])
    atr = np.concatenate([cut.atr for cut in cuts])
    units = np.concatenate([np.full(len(cut.atr), cut.atr.mean()) for cut in cuts])
    multiples = [
        np.quantile(extremes / atr, level, weights=atr / units, method="inverted_cdf")
        for extremes, level in zip(scoring.extremes_of(found).T, scoring.LEVELS, strict=True)
    ]
    return float(np.mean(scoring.stop_losses(np.outer(atr, multiples), found) / units))
