"""Tunes every method alike on the validation part, then runs it over fresh seeds.

The rate that ends lowest is seldom the rate that gets there first, so each method gets two: one
for accuracy, and one for the race to a common level of error.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import median

from nextbar.article.methods import METHODS, Method, Task, TrainingRun

_FEWEST_TUNING_SEEDS = 3
_SEEDS_APART = 1_000_000

Trials = dict[float, list[TrainingRun]]
"""A method's tuning runs, by rate."""


@dataclass(frozen=True)
class Outcome:
    """One method's results. Each list has an item for every seed."""

    method: Method
    rate: float
    runs: list[TrainingRun]
    race_rate: float
    races: list[TrainingRun]
    """Runs that stop at the common level."""
    iteration_seconds: list[float]


@dataclass(frozen=True)
class Comparison:
    """Every method's runs on one task, and the common level of error."""

    task: Task
    level: float
    outcomes: dict[str, Outcome]


def rounds(seeds: int) -> int:
    """How often `compare` reports progress."""
    return len(METHODS) + seeds


def compare(
    task: Task,
    seeds: int,
    seed: int = 0,
    progress: Callable[[int], None] = lambda _: None,
    margin: float = 0.05,
) -> Comparison:
    """The common level lies `margin` above the least error of the middle method in tuning."""
    first = seed * _SEEDS_APART + max(_FEWEST_TUNING_SEEDS, seeds // 3)
    trials = _trials(task, range(seed * _SEEDS_APART, first), progress)
    tuned = [tried for method, tried in trials.items() if len(tried) > 1 and not method.entropy]
    level = (1 + margin) * median(min(map(_error, tried.values())) for tried in tuned)
    outcomes = [
        Outcome(method, _most_accurate(tried), [], _quickest(tried, task, level), [], [])
        for method, tried in trials.items()
    ]
    # The methods take turns, so that other load on the machine slows them all.
    for n in range(first, first + seeds):
        for item in outcomes:
            item.runs.append(task.run(item.method, item.rate, n))
            item.races.append(task.run(item.method, item.race_rate, n, level))
            item.iteration_seconds.append(task.iteration_seconds(item.method, item.race_rate, n))
        progress(1)
    return Comparison(task, level, {item.method.name: item for item in outcomes})


def _trials(
    task: Task, seeds: Sequence[int], progress: Callable[[int], None]
) -> dict[Method, Trials]:
    done: dict[tuple[object, float], list[TrainingRun]] = {}
    for method in METHODS:
        seeded = replace(method, entropy=False)
        for rate in method.rates:
            if (method.trainer, rate) not in done:
                done[method.trainer, rate] = [task.run(seeded, rate, seed) for seed in seeds]
        progress(1)
    return {item: {rate: done[item.trainer, rate] for rate in item.rates} for item in METHODS}


def _error(runs: list[TrainingRun]) -> float:
    return median(run.validation_error for run in runs)


def _most_accurate(trials: Trials) -> float:
    return min(trials, key=lambda rate: _error(trials[rate]))


def _quickest(trials: Trials, task: Task, level: float) -> float:
    def cost(rate: float) -> tuple[float, float]:
        return median(task.iterations_to(level, run) for run in trials[rate]), _error(trials[rate])

    return min(trials, key=cost)
