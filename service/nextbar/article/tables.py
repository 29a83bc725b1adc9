"""A summary in words and cells, the same for the terminal and the report."""

from dataclasses import dataclass

from nextbar.article.summary import Result, Spread, Summary

LEGEND = (
    "Errors are squared errors over those of forecasting the training mean: below 1 is better."
    " Figures are medians over the seeds, with quartiles in brackets. An iteration presents one"
    " example. Times are CPU times of training alone."
)


@dataclass(frozen=True)
class Table:
    title: str
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]


def setting(summary: Summary) -> str:
    examples = ", ".join(f"{count:,} {part}" for part, count in summary.examples.items())
    network = "-".join(map(str, summary.network))
    return f"Examples: {examples}. Network: {network}. Seeds: {summary.seeds}."


def tables(summary: Summary) -> tuple[Table, Table]:
    results = summary.methods.values()
    trivial = ", no better than the naive forecast" if summary.level >= 1 else ""
    return (
        Table(
            f"Accuracy within {summary.iterations:,} iterations",
            ("Method", "Rate", "Validation error", "Unseen error", "Overshoot", "Diverged"),
            [_accuracy(result) for result in results],
        ),
        Table(
            f"Race to a validation error of {summary.level:.3f}{trivial}",
            ("Method", "Rate", "Reached", "Iterations", "Time, ms", "ns each", "Unseen"),
            [_race(result) for result in results],
        ),
    )


def _accuracy(result: Result) -> tuple[str, ...]:
    return (
        result.label,
        f"{result.rate:g}",
        _with_quartiles(result.validation_error, ".3f", "overflow"),
        _with_quartiles(result.unseen_error, ".3f", "overflow"),
        _number(result.overshoot.median, ".0%", "overflow"),
        str(result.diverged),
    )


def _race(result: Result) -> tuple[str, ...]:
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
