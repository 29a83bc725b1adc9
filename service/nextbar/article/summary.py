"""A comparison as medians and quartiles over its seeds, and as tables of text.

None stands for never, or overflow.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nextbar.article.methods import BACKPROP, LITERAL, METHODS, STABLE
from nextbar.article.tuning import Comparison, Outcome

ROWS = (
    "Literal fast is the article's method, with its step tuned, and Literal, full step is the same"
    " at a step of 1. Stable fast is the variant that nextbar runs, and Stable, entropy draws its"
    " random numbers from the operating system. SGD is plain backprop; RProp and Adam are later"
    " forms of backprop."
)
_KINDS = {LITERAL.trainer: "the article's", STABLE.trainer: "nextbar's"}
LEGEND = (
    "Errors are squared errors over those of forecasting the training mean: below 1 is better."
    " Figures are medians over the seeds, with quartiles in brackets. An iteration presents one"
    " example. Times are CPU times of training alone. Rate is the learning rate. Unseen bars took"
    " no part in training or tuning. Overshoot is the error's largest rise above its lowest so far."
    " Diverged and Reached count seeds."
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


def conclusion(summary: Summary) -> str:
    """Each fast method against plain backprop. A difference is clear if the quartiles are apart."""
    backprop, sentences = summary.methods[BACKPROP.name], []
    for subject, method in (("The article's method", LITERAL), ("nextbar's variant", STABLE)):
        fast = summary.methods[method.name]
        speed = _against(fast.race.seconds, backprop.race.seconds, "faster", "slower")
        accuracy = _against(fast.unseen_error, backprop.unseen_error, "more", "less")
        times = (_number(r.race.seconds.median, ".2f", "never", 1e3) for r in (fast, backprop))
        errors = (_number(r.unseen_error.median, ".3f", "overflow") for r in (fast, backprop))
        pace = " against ".join(time if time == "never" else f"{time} ms" for time in times)
        sentences.append(
            f"{subject} against backprop: {speed} to reach the same error ({pace}), and {accuracy}"
            f" accurate on unseen bars (an error of {' against '.join(errors)})."
        )
    if all((result.unseen_error.q75 or math.inf) >= 1 for result in summary.methods.values()):
        sentences.append("No method clearly beats the naive forecast on unseen bars.")
    return " ".join(sentences)


def _against(ours: Spread, theirs: Spread, lower: str, higher: str) -> str:
    if (ours.q75 or math.inf) < (theirs.q25 or math.inf):
        return lower
    if (theirs.q75 or math.inf) < (ours.q25 or math.inf):
        return higher
    return f"not clearly {lower} or {higher}"


def tables(summary: Summary) -> tuple[SummaryTable, SummaryTable]:
    results = [(summary.methods[m.name], _KINDS.get(m.trainer, "backprop")) for m in METHODS]
    trivial = ", no better than the naive forecast" if summary.level >= 1 else ""
    return (
        SummaryTable(
            f"Accuracy within {summary.iterations:,} iterations",
            ("Method", "Rate", "Validation error", "Unseen error", "Overshoot", "Diverged"),
            [_accuracy_row(*result) for result in results],
        ),
        SummaryTable(
            f"Race to a validation error of {summary.level:.3f}{trivial}",
            ("Method", "Rate", "Reached", "Iterations", "Time, ms", "ns each", "Unseen"),
            [_race_row(*result) for result in results],
        ),
    )


def _accuracy_row(result: Result, kind: str) -> tuple[str, ...]:
    return (
        f"{result.label} ({kind})",
        f"{result.rate:g}",
        _with_quartiles(result.validation_error, ".3f", "overflow"),
        _with_quartiles(result.unseen_error, ".3f", "overflow"),
        _number(result.overshoot.median, ".0%", "overflow"),
        str(result.diverged),
    )


def _race_row(result: Result, kind: str) -> tuple[str, ...]:
    race = result.race
    return (
        f"{result.label} ({kind})",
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
