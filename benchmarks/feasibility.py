"""Does the verdict predict what backprop achieves?

The verdict is taken on the first part of a history, and the nightly ensemble is trained on the
same bars. Backprop *achieves* a target if, on the later bars, its squared error is below the
naive forecast's by a paired one-sided test at 5%. The naive forecasts are a return of zero and
the mean log height of the last 2,000 bars.
"""

import time
import timeit
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.forecasts import argument_parser
from benchmarks.forecasts.histories import ABSENT, BARS, ZONES, first_scored, real, simulated
from benchmarks.tables import Measurement, accuracy_doc, print_measurements, print_table
from nextbar.research.dataset import Dataset
from nextbar_models import MEMBERS, Forecaster, Verdicts, check, examples, train
from nextbar_models.compiled import Float64s
from nextbar_models.config import HIGH, LOW
from nextbar_models.evaluation.feasibility import MEMORY_BARS
from nextbar_models.features.targets import CLOSE, HEIGHT_SCALE
from nextbar_models.forecast.distribution import HEIGHT, LOCATION_GAIN

_KNOWN_BARS = _LATER_BARS = 5_000
_AUTOCORRELATIONS = (-0.2, 0.0, 0.0, 0.1, 0.2, 0.3)
_CLUSTERINGS = (0.0, 0.1, 0.3, 0.6)
_REPEATS, _PLAIN_SERIES = 10, 200
_STANDARD_ERRORS = 1.645
_LARGEST_RETURN = 4.0  # baseline volatilities, so that one crash does not decide the test
_TARGETS = ("Return", "Height")


def main(tuning: bool = False) -> None:
    doc = accuracy_doc(tuning)
    with threadpool_limits(1):
        trials = pd.DataFrame(_generated(tuning))
        _print_by(trials, "Return", "Autocorrelation", doc)
        _print_by(trials, "Height", "Clustering", doc)
        if BARS.is_dir():
            trials = pd.concat([trials, _real(tuning)])
        else:
            print(ABSENT)
        summary = [*_agreement(trials), *_detection(tuning), *_costs(tuning)]
        print_measurements("Verdicts", summary, doc)


def _generated(tuning: bool) -> Iterator[dict[str, float]]:
    kinds = product(_AUTOCORRELATIONS, _CLUSTERINGS, range(_REPEATS))
    for seed, (memory, clustering, _) in enumerate(kinds):
        count = _KNOWN_BARS + _LATER_BARS
        dataset = simulated(count, seed, tuning, autocorrelation=memory, clustering=clustering)
        yield {"Autocorrelation": memory, "Clustering": clustering, **_trial(dataset, _KNOWN_BARS)}


def _real(tuning: bool) -> pd.DataFrame:
    datasets = {name: real(name, tuning) for name in ZONES}
    trials = pd.DataFrame(
        [_trial(dataset, first_scored(len(dataset.bars))) for dataset in datasets.values()],
        list(datasets),
    )
    answers = trials.replace({True: "yes", False: "no"})
    header = ["Series", *trials.columns]
    print_table("Verdicts on real series", header, answers.itertuples(), accuracy_doc(tuning))
    return trials


def _trial(dataset: Dataset, known: int) -> dict[str, bool]:
    config, log_returns = dataset.series.config, dataset.log_returns()
    verdicts, every = check(config, log_returns[:known]), examples(config, log_returns)
    later = slice(known - 1, None)
    predicted = train(config, log_returns[:known], MEMBERS).ensemble.predict(every.features[later])
    returns = every.targets[later, 0, CLOSE].clip(-_LARGEST_RETURN, _LARGEST_RETURN)

    heights = log_returns.prices[:, HIGH] - log_returns.prices[:, LOW]
    floor = 0.1 * heights[:known].mean()  # some bars have no height
    logs = np.log(heights + floor)
    naive = pd.Series(logs).rolling(MEMORY_BARS, min_periods=1).mean().to_numpy()[:-1][later]
    usual = every.scales[later, 0] * every.targets[later, 0, HEIGHT_SCALE]
    factors = np.exp(np.arcsinh(every.base[later, 0, HEIGHT] + predicted[:, HEIGHT]))
    predicted_logs = np.log(usual * factors + floor)
    return {
        "Return feasible": verdicts.returns.feasible,
        "Return achieved": _beats(returns - LOCATION_GAIN * predicted[:, -1], returns),
        "Height feasible": verdicts.height.feasible,
        "Height achieved": _beats(logs[known:] - predicted_logs, logs[known:] - naive),
    }


def _beats(errors: Float64s, naive_errors: Float64s) -> bool:
    gains = naive_errors**2 - errors**2
    return bool(gains.mean() > _STANDARD_ERRORS * gains.std() / np.sqrt(len(gains)))


def _agreed(trials: pd.DataFrame, target: str) -> int:
    return int((trials[f"{target} feasible"] == trials[f"{target} achieved"]).sum())


def _print_by(trials: pd.DataFrame, target: str, trait: str, doc: Path | None) -> None:
    columns = [f"{target} feasible", f"{target} achieved"]
    rows = (
        (str(value), len(group), *group[columns].sum(), _agreed(group, target))
        for value, group in trials.groupby(trait)
    )
    print_table(
        f"{target} verdicts on simulated series", [trait, "Series", *columns, "Agreed"], rows, doc
    )


def _agreement(trials: pd.DataFrame) -> Iterator[Measurement]:
    for target in _TARGETS:
        share = _agreed(trials, target) / len(trials)
        yield Measurement(f"{target}: agreement over {len(trials)} series", share, ".1%")


def _detection(tuning: bool) -> Iterator[Measurement]:
    def verdicts(first_seed: int, **traits: float) -> list[Verdicts]:
        seeds = range(first_seed, first_seed + _PLAIN_SERIES)
        datasets = (simulated(_KNOWN_BARS, seed, tuning, **traits) for seed in seeds)
        return [check(dataset.series.config, dataset.log_returns()) for dataset in datasets]

    noise, edged = verdicts(1_000, clustering=0), verdicts(2_000, autocorrelation=0.25)
    returns, heights = np.mean([(v.returns.feasible, v.height.feasible) for v in noise], axis=0)
    yield Measurement("Return: pure noise called feasible", returns, ".1%")
    yield Measurement("Height: pure noise called feasible", heights, ".1%")
    found = float(np.mean([verdict.returns.feasible for verdict in edged]))
    yield Measurement("Autocorrelation of 0.25 found in 5,000 bars", found, ".1%")


def _costs(tuning: bool) -> Iterator[Measurement]:
    dataset = simulated(_KNOWN_BARS, 0, tuning, autocorrelation=0.25)
    config, log_returns = dataset.series.config, dataset.log_returns()
    training = _seconds(lambda: train(config, log_returns, MEMBERS))
    ways: dict[str, Callable[[], object]] = {
        "The service's pass": lambda: Forecaster(config).advance(log_returns, None),
        "`check`, with its search for the smallest layer": lambda: check(config, log_returns),
    }
    for way, run in ways.items():
        seconds = _seconds(run)
        name = f"{way} ({seconds * 1e3:.1f} ms) / training the ensemble ({training * 1e3:.0f} ms)"
        yield Measurement(name, seconds / training, ".2f")


def _seconds(run: Callable[[], object]) -> float:
    return min(timeit.repeat(run, timer=time.process_time, number=1, repeat=9))


if __name__ == "__main__":
    main(argument_parser().parse_args().tuning)
