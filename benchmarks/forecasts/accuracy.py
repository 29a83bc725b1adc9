"""Quantile loss, height error and calibration on the real series."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.forecasts import peers
from benchmarks.forecasts.histories import DAILY, INTRADAY, first_scored, forecasts, real
from benchmarks.forecasts.tables import Target, print_table, print_targets
from nextbar.research.dataset import Dataset
from nextbar_models import QUANTILES, Forecaster, examples
from nextbar_models.compiled import Float64s, Rows
from nextbar_models.series import CLOSE, HIGH, LOW

_SETS = {"Intraday": list(INTRADAY), "Daily": list(DAILY)}
_GARCH, _HAR = "Quantile loss / GARCH-t", "Height error / HAR"
_TREES = ("Quantile loss / LightGBM", "Height error / LightGBM")
_BOUNDS = {"Intraday": {_GARCH: 0.953, _HAR: 0.875}, "Daily": {_GARCH: 0.983, _HAR: 0.968}}
_COVERAGE, _BRIER = "q10 to q90 covers", "Brier / 0.25"
_SPEAKERS = ("Nightly alone", "Fast alone", "Both")
_RETRAINED_NIGHTLY = ("ROSN_1h", "ROSN_1d")


class Losses(NamedTuple):
    quantile: float
    height: float

    def over(self, other: "Losses") -> "Losses":
        return Losses(self.quantile / other.quantile, self.height / other.height)


class Outcomes:
    """What the scored bars did."""

    def __init__(self, dataset: Dataset) -> None:
        prices = dataset.log_returns().prices
        first = first_scored(len(prices))
        self._rows = slice(first - 1, None)
        self.returns = prices[first:, CLOSE]
        self._heights = prices[first:, HIGH] - prices[first:, LOW]

    def losses(self, quantiles: Float64s, heights: Float64s) -> Losses:
        miss, levels = self.returns[:, None] - quantiles[self._rows], np.array(QUANTILES)
        pinball = np.maximum(levels * miss, (levels - 1) * miss)
        return Losses(pinball.mean(), np.abs(heights[self._rows] - self._heights).mean())

    def losses_of(self, said: Rows) -> Losses:
        return self.losses(said["quantiles"], said["expected_height"])

    def coverage(self, said: Rows) -> float:
        low, high = (said["quantiles"][self._rows, QUANTILES.index(q)] for q in (0.1, 0.9))
        return float(np.mean((low <= self.returns) & (self.returns <= high)))

    def brier(self, said: Rows) -> float:
        """Over the bars that moved, as in the record."""
        errors = said["p_up"][self._rows] - (self.returns > 0)
        return float(np.mean(errors[self.returns != 0] ** 2))


def report(tuning: bool) -> None:
    measured = {name: _measure(real(name, tuning)) for name in INTRADAY | DAILY}
    table = pd.DataFrame(measured).T
    means = pd.DataFrame({name: table.loc[members].mean() for name, members in _SETS.items()}).T
    columns = [_GARCH, _HAR, *_TREES, _COVERAGE, _BRIER]
    title = "Real series, tuning bars only" if tuning else "Real series"
    print_table(title, ["Series", *columns], table[columns].itertuples())
    columns = [f"{speaker}: {loss}" for loss in Losses._fields for speaker in _SPEAKERS]
    print_table("Each method, over GARCH-t and HAR", ["Set", *columns], means[columns].itertuples())
    nightly = [target for name in _RETRAINED_NIGHTLY for target in _nightly(name, tuning)]
    print_targets("Targets on real series", [*_of_sets(means), *_of_each(table), *nightly])


def _measure(dataset: Dataset) -> dict[str, float]:
    log_returns, config, outcomes = dataset.log_returns(), dataset.series.config, Outcomes(dataset)
    heights = log_returns.prices[:, HIGH] - log_returns.prices[:, LOW]
    standard = outcomes.losses(peers.garch(log_returns.prices[:, CLOSE]), peers.har(heights))
    trees = outcomes.losses(*peers.boosted(examples(config, log_returns)))
    both = forecasts(dataset)
    ours = outcomes.losses_of(both)
    figures = dict(
        zip((_GARCH, _HAR, *_TREES), (*ours.over(standard), *ours.over(trees)), strict=True)
    )
    figures |= {_COVERAGE: outcomes.coverage(both), _BRIER: outcomes.brier(both) / 0.25}
    # The service always trains a nightly model, so the fast method alone is run without it.
    alone = forecasts(dataset, fast_say=False), Forecaster(config).advance(log_returns, None)[:-1]
    for speaker, said in zip(_SPEAKERS, (*alone, both), strict=True):
        ratios = outcomes.losses_of(said).over(standard)
        figures |= {f"{speaker}: {loss}": ratio for loss, ratio in ratios._asdict().items()}
    return figures


def _of_sets(means: pd.DataFrame) -> Iterator[Target]:
    for name, mean in means.iterrows():
        for figure, bound in _BOUNDS[str(name)].items():
            yield Target(f"{name}: {figure}", mean[figure], "≤", bound)
        for figure in _TREES:
            yield Target(f"{name}: {figure}", mean[figure], "<", 1)
        cost = mean["Both: quantile"] / mean["Nightly alone: quantile"]
        yield Target(f"{name}: Quantile loss, both methods / nightly alone", cost, "≤", 1.001)


def _of_each(table: pd.DataFrame) -> Iterator[Target]:
    yield Target(f"Worst series: {_GARCH}", table[_GARCH].max(), "<", 1)
    yield Target("Lowest coverage", table[_COVERAGE].min(), "≥", 0.78, ".1%")
    yield Target("Highest coverage", table[_COVERAGE].max(), "≤", 0.82, ".1%")
    yield Target(f"Worst series: {_BRIER}", table[_BRIER].max(), "≤", 1.002)


def _nightly(name: str, tuning: bool) -> Iterator[Target]:
    dataset = real(name, tuning)
    outcomes = Outcomes(dataset)
    nightly, sparse = map(outcomes.losses_of, (forecasts(dataset, None), forecasts(dataset)))
    for loss, ratio in zip(("Quantile loss", "Height error"), nightly.over(sparse), strict=True):
        yield Target(f"{name}: {loss}, every night / every 500 bars", ratio, "≤", 1)
