"""How often a signal is given, and how often it is right, at a cost of 2 basis points."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.forecasts.histories import COST_BPS, ZONES, forecasts, hourly, real, simulated
from benchmarks.tables import Measurement, accuracy_doc, print_measurements, print_table
from nextbar.bars import VOLUME, Bars
from nextbar.research.dataset import Dataset
from nextbar_models import FIRST_TRAINING
from nextbar_models.compiled import Float64s
from nextbar_models.config import CLOSE, OPEN

_SEEDS = range(8)
_BARS, _TURN = 8_000, 4_000
_GAP_SHARE = 0.4
_GRACE_BARS = 2_000


def report_real(tuning: bool) -> None:
    header = (
        "Series",
        "Right, close to close",
        "Right, open to close",
        "Return feasible",
        "Signals",
        "Mean signal after costs, bp",
    )
    rows = [(name, *_direction(real(name, tuning))) for name in ZONES]
    print_table("Direction and signals on real series", header, rows, accuracy_doc(tuning))


def report_simulated(tuning: bool) -> None:
    def markets(count: int, **traits: Any) -> list[Dataset]:
        return [simulated(count, seed, tuning, **traits) for seed in _SEEDS]

    def turning(count: int, after: float) -> list[Dataset]:
        return markets(count, autocorrelation=np.where(np.arange(count) < _TURN, 0.3, after))

    measurements = [
        _false_signals("Random walks", markets(_BARS)),
        _false_signals("Bid-ask bounce", markets(_BARS, bounce=0.005)),
        _false_signals("Predictable gaps", [_with_gaps(dataset) for dataset in markets(_BARS)]),
        *_edge(markets(_BARS, autocorrelation=0.25)),
        *_fading(turning(_BARS, 0.0)),
        _reversal(turning(12_000, -0.3)),
    ]
    print_measurements("Signals on simulated markets", measurements, accuracy_doc(tuning))


def _direction(dataset: Dataset) -> tuple[object, ...]:
    predicted, prices = (
        forecasts(dataset)[FIRST_TRAINING - 1 :],
        dataset.log_returns().prices[FIRST_TRAINING:],
    )
    tradable = prices[:, CLOSE] - prices[:, OPEN]
    shares = [
        _hit_rate(predicted["expected_return"], log_returns)
        for log_returns in (prices[:, CLOSE], tradable)
    ]
    shares.append(predicted["return_feasible"].mean())
    gains = (predicted["signal"] * tradable)[predicted["signal"] != 0]
    gain = f"{gains.mean() * 1e4 - COST_BPS:+.1f}" if len(gains) else ""
    return *(f"{share:.1%}" for share in shares), len(gains), gain


def _hit_rate(sides: Float64s, log_returns: Float64s) -> float:
    """The share of calls that were right, among bars that moved."""
    agreement = sides * log_returns
    return float(np.mean(agreement[agreement != 0] > 0))


def _with_gaps(dataset: Dataset) -> Dataset:
    """Each bar opens with a share of the last one's move, which no order can catch."""
    values = dataset.bars.values.copy()
    gaps = np.append(0, _GAP_SHARE * dataset.log_returns().prices[:-1, CLOSE])
    values[:, :VOLUME] *= np.exp(gaps.cumsum())[:, None]
    return hourly(Bars(dataset.bars.time, values))


def _false_signals(kind: str, datasets: list[Dataset]) -> Measurement:
    predicted = np.concatenate([forecasts(dataset)[FIRST_TRAINING - 1 :] for dataset in datasets])
    name = (
        f"{kind} (return feasible on {predicted['return_feasible'].mean():.0%}): bars with a signal"
    )
    return Measurement(name, float(np.mean(predicted["signal"] != 0)), ".1%")


def _edge(datasets: list[Dataset]) -> Iterator[Measurement]:
    sides = np.array([forecasts(dataset)["signal"][_TURN - 1 :] for dataset in datasets])
    prices = np.array([dataset.log_returns().prices[_TURN:] for dataset in datasets])
    shares, kind = np.mean(sides != 0, axis=1), "Autocorrelation 0.25, after 4,000 bars"
    yield Measurement(f"{kind}: bars with a signal", shares.mean(), ".1%")
    yield Measurement(f"{kind}: the same in the worst market", shares.min(), ".1%")
    right = _hit_rate(sides, prices[..., CLOSE] - prices[..., OPEN])
    yield Measurement(f"{kind}: signals that are right", right, ".1%")


def _fading(datasets: list[Dataset]) -> Iterator[Measurement]:
    signalled = np.array([forecasts(dataset)["signal"] != 0 for dataset in datasets])
    before, after = signalled[:, _TURN - 500 : _TURN], signalled[:, _TURN:]
    kind = "Autocorrelation 0.3 vanishes"
    yield Measurement(f"{kind}: signals in the 500 bars before", before.mean(), ".1%")
    false_signals = np.median(after.sum(axis=1))
    name = f"{kind} (a median of {false_signals:.0f} signals follow): signals from 2,000 bars later"
    yield Measurement(name, after[:, _GRACE_BARS:].mean(), ".1%")


def _reversal(datasets: list[Dataset]) -> Measurement:
    """Backprop trains at bar 300 and never again."""
    shares = [
        _hit_rate(
            forecasts(dataset, every_bars=len(dataset.bars))["expected_return"][-3_000:],
            dataset.log_returns().prices[-3_000:, CLOSE],
        )
        for dataset in datasets
    ]
    name = "Autocorrelation 0.3 reverses, no retraining: right in the last 3,000, worst market"
    return Measurement(name, min(shares), ".1%")
