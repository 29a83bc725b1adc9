"""A comparison as medians and quartiles over its seeds, and as tables of text.

None stands for never, or overflow.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nextbar.article.tuning import Comparison, Outcome

LEGEND = (
    "Errors are squared errors over those of forecasting the training mean: below 1 is better."
    " Figures are medians over the seeds, with quartiles in brackets. An iteration presents one"
    " example. Times are CPU times of training alone."
)


@dataclass(frozen=True)
class Spread:
    """The quartiles of a figure over the seeds."""

    q25: float | None
    median: float | None
    q75: float | None


@dataclass(frozen=True)
class Race:
    """A method's cost of reaching the common level, at the rate that gets there soonest."""

    rate: float
    reached: int
    iterations: Spread
    seconds: Spread
    iteration_seconds: Spread
    unseen_error: Spread
    """Over the seeds that reached the level, with the weights that did."""


@dataclass(frozen=True)
class Result:
    """One method's figures, at its most accurate rate."""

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
    """Every method's figures on one target. Its fields are those of `compare --json`."""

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


@dataclass(frozen=True)
class SummaryTable:
    """Formatted cells, the same for the terminal and the report."""

    title: str
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]


def setting(summary: Summary) -> str:
    examples = ", ".join(f"{count:,} {part}" for part, count in summary.examples.items())
    network = "-".join(map(str, summary.network))
    return f"Examples: {examples}. Network: {network}. Seeds: {summary.seeds}."


def tables(summary: Summary) -> tuple[SummaryTable, SummaryTable]:
    results = summary.methods.values()
    trivial = ", no better than the naive forecast" if summary.level >= 1 else ""
    return (
        SummaryTable(
            f"Accuracy within {summary.iterations:,} iterations",
            ("Method", "Rate", "Validation error", "Unseen error", "Overshoot", "Diverged"),
            [_accuracy_row(result) for result in results],
        ),
        SummaryTable(
            f"Race to a validation error of {summary.level:.3f}{trivial}",
            ("Method", "Rate", "Reached", "Iterations", "Time, ms", "ns each", "Unseen"),
            [_race_row(result) for result in results],
        ),
    )


def _accuracy_row(result: Result) -> tuple[str, ...]:
    return (
        result.label,
        f"{result.rate:g}",
        _with_quartiles(result.validation_error, ".3f", "overflow"),
        _with_quartiles(result.unseen_error, ".3f", "overflow"),
        _number(result.overshoot.median, ".0%", "overflow"),
        str(result.diverged),
    )


def _race_row(result: Result) -> tuple[str, ...]:
    race = result.race
    return (
        result.label,
        f"{race.rate:g}",
        str(race.reached),
        _with_quartiles(race.iterations, ",.0f", "never"),
        _with_quartiles(race.seconds, ".2f", "never", 1e3),
        _number(race.iteration_seconds.median, ",.0f", "-", 1e9),
        _number(race.unseen_error.median, ".3f", "-"),
    )


def _with_quartiles(spread: Spread, form: str, absent: str, unit: float = 1) -> str:
    q25, median, q75 = (_number(value, form, absent, unit) for value in vars(spread).values())
    return absent if spread.median is None else f"{median} ({q25}-{q75})"


def _number(value: float | None, form: str, absent: str, unit: float = 1) -> str:
    return absent if value is None else format(value * unit, form)
