"""A comparison as medians and quartiles over its seeds. None stands for never, or overflow."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nextbar.article.comparison import Comparison, Outcome


@dataclass(frozen=True)
class Spread:
    q25: float | None
    median: float | None
    q75: float | None


@dataclass(frozen=True)
class Race:
    """To the common level, at the rate that gets there soonest."""

    rate: float
    reached: int
    iterations: Spread
    seconds: Spread
    iteration_seconds: Spread
    unseen_error: Spread
    """Over the seeds that reached the level, with the weights that did."""


@dataclass(frozen=True)
class Result:
    label: str
    rate: float
    validation_error: Spread
    unseen_error: Spread
    overshoot: Spread
    diverged: int
    race: Race
    curve: list[Spread]
    """The validation error at each of the summary's `checks`."""


@dataclass(frozen=True)
class Summary:
    examples: dict[str, int]
    network: tuple[int, ...]
    seeds: int
    iterations: int
    level: float
    checks: list[int]
    methods: dict[str, Result]


def summarise(comparison: Comparison) -> Summary:
    task, outcomes = comparison.task, comparison.outcomes
    return Summary(
        examples={name: len(part.inputs) for name, part in vars(task.parts).items()},
        network=task.sizes,
        seeds=len(next(iter(outcomes.values())).runs),
        iterations=task.iterations,
        level=comparison.level,
        checks=task.checks.tolist(),
        methods={name: _result(comparison, outcome) for name, outcome in outcomes.items()},
    )


def spread(values: ArrayLike) -> Spread:
    """Each quartile is one of the values, since nothing lies between a number and never."""
    if not np.size(values):
        return Spread(None, None, None)
    quartiles = np.quantile(np.asarray(values), [0.25, 0.5, 0.75], method="nearest").tolist()
    return Spread(*(value if math.isfinite(value) else None for value in quartiles))


def _result(comparison: Comparison, outcome: Outcome) -> Result:
    runs = outcome.runs
    return Result(
        label=outcome.method.label,
        rate=outcome.rate,
        validation_error=spread([run.validation_error for run in runs]),
        unseen_error=spread([run.unseen_error for run in runs]),
        overshoot=spread([run.overshoot for run in runs]),
        diverged=sum(run.diverged for run in runs),
        race=_race(comparison, outcome),
        curve=[spread(errors) for errors in np.transpose([run.errors for run in runs])],
    )


def _race(comparison: Comparison, outcome: Outcome) -> Race:
    iterations = [comparison.task.iterations_to(comparison.level, run) for run in outcome.races]
    finishers = [run for run in outcome.races if run.validation_error <= comparison.level]
    paces = zip(iterations, outcome.iteration_seconds, strict=True)
    return Race(
        rate=outcome.race_rate,
        reached=len(finishers),
        iterations=spread(iterations),
        seconds=spread([count * pace if count < math.inf else count for count, pace in paces]),
        iteration_seconds=spread(outcome.iteration_seconds),
        unseen_error=spread([run.unseen_error for run in finishers]),
    )
