"""Compares the scores of a series or a basket with each rival's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nextbar.bars import Float64s, Times
from nextbar.research.data_notes import DataNote, data_notes
from nextbar.research.dataset import Dataset
from nextbar.research.intervals import Estimate, Pair, estimate, fewest_bars
from nextbar.research.scoring import PEERS, BarScores, Sample, bars_a_year
from nextbar_models.compiled import Rows

OURS, AGAINST, WITHOUT = "nextbar", "other settings", "without "
BASKET = "(basket)"
BETTER, WORSE, UNCLEAR, MIXED = "better", "worse", "no clear difference", "mixed"
RISK_BARS = 20
"""The span over which a position's realised volatility is measured."""


class Measure(NamedTuple):
    """How a measure is compared and shown."""

    label: str
    ratio: bool  # else a difference
    form: str
    higher_is_better: bool = False


MEASURES = {
    "stop_loss": Measure("Stop error", True, ".4g"),
    "volatility_loss": Measure("Volatility error", True, ".4f"),
    "risk_variation": Measure("Variation of risk", True, ".1%"),
    "turnover": Measure("Turnover a bar", False, ".2%"),
    "net_return": Measure("Return a year, net", False, ".1%", higher_is_better=True),
    "drawdown": Measure("Largest drawdown", False, ".1%"),
}
LOSSES = {"stop_loss": "stops", "volatility_loss": "volatility"}
"""The measures that verdicts rest on, and what each is about."""


@dataclass(frozen=True)
class Scored:
    """One series' scores: for us and for each rival, those of each seed."""

    sample: Sample
    runs: dict[str, list[BarScores]]
    forecasts: dict[str, Rows]
    """Ours and each peer's, at every bar of the dataset."""
    dataset: Dataset
    notes: list[DataNote]

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        sample: Sample,
        ours: Rows,
        replays: Mapping[str, list[BarScores]] | None = None,
    ) -> "Scored":
        """Scores our forecasts and the peers'. `replays` has any other seeds and settings.

        An outlier may be a bad tick or a split, which throws the peers further than us. So a loss
        counts the bars that outliers touched only if that does not flatter us against ATR.
        """
        forecasts, cost = {OURS: ours} | sample.peers, dataset.series.config.cost
        runs = {side: [sample.scores(forecasts[side], cost)] for side in (OURS, *PEERS)}
        runs |= replays or {}
        for loss in LOSSES:
            both = np.nan_to_num([runs[side][0][loss] for side in (OURS, "ATR")]) * sample.compared
            (ours, atr), (our_rest, atr_rest) = both.sum(1), both[:, sample.ordinary].sum(1)
            if ours * atr_rest < our_rest * atr:
                for scores in (scores for seeds in runs.values() for scores in seeds):
                    scores[loss] = np.where(sample.ordinary, scores[loss], np.nan)
        return cls(sample, runs, forecasts, dataset, data_notes(dataset))

    def pair(self, rival: str, measure: str) -> Pair:
        """A peer has one run, so it meets that of our own seed alone."""
        theirs = [scores[measure] for scores in self.runs[rival]]
        ours = [scores[measure] for scores in self.runs[OURS][: len(theirs)]]
        return Pair(self.sample.time, np.array(ours), np.array(theirs))


def book_pair(pairs: Sequence[Pair]) -> Pair:
    """The positions as one book, whose capital is split evenly among those that are open."""
    held = [np.isfinite(pair.ours[0]) for pair in pairs]
    times = [pair.time[kept] for pair, kept in zip(pairs, held, strict=True)]
    time: Times = np.unique(np.concatenate(times))
    sums, members = np.zeros((2, len(pairs[0].ours), len(time))), np.zeros(len(time))
    for pair, kept, own in zip(pairs, held, times, strict=True):
        if len(own):
            at = time.searchsorted(own)
            sums[:, :, at] += [pair.ours[:, kept], pair.theirs[:, kept]]
            members[at[0] : at[-1] + 1] += 1
    return Pair(time, *(sums / members))


def compare(basket: Mapping[str, Scored], horizon: int) -> pd.DataFrame:
    """A row for each rival and measure: of the whole basket, and then of each series."""
    each = {name: list(_rows([one], horizon)) for name, one in basket.items()}
    whole = _rows(list(basket.values()), horizon) if len(each) > 1 else next(iter(each.values()))
    groups = ((BASKET, whole), *each.items())
    return pd.DataFrame({"series": name} | row for name, rows in groups for row in rows)


def _rows(members: Sequence[Scored], horizon: int) -> Iterator[dict[str, Any]]:
    for rival in dict.fromkeys(side for one in members for side in one.runs if side != OURS):
        estimates = _estimates([one for one in members if rival in one.runs], rival, horizon)
        for key, measure in MEASURES.items():
            found = estimates[key]
            yield {
                "rival": rival,
                "measure": key,
                "ours": found.ours,
                "theirs": found.theirs,
                "comparison": "ratio" if measure.ratio else "difference",
                "estimate": found.value,
                "low": found.low,
                "high": found.high,
                "finding": finding(found, float(measure.ratio), measure.higher_is_better),
            }


def _estimates(members: Sequence[Scored], rival: str, horizon: int) -> dict[str, Estimate]:
    """The losses are means over the series, and the money is that of their book."""
    gain, turnover = (book_pair([m.pair(rival, k) for m in members]) for k in ("gain", "turnover"))
    time, sides = gain.time, (gain.ours, gain.theirs)
    pairs = {loss: [one.pair(rival, loss) for one in members] for loss in LOSSES} | {
        "risk_variation": [Pair(time, *map(_risk_variation, sides))],
        "turnover": [turnover],
        "net_return": [Pair(time, *(bars_a_year(time) * side for side in sides))],
    }
    found = {key: estimate(pairs[key], horizon, ratio=MEASURES[key].ratio) for key in pairs}
    if len(time) < fewest_bars(horizon):
        found = {key: one._replace(low=np.nan, high=np.nan) for key, one in found.items()}
    ours, theirs = map(_drawdown, sides)  # one event, so it has no interval
    return found | {"drawdown": Estimate(ours, theirs, ours - theirs, np.nan, np.nan)}


def _risk_variation(gains: Float64s) -> Float64s:
    risk = pd.DataFrame(gains.T**2).rolling(RISK_BARS).mean().clip(lower=0) ** 0.5
    return (risk / risk.mean() - 1).abs().to_numpy().T


def _drawdown(gains: Float64s) -> float:
    """The largest fall of the summed returns from their peak."""
    summed = gains.cumsum(axis=1)
    falls = np.maximum.accumulate(summed.clip(min=0), axis=1) - summed
    return float(falls.max(axis=1).mean()) if falls.size else np.nan


def finding(found: Estimate, even: float, higher_is_better: bool = False) -> str:
    if found.low > even or found.high < even:
        return BETTER if (found.low > even) == higher_is_better else WORSE
    return UNCLEAR


def overall(findings: Mapping[str, str]) -> str:
    """One word from each measure's, by the two losses."""
    clear = {findings[loss] for loss in LOSSES} - {UNCLEAR}
    return MIXED if len(clear) > 1 else next(iter(clear), UNCLEAR)
