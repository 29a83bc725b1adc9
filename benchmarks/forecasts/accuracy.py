"""Quantile loss, height error and calibration on the real series."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.forecasts import peers
from benchmarks.forecasts.cache import cached
from benchmarks.forecasts.comparisons import SETS, Pairs, of_sets, paired, ratio, with_interval
from benchmarks.forecasts.histories import DAILY, INTRADAY, first_scored, forecasts, real
from benchmarks.forecasts.losses import HEIGHT_ERROR, QUANTILE_LOSS, quantile_losses
from benchmarks.forecasts.pretrained import chronos
from benchmarks.tables import Measurement, accuracy_doc, print_measurements, print_table
from nextbar.research.dataset import Dataset
from nextbar_models import QUANTILES, examples
from nextbar_models.compiled import Float64s, Rows
from nextbar_models.config import CLOSE, HIGH, LOW

_SCORES = (QUANTILE_LOSS, HEIGHT_ERROR)
# Each is a peer for the quantiles and one for the height.
_PLAIN, _SEASONAL = ("GARCH-t", "HAR"), ("seasonal GJR-GARCH", "seasonal HAR")
_CHRONOS, _TREES = ("Chronos-2", "Chronos-2"), ("LightGBM", "LightGBM")
_COVERAGE, _BRIER = "q10 to q90 covers", "Brier / 0.25"
_RETRAINED_NIGHTLY = ("ROSN_1h", "ROSN_1d")


class Losses(NamedTuple):
    """Each scored bar's mean pinball loss, and absolute error of the height."""

    quantile: Float64s
    height: Float64s

    def over(self, other: "Losses") -> list[float]:
        return [ours.mean() / theirs.mean() for ours, theirs in zip(self, other, strict=True)]


class Outcomes:
    """The actual returns and heights of the scored bars."""

    def __init__(self, dataset: Dataset) -> None:
        prices = dataset.log_returns().prices
        first = first_scored(len(prices))
        self._rows = slice(first - 1, None)
        self.time = dataset.bars.time[first:]
        self.returns = prices[first:, CLOSE]
        self._heights = prices[first:, HIGH] - prices[first:, LOW]

    def losses(self, quantiles: Float64s, heights: Float64s) -> Losses:
        pinball = quantile_losses(quantiles[self._rows], self.returns)
        return Losses(pinball, np.abs(heights[self._rows] - self._heights))

    def losses_of(self, predicted: Rows) -> Losses:
        return self.losses(predicted["quantiles"], predicted["expected_height"])

    def coverage(self, predicted: Rows) -> float:
        low, high = (predicted["quantiles"][self._rows, QUANTILES.index(q)] for q in (0.1, 0.9))
        return float(np.mean((low <= self.returns) & (self.returns <= high)))

    def brier(self, predicted: Rows) -> float:
        """Over the bars that moved, as in the record."""
        errors = predicted["p_up"][self._rows] - (self.returns > 0)
        return float(np.mean(errors[self.returns != 0] ** 2))


def report(tuning: bool, with_chronos: bool) -> None:
    doc, pairs, figures = accuracy_doc(tuning), {}, {}
    for name in INTRADAY | DAILY:
        pairs[name], figures[name] = _measure(real(name, tuning), with_chronos)
    _report_peers(pd.DataFrame({name: pd.Series(each) for name, each in pairs.items()}), doc)
    table = pd.DataFrame(figures).T
    print_table("Calibration", ["Series", *table], table.itertuples(), doc)
    nightly = [item for name in _RETRAINED_NIGHTLY for item in _nightly(name, tuning)]
    print_measurements("Every night / every 500 bars", nightly, doc)


def _report_peers(pairs: pd.DataFrame, doc: Path | None) -> None:
    """`pairs` has a row for each score and peer, and a column for each series."""
    for score in _SCORES:
        by_peer = pairs.loc[score]
        rows = [
            (peer, *map(with_interval, of_sets(row.to_dict()))) for peer, row in by_peer.iterrows()
        ]
        print_table(f"{score} over each peer's", ["Peer", *SETS], rows, doc)
        ratios = by_peer.map(ratio).T
        print_table(f"{score} of each series", ["Series", *ratios], ratios.itertuples(), doc)


def _measure(dataset: Dataset, with_chronos: bool) -> tuple[Pairs, dict[str, float]]:
    outcomes, predicted = Outcomes(dataset), forecasts(dataset)
    ours = outcomes.losses_of(predicted)
    theirs = {names: outcomes.losses(*said) for names, said in _peers(dataset, with_chronos)}
    pairs = {
        (score, names[k]): paired(outcomes.time, ours[k], losses[k])
        for k, score in enumerate(_SCORES)
        for names, losses in theirs.items()
    }
    return pairs, {
        _COVERAGE: outcomes.coverage(predicted),
        _BRIER: outcomes.brier(predicted) / 0.25,
    }


def _peers(
    dataset: Dataset, with_chronos: bool
) -> Iterator[tuple[tuple[str, str], tuple[Float64s, Float64s]]]:
    """Their names, and their quantiles and heights."""
    log_returns = dataset.log_returns()
    prices, slots = log_returns.prices, peers.slots_of(log_returns.local_time)
    returns, heights = prices[:, CLOSE], prices[:, HIGH] - prices[:, LOW]
    yield _PLAIN, (cached(peers.garch, returns), peers.har(heights))
    quantiles = cached(peers.seasonal_gjr, returns, slots)
    yield _SEASONAL, (quantiles, peers.seasonal_har(heights, slots))
    if with_chronos:
        yield _CHRONOS, chronos(returns, heights)
    yield _TREES, cached(peers.boosted, examples(dataset.series.config, log_returns))


def _nightly(name: str, tuning: bool) -> Iterator[Measurement]:
    dataset = real(name, tuning)
    outcomes = Outcomes(dataset)
    nightly, sparse = map(outcomes.losses_of, (forecasts(dataset, None), forecasts(dataset)))
    for score, value in zip(_SCORES, nightly.over(sparse), strict=True):
        yield Measurement(f"{name}: {score}", value)
