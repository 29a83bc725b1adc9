"""Quantile loss, height error and calibration on the real series."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.forecasts import peers
from benchmarks.forecasts.histories import DAILY, INTRADAY, first_scored, forecasts, real
from benchmarks.tables import Measurement, print_measurements, print_table
from nextbar.research.dataset import Dataset
from nextbar_models import QUANTILES, Forecaster, examples
from nextbar_models.compiled import Float64s, Rows
from nextbar_models.series import CLOSE, HIGH, LOW

_SETS = {"Intraday": list(INTRADAY), "Daily": list(DAILY)}
_GARCH, _HAR = "Quantile loss / GARCH-t", "Height error / HAR"
_TREES = ("Quantile loss / LightGBM", "Height error / LightGBM")
_COVERAGE, _BRIER = "q10 to q90 covers", "Brier / 0.25"
_VARIANTS = ("Nightly alone", "Fast alone", "Both")
_RETRAINED_NIGHTLY = ("ROSN_1h", "ROSN_1d")


class Losses(NamedTuple):
    """Mean pinball loss, and mean absolute error of the height."""

    quantile: float
    height: float

    def over(self, other: "Losses") -> "Losses":
        return Losses(self.quantile / other.quantile, self.height / other.height)


class Outcomes:
    """The actual returns and heights of the scored bars."""

    def __init__(self, dataset: Dataset) -> None:
        prices = dataset.log_returns().prices
        first = first_scored(len(prices))
        self._rows = slice(first - 1, None)
        self.returns = prices[first:, CLOSE]
        self._heights = prices[first:, HIGH] - prices[first:, LOW]

    def losses(self, quantiles: Float64s, heights: Float64s) -> Losses:
        errors, levels = self.returns[:, None] - quantiles[self._rows], np.array(QUANTILES)
        pinball = np.maximum(levels * errors, (levels - 1) * errors)
        return Losses(pinball.mean(), np.abs(heights[self._rows] - self._heights).mean())

    def losses_of(self, predicted: Rows) -> Losses:
        return self.losses(predicted["quantiles"], predicted["expected_height"])

    def coverage(self, predicted: Rows) -> float:
        low, high = (predicted["quantiles"][self._rows, QUANTILES.index(q)] for q in (0.1, 0.9))
        return float(np.mean((low <= self.returns) & (self.returns <= high)))

    def brier(self, predicted: Rows) -> float:
        """Over the bars that moved, as in the record."""
        errors = predicted["p_up"][self._rows] - (self.returns > 0)
        return float(np.mean(errors[self.returns != 0] ** 2))


def report(tuning: bool) -> None:
    measured = {name: _measure(real(name, tuning)) for name in INTRADAY | DAILY}
    table = pd.DataFrame(measured).T
    means = pd.DataFrame({name: table.loc[members].mean() for name, members in _SETS.items()}).T
    columns = [_GARCH, _HAR, *_TREES, _COVERAGE, _BRIER]
    title = "Real series, tuning bars only" if tuning else "Real series"
    print_table(title, ["Series", *columns], table[columns].itertuples())
    columns = [f"{variant}: {loss}" for loss in Losses._fields for variant in _VARIANTS]
    print_table("Each method, over GARCH-t and HAR", ["Set", *columns], means[columns].itertuples())
    nightly = [item for name in _RETRAINED_NIGHTLY for item in _nightly(name, tuning)]
    print_measurements("Summary of the real series", [*_of_sets(means), *_of_each(table), *nightly])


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
    alone = (
        forecasts(dataset, fast_say=False),
        Forecaster(config).advance(log_returns, None)[:-1, 0],
    )
    for variant, predicted in zip(_VARIANTS, (*alone, both), strict=True):
        ratios = outcomes.losses_of(predicted).over(standard)
        figures |= {f"{variant}: {loss}": ratio for loss, ratio in ratios._asdict().items()}
    return figures


def _of_sets(means: pd.DataFrame) -> Iterator[Measurement]:
    for name, mean in means.iterrows():
        for figure in (_GARCH, _HAR, *_TREES):
            yield Measurement(f"{name}: {figure}", mean[figure])
        cost = mean["Both: quantile"] / mean["Nightly alone: quantile"]
        yield Measurement(f"{name}: Quantile loss, both methods / nightly alone", cost)


def _of_each(table: pd.DataFrame) -> Iterator[Measurement]:
    yield Measurement(f"Worst series: {_GARCH}", table[_GARCH].max())
    yield Measurement("Lowest coverage", table[_COVERAGE].min(), ".1%")
    yield Measurement("Highest coverage", table[_COVERAGE].max(), ".1%")
    yield Measurement(f"Worst series: {_BRIER}", table[_BRIER].max())


def _nightly(name: str, tuning: bool) -> Iterator[Measurement]:
    dataset = real(name, tuning)
    outcomes = Outcomes(dataset)
    nightly, sparse = map(outcomes.losses_of, (forecasts(dataset, None), forecasts(dataset)))
    for loss, ratio in zip(("Quantile loss", "Height error"), nightly.over(sparse), strict=True):
        yield Measurement(f"{name}: {loss}, every night / every 500 bars", ratio)
