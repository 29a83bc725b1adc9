"""Compares a basket's scores with each rival's, and puts the result into words."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nextbar.research.intervals import Estimate, Pair, estimate
from nextbar.research.scoring import PEERS, BarScores, Sample

OURS, AGAINST, WITHOUT = "nextbar", "other settings", "without "
BASKET = "(basket)"
BETTER, WORSE, UNCLEAR, MIXED = "better", "worse", "no clear difference", "mixed"


class Measure(NamedTuple):
    """How a measure is compared and shown."""

    label: str
    ratio: bool  # else a difference
    form: str
    higher_is_better: bool = False


MEASURES = {
    "stop_loss": Measure("Stop loss", True, ".4g"),
    "volatility_loss": Measure("Volatility loss", True, ".4f"),
    "risk_variation": Measure("Variation of risk", True, ".1%"),
    "turnover": Measure("Turnover a bar", False, ".2%"),
    "net_return": Measure("Return a year, net", False, ".1%", higher_is_better=True),
}
LOSSES = {"stop_loss": "stops", "volatility_loss": "volatility"}
"""The measures that verdicts rest on, and what each is about."""


@dataclass(frozen=True)
class Scored:
    """One series' scores: for us and for each rival, those of each seed."""

    sample: Sample
    runs: dict[str, list[BarScores]]
    touch_rates: dict[str, list[float]]
    cost: float

    @classmethod
    def of(
        cls, sample: Sample, runs: dict[str, list[BarScores]], touches: list[float], cost: float
    ) -> "Scored":
        """Adds the peers to the replays.

        An outlier may be a bad tick or a split, which throws the peers further than us. So a loss
        counts the bars that outliers touched only if that does not flatter us against ATR.
        """
        runs = {peer: [sample.scores(sample.peers[peer], cost)] for peer in PEERS} | runs
        for loss in LOSSES:
            both = np.nan_to_num([runs[side][0][loss] for side in (OURS, "ATR")])
            (ours, atr), (our_rest, atr_rest) = both.sum(1), both[:, sample.ordinary].sum(1)
            if ours * atr_rest < our_rest * atr:
                for scores in (scores for seeds in runs.values() for scores in seeds):
                    scores[loss] = np.where(sample.ordinary, scores[loss], np.nan)
        rates = {peer: sample.touch_rates(sample.peers[peer]).tolist() for peer in PEERS}
        return cls(sample, runs, {OURS: touches} | rates, cost)

    def pair(self, rival: str, measure: str) -> Pair:
        """A peer has one run, so it meets that of our own seed alone."""
        theirs = [scores[measure] for scores in self.runs[rival]]
        ours = [scores[measure] for scores in self.runs[OURS][: len(theirs)]]
        return Pair(self.sample.time, np.array(ours), np.array(theirs))


def compare(basket: Mapping[str, Scored], horizon: int) -> pd.DataFrame:
    """A row for each rival and measure: of the whole basket, and then of each series."""
    groups = [(BASKET, list(basket.values())), *((name, [one]) for name, one in basket.items())]
    return pd.DataFrame(row for name, members in groups for row in _rows(name, members, horizon))


def _rows(name: str, members: Sequence[Scored], horizon: int) -> Iterator[dict[str, Any]]:
    for rival in dict.fromkeys(side for one in members for side in one.runs if side != OURS):
        for key, measure in MEASURES.items():
            pairs = [one.pair(rival, key) for one in members if rival in one.runs]
            found = estimate(pairs, horizon, ratio=measure.ratio)
            yield {
                "series": name,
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


def finding(found: Estimate, even: float, higher_is_better: bool = False) -> str:
    if found.low > even or found.high < even:
        return BETTER if (found.low > even) == higher_is_better else WORSE
    return UNCLEAR


def overall(findings: Mapping[str, str]) -> str:
    """One word from each measure's, by the two losses."""
    clear = {findings[loss] for loss in LOSSES} - {UNCLEAR}
    return MIXED if len(clear) > 1 else next(iter(clear), UNCLEAR)


def sentence(rival: str, findings: Mapping[str, str]) -> str:
    """The verdict on one rival, in plain words."""
    better, worse, unclear = (
        " and ".join(subject for loss, subject in LOSSES.items() if findings[loss] == word)
        for word in (BETTER, WORSE, UNCLEAR)
    )
    if rival.startswith(WITHOUT):
        effects = [f"helps with {better}"] * bool(better) + [f"harms {worse}"] * bool(worse)
        effect = " but ".join(effects) or "makes no clear difference"
        return f"The feature {rival.removeprefix(WITHOUT)} {effect}."
    name = {"constant": "a constant", AGAINST: "the other settings"}.get(rival, rival)
    if better:
        rest = f", but worse on {worse}" if worse else f", and no better on {unclear}"
        return f"Better than {name} on {better}{rest if worse or unclear else ''}."
    if rival == AGAINST:
        return f"Worse than {name} on {worse}." if worse else f"No clear difference from {name}."
    return f"No better than {name}{f', and worse on {worse}' if worse else ''}."
